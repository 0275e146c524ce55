"""When each job next needs a service. It costs nothing while none does."""

import heapq
import math
from collections.abc import Callable
from itertools import islice

import anyio

from gridmgr.core.jobs.task import JobTask
from gridmgr.core.runtime import Bell, Runtime

LONGEST_SLEEP = 60  # the clock may be set meanwhile
_CHUNK = 2000


class Agenda:
    """Times are rounded up to whole seconds, so that jobs fall due together and share calls."""

    def __init__(self, runtime: Runtime, attend: Callable[[JobTask], None]) -> None:
        self._now = runtime.now
        self._attend = attend
        self._second_of: dict[JobTask, int] = {}
        self._due: dict[int, dict[JobTask, None]] = {}
        self._seconds: list[int] = []  # a heap of the keys of `_due`, and of some that it has had
        self._bell = Bell()

    def __contains__(self, task: JobTask) -> bool:
        return task in self._second_of

    def set(self, task: JobTask, at: float) -> None:
        self.drop(task)
        self._second_of[task] = second = math.ceil(max(at, self._now()))
        if second not in self._due:
            self._due[second] = {}
            heapq.heappush(self._seconds, second)
            if self._seconds[0] == second:
                self._bell.ring()
        self._due[second][task] = None

    def drop(self, task: JobTask) -> None:
        if (second := self._second_of.pop(task, None)) is not None:
            del self._due[second][task]
            if not self._due[second]:
                del self._due[second]
        if len(self._seconds) > 2 * len(self._due):
            self._seconds = sorted(self._due)

    async def run(self) -> None:
        while True:
            if not self._seconds:
                await self._bell.wait()
            elif (pause := self._seconds[0] - self._now()) > 0:
                await self._bell.wait(min(pause + 0.001, LONGEST_SLEEP))
            elif tasks := list(islice(self._due.get(self._seconds[0], ()), _CHUNK)):
                for task in tasks:
                    self.drop(task)
                    self._attend(task)
                await anyio.lowlevel.checkpoint()
            else:
                heapq.heappop(self._seconds)
