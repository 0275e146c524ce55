"""HTCondor's advisory locks. No wait is long: a writer that hangs must not stop other jobs' events."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gridmgr.workers import knobs

PATIENCE = 2.0
_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


def acquire(fd: int) -> bool:
    """Lock the file until it is closed. False if that was not possible in time."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            time.sleep(0.005)
        except OSError:
            break
        else:
            return True
    return False


@contextmanager
def lock_file(path: str) -> Iterator[bool]:
    fd = os.open(path, _FLAGS, 0o666)
    try:
        yield acquire(fd)
    finally:
        os.close(fd)


@contextmanager
def lock_log(path: str, fd: int) -> Iterator[None]:
    """The lock that HTCondor takes for a log. Appends are atomic, so the caller goes on without it too."""
    with ExitStack() as stack:
        try:
            on_local_disk = knobs.flag("CREATE_LOCKS_ON_LOCAL_DISK", True)
            if on_local_disk:
                _lock_substitute(local_lock_path(path), stack)
        except OSError:
            on_local_disk = False
        if not on_local_disk:
            acquire(fd)
        yield


def local_lock_path(log: str) -> Path:
    digest = 0
    for byte in memoryview(os.fsencode(os.path.realpath(log))).cast("b"):
        digest = (byte + digest * 65599) % 2**64
    temporary = knobs.text("TMP_DIR") or knobs.text("TEMP_DIR") or "/tmp"
    folder = knobs.text("LOCAL_DISK_LOCK_DIR") or f"{temporary}/condorLocks"
    digits = str(digest)
    return Path(folder, digits[:2], digits[2:4], f"{digits[4:]}.lockc")


def _lock_substitute(path: Path, stack: ExitStack) -> None:
    """Each holder deletes the lock file, so the one that was waited for may be gone."""
    for _ in range(6):
        umask = os.umask(0)  # all users lock in these folders
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            fd = os.open(path, _FLAGS | os.O_NOFOLLOW, 0o666)
        finally:
            os.umask(umask)
        stack.callback(os.close, fd)
        if not acquire(fd):
            return
        if os.fstat(fd).st_nlink:
            stack.callback(_discard, path)
            return


def _discard(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()
        path.parent.parent.rmdir()
