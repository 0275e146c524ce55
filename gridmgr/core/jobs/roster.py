"""All the job tasks, and where each of their effects goes."""

import asyncio
import contextvars
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import anyio
import structlog
from anyio.abc import TaskStatus

from gridmgr.core.endpoints.directory import Endpoints
from gridmgr.core.jobs.copies import Copies, record_of
from gridmgr.core.jobs.owners import Owners
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Request, is_innocent
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.queue.table import QueuedAd
from gridmgr.core.runtime import Runtime
from gridmgr.core.store.database import Database
from gridmgr.core.store.stories import REMOVED_AT, Stories, notes_on, source_key
from gridmgr.lifecycle.job import Copy, Goal, Job, State, orphan
from gridmgr.lifecycle.messages import (
    Admit,
    Effect,
    Event,
    Inspect,
    JudgeExit,
    Leave,
    Notice,
    Remote,
    Save,
)
from gridmgr.model.calls import Verdict
from gridmgr.model.failures import Failure
from gridmgr.model.remote import Done

log = structlog.get_logger()


class Roster:
    def __init__(
        self, runtime: Runtime, scribe: Scribe, database: Database, ended: Callable[[str], None]
    ) -> None:
        self.runtime = runtime
        self.tasks: dict[str, JobTask] = {}  # of jobs in the queue
        self.departed: dict[JobTask, None] = {}  # still at work, though their jobs have left it
        self.stories = Stories(database)
        self.copies = Copies(database, self.everyone)
        self.owners = Owners(runtime)
        self.endpoints = Endpoints(runtime, scribe, database, self.copies.flush)
        self.observers: list[Callable[[JobTask, Job], None]] = []  # told of every step, so keep them quick
        self._scribe = scribe
        self._ended = ended
        self._context = contextvars.copy_context()

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Owns the job tasks. An anyio group would add 2.5 kB to each, over a third of what a job needs."""
        async with asyncio.TaskGroup() as self._group:
            task_status.started()
            await anyio.sleep_forever()

    def _spawn(self, task: JobTask) -> None:
        work = task.run()
        try:
            self._group.create_task(work, name="job", context=self._context)
        except RuntimeError:  # the core is stopping
            work.close()

    def everyone(self) -> Iterator[JobTask]:
        yield from self.tasks.values()
        yield from self.departed

    def start(self, ad: QueuedAd, user: str, job: Job) -> None:
        self.tasks[ad.id] = task = JobTask(self, ad, user, job)
        if source := ad.string("RoutedFromJobId"):
            self.stories.add(source_key(source), user, task.since, job.state.name, ad.id, None)
        self._spawn(task)

    def start_orphans(self, job: str) -> None:
        for record in self.copies.unpark(job):
            state = orphan(record.route, record.remote_id, record.intent_at)
            task = JobTask(self, QueuedAd(job, {}), record.user, state, queued=False)
            self.departed[task] = None
            self.endpoints.moved(task, Job())
            self._spawn(task)

    def depart(self, task: JobTask) -> None:
        del self.tasks[task.id]
        self.departed[task] = None
        task.queued = False
        task.wake()

    def ended(self, task: JobTask) -> None:
        if record := record_of(task, task.job):
            self.copies.park(record)
        if task.job.yielding:
            self.copies.set_apart(task.id)
        if task.queued:
            del self.tasks[task.id]
        else:
            del self.departed[task]
        self._ended(task.id)

    def moved(self, task: JobTask, before: Job) -> None:
        job = task.job
        if (
            job.route is not before.route
            or job.remote_id is not before.remote_id
            or (job.copy is Copy.NONE) != (before.copy is Copy.NONE)
        ):
            self.copies.moved(task, before)
        self.endpoints.moved(task, before)
        for observer in self.observers:
            observer(task, before)

    def tell(self, task: JobTask, reason: str, event: Event) -> None:
        state = task.job.state
        if not reason:
            if self.runtime.settings.debug:
                log.debug("job", job=task.id, state=state.name, reason=state.value)
            return
        log.info("job", job=task.id, state=state.name, reason=reason)
        notes = notes_on(event)
        if task.job.goal is Goal.REMOVE:  # the schedd overwrites this time as the job leaves
            notes = (notes or {}) | {REMOVED_AT: str(task.ad.integer("EnteredCurrentStatus"))}
        self.stories.add(task.id, task.user, self.runtime.now(), state.name, reason, notes)
        if isinstance(event, Failure):
            self.runtime.tally.errors[event.cause] += 1

    def ask(self, task: JobTask, effect: Effect) -> Request[Any] | None:
        match effect:
            case Save() if task.queued:
                busy = self.endpoints.of(task).admission.in_burst if effect.patient else bool
                return self._scribe.save(task.ad, effect, task.post, busy)
            case Save():
                task.post(Done())
                return None
            case Remote():
                return self.endpoints.of(task).ask(task, effect)
            case Admit():
                return self.endpoints.of(task).admission.ask(task)
            case Inspect():
                return self.owners.inspect(task)
            case JudgeExit(attrs):
                return self.owners.judge_exit(task, attrs)
        raise TypeError(f"{effect} is not a request")

    def notify(self, task: JobTask, notice: Notice | Leave) -> None:
        if isinstance(notice, Notice):
            self._save_in_turn(task, notice.saves, None)
        elif task.ad.may_be_true("LeaveJobInQueue"):
            self.owners.judge(task, partial(self._leave, task, notice))
        else:
            self._scribe.drop(task.ad, task.noticed)

    def _save_in_turn(self, task: JobTask, saves: tuple[Save, ...], last_answer: object) -> None:
        if isinstance(last_answer, Failure):
            log.warning("not recorded", job=task.id, reason=last_answer.reason)
        if saves:
            self._scribe.save(task.ad, saves[0], partial(self._save_in_turn, task, saves[1:]))
        else:
            task.noticed()

    def _leave(self, task: JobTask, leave: Leave, verdict: object) -> None:
        if is_innocent(verdict):
            self.notify(task, leave)
        elif isinstance(verdict, Verdict) and not verdict.leave_in_queue:
            self._scribe.drop(task.ad, task.noticed)
        else:  # in doubt too: the schedd then decides
            self._save_in_turn(task, (leave.staying,), None)


def is_orphan(task: JobTask) -> bool:
    """Whether the task is only there to get rid of the copy of a job that has ended."""
    return (
        task.job.goal is Goal.GONE and task.job.copy is not Copy.NONE and task.job.state is not State.GM_END
    )
