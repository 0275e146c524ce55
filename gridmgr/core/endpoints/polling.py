"""Follows an endpoint's copies: often just after activity, and once a probe interval when all is quiet."""

from collections.abc import Callable
from functools import partial
from math import inf

import anyio
import structlog

from gridmgr.core.endpoints.link import Link
from gridmgr.core.endpoints.vetting import vet
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Request
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Bell
from gridmgr.lifecycle.job import Job, State
from gridmgr.lifecycle.machine import watches
from gridmgr.lifecycle.messages import Save, Seen
from gridmgr.model.calls import Poll, PollChanges
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, WorkerLostError
from gridmgr.model.remote import Missing, RemoteStatus

log = structlog.get_logger()

BATCH = 5000
SOONEST = 0.2  # from activity to a poll for changes
SOONEST_SWEEP = 1.0  # the same, where a CE can only be asked about each job
QUIET_SHARE = 5  # the pause is this fraction of the time since the last activity
REST = 10  # times as long as the CE took to answer
SHARED_REST = 4  # the same, between the extra polls of all a CE's endpoints
LONGEST_BOOKING = 0.5  # so that one user's slow calls cannot keep the others waiting long
# Extra polls are paid for from a budget, and thin out as it shrinks. Time and each seen change refill it.
BUDGET = 45
SECONDS_PER_POLL = 10
JOBS_PER_POLL = 20
FRESH_FOR = 5  # probe intervals, after which LastRemoteStatusUpdate is written again
MAX_CURSOR = 1000


class Rota:
    """Spaces the extra polls of one CE, however many users and credentials it has."""

    def __init__(self) -> None:
        self._free_at = 0.0

    def book(self, duration: float) -> float:
        """When a poll that will take this long may begin."""
        begins = max(anyio.current_time(), self._free_at)
        self._free_at = begins + SHARED_REST * min(duration, LONGEST_BOOKING)
        return begins


class Poller:
    def __init__(
        self, link: Link, scribe: Scribe, turn: anyio.Lock, rota: Rota, in_burst: Callable[[], bool]
    ) -> None:
        self.answered_at = 0.0  # when the CE last answered a poll
        self._link = link
        self._scribe = scribe
        self._turn = turn
        self._rota = rota
        self._in_burst = in_burst
        self._lane = link.lane("a poll", self._send, BATCH)
        self._copies: dict[str, JobTask] = {}  # by remote id
        self._watched: dict[JobTask, int] = {}  # with the round in which each last acted on its copy
        self._doubtful: dict[JobTask, None] = {}  # their copies changed while they were acting on them
        self._submitters: dict[str, None] = {}
        self._round = 0
        self._last_duration = self._usual_duration = 0.0
        self._cursor = ""
        self._running = False
        self._bell = Bell()
        self._active_at = self._rested_at = self._paid_at = anyio.current_time()
        self._quick_at = self._sweep_at = inf
        self._budget = float(BUDGET)

    def moved(self, task: JobTask, before: Job) -> None:
        job = task.job
        if job.remote_id:
            self._copies[job.remote_id] = task
        if before.remote_id != job.remote_id:
            self._forget_id(task, before.remote_id)
        if not watches(job):
            self._watched.pop(task, None)
        elif task not in self._watched and job.route is not None:
            self._watched[task] = self._round
            self._submitters[job.route.tag.partition("#")[0]] = None
            self._stir(SOONEST_SWEEP)  # no CE starts a job sooner

    def remove(self, task: JobTask, last: Job) -> None:
        self._forget_id(task, last.remote_id)
        self._watched.pop(task, None)
        self._doubtful.pop(task, None)
        if not self._copies:  # an unused endpoint is not probed, so they would be offered for ever
            for request in list(self._lane.waiting):
                request.withdraw()

    def _forget_id(self, task: JobTask, remote_id: str | None) -> None:
        if remote_id and self._copies.get(remote_id) is task:
            del self._copies[remote_id]

    def _stir(self, poll_in: float) -> None:
        self._active_at = anyio.current_time()
        if self._active_at + poll_in < self._quick_at:
            self._quick_at = self._active_at + poll_in
            self._bell.ring()
        if not self._running:
            self._running = True
            self._sweep_at = self._active_at + self._interval
            self._link.runtime.supervise("polling", self._run, vital=False)

    @property
    def _soonest(self) -> float:
        return SOONEST if self._link.resource.reports_changes else SOONEST_SWEEP

    @property
    def _interval(self) -> float:
        resource = self._link.resource
        affordable = len(self._watched) * resource.poll_seconds_per_job
        return max(self._link.runtime.settings.job_probe_interval(resource.kind), affordable)

    async def _run(self) -> None:
        while self._watched:
            now = anyio.current_time()
            affordable_at = self._paid_at + self._price() * SECONDS_PER_POLL / max(self._budget, 1)
            due = min(self._sweep_at, max(self._quick_at, self._rested_at, affordable_at))
            if now < due:
                await self._bell.wait(due - now)
            elif now < self._sweep_at and self._in_burst() and not self._link.resource.reports_changes:
                self._quick_at = now + SOONEST_SWEEP  # the CE has enough to do, and would list every job
            elif await self._link.breaker.gate(1):
                if now < self._sweep_at:
                    await anyio.sleep_until(min(self._rota.book(self._usual_duration), self._sweep_at))
                await self._poll_once(sweep=anyio.current_time() >= self._sweep_at)
        self._running = False

    def _price(self) -> float:
        return 1 if self._link.resource.reports_changes else 1 + len(self._watched) / JOBS_PER_POLL

    async def _poll_once(self, *, sweep: bool) -> None:
        started = anyio.current_time()
        self._round += 1
        self._quick_at = inf
        if not sweep:
            earned = (started - self._paid_at) / SECONDS_PER_POLL
            self._budget = max(min(self._budget + earned, BUDGET) - self._price(), 0)
            self._paid_at = started
        if sweep or not self._link.resource.reports_changes:
            await self._poll(list(self._watched))
            self._sweep_at = anyio.current_time() + self._interval
        else:
            await self._poll_changes()
            await self._poll([task for task in self._doubtful if task in self._watched])
        now = anyio.current_time()
        # One slow answer, such as one that an outage held up, does not make a slow CE.
        self._usual_duration, self._last_duration = min(now - started, self._last_duration), now - started
        self._rested_at = now + REST * self._usual_duration
        pause = max((now - self._active_at) / QUIET_SHARE, self._soonest)
        if pause < self._interval / 2:
            self._quick_at = min(self._quick_at, now + pause)

    async def _poll_changes(self) -> None:
        throttle, user = self._link.runtime.throttles[self._lane.name], self._link.identity.user
        # Or a slow CE would gather a worker for each of its endpoints.
        await throttle.wait(user, len(self._watched))
        try:
            with throttle.counting(user):
                async with self._turn:
                    changes = await self._link.call(
                        PollChanges(self._link.resource, list(self._submitters), self._cursor)
                    )
        except (FailedError, WorkerLostError) as error:
            log.warning("a poll for changes failed", resource=self._link.resource.name, reason=str(error))
            return
        self._cursor, self.answered_at = changes.cursor[:MAX_CURSOR], self._link.runtime.now()
        for status in changes.seen:
            if task := self._copies.get(status.remote_id):
                self._heard(task, self._round, vet(status, self._link.runtime.settings))

    async def _poll(self, tasks: list[JobTask]) -> None:
        unanswered, done = len(tasks), anyio.Event()

        def answered(task: JobTask, asked_in: int, answer: object) -> None:
            nonlocal unanswered
            if not (unanswered := unanswered - 1):
                done.set()
            self._heard(task, asked_in, answer)

        for task in tasks:
            self._doubtful.pop(task, None)
            self._lane.add(Request(task, partial(answered, task, self._round), task.handle()))
        if tasks:
            await done.wait()

    async def _send(self, batch: list[Request[JobTask]]) -> None:
        async with self._turn:
            results = await self._link.call(Poll(self._link.resource, [request.detail for request in batch]))
        self.answered_at = self._link.runtime.now()
        self._link.answer(batch, results)

    def _heard(self, task: JobTask, asked_in: int, answer: object) -> None:
        job = task.job
        if self._watched.get(task, asked_in) >= asked_in:
            # The answer may be older than the job's own last action.
            if job.remote_id in self._copies and answer is not None:
                self._doubtful[task] = None
        elif isinstance(answer, RemoteStatus | Missing):
            self._report(task, answer)
        elif answer is None:
            self._keep_fresh(task)
        elif isinstance(answer, Failure) and (answer.severity, answer.cause) == (
            Severity.FINAL,
            Cause.WORKER,
        ):
            task.post(Seen(answer))  # each poll would cost more workers
        elif isinstance(answer, Failure) and answer.severity in (Severity.RETRY, Severity.FINAL):
            task.post(Seen(Missing(job.remote_id or "", detail=answer.reason)))  # it will ask for itself
        elif isinstance(answer, Failure):
            self._doubtful[task] = None

    def _report(self, task: JobTask, status: RemoteStatus | Missing) -> None:
        last = task.job.remote
        if isinstance(status, Missing) or last is None or status.word != last.word:
            self._budget = min(self._budget + 1, BUDGET)
            self._stir(self._soonest)
        if isinstance(status, Missing) or last is None or status.digest != last.digest:
            task.post(Seen(status))

    def _keep_fresh(self, task: JobTask) -> None:
        now = self._link.runtime.now()
        age_limit = now - FRESH_FOR * self._interval
        if (
            task.job.state is State.GM_SUBMITTED
            and 0 < task.ad.integer("LastRemoteStatusUpdate") <= age_limit
        ):
            self._scribe.save(
                task.ad, Save(({"LastRemoteStatusUpdate": str(int(self.answered_at))},)), lambda _: None
            )
