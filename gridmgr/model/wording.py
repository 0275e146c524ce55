"""Times, lengths and counts, as people read them."""

import time

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def moment(at: float) -> str:
    try:
        return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at))
    except (OverflowError, OSError):  # users and CEs give times
        return "an impossible time"


def span(seconds: float) -> str:
    """In its two largest units."""
    left = max(round(seconds), 0)
    first = next((place for place, (_, size) in enumerate(_UNITS) if left >= size), len(_UNITS) - 1)
    parts = []
    for unit, size in _UNITS[first : first + 2]:
        whole, left = divmod(left, size)
        parts += [f"{whole} {unit}"] if whole else []
    return " ".join(parts) or "0 s"


def relative(at: float, now: float) -> str:
    if not round(at - now):
        return "in a moment" if at > now else "just now"
    return f"in {span(at - now)}" if at > now else f"{span(now - at)} ago"


def sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text}."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
