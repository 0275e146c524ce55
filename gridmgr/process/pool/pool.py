"""The `Host` of the real daemon: lends workers, starts them as the work needs, and retires them."""

import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.abc import TaskGroup, TaskStatus

from gridmgr.model.failures import Cause, FailedError, Severity, WorkerLostError
from gridmgr.model.host import DAEMON, Identity
from gridmgr.model.settings import Settings
from gridmgr.process.messages import RetireStock
from gridmgr.process.pool.lane import Lane, Turn
from gridmgr.process.pool.link import Link
from gridmgr.process.pool.load import Load
from gridmgr.process.pool.worker import WorkerProcess

# Past a few busy workers new ones start at a pace, so that quick calls to many CEs share the old ones.
UNPACED = 8
START_GAP = 0.02
BUSY_START_GAP = 0.15
# On a busy host so many calls are slow for want of processor time, and more workers would only cost memory.
SWAMPED = 40
SWAMPED_START_GAP = 1.0
SURPLUS_IDLE = 2
WARM_IDLE = 90  # or longer, where a worker would not last from one poll to the next
POLL_SLACK = 30
GROWN_TO_KEEP_WARM = 40 << 20
GROWN_TO_REUSE = 300 << 20


@contextmanager
def _as_shortage() -> Iterator[None]:
    """A worker fails to start when the host is short of processes, memory or descriptors."""
    try:
        yield
    except (OSError, WorkerLostError) as error:
        raise FailedError(Severity.BUSY, Cause.WORKER, f"Cannot start a worker: {error}") from None


class Pool:
    """Each kind of worker has its own lane, so frozen CEs cannot hold up the queue's or an owner's files."""

    clock: Callable[[], float] = staticmethod(time.time)

    def __init__(self, link: Link, settings: Settings) -> None:
        self.is_busy = Load().is_busy
        self._link = link
        self._settings = settings
        self._daemon = Lane(10)
        self._owners = Lane(64, per_identity=4)
        self._remote = Lane(settings.max_workers)
        self._idle: dict[Identity, list[WorkerProcess]] = {}  # the most recently used last
        self._idle_since: dict[WorkerProcess, float] = {}
        self._reserved: dict[Turn, WorkerProcess] = {}
        self._dividing: set[Turn] = set()  # whose workers are forking a spare
        self._generation = 0
        self._last_start = -math.inf
        self._alarm = anyio.CancelScope()
        self._tasks: TaskGroup

    @asynccontextmanager
    async def worker(self, identity: Identity, *, spare: bool = False) -> AsyncIterator[WorkerProcess]:
        lane = self._lane(identity)
        turn = lane.join(Turn(identity, spare))
        generation = self._generation
        try:
            self._admit(lane)
            await turn.granted.wait()
            if turn not in self._reserved:
                generation = self._generation
                self._reserved[turn] = await self._start(identity)
            elif turn in self._dividing:
                await self._leave_spare(self._reserved[turn], generation)
                self._dividing.remove(turn)
                self._admit(lane)
            yield self._reserved[turn]
        finally:
            self._dividing.discard(turn)
            if worker := self._reserved.pop(turn, None):
                self._take_back(worker, current=generation == self._generation)
            lane.leave(turn)
            self._admit(lane)

    async def retire_stock(self, selection: str, user: str | None) -> None:
        if trouble := await self._link.ask(RetireStock, selection, user).answer():
            raise FailedError(Severity.BUSY, Cause.INTERNAL, f"Cannot stop a stock gridmanager: {trouble}")

    def recycle(self, settings: Settings) -> None:
        """Workers have the configuration that they were forked with."""
        self._generation += 1
        self._settings = settings
        self._remote.size = settings.max_workers
        for worker in list(self._idle_since):
            self._retire_idle(worker)
        self._admit(self._remote)

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        async with anyio.create_task_group() as self._tasks:
            task_status.started()
            while True:
                with self._alarm:
                    await anyio.sleep_forever()
                self._alarm = anyio.CancelScope()
                self._admit(self._remote)
                self._sweep()

    async def close(self) -> None:
        async with anyio.create_task_group() as closing:
            for worker in list(self._idle_since):
                closing.start_soon(self._take_idle(worker).retire)

    def _lane(self, identity: Identity) -> Lane:
        if identity == DAEMON:
            return self._daemon
        return self._owners if identity.credential is None else self._remote

    def _admit(self, lane: Lane) -> None:
        while True:
            now = anyio.current_time()
            crowded = lane is self._remote and lane.held >= UNPACED
            next_start = self._last_start + self._start_gap(lane) if crowded else now
            paced = now < next_start
            turn = lane.next_turn(self._idle.__contains__ if paced else self._is_ready)
            if turn is None:
                if paced:
                    self._wake_at(next_start)
                return
            if worker := self._reusable(turn.identity):
                self._reserved[turn] = worker
                if turn.spare and turn.identity not in self._idle and not crowded:
                    self._dividing.add(turn)
            elif lane is self._remote:
                self._last_start = now
            lane.grant(turn)
            if not worker:
                self._make_room(lane)

    def _is_ready(self, identity: Identity) -> bool:
        """A spare is worth waiting for, since a new worker would have to authenticate."""
        return identity in self._idle or all(turn.identity != identity for turn in self._dividing)

    def _start_gap(self, lane: Lane) -> float:
        if not self.is_busy():
            return START_GAP
        return BUSY_START_GAP if lane.held < SWAMPED else SWAMPED_START_GAP

    def _reusable(self, identity: Identity) -> WorkerProcess | None:
        while identity in self._idle:
            worker = self._take_idle(self._idle[identity][-1])
            if worker.alive:
                return worker
            worker.kill()
        return None

    def _make_room(self, lane: Lane) -> None:
        idle = [worker for worker in self._idle_since if self._lane(worker.identity) is lane]
        for worker in idle[: max(0, lane.held + len(idle) - lane.size)]:
            self._retire_idle(worker)

    async def _start(self, identity: Identity) -> WorkerProcess:
        with _as_shortage():
            worker = WorkerProcess.spawn(self._link, identity)
            try:
                await worker.start()
            except FailedError:
                worker.kill()
                raise
        return worker

    async def _leave_spare(self, worker: WorkerProcess, generation: int) -> None:
        with _as_shortage():
            sibling = await worker.divide()
        self._take_back(sibling, current=generation == self._generation)
        self._make_room(self._lane(worker.identity))

    def _take_back(self, worker: WorkerProcess, *, current: bool) -> None:
        if not worker.alive:
            worker.kill()
        elif not current or worker.growth > GROWN_TO_REUSE:
            self._tasks.start_soon(worker.retire)
        else:
            self._idle.setdefault(worker.identity, []).append(worker)
            self._idle_since[worker] = anyio.current_time()
            self._wake_at(self._idle_since[worker] + SURPLUS_IDLE)

    def _take_idle(self, worker: WorkerProcess) -> WorkerProcess:
        del self._idle_since[worker]
        self._idle[worker.identity].remove(worker)
        if not self._idle[worker.identity]:
            del self._idle[worker.identity]
        return worker

    def _retire_idle(self, worker: WorkerProcess) -> None:
        self._tasks.start_soon(self._take_idle(worker).retire)

    def _sweep(self) -> None:
        warm_idle = max(
            [WARM_IDLE, *(gap + POLL_SLACK for gap in self._settings.job_probe_intervals.values())]
        )
        for worker, since in list(self._idle_since.items()):
            due = since + (warm_idle if self._is_worth_keeping(worker) else SURPLUS_IDLE)
            if due <= anyio.current_time():
                self._retire_idle(worker)
            else:
                self._wake_at(due)

    def _is_worth_keeping(self, worker: WorkerProcess) -> bool:
        """For its security sessions. One that only handles an owner's files has none."""
        return (
            self._lane(worker.identity) is not self._owners
            and worker is self._idle[worker.identity][-1]
            and worker.growth <= GROWN_TO_KEEP_WARM
        )

    def _wake_at(self, moment: float) -> None:
        if moment < self._alarm.deadline:
            self._alarm.deadline = moment
