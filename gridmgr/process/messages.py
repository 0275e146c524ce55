"""What the top process and the core tell each other: one message in each packet."""

import msgspec
from msgspec import Struct

from gridmgr.model.settings import Settings

MAX_PACKET = 1 << 17


class Request(Struct, tag=True):
    """Gets one `Answer`."""

    serial: int


class Spawn(Request):
    """Comes with the worker's socket and standard error. Answered when it has exited, with how."""

    user: str | None


class Adopt(Request):
    """For the sibling that a worker says it has forked. Answered as `Spawn` is."""

    worker: int
    pid: int


class Measure(Request):
    """Answered with the bytes that a worker and its children have read and written."""

    worker: int


class RetireStock(Request):
    """Answered with nothing, or with what went wrong."""

    selection: str
    user: str | None


class Reload(Request):
    """Answered with nothing, or with why the old settings stay."""


class Kill(Struct, tag=True):
    worker: int


class Progress(Struct, tag=True):
    serving: bool


class Answer(Struct, tag=True):
    serial: int
    text: str = ""


class Reloaded(Struct, tag=True):
    settings: Settings


FromCore = Spawn | Adopt | Measure | RetireStock | Reload | Kill | Progress
FromTop = Answer | Reloaded

encode = msgspec.msgpack.encode
decode_from_core = msgspec.msgpack.Decoder(FromCore).decode
decode_from_top = msgspec.msgpack.Decoder(FromTop).decode
