"""Evaluate an expression for a job, parsing only the attributes that it can reach.

Nothing here raises for a bad ad: an attribute that cannot be parsed has the value `error`.
"""

import math
import re
from functools import lru_cache
from typing import Any

import classad2

from gridmgr.model.ads import NOT_UTF8, Ad, unquote

_WORD = re.compile(r"[a-z_][a-z0-9_]*")
# What can name an attribute that the text does not spell, or tell equal jobs apart.
_OPAQUE = re.compile(r"\b(?:eval|random)\s*\(|\b(?:my|self|toplevel|root|parent)\b(?!\s*\.)|'")
_CACHED_LENGTH = 4096


def reach(expression: str, ad: Ad) -> set[str] | None:
    """The lower-case names, present or not, that the value may depend on. None if it could be any."""
    names: set[str] = set()
    pending = [expression]
    while pending:
        raw = pending.pop()
        words = _words(raw) if len(raw) > _CACHED_LENGTH else _cached_words(raw)
        if words is None:
            return None
        for name in words - names:
            names.add(name)
            if (found := ad.raw(name)) is not None and not found.isdecimal():
                pending.append(found)
    return names


def evaluate(expression: str, ad: Ad, hidden: str = "") -> Any:
    """The value of old-syntax text, or None for undefined and error. The ad seems to lack `hidden`."""
    names = reach(expression, ad)
    scope = classad2.ClassAd()
    for name in [name.lower() for name, _ in ad.items()] if names is None else names:
        if name != hidden and (raw := ad.raw(name)) is not None:
            scope[name] = int(raw) if _is_integer(raw) else _tree(raw)
    try:
        result = _tree(expression).eval(scope)
    except (classad2.ClassAdException, ValueError, OverflowError):  # has no Python form, as half a character
        return None
    return None if isinstance(result, classad2.Value) else result


def attribute(ad: Ad, name: str) -> Any:
    raw = ad.raw(name)
    if raw is None or raw == "undefined":
        return None
    if (text := unquote(raw)) is not None:
        return text
    if raw in ("true", "false"):
        return raw == "true"
    return int(raw) if _is_integer(raw) else evaluate(raw, ad)


def string(ad: Ad, name: str) -> str:
    """The attribute's value if that is a string, or else the empty one."""
    result = attribute(ad, name)
    return result if isinstance(result, str) else ""


def integer(ad: Ad, name: str) -> int | None:
    return whole(attribute(ad, name))


def whole(value: object) -> int | None:
    """As HTCondor reads a number: booleans count, and fractions are cut off."""
    return int(value) if isinstance(value, int | float) and math.isfinite(value) else None


def tidy(expression: str) -> str:
    """The expression as HTCondor prints it."""
    printed: str = classad2.ClassAd({"x": _tree(expression)}).printOld()
    return printed.removeprefix("x = ").removesuffix("\n")


def _is_integer(raw: str) -> bool:
    return len(raw) < 19 and raw.isascii() and raw.isdecimal() and (raw[0] != "0" or raw == "0")


def _words(raw: str) -> frozenset[str] | None:
    if unquote(raw) is not None:
        return frozenset()
    lowered = raw.lower()
    return None if _OPAQUE.search(lowered) else frozenset(_WORD.findall(lowered))


def _parse(raw: str) -> Any:
    line = "x = " + raw.replace(NOT_UTF8, "\N{REPLACEMENT CHARACTER}").replace("\n", " ") + "\n"
    try:
        return classad2.parseOne(line, classad2.ParserType.Old).lookup("x")
    except (classad2.ClassAdException, KeyError):
        return classad2.ExprTree("error")


def _tree(raw: str) -> Any:
    return _parse(raw) if len(raw) > _CACHED_LENGTH else _cached_parse(raw)


_cached_words = lru_cache(maxsize=512)(_words)
_cached_parse = lru_cache(maxsize=512)(_parse)
