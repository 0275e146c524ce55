"""structlog's set-up: one line for each event, to standard error, the journal or a rotating file."""

import os
import re
import socket
import struct
import time
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import structlog

from gridmgr.model.settings import Settings

Fields = MutableMapping[str, Any]
Sink = Callable[[str, Fields], None]

PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
MAX_VALUE = 8000

_JOURNAL = "/run/systemd/journal/socket"
_FIELD_NAME = re.compile(r"[A-Za-z0-9_]{1,50}")


class _Output:
    """Loggers are cached, and the sink changes after a fork or a reload."""

    sink: Sink
    debugging = False
    schedd = ""

    def msg(self, level: str, fields: Fields) -> None:
        with suppress(OSError):  # a full disk must not stop the jobs
            self.sink(level, fields)

    debug = info = warning = error = exception = critical = msg


_output = _Output()


def set_up(schedd: str = "") -> None:
    """`schedd` is named in every line, for a service that has several."""
    _output.schedd = schedd
    redirect(_default_sink())
    structlog.configure(
        processors=[_prepare],
        wrapper_class=structlog.make_filtering_bound_logger(0),
        logger_factory=lambda *_: _output,
        cache_logger_on_first_use=True,
    )


def follow(settings: Settings) -> None:
    """For the core, which alone writes the log file."""
    redirect(_default_sink(), debugging=settings.debug)
    try:
        if settings.log_file:
            redirect(_RotatingFile(settings.log_file, settings.max_log_bytes), debugging=settings.debug)
    except OSError as error:
        structlog.get_logger().error("cannot open GRIDMGR_LOG", reason=str(error))


def redirect(sink: Sink, *, debugging: bool = False) -> None:
    _output.sink, _output.debugging = sink, debugging


def _prepare(logger: object, level: str, fields: Fields) -> Any:
    if level == "debug" and not _output.debugging:
        raise structlog.DropEvent
    if "exc_info" in fields:
        structlog.processors.format_exc_info(logger, level, fields)
    if _output.schedd:
        fields["schedd"] = _output.schedd
    return ("error" if level == "exception" else level, fields), {}


def line(fields: Fields) -> str:
    """The event, then `name=value`. Whatever a job or a CE wrote stays within its value."""
    event = str(fields.get("event", ""))
    parts = [event if event.isprintable() else repr(event)]
    for name, value in fields.items():
        if name != "event":
            text = str(value)
            if len(text) > MAX_VALUE:
                text = f"{text[: MAX_VALUE // 2]} ... {text[-MAX_VALUE // 2 :]}"
            bare = text and " " not in text and "'" not in text and '"' not in text and text.isprintable()
            parts.append(f"{name}={text}" if bare else f"{name}={text!r}")
    return " ".join(parts)


@lru_cache(maxsize=1)
def _second(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))


def _stamped(level: str, fields: Fields) -> bytes:
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_second(second)}.{millisecond:03}Z {level} {line(fields)}\n".encode()


def _to_standard_error(level: str, fields: Fields) -> None:
    os.write(2, _stamped(level, fields))


def _default_sink() -> Sink:
    with suppress(OSError):
        stream = os.fstat(2)
        if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
            return _to_journal
    return _to_standard_error


def _to_journal(level: str, fields: Fields) -> None:
    entry = [f"SYSLOG_IDENTIFIER=gridmgr\nPRIORITY={PRIORITIES[level]}\nMESSAGE={line(fields)}\n".encode()]
    for name, value in fields.items():
        data = str(value)[:MAX_VALUE].encode(errors="backslashreplace")
        entry += _journal_name(name), struct.pack("<Q", len(data)), data, b"\n"
    try:
        _journal(os.getpid()).sendto(b"".join(entry), _JOURNAL)
    except OSError:
        _to_standard_error(level, fields)


@lru_cache(maxsize=256)
def _journal_name(name: str) -> bytes:
    return f"GRIDMGR_{name.upper() if _FIELD_NAME.fullmatch(name) else 'OTHER'}\n".encode()


@lru_cache(maxsize=None)  # noqa: UP033
def _journal(pid: int) -> socket.socket:
    """One for each process. An inherited one stays referenced, since its number may be in other use."""
    return socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


class _RotatingFile:
    def __init__(self, path: str, limit: int) -> None:
        self._path = path
        self._limit = limit
        self._open()

    def _open(self) -> None:
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        self._size = self._file.tell()

    def __call__(self, level: str, fields: Fields) -> None:
        self._size += self._file.write(_stamped(level, fields))
        if 0 < self._limit <= self._size:
            with suppress(FileNotFoundError):
                os.replace(self._path, f"{self._path}.old")
            self._open()
