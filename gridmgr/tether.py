"""Ties a process group to this process's life."""

import fcntl
import os
import signal


class Tether:
    """A pipe that has the kernel kill the group when an end closes, as it does however this process dies."""

    def __init__(self) -> None:
        self._ends: tuple[int, ...] = os.pipe()

    def tie(self, group: int) -> None:
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def cut(self) -> None:
        """Kill the group now. Its id cannot have passed to another."""
        for end in self._ends:
            os.close(end)
        self._ends = ()
