"""Giving the CE a proxy of its own: it makes a key, and we sign it. No private key travels."""

import time
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gridmgr.backends.arc.address import ID
from gridmgr.backends.arc.connection import Connection, version_of, words
from gridmgr.backends.certificates import der_bounds
from gridmgr.backends.proxies import to_delegate
from gridmgr.model.failures import Cause, FailedError, Severity

REUSE_SECONDS = 3600  # ARC drops a delegation that no job has used for a day
_PROXY_INFO = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14")
# RFC 3820 ProxyCertInfo, with the policy language "inherit all" or Globus's "limited".
_INHERIT_ALL = bytes.fromhex("300c300a06082b06010505071501")
_LIMITED_LANGUAGE = bytes.fromhex("060b2b060104019b5001010109")
_LIMITED = bytes.fromhex("300f300d") + _LIMITED_LANGUAGE
_CLOCK_SKEW = timedelta(minutes=5)

_Source = tuple[Path, tuple[int, int]]  # a proxy file, and its version


class Delegations:
    """Jobs share a delegation only if they name the same proxy file, since a renewal reaches them all."""

    def __init__(self, connection: Connection, kept: Path) -> None:
        self._connection = connection
        self._kept = kept
        self._made: dict[_Source, str] = {}
        self._since = 0.0
        self._renewed: dict[str, _Source] = {}  # many jobs ask for each

    async def current(self, own: Path) -> str:
        self._age()
        try:
            if (made := self._made.get(source := self._source(own))) is None:
                response, request = await self._send("ARC_DELEGATION_NEW", "POST", "delegations?action=new")
                # Only the id is taken from Location: the proxy goes to this CE whatever host that names.
                made = response.headers.get("Location", "").rpartition("/")[2]
                await self._answer("ARC_DELEGATION_NEW", made, request, source[0].read_bytes())
                self._made[source] = made
        except (OSError, ValueError) as error:
            raise _failed(error) from error
        return made

    def forget(self) -> None:
        """After trouble, the CE may no longer have them."""
        self._made.clear()

    async def renew(self, delegation: str, own: Path) -> None:
        self._age()
        try:
            if self._renewed.get(delegation) == (source := self._source(own)):
                return
            path = f"{_path(delegation)}?action=renew"
            _, request = await self._send("ARC_DELEGATION_RENEW", "POST", path)
            await self._answer("ARC_DELEGATION_RENEW", delegation, request, source[0].read_bytes())
            self._renewed[delegation] = source
        except (OSError, ValueError) as error:
            raise _failed(error) from error

    def _age(self) -> None:
        if time.monotonic() > self._since + REUSE_SECONDS:
            self._made, self._renewed, self._since = {}, {}, time.monotonic()

    def _source(self, own: Path) -> _Source:
        proxy = to_delegate(own, self._kept)
        return proxy, version_of(proxy)

    async def _answer(self, call: str, delegation: str, request: bytes, proxy: bytes) -> None:
        await self._send(call, "PUT", _path(delegation), sign(request, proxy))

    async def _send(
        self, call: str, method: str, path: str, pem: bytes = b""
    ) -> tuple[httpx.Response, bytes]:
        headers = {"Content-Type": "application/x-pem-file"}
        response, data = await self._connection.request(call, method, path, content=pem, headers=headers)
        if not response.is_success:
            raise ValueError(words(response))
        return response, data


def sign(request: bytes, proxy: bytes) -> bytes:
    """The chain of a new proxy for the request's key, which lasts as long as ours. Raises ValueError."""
    chain = x509.load_pem_x509_certificates(proxy)
    try:
        key = serialization.load_pem_private_key(proxy, password=None)
        subject_key = serialization.load_der_public_key(_key_in(request))
    except (TypeError, IndexError, UnsupportedAlgorithm) as error:
        raise ValueError(f"unusable key or certificate request: {error}") from error
    if not isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        raise ValueError("the proxy's key is neither RSA nor EC")
    if not isinstance(subject_key, rsa.RSAPublicKey | ec.EllipticCurvePublicKey):
        raise ValueError("the CE's key is neither RSA nor EC")
    issuer, now = chain[0], datetime.now(UTC)
    if (expires := min(link.not_valid_after_utc for link in chain)) <= now:
        raise ValueError(f"the proxy expired at {expires:%Y-%m-%d %H:%M:%S} UTC")
    serial = x509.random_serial_number() >> 96
    own_name = x509.RelativeDistinguishedName([x509.NameAttribute(x509.NameOID.COMMON_NAME, str(serial))])
    starts = max(now - _CLOCK_SKEW, issuer.not_valid_before_utc)
    subject = x509.Name([*issuer.subject.rdns, own_name])
    certificate = (
        x509.CertificateBuilder(issuer.subject, subject, subject_key, serial, starts, expires)
        .add_extension(x509.KeyUsage(True, False, True, False, False, False, False, False, False), True)
        .add_extension(x509.UnrecognizedExtension(_PROXY_INFO, _policy(issuer)), True)
        .sign(key, hashes.SHA256())
    )
    return b"".join(link.public_bytes(serialization.Encoding.PEM) for link in (certificate, *chain))


def _policy(issuer: x509.Certificate) -> bytes:
    """A limited proxy may sign only limited ones."""
    own = b"".join(each.value.public_bytes() for each in issuer.extensions if each.oid == _PROXY_INFO)
    return _LIMITED if _LIMITED_LANGUAGE in own else _INHERIT_ALL


def _key_in(request: bytes) -> bytes:
    """The request's SubjectPublicKeyInfo. ARC 6 gives requests a version that `cryptography` refuses."""
    der = b64decode(b"".join(line for line in request.splitlines() if not line.startswith(b"-")))
    place = der_bounds(der, der_bounds(der, 0)[0])[0]  # into the request, then into its signed part
    for _ in ("version", "subject"):
        place = der_bounds(der, place)[1]
    return der[place : der_bounds(der, place)[1]]


def _path(delegation: str) -> str:
    if not ID.fullmatch(delegation):
        raise ValueError("the CE gave a malformed delegation id")
    return f"delegations/{delegation}"


def _failed(error: Exception) -> FailedError:
    return FailedError(Severity.RETRY, Cause.CREDENTIAL, f"Proxy delegation failed: {error}")
