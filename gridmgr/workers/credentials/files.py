"""Opens a job's credential files, which may be anything at all."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.workers.credentials.secret import MalformedError, Secret
from gridmgr.workers.credentials.token import parse_token

MAX_FILE_BYTES = 100_000
# For this long after a change, a bad file may be one that a renewal is still writing.
SETTLE_SECONDS = 2
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG)


Found = tuple[Secret, int]  # with its file's stamp


def stamp_of(path: str) -> int:
    try:
        return _stamp(os.stat(path))
    except OSError:
        return 0


def _stamp(status: os.stat_result) -> int:
    """0 for a file so new that it could change again within one tick of its file system's clock."""
    if time.time() - status.st_ctime < SETTLE_SECONDS:
        return 0
    return hash((status.st_ino, status.st_size, status.st_ctime_ns))


def read_proxy(path: str) -> Found:
    return _read(path, _parse_proxy, "Failed to get expiration time of proxy: unable to read proxy file")


def read_token(path: str) -> Found:
    return _read(path, parse_token, "Failed to provide GAHP with token: unable to read token file")


def _parse_proxy(content: bytes) -> Secret:
    from gridmgr.workers.credentials.proxy import parse_proxy  # cryptography takes 13 MB

    return parse_proxy(content)


def _read(path: str, parse: Callable[[bytes], Secret], phrase: str) -> Found:
    try:
        status = os.stat(path)
        return _parsed(parse, _content(path, status)), _stamp(status)
    except (OSError, MalformedError) as error:
        severity = Severity.RETRY if _may_pass(path, error) else Severity.FINAL
        detail = error.strerror if isinstance(error, OSError) else error
        raise FailedError(severity, Cause.CREDENTIAL, f"{phrase} {path[:1024]}: {detail}") from None


@lru_cache(maxsize=32)
def _parsed(parse: Callable[[bytes], Secret], content: bytes) -> Secret:
    return parse(content)


def _content(path: str, status: os.stat_result) -> bytes:
    if not stat.S_ISREG(status.st_mode):
        raise MalformedError("it is not a regular file")
    if status.st_size > MAX_FILE_BYTES:
        raise MalformedError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
    # It may have been swapped since, even for a FIFO or a terminal.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        content = os.read(descriptor, MAX_FILE_BYTES)
    finally:
        os.close(descriptor)
    if not content:
        raise MalformedError("it is empty")
    return content


def _may_pass(path: str, error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno not in _WRONG_PATH:
        return True  # such as a stale handle on a network file system
    for changed in (path, os.path.dirname(path)):
        with suppress(OSError):
            return abs(time.time() - os.stat(changed).st_mtime) < SETTLE_SECONDS
    return False
