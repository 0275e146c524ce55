"""Forking children that cannot outlive this process, and waiting for them and for signals."""

import ctypes
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from gridmgr.tether import Tether

SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGTERM}
_SET_CHILD_SUBREAPER = 36


class Child:
    """Runs `main` in a process group of its own, with no descriptors but 0 to 2 and `keep`."""

    def __init__(self, name: str, main: Callable[[], int | None], keep: Collection[int] = ()) -> None:
        self.tether = Tether()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            self.pid = os.fork()
            if not self.pid:
                _live(name, main, keep, self.tether)
        except OSError:
            self.tether.cut()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.session = self.pid
        self.tether.tie(self.pid)

    def signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def kill(self) -> None:
        """Its descendants too, even those that have left its group."""
        for pid in family(self.pid):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        self.tether.cut()


class Sibling(Child):
    """A process that another child has forked and orphaned. Raises OSError if `pid` is no such thing."""

    def __init__(self, of: Child, pid: int) -> None:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # only a child's id cannot be reused
        # A session can be entered only by birth.
        if os.getsid(pid) != of.session or os.getpgid(pid) != pid:
            raise ChildProcessError
        self.pid, self.session, self.tether = pid, of.session, Tether()
        self.tether.tie(pid)


def inherit_orphans() -> None:
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def _live(name: str, main: Callable[[], int | None], keep: Collection[int], tether: Tether) -> NoReturn:
    """Never returns, so the parent's objects stay referenced and none closes a number that is reused."""
    status = 1
    try:
        os.setsid()
        tether.tie(os.getpid())  # the parent may die before it does so
        signal.set_wakeup_fd(-1)
        for number in SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        low = 3
        for descriptor in sorted(keep):
            os.closerange(low, descriptor)
            low = max(low, descriptor + 1)
        os.closerange(low, os.sysconf("SC_OPEN_MAX"))
        with suppress(OSError):
            Path("/proc/self/comm").write_text(name)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        status = main() or 0
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(status)


def family(pid: int) -> list[int]:
    """The process and its descendants."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for task in Path(f"/proc/{parent}/task").iterdir():
                found += map(int, (task / "children").read_text().split())
    return found


def bytes_moved(pid: int) -> int:
    """Read from or written to files and pipes, by the process and its descendants."""
    total = 0
    for member in family(pid):
        with suppress(OSError):
            counters = Path(f"/proc/{member}/io").read_text().split()
            total += int(counters[1]) + int(counters[3])
    return total


def reap() -> list[tuple[int, int]]:
    """Each child that has exited, with its exit code or the negative of its signal."""
    reaped = []
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            reaped.append((found[0], os.waitstatus_to_exitcode(found[1])))
    return reaped


def ending(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with status {code}"


class Signals:
    """Turns signals into input, for `poll`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        signal.set_wakeup_fd(self._writer.fileno())
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def fileno(self) -> int:
        return self._reader.fileno()

    def take(self) -> set[int]:
        with suppress(BlockingIOError):
            return set(self._reader.recv(4096))
        return set()
