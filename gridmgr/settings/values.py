"""Parsers for knobs' values. Each raises ValueError with what the value must be."""

import math
import re
from collections.abc import Callable

import classad2

from gridmgr.model.settings import SubmitLimit

_SIZE = re.compile(r"(\d{1,15})\s*(?:([kmgt])b?|b)?", re.IGNORECASE | re.ASCII)


def _evaluated(text: str) -> object:
    """HTCondor reads numbers and booleans as ClassAd expressions, such as `5 * 60`."""
    if text.isascii() and text.isdecimal():
        return int(text) if len(text) < 19 else None
    try:
        return classad2.ExprTree(text).eval()
    except (classad2.ClassAdException, ValueError, OverflowError):
        return None


def number(wanted: str, low: float, high: float = 2**31) -> Callable[[str], float]:
    def parse(text: str) -> float:
        value = _evaluated(text)
        if type(value) not in (int, float) or not isinstance(value, int | float) or not low <= value <= high:
            raise ValueError(wanted)
        return value

    return parse


seconds = number("a number of seconds, 0 or more", 0)
interval = number("a number of seconds, 1 or more", 1)
fraction = number("a number from 0 to 1", 0, 1)
_any_seconds = number("a number of seconds", -math.inf)


def interval_or_default(text: str) -> float | None:
    """As for the stock gridmanager, 0 and less stand for the default."""
    return value if (value := _any_seconds(text)) > 0 else None


def worker_count(text: str) -> int:
    return int(number("a number from 8 to 10000", 8, 10_000)(text))


def boolean(text: str) -> bool:
    value = _evaluated(text)
    if type(value) not in (bool, int):
        raise ValueError("true or false")
    return bool(value)


def size(text: str) -> int | None:
    """None for a span of time, which HTCondor allows for its own logs."""
    if match := _SIZE.fullmatch(text):
        return min(int(match[1]) << 10 * " kmgt".index((match[2] or " ").lower()), 2**62)
    if re.fullmatch(r"\d{1,15}\s*(s|m|h|d|w)[a-z]*", text, re.IGNORECASE):
        return None
    return int(number("a size such as 10 MB", 0, 2**62)(text))


def listening_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))\s*:\s*)?([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("PORT or ADDRESS:PORT")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,]+", text))


def attribute_names(text: str) -> tuple[str, ...]:
    if not all(name.isascii() and name.isidentifier() for name in words(text)):
        raise ValueError("a list of attribute names")
    return words(text)


def schedds(text: str) -> tuple[str, ...]:
    if not all(re.fullmatch(r"/.+|\w+", entry) for entry in words(text)):
        raise ValueError("a list of schedds' local names and absolute paths of condor_config files")
    return tuple(dict.fromkeys(words(text)))


def verbose(text: str) -> bool:
    return bool(re.search(r"\bD_(FULLDEBUG|ALL|ALWAYS:2)\b", text, re.IGNORECASE))


def condition(text: str) -> str:
    """A string or a bare `yes` would parse, and silently never be true."""
    if isinstance(_evaluated(text), str) or text.lower() in ("yes", "on", "all"):
        raise ValueError("a ClassAd expression such as `true`, with no quotes around it")
    try:
        classad2.ExprTree(text)
    except classad2.ClassAdException:
        raise ValueError("a ClassAd expression") from None
    return text


def submit_limit(text: str) -> SubmitLimit:
    parts = words(text)
    if len(parts) % 2 == 0 or not all(re.fullmatch(r"[-+]?[0-9]{1,10}", part) for part in parts[::2]):
        raise ValueError("a number, then any pairs of a part of a resource's name and a number")
    counts = [int(part) if int(part) > 0 else SubmitLimit().default for part in parts[::2]]
    return SubmitLimit(counts[0], tuple(zip(parts[1::2], counts[1:], strict=True)))
