"""A worker's life once it has dropped root: one call at a time, until the core closes its socket."""

import faulthandler
import resource
import socket
import threading
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import msgspec
import structlog

from gridmgr.model.calls import Call
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.host import Identity
from gridmgr.model.settings import Settings
from gridmgr.process import logs, memory
from gridmgr.process.division import divide
from gridmgr.process.frames import LENGTH, Divide, Logged, Raised, Returned, frame
from gridmgr.workers.context import Context
from gridmgr.workers.dispatch import HANDLERS, dispatch
from gridmgr.workers.remote import close_backends

MEMORY_LIMIT = 2 << 30
# Helper programs inherit the limit, and may reserve a stack for each of many threads.
REMOTE_MEMORY_LIMIT = 8 << 30

log = structlog.get_logger()
_decode_call = msgspec.msgpack.Decoder(reduce(or_, HANDLERS, Divide)).decode


def serve(channel: socket.socket, settings: Settings, folder: Path) -> None:
    faulthandler.enable()
    sending = threading.Lock()  # a back end's threads may log

    def send(message: Logged | Returned | Raised) -> None:
        with sending:
            channel.sendall(frame(message))

    logs.redirect(lambda level, fields: send(Logged(level, _as_text(fields))), debugging=settings.debug)
    start = _peak_memory()
    try:
        with suppress(EOFError, ConnectionError):
            context = Context(msgspec.msgpack.decode(_receive(channel), type=Identity), settings, folder)
            _limit_memory(MEMORY_LIMIT if context.identity.credential is None else REMOTE_MEMORY_LIMIT)
            send(Returned(_encoded(None)))
            while True:
                call = _decode_call(_receive(channel))
                if isinstance(call, Divide):
                    if (sibling := divide(channel)) is not None:
                        send(Returned(_encoded(sibling), _peak_memory() - start))
                    continue
                outcome = _perform(call, context)
                outcome.growth = _peak_memory() - start
                send(outcome)
                del call, outcome
                memory.give_back()
    finally:
        close_backends()


def refuse(channel: socket.socket, failure: Failure) -> None:
    """In place of `serve`, for an account that cannot have a worker."""
    with suppress(EOFError, ConnectionError):
        _receive(channel)
        channel.sendall(frame(Raised(failure)))


def _perform(call: Call[Any], context: Context) -> Returned | Raised:
    try:
        return Returned(_encoded(dispatch(call, context)))
    except FailedError as error:
        failure = error.failure
    except MemoryError:
        raise  # the core looks for the job that kills a worker
    except Exception as error:
        log.exception("a call failed unexpectedly", call=type(call).__name__)
        reason = f"Internal error in {type(call).__name__}: {type(error).__name__}: {str(error)[:500]}"
        failure = Failure(Severity.RETRY, Cause.INTERNAL, reason)
    return Raised(msgspec.structs.replace(failure, reason=_encodable(failure.reason)))


def _encoded(value: object) -> msgspec.Raw:
    try:
        return msgspec.Raw(msgspec.msgpack.encode(value))
    except UnicodeEncodeError:  # one job's odd file name must not fail the others of its call
        return msgspec.Raw(msgspec.msgpack.encode(_encodable(msgspec.to_builtins(value))))


def _encodable(value: Any) -> Any:
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case dict():
            return {_encodable(key): _encodable(item) for key, item in value.items()}
        case list() | tuple():
            return [_encodable(item) for item in value]
    return value


def _as_text(fields: logs.Fields) -> dict[str, str]:
    return {name: _encodable(str(value)[-logs.MAX_VALUE :]) for name, value in fields.items()}


def _receive(channel: socket.socket) -> bytearray:
    return _read(channel, LENGTH.unpack(_read(channel, LENGTH.size))[0])


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data


def _limit_memory(limit: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))  # a batch system's client lifts it


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
