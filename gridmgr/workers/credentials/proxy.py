"""Reads an X.509 proxy. Its chain is not verified: that is for the CE."""

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from gridmgr.backends.certificates import der_elements
from gridmgr.workers.credentials.secret import MalformedError, Secret

_PROXY_CERT_INFO = ("1.3.6.1.5.5.7.1.14", "1.3.6.1.4.1.3536.1.222")  # RFC 3820, and its draft
_GLOBUS_PROXY_NAMES = ("/CN=proxy", "/CN=limited proxy")
_VOMS_EXTENSION = "1.3.6.1.4.1.8005.100.100.5"
_VOMS_FQANS = bytes.fromhex("060a2b06010401be45646404")  # 1.3.6.1.4.1.8005.100.100.4, in DER
_OCTET_STRING, _SEQUENCE, _SET = 0x04, 0x30, 0x31


def parse_proxy(content: bytes) -> Secret:
    if content.count(b"-----BEGIN") != content.count(b"-----END"):
        raise MalformedError("it is cut short")
    key = _private_key(content)
    try:
        chain = _chain(x509.load_pem_x509_certificates(content), key)
        person = next((cert for cert in chain if not _is_proxy(cert)), None)
        if person is None:
            raise MalformedError("it lacks the certificate that the proxy was made from")
        subject, issuer = _one_line(person.subject), _one_line(person.issuer)
        fqans = next(filter(None, map(_fqans, chain)), [])
    except MalformedError:
        raise
    except Exception:  # the library parses each field on demand, with an error of its own for each
        raise MalformedError("it holds no certificate in PEM format, or a damaged one") from None
    first, *rest = (cert.public_bytes(Encoding.PEM) for cert in chain)
    pem_key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return Secret(
        holder=repr([issuer, subject, fqans]),
        subject=",".join([subject, *fqans[:1]]),
        expires=max(1, int(min(cert.not_valid_after_utc for cert in chain).timestamp())),
        content=b"".join([first, pem_key, *rest]),
        person=subject,
    )


def _private_key(content: bytes) -> PrivateKeyTypes:
    try:
        # The key is only copied, and validating it would cost far more than all the rest.
        return load_pem_private_key(content, None, unsafe_skip_rsa_key_validation=True)
    except TypeError:
        raise MalformedError("its private key is encrypted, which a proxy's never is") from None
    except (ValueError, UnsupportedAlgorithm):
        raise MalformedError("it holds no private key in PEM format, or a damaged one") from None


def _chain(certificates: list[x509.Certificate], key: PrivateKeyTypes) -> list[x509.Certificate]:
    """The key's certificate and then each issuer in turn, whatever their order in the file."""
    issuers = {cert.subject: cert for cert in certificates}
    chain = [cert for cert in certificates if cert.public_key() == key.public_key()][:1]
    if not chain:
        raise MalformedError("its private key belongs to none of its certificates")
    del issuers[chain[0].subject]
    while chain[-1].issuer in issuers:
        chain.append(issuers.pop(chain[-1].issuer))
    return chain


def _is_proxy(cert: x509.Certificate) -> bool:
    marked = any(extension.oid.dotted_string in _PROXY_CERT_INFO for extension in cert.extensions)
    return marked or _one_line(cert.subject).endswith(_GLOBUS_PROXY_NAMES)


def _one_line(name: x509.Name) -> str:
    return "".join(f"/{part.rfc4514_attribute_name}={part.value!s}" for part in name)


def _fqans(cert: x509.Certificate) -> list[str]:
    """The VOMS groups and roles, the primary one first."""
    found = []
    for extension in cert.extensions:
        if extension.oid.dotted_string == _VOMS_EXTENSION:
            for attribute in extension.value.public_bytes().split(_VOMS_FQANS)[1:]:
                values = next(der_elements(attribute, _SET), b"")
                found += [
                    fqan.decode(errors="replace")
                    for syntax in der_elements(values, _SEQUENCE)
                    for listed in der_elements(syntax, _SEQUENCE)
                    for fqan in der_elements(listed, _OCTET_STRING)
                ]
    return found
