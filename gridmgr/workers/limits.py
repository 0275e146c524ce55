"""Limits on a job's ad, checked on its text: past them, the ClassAd library misreads it or crashes."""

import re
from functools import lru_cache
from itertools import accumulate

from gridmgr.model.ads import NOT_UTF8, PackedAd

MAX_AD = 4_000_000
MAX_VALUE = 1_000_000
MAX_NESTING = 100
MAX_OPERATORS = 10_000  # a chain of them is as deep a tree as so many brackets

_STRING = re.compile(r'"(?:\\"|[^"])*+"?')  # a value's last string may end in a backslash
_BRACKET = re.compile(r"[(\[{}\])]")
_OPERATOR = re.compile(r"=[?!]=|[=!<>]=|&&|\|\||[-+*/%^~.\[|&!<>?]|\bis(?:nt)?\b", re.IGNORECASE)


def excesses(packed: PackedAd) -> dict[str, str]:
    """Why the ad is refused, by the name of each attribute at fault."""
    found = _in_shared(packed.shared) | _in_lines(packed.own)
    size = len(packed.shared) + len(packed.own)
    if size > MAX_AD and not found:
        name = max((packed.shared + packed.own).split("\n"), key=len).partition(" = ")[0]
        found[name] = (
            f"The job's ad has {size:,} characters, over the limit of {MAX_AD:,}; "
            f"its largest attribute is {name[:100]}"
        )
    return found


def _in_lines(text: str) -> dict[str, str]:
    if _is_plainly_fine(text):
        return {}
    attributes = (line.partition(" = ") for line in text.split("\n") if not _is_plainly_fine(line))
    return {
        name: f"Job attribute {name[:100]} {excess}"
        for name, _, raw in attributes
        if (excess := _excess(raw))
    }


_in_shared = lru_cache(maxsize=8)(_in_lines)


def _is_plainly_fine(text: str) -> bool:
    return (
        len(text) <= MAX_OPERATORS
        and NOT_UTF8 not in text
        and text.count("(") + text.count("[") + text.count("{") <= MAX_NESTING
    )


def _excess(raw: str) -> str | None:
    if NOT_UTF8 in raw:
        return "is not valid UTF-8"
    if len(raw) > MAX_VALUE:
        return f"has {len(raw):,} characters, over the limit of {MAX_VALUE:,}"
    code = _STRING.sub("", raw)
    depths = accumulate(1 if bracket in "([{" else -1 for bracket in _BRACKET.findall(code))
    if max(depths, default=0) > MAX_NESTING:
        return f"is nested deeper than the limit of {MAX_NESTING} brackets"
    if len(_OPERATOR.findall(code)) > MAX_OPERATORS:
        return f"has more operators than the limit of {MAX_OPERATORS:,}"
    return None
