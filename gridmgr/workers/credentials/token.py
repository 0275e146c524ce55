"""Reads a bearer token's claims. They are not verified: that is for the CE."""

import re
from base64 import urlsafe_b64decode
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from gridmgr.workers.credentials.secret import MalformedError, Secret

_JWT = re.compile(r"([\w-]+)\.([\w-]+)\.([\w-]+)={0,2}", re.ASCII)
_YEAR_9999 = 253_370_764_800
_RSA_SIGNATURE_BYTES = (128, 256, 384, 512, 1024)
_SIGNATURE_BYTES = {"ES256": (64,), "ES384": (96,), "ES512": (132,)} | {
    f"{scheme}{bits}": _RSA_SIGNATURE_BYTES for scheme in ("RS", "PS") for bits in (256, 384, 512)
}


class _Header(Struct):
    alg: str


class _Claims(Struct):
    iss: str
    sub: str = ""
    aud: str | list[str] = ""
    scope: str | list[str] = ""
    groups: str | list[str] = ""
    wlcg_groups: str | list[str] = field(default="", name="wlcg.groups")
    eduperson_entitlement: str | list[str] = ""
    exp: Annotated[float, Meta(ge=1, le=_YEAR_9999)] | None = None


def parse_token(content: bytes) -> Secret:
    token = _first_entry(content.decode("utf-8-sig", errors="replace"))
    claims = _read_claims(token)
    rights = [_as_set(claims.aud), _as_set(claims.scope), _as_set(claims.eduperson_entitlement)]
    # Groups stay in order, since a CE may map a token by its first.
    holder = [claims.iss, claims.sub, *rights, claims.groups, claims.wlcg_groups]
    return Secret(
        holder=msgspec.json.encode(holder).decode(),
        subject=f"{claims.iss},{claims.sub}",
        expires=int(claims.exp or 0),
        content=f"{token}\n".encode(),
    )


def _first_entry(text: str) -> str:
    """As in HTCondor, the first line that is neither blank nor a comment."""
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            return line
    raise MalformedError("it holds no token")


def _read_claims(token: str) -> _Claims:
    parts = _JWT.fullmatch(token)
    if not parts:
        raise MalformedError("expected a whole JSON Web Token alone on one line, in ASCII or UTF-8")
    try:
        header, payload, signature = (urlsafe_b64decode(part + "==") for part in parts.groups())
        algorithm = msgspec.json.decode(header, type=_Header).alg
        claims = msgspec.json.decode(payload, type=_Claims)
    except msgspec.ValidationError as error:
        raise MalformedError(f"the token's claims are not valid: {error}") from None
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise MalformedError("the token is damaged or cut short") from None
    if algorithm in _SIGNATURE_BYTES and len(signature) not in _SIGNATURE_BYTES[algorithm]:
        raise MalformedError("the token's signature is cut short")
    return claims


def _as_set(claim: str | list[str]) -> list[str]:
    return sorted(set(claim.split() if isinstance(claim, str) else claim))
