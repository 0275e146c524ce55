"""What the core and a worker tell each other: msgpack, each frame after its length.

The core sends the worker's `Identity` and then calls. Each gets some `Logged`, then `Returned` or `Raised`.
"""

import struct
from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from gridmgr.model.failures import Failure

LENGTH = struct.Struct("!I")
MAX_REPLY = 256 << 20


class Divide(Struct, tag=True):
    """In place of a call, and followed by a byte that brings a sibling's socket and standard error.

    Answered with the sibling's process id, or with 0.
    """


class Returned(Struct, tag=True):
    value: Raw
    growth: int = 0  # bytes by which the worker's peak memory has risen since it started


class Raised(Struct, tag=True):
    failure: Failure
    growth: int = 0


class Logged(Struct, tag=True):
    level: str
    fields: dict[str, str]


decode_from_worker: Callable[[bytearray], Returned | Raised | Logged]
decode_from_worker = msgspec.msgpack.Decoder(Returned | Raised | Logged).decode


def frame(message: object) -> bytearray:
    buffer = bytearray()
    _encoder.encode_into(message, buffer, LENGTH.size)
    LENGTH.pack_into(buffer, 0, len(buffer) - LENGTH.size)
    return buffer


_encoder = msgspec.msgpack.Encoder()
