"""Appending to a log that others write and read at the same time."""

import errno
import fcntl
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gridmgr.workers.userlog.events import generic
from gridmgr.workers.userlog.formats import Format, Job, Syntax
from gridmgr.workers.userlog.stories import EVENT_END, MAX_EVENT_BYTES

_QUIET = os.O_NONBLOCK | os.O_NOCTTY
_ENDINGS = (b"\n...\n", b"\n</c>\n", b"\n}\n")
_TEXT_START = re.compile(rb"0\d\d \((\d{1,10})\.(\d{1,10})\.000\) |0(?:\d|\d\d(?: (?:\([\d.]*\)?)?)?)?\Z")
_AD_STARTS = (b'<c>\n    <a n="', b'{\n  "')
# Long enough for a live writer to finish the event that it is in the middle of.
SETTLE = 0.1


@contextmanager
def open_log(path: str, flags: int = os.O_RDWR | os.O_APPEND | os.O_CREAT) -> Iterator[int]:
    if os.path.exists(path):
        _require_regular(os.stat(path))  # merely opening a FIFO or a device has effects
    elif flags & os.O_CREAT:
        os.makedirs(os.path.dirname(path) or ".", 0o755, exist_ok=True)
    try:
        fd = os.open(path, flags | _QUIET, 0o664)
    except PermissionError:
        if not flags & os.O_RDWR:
            raise
        fd = os.open(path, flags & ~os.O_RDWR | os.O_WRONLY | _QUIET, 0o664)
    try:
        _require_regular(os.fstat(fd))
        yield fd
    finally:
        os.close(fd)


def readable(fd: int) -> bool:
    return fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY


def append(fd: int, data: bytes) -> None:
    """One write, so that no other writer's event lands inside. What follows a short one raises the cause."""
    while data:
        data = data[os.write(fd, data) :]


def overwrite(fd: int, offset: int, data: bytes) -> None:
    flags = fcntl.fcntl(fd, fcntl.F_GETFL)
    fcntl.fcntl(fd, fcntl.F_SETFL, flags & ~os.O_APPEND)
    try:
        os.pwrite(fd, data, offset)
    finally:
        fcntl.fcntl(fd, fcntl.F_SETFL, flags)


def mend(fd: int) -> None:
    """Make harmless the half of an event that a kill or a full disk left at the end of the log.

    It is overwritten and not cut off, since DAGMan gives up on a log that shrinks.
    """
    size = os.fstat(fd).st_size
    if size == 0 or os.pread(fd, 8, max(0, size - 8)).endswith(_ENDINGS):
        return
    window = os.pread(fd, min(size, MAX_EVENT_BYTES), max(0, size - MAX_EVENT_BYTES))
    tail = EVENT_END.split(window)[-1].lstrip(b" \n")
    filler = _filler(tail)
    if filler is None and window.endswith(b"\n"):
        return
    time.sleep(SETTLE)
    if os.fstat(fd).st_size != size:
        return
    if filler is None:  # somebody's own text, which is not ours to touch
        append(fd, b"\n")
        return
    overwrite(fd, size - len(tail), filler[: len(tail)])
    append(fd, filler[len(tail) :])


def _filler(torn: bytes) -> bytes | None:
    """Bytes that readers pass over, enough to cover `torn`; None if that is not the start of an event."""
    if torn and any(start.startswith(torn[: len(start)]) for start in _AD_STARTS):
        return b" " * (len(torn) - 1) + b"\n"
    if not (header := _TEXT_START.match(torn)):
        return None
    job: Job = (int(header[1]), int(header[2])) if header[1] else (0, 0)
    note = Format(Syntax.TEXT, {"ISO_DATE"}, time.time()).render(generic("An event was cut short here"), job)
    return note.removesuffix(b"...\n").ljust(len(torn) - 5) + b"\n...\n"


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
