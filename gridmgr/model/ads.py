"""Job ads as the schedd stores them: each value is expression text in the old ClassAd syntax.

Nothing here evaluates an expression, so nothing a user writes can stall the caller.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

UNDEFINED = "undefined"
GRID_UNIVERSE = 9
# Stands for bytes that are not UTF-8. A schedd cannot store it, so it never means anything else.
NOT_UTF8 = "\0"

# HTCondor shows these to no user, so they must reach no worker, CE, log or preview.
PRIVATE = re.compile(r"capability|childclaimids|(?:paired)?claimid(?:list|s)?|transferkey|_condor_priv.*")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_BARE_QUOTE = re.compile(r'(?<!\\)"')
_DIGITS = frozenset("0123456789")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_REAL = re.compile(r"-?[0-9]{1,19}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")


class JobStatus(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5


def quote(text: str) -> str:
    """A string literal that is a whole attribute value. Control characters become spaces.

    Not for use inside a longer expression: the old syntax lets only the last string end in a backslash.
    """
    return enquote(_CONTROL.sub(" ", text))


def enquote(text: str) -> str:
    """The same, with control characters left in."""
    return '"' + text.replace('"', '\\"') + '"'


def unquote(raw: str) -> str | None:
    """The text of a string literal; None for any other expression."""
    inner = raw[1:-1]
    if len(raw) < 2 or raw[0] != '"' or raw[-1] != '"':
        return None
    if '"' not in inner:
        return inner
    return None if _BARE_QUOTE.search(inner) else inner.replace('\\"', '"')


def job_id(text: str) -> tuple[int, int]:
    """The numbers in CLUSTER.PROC."""
    cluster, _, proc = text.partition(".")
    return int(cluster), int(proc)


def words(listing: str) -> list[str]:
    """A list as HTCondor writes them, with commas or spaces."""
    return listing.replace(",", " ").split()


class Ad:
    """Attributes by name, in any letter case, over those of a parent: a job's cluster."""

    __slots__ = ("own", "parent", "spelling")

    def __init__(self, parent: "Ad | None" = None, spelling: dict[str, str] | None = None) -> None:
        self.own: dict[str, str] = {}  # keyed in lower case
        self.parent = parent
        self.spelling = {} if spelling is None else spelling  # may be shared by many ads

    @classmethod
    def of(cls, attrs: dict[str, str], parent: "Ad | None" = None) -> "Ad":
        ad = cls(parent)
        for name, raw in attrs.items():
            ad.set(name, raw)
        return ad

    def set(self, name: str, raw: str) -> None:
        key = name.lower()
        self.own[key] = raw
        self.spelling[key] = name

    def raw(self, name: str) -> str | None:
        key = name.lower()
        found = self.own.get(key)
        return self.parent.own.get(key) if found is None and self.parent else found

    def has(self, name: str) -> bool:
        """Whether the attribute is there, and is not the literal `undefined`."""
        raw = self.raw(name)
        return raw is not None and raw.lower() != UNDEFINED

    def may_be_true(self, name: str) -> bool:
        raw = self.raw(name)
        return raw is not None and raw.lower() not in (UNDEFINED, "false")

    def string(self, name: str) -> str | None:
        raw = self.raw(name)
        return None if raw is None else unquote(raw)

    def integer(self, name: str, default: int = 0) -> int:
        raw = self.raw(name)
        if raw is None:
            return default
        return int(raw) if raw in _DIGITS or _INTEGER.fullmatch(raw) else default

    def real(self, name: str) -> float:
        raw = self.raw(name)
        return float(raw) if raw is not None and _REAL.fullmatch(raw) else 0.0

    def is_true(self, name: str) -> bool:
        raw = self.raw(name)
        return raw is not None and raw.lower() == "true"

    def own_items(self) -> Iterator[tuple[str, str]]:
        return ((self.spelling[key], raw) for key, raw in self.own.items())

    def items(self) -> Iterator[tuple[str, str]]:
        """Every attribute once, the parent's included, with its name as it was spelled."""
        if self.parent:
            names = self.parent.spelling
            yield from ((names[key], raw) for key, raw in self.parent.own.items() if key not in self.own)
        yield from self.own_items()


class PackedAd(Struct, array_like=True, frozen=True, gc=False):
    """An ad on its way to a worker, as `Name = value` lines. Jobs of one cluster have equal `shared`."""

    shared: str
    own: str

    def unpack(self) -> Ad:
        """A fresh ad. Its parent is cached, so it is the same object for a whole cluster: leave it alone."""
        return _parse(self.own, _parse_shared(self.shared))

    def overlay(self, attrs: dict[str, str]) -> "PackedAd":
        return PackedAd(self.shared, self.own + _lines(attrs.items())) if attrs else self


def pack_all(ads: Iterable[Ad]) -> list[PackedAd]:
    shared: dict[Ad | None, str] = {None: ""}
    packed = []
    for ad in ads:
        if ad.parent is not None and ad.parent not in shared:
            shared[ad.parent] = _lines(ad.parent.own_items())
        packed.append(PackedAd(shared[ad.parent], _lines(ad.own_items())))
    return packed


def _lines(items: Iterable[tuple[str, str]]) -> str:
    return "".join([f"{name} = {raw}\n" for name, raw in items])


def _parse(text: str, parent: Ad | None) -> Ad:
    ad = Ad(parent)
    for line in text.split("\n")[:-1]:
        name, _, raw = line.partition(" = ")
        ad.set(name, raw)
    return ad


@lru_cache(maxsize=8)
def _parse_shared(text: str) -> Ad:
    return _parse(text, None)
