"""What back ends and workers share about X.509."""

import os
from collections.abc import Iterator

GRID_CA_FOLDER = "/etc/grid-security/certificates"
_LARGEST_PROXY = 1 << 20


def proxy_expiry(path: str | os.PathLike[str]) -> int:
    """Raises OSError or ValueError."""
    from cryptography import x509  # it takes 13 MB, which a worker with no proxy can do without

    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        chain = x509.load_pem_x509_certificates(file.read(_LARGEST_PROXY) or b"")
    return int(min(certificate.not_valid_after_utc for certificate in chain).timestamp())


def der_bounds(der: bytes, place: int) -> tuple[int, int]:
    """Where the content of the DER element at `place` starts and ends."""
    start, length = place + 2, der[place + 1]
    if length & 0x80:
        start += length & 0x7F
        length = int.from_bytes(der[place + 2 : start])
    return start, start + length


def der_elements(der: bytes, wanted: int) -> Iterator[bytes]:
    """The contents of those top-level elements that have the wanted tag."""
    place = 0
    while place + 2 <= len(der):
        start, end = der_bounds(der, place)
        if der[place] == wanted:
            yield der[start:end]
        place = end
