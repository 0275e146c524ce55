"""The three forms of an event on disk: text, XML and JSON."""

import math
import re
import time
from enum import Enum
from json import dumps
from typing import NamedTuple

from gridmgr.model.ads import enquote, words

Scalar = str | bool | int | float
Job = tuple[int, int]  # cluster, proc

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
# Some readers take three dots anywhere for the end of an event.
_DOTS_BEFORE_HEADER = re.compile(r"\.\.\.(?=.?\d{3}.\()")
# HTCondor reads a long line in pieces, and takes a piece of three dots for the end of an event.
_SHORTER_THAN_A_PIECE = 480
# By byte. HTCondor's reader undoes C escapes in XML too, so a bare backslash would change the text.
_XML_ESCAPES = {byte: f"\\{byte:03o}" for byte in range(128, 256)} | str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "\\\\", "\t": "\\t"}
)


class Event(NamedTuple):
    number: int
    my_type: str
    body: str  # of the text form
    fields: dict[str, Scalar]  # of the other two


class Syntax(Enum):
    TEXT = 0
    XML = 1
    JSON = 2


def plain(value: str) -> str:
    """The value, made unable to end a line or an event."""
    if not value.isprintable():
        value = _CONTROL.sub(" ", value)
    if "..." in value:
        value = _DOTS_BEFORE_HEADER.sub(". . .", value)
        if value.endswith("...") and len(value.encode()) > _SHORTER_THAN_A_PIECE:
            value += " "
    return value


def parse_options(listing: str, default: set[str]) -> set[str]:
    options = set(default)
    for word in words(listing.upper()):
        if word == "LEGACY":
            options -= {"ISO_DATE", "UTC", "SUB_SECOND"}
        elif word == "!LEGACY":
            options.add("ISO_DATE")
        elif word.startswith("!"):
            options.discard(word[1:])
        else:
            options.add(word)
    return options


class Format:
    """A syntax and its options, for events that happen at one moment."""

    def __init__(self, syntax: Syntax, options: set[str], now: float) -> None:
        self.syntax = syntax
        zone = "Z" if "UTC" in options else ""
        moment = time.gmtime(now) if zone else time.localtime(now)
        fraction = f".{int(now % 1 * 1000):03}"
        date = "%Y-%m-%d" if "ISO_DATE" in options else "%m/%d"
        precise = "SUB_SECOND" in options
        self._stamp = time.strftime(f"{date} %H:%M:%S", moment) + (fraction if precise else "") + zone
        self._event_time = time.strftime("%Y-%m-%dT%H:%M:%S", moment) + fraction + zone

    def header_fields(self, event: Event, job: Job) -> dict[str, Scalar]:
        fields: dict[str, Scalar] = {
            "MyType": event.my_type,
            "EventTypeNumber": event.number,
            "EventTime": self._event_time,
        }
        return fields | {"Cluster": job[0], "Proc": job[1], "Subproc": 0} if job[0] >= 0 else fields

    def render(self, event: Event, job: Job) -> bytes:
        if self.syntax is Syntax.TEXT:
            subproc = "000" if job[0] >= 0 else "-01"
            header = f"{event.number:03} ({job[0]:03}.{job[1]:03}.{subproc}) {self._stamp}"
            return f"{header} {event.body}...\n".encode()
        fields = merge(event.fields, self.header_fields(event, job))
        names = sorted(fields, key=lambda name: (len(name), name.lower()))  # a ClassAd's own order
        if self.syntax is Syntax.XML:
            lines = "".join(f'    <a n="{name}">{_xml(fields[name])}</a>\n' for name in names)
            return f"<c>\n{lines}</c>\n".encode()
        lines = ",\n".join(f'  "{name}": {_json(fields[name])}' for name in names)
        return f"{{\n{lines}\n}}\n".encode()


def merge(*layers: dict[str, Scalar]) -> dict[str, Scalar]:
    """Later layers win, and names that differ only in letter case are one."""
    return dict({name.lower(): (name, value) for layer in layers for name, value in layer.items()}.values())


def literal(value: Scalar) -> str:
    """In the old ClassAd syntax."""
    if isinstance(value, str):
        return enquote(value)
    if not isinstance(value, float):
        return str(value).lower()
    if not math.isfinite(value):
        return f'real("{_not_finite(value)}")'
    digits = f"{value:.16G}"
    return digits if "." in digits or "E" in digits else f"{digits}.0"


def _not_finite(value: float) -> str:
    return "NaN" if math.isnan(value) else str(value).upper()


def _xml(value: Scalar) -> str:
    if isinstance(value, str):
        return "<s>" + value.encode().decode("latin-1").translate(_XML_ESCAPES) + "</s>"
    if isinstance(value, bool):
        return '<b v="t"/>' if value else '<b v="f"/>'
    if isinstance(value, int):
        return f"<i>{value}</i>"
    if not math.isfinite(value):
        return f"<r>{_not_finite(value)}</r>"
    return f"<r>{value:.15E}</r>" if value else "<r>0.0</r>"


def _json(value: Scalar) -> str:
    if isinstance(value, str):
        return dumps(value, ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value):
        return '"\\/Expr(' + literal(value).replace('"', '\\"') + ')\\/"'
    return literal(value)
