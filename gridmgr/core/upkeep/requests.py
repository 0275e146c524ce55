"""Requests that a copy needs now and then. They run beside its job's states, and never delay them."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import WAKE, JobTask
from gridmgr.core.lanes import Request
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Runtime
from gridmgr.core.upkeep.agenda import Agenda
from gridmgr.lifecycle.answers import MAX_PAUSE
from gridmgr.lifecycle.job import Copy, Goal, Job, State
from gridmgr.lifecycle.messages import Save
from gridmgr.model.failures import Failure, Severity
from gridmgr.model.remote import Done


class Upkeep(ABC):
    def __init__(self, runtime: Runtime, roster: Roster, scribe: Scribe) -> None:
        self._runtime = runtime
        self._roster = roster
        self._scribe = scribe
        self._agenda = Agenda(runtime, self._send)
        self._under_way: dict[JobTask, Request[JobTask]] = {}
        self._failures: dict[JobTask, int] = {}
        roster.observers.append(self._moved)

    @abstractmethod
    def _due(self, task: JobTask) -> float | None:
        """When the copy next needs it, going by the job's ad; None for never."""

    @abstractmethod
    def _ask(self, endpoint: Endpoint, request: Request[JobTask]) -> None: ...

    @abstractmethod
    def _record(self, task: JobTask, done: Done) -> dict[str, str]:
        """What to write to the job's ad."""

    def _gives_up(self, task: JobTask, failure: Failure, tries: int) -> bool:
        return False

    async def run(self) -> None:
        await self._agenda.run()

    def _moved(self, task: JobTask, before: Job) -> None:
        job = task.job
        if before.state is State.GM_STATUS_SAVE:
            self._plan(task)
        elif job.copy is not before.copy or job.goal is not before.goal or job.state is State.GM_END:
            if _is_at_ce(task):
                return
            self._agenda.drop(task)
            self._failures.pop(task, None)
            if request := self._under_way.get(task):
                request.withdraw()

    def _plan(self, task: JobTask) -> None:
        if task in self._agenda or task in self._under_way or not _is_at_ce(task):
            return
        if (due := self._due(task)) is not None:
            self._agenda.set(task, due)

    def _send(self, task: JobTask) -> None:
        if _is_at_ce(task) and task not in self._under_way and self._due(task) is not None:
            request = self._under_way[task] = Request(task, partial(self._answered, task), task.handle())
            self._ask(self._roster.endpoints.of(task), request)

    def _answered(self, task: JobTask, answer: Any) -> None:
        same_copy = _is_at_ce(task) and self._under_way[task].detail.remote_id == task.job.remote_id
        if isinstance(answer, Done) and same_copy:
            self._failures.pop(task, None)
            self._scribe.save(task.ad, Save((self._record(task, answer),)), partial(self._saved, task))
            return
        del self._under_way[task]
        if isinstance(answer, Failure) and same_copy:
            self._failed(task, answer)
        else:
            self._plan(task)

    def _saved(self, task: JobTask, answer: Any) -> None:
        del self._under_way[task]
        if isinstance(answer, Failure) and _is_at_ce(task):
            self._agenda.set(task, self._runtime.now() + MAX_PAUSE)
        else:
            self._plan(task)

    def _failed(self, task: JobTask, failure: Failure) -> None:
        tries = self._failures.get(task, 0)
        if failure.severity is not Severity.OUTAGE:
            self._failures[task] = tries = tries + 1
            if tries == 1:
                self._roster.tell(task, failure.reason, WAKE)
            if self._gives_up(task, failure, tries):
                return
        self._agenda.set(task, self._runtime.now() + min(2 ** min(tries, 10), MAX_PAUSE))


def _is_at_ce(task: JobTask) -> bool:
    job = task.job
    wanted = task.queued and job.goal is Goal.RUN and job.state is not State.GM_END
    return wanted and job.copy is Copy.LIVE and job.route is not None
