"""One job's task: it feeds the lifecycle and starts its effects. Its supervisor catches everything."""

import asyncio
from typing import Any, Protocol

import anyio
import structlog

from gridmgr.core.lanes import Request
from gridmgr.core.queue.table import QueuedAd
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle import machine
from gridmgr.lifecycle.job import Goal, Job, State, goal_of, new_job
from gridmgr.lifecycle.last_resort import is_unsettled, last_resort
from gridmgr.lifecycle.messages import Effect, Event, Leave, Notice, Noticed, Wake, Withdraw
from gridmgr.lifecycle.moves import IllegalMoveError
from gridmgr.model.attributes import PIN
from gridmgr.model.remote import Handle

log = structlog.get_logger()

RESTARTS = 2
RESTART_PAUSE = 1
GIVE_UP_PAUSE = 60
WAKE = Wake()


class Surroundings(Protocol):
    runtime: Runtime

    def moved(self, task: "JobTask", before: Job) -> None:
        """Bring what follows from `task.job` up to date: its endpoint, its slot and its record."""

    def tell(self, task: "JobTask", reason: str, event: Event) -> None: ...

    def ask(self, task: "JobTask", effect: Effect) -> Request[Any] | None:
        """Start a request, whose answer is posted to the task."""

    def notify(self, task: "JobTask", notice: Notice | Leave) -> None:
        """Start a notice, which ends in `task.noticed`."""

    def ended(self, task: "JobTask") -> None: ...


class JobTask:
    __slots__ = (
        "__weakref__", "_alarm", "_alarm_at", "_inbox", "_noticing", "_request", "_waiter", "_world",
        "ad", "id", "job", "queued", "routing", "since", "user",
    )  # fmt: skip

    def __init__(
        self, world: Surroundings, ad: QueuedAd, user: str, job: Job, *, queued: bool = True
    ) -> None:
        self.id = ad.id
        self.user = user
        self.ad = ad  # once the job has left the queue, the last that was seen
        self.queued = queued
        self.job = job
        self.since = world.runtime.now()  # when it entered its state
        self.routing = 0  # a digest of the attributes that its route was read from
        self._world = world
        self._inbox: list[Event] = [WAKE]
        # A future and a timer weigh far less than a stream and a cancel scope, and there are 100,000 tasks.
        self._waiter: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at: float | None = None
        self._request: Request[Any] | None = None
        self._noticing = False

    def post(self, event: Event) -> None:
        self._inbox.append(event)
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def wake(self) -> None:
        if not self._inbox:
            self.post(WAKE)

    def noticed(self, _: object = None) -> None:
        self._noticing = False
        self.post(Noticed())

    def overrule(self, job: Job) -> None:
        """An operator's decision in place of the lifecycle's."""
        before, self.job = self.job, job
        self._world.moved(self, before)
        self._withdraw()
        self.wake()

    def handle(self) -> Handle:
        job = self.job
        assert job.route is not None
        return Handle(
            self.id, job.route.tag, job.remote_id, job.remote.digest if job.remote else 0, job.intent_at
        )

    async def run(self) -> None:
        restarts = 0
        while self.job.state is not State.GM_END:
            try:
                if not self._inbox:
                    self._waiter = asyncio.get_running_loop().create_future()
                    await self._waiter
                self._step(self._inbox.pop(0))
            except Exception as error:
                restarts += 1
                if not await self._supervise(error, restarts):
                    break
        self._set_alarm(None)
        self._world.ended(self)

    async def _supervise(self, error: Exception, restarts: int) -> bool:
        """Whether the task starts again."""
        try:
            log.exception("the job's task failed", job=self.id, state=self.job.state.name)
            cause = f"{type(error).__name__} in {self.job.state.name}: {error}"
            self._abandon()
            if isinstance(error, IllegalMoveError) or restarts > RESTARTS or not self.queued:
                self._world.tell(self, f"holding: {cause}", WAKE)
            else:
                await self._settle()
                await anyio.sleep(RESTART_PAUSE)
                if self.ad.has(PIN) or not self.queued:  # or it was handed back, and may have another manager
                    self._inbox = [WAKE]
                    self._world.tell(self, f"its task starts again after {cause}", WAKE)
                    return True
            await self._give_up(cause)
        except Exception:
            log.exception("the job's supervisor failed", job=self.id)
            await anyio.sleep(GIVE_UP_PAUSE)
        return False

    def _step(self, event: Event) -> None:
        world, before = self._world, self.job
        now = world.runtime.now()
        step = machine.step(
            before, event, self.ad if self.queued else None, now, world.runtime.settings.remove_grace
        )
        self.job = job = step.job
        if job.state is not before.state:
            world.runtime.tally.moved(before, job, self.ad, now - self.since)
            self.since = now
        world.moved(self, before)
        if step.reason or job.state is not before.state:
            world.tell(self, step.reason, event)
        for effect in step.effects:
            if isinstance(effect, Withdraw):
                self._withdraw()
            elif isinstance(effect, Notice | Leave):
                self._notify(effect)
            else:
                self._request = world.ask(self, effect)
        if not step.effects and self._request is not None and self._request.reply is None:
            self._request = None
        if self._alarm or job.goal is not Goal.RUN or job.state is State.GM_WAIT:
            self._set_alarm(machine.alarm(job, now))

    def _notify(self, notice: Notice | Leave) -> None:
        self._noticing = True
        try:
            self._world.notify(self, notice)
        except Exception:
            self._noticing = False
            raise

    def _withdraw(self) -> None:
        if self._request is not None:
            self._request.withdraw()

    def _set_alarm(self, at: float | None) -> None:
        if at == self._alarm_at:
            return
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm, self._alarm_at = None, at
        if at is not None:
            delay = max(at - self._world.runtime.now(), 0) + 0.001
            self._alarm = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        self._alarm = self._alarm_at = None
        self.wake()

    def _abandon(self) -> None:
        """Forget all that the task knew. The ad and the CE know enough."""
        before, self.job = self.job, new_job(inherited=True)
        self._set_alarm(None)
        self._withdraw()
        self._world.moved(self, before)

    async def _next_post(self) -> None:
        self._inbox.clear()
        self._waiter = asyncio.get_running_loop().create_future()
        await self._waiter

    async def _settle(self) -> None:
        while self._noticing or (self._request is not None and self._request.reply is not None):
            await self._next_post()

    async def _give_up(self, cause: str) -> None:
        while self.queued and is_unsettled(self.ad):
            goal = goal_of(self.ad)
            if goal is not Goal.RUN:
                await self._settle()
            while self._noticing:
                await self._next_post()
            if notice := last_resort(self.ad if self.queued else None, cause, self._world.runtime.now()):
                self._notify(notice)
            while self._noticing:
                await self._next_post()
            if self.queued and goal_of(self.ad) is goal and is_unsettled(self.ad):
                with anyio.move_on_after(GIVE_UP_PAUSE):
                    await self._next_post()
        await self._settle()
        if not self.queued:
            await anyio.sleep(GIVE_UP_PAUSE)  # its copy gets a new task, which may fail in the same way
