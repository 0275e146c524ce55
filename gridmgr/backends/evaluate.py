"""The values of a job's attributes. Users may write an expression wherever a literal is usual."""

from functools import lru_cache
from typing import Any

import classad2

from gridmgr.model.ads import Ad, unquote
from gridmgr.model.failures import bad_job


def to_classad(ad: Ad) -> Any:
    whole = classad2.ClassAd()
    if ad.parent is not None:
        whole.update(_shared(ad.parent))
    whole.update(_own(ad))
    return whole


def value(ad: Ad, name: str) -> Any:
    """What the attribute evaluates to; None if it is absent, undefined or an error."""
    raw = ad.raw(name)
    if raw is None:
        return None
    if (text := unquote(raw)) is not None:
        return text
    if raw.isascii() and raw.isdecimal():
        return int(raw)
    if raw.lower() in _KEYWORDS:
        return _KEYWORDS[raw.lower()]
    result = to_classad(ad).eval(name)
    return None if isinstance(result, classad2.Value) else result


def text(ad: Ad, name: str) -> str:
    """The attribute as a string; empty if it has no value."""
    result = value(ad, name)
    if result is None or isinstance(result, str):
        return result or ""
    raise bad_job(f"{name} must be a string, not {str(result)[:80]}")


_KEYWORDS = {"true": True, "false": False, "undefined": None}


def _own(ad: Ad) -> Any:
    lines = "".join(f"{name} = {raw}\n" for name, raw in ad.own_items())
    return classad2.parseOne(lines, classad2.ParserType.Old) if lines else classad2.ClassAd()


_shared = lru_cache(maxsize=8)(_own)
