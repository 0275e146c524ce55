"""A certificate authority for tests: host and user certificates, and RFC 3820 proxies."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

GRID_SECURITY = Path("/etc/grid-security")
CA_FOLDER = GRID_SECURITY / "certificates"
HOST_CERT = GRID_SECURITY / "hostcert.pem"
HOST_KEY = GRID_SECURITY / "hostkey.pem"
HOUR = 3600
YEAR = 365 * 24 * HOUR


def der(tag, *contents):
    body = b"".join(contents)
    return bytes([tag]) + (bytes([len(body)]) if len(body) < 128 else b"\x82" + len(body).to_bytes(2)) + body


INHERIT_ALL = x509.UnrecognizedExtension(
    x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"),
    der(0x30, der(0x30, der(0x06, bytes.fromhex("2b06010505071501")))),
)


def voms_extension(fqans):
    """The attribute list of a VOMS extension. It has no holder or signature, so no server trusts it."""
    authority = der(0xA0, der(0x86, b"lab://localhost:15000"))
    values = der(0x30, *(der(0x04, fqan.encode()) for fqan in fqans))
    fqan_oid = der(0x06, bytes.fromhex("2b06010401be45646404"))
    attribute = der(0x30, fqan_oid, der(0x31, der(0x30, authority, values)))
    certificate = der(0x30, der(0x30, der(0x02, b"\x01"), der(0x30, attribute), der(0x02, b"\x07")))
    oid = x509.ObjectIdentifier("1.3.6.1.4.1.8005.100.100.5")
    return x509.UnrecognizedExtension(oid, der(0x30, der(0x30, certificate)))


def key_usage(signs_certificates=False):
    return x509.KeyUsage(
        True, False, True, False, False, signs_certificates, signs_certificates, False, False
    )


def write_secret(path, content, user=None):
    """Put an owner-only file in place at once, as a renewal tool does."""
    draft = Path(f"{path}.draft")
    draft.touch(0o600)
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    if user:
        shutil.chown(draft, user, user)
    return draft.replace(path)


@dataclass(frozen=True)
class Certified:
    """A key, its certificate, and those that a proxy file carries after it."""

    key: rsa.RSAPrivateKey
    cert: x509.Certificate
    chain: tuple = ()

    @property
    def dn(self):
        return "".join(f"/{part.rfc4514_attribute_name}={part.value}" for part in self.cert.subject)

    @property
    def expires(self):
        return int(self.cert.not_valid_after_utc.timestamp())

    @property
    def cert_pem(self):
        return self.cert.public_bytes(Encoding.PEM)

    @property
    def key_pem(self):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())

    @property
    def chain_pem(self):
        return b"".join(cert.public_bytes(Encoding.PEM) for cert in self.chain)

    @property
    def pem(self):
        """The content of a proxy file."""
        return self.cert_pem + self.key_pem + self.chain_pem

    def proxy(self, lifetime=12 * HOUR, fqans=()):
        """A proxy that ends `lifetime` seconds from now, which may be negative."""
        number = x509.NameAttribute(NameOID.COMMON_NAME, str(int.from_bytes(os.urandom(4))))
        extensions = [(INHERIT_ALL, True), (key_usage(), True)]
        if fqans:
            extensions.append((voms_extension(fqans), False))
        key, cert = _issue(self, [*self.cert.subject, number], lifetime, extensions)
        return Certified(key, cert, (self.cert, *self.chain))


def _issue(signer, name, lifetime, extensions):
    key = rsa.generate_private_key(65537, 2048)
    now = datetime.now(UTC)
    signing_key = signer.key if signer else key
    builder = x509.CertificateBuilder(
        issuer_name=signer.cert.subject if signer else x509.Name(name),
        subject_name=x509.Name(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(seconds=lifetime),
    )
    identifiers = [
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False),
    ]
    for extension, critical in extensions + identifiers:
        builder = builder.add_extension(extension, critical)
    return key, builder.sign(signing_key, hashes.SHA256())


def _name(common_name):
    return [
        x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Lab"),
        x509.NameAttribute(NameOID.COMMON_NAME, common_name),
    ]


class Authority:
    """Its certificates are named /O=Lab/CN=NAME."""

    def __init__(self, name="Lab CA"):
        extensions = [(x509.BasicConstraints(True, None), True), (key_usage(signs_certificates=True), True)]
        self.root = Certified(*_issue(None, _name(name), YEAR, extensions))
        self.user = cache(self.certify)

    def certify(self, name, *extensions):
        basics = [(x509.BasicConstraints(False, None), True), (key_usage(), True)]
        return Certified(*_issue(self.root, _name(name), YEAR, [*basics, *extensions]))

    def host(self, name="localhost"):
        names = [x509.DNSName(name), x509.IPAddress(ip_address("127.0.0.1"))]
        return self.certify(name, (x509.SubjectAlternativeName(names), False))

    def proxy(self, user="alice", lifetime=12 * HOUR, fqans=()):
        return self.user(user).proxy(lifetime, fqans)

    def write_ca_folder(self, folder):
        """Make `folder` a CA folder, as OpenSSL and Globus lay it out, that trusts this authority."""
        folder.mkdir(parents=True, exist_ok=True)
        command = ["openssl", "x509", "-noout", "-subject_hash"]
        stem = subprocess.check_output(command, input=self.root.cert_pem).decode().strip()
        (folder / f"{stem}.0").write_bytes(self.root.cert_pem)
        (folder / f"{stem}.signing_policy").write_text(
            f"access_id_CA X509 '{self.root.dn}'\n"
            "pos_rights globus CA:sign\n"
            "cond_subjects globus '\"/O=Lab/*\"'\n"
        )
        return folder / f"{stem}.0"


@pytest.fixture(scope="session")
def authority():
    """An authority that nothing trusts yet. It needs no lab."""
    return Authority()


@pytest.fixture(scope="session")
def pki(lab, authority):
    """The same authority, trusted by the whole lab, with a host certificate at HOST_CERT and HOST_KEY."""
    return trust(authority)


def trust(authority):
    trusted = authority.write_ca_folder(CA_FOLDER)
    shutil.copy(trusted, "/etc/ssl/certs")
    with open("/etc/ssl/certs/ca-certificates.crt", "ab") as bundle:
        bundle.write(authority.root.cert_pem)
    host = authority.host()
    HOST_CERT.write_bytes(host.cert_pem)
    write_secret(HOST_KEY, host.key_pem)
    return authority
