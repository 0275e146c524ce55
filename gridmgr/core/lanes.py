"""Tasks ask for one job; a lane sends for many, and finds the job that spoils a call for the rest."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

import anyio
import structlog

from gridmgr.core.runtime import Runtime
from gridmgr.core.throttle import FEW_JOBS
from gridmgr.lifecycle.messages import Withdrawn
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, WorkerLostError

log = structlog.get_logger()

MAX_BYTES = 16 << 20  # of ads in one call; a single job may be larger
STRIKES = 3
SLOW_BATCH = 1.0  # after this long, jobs that wait get a batch of their own
ABORT_AFTER = 2.0  # most transfers end sooner, and so spare their worker
PAUSE_AFTER_LOSS = 0.2
PROMPT_BATCHES = 5  # of a few jobs each, before a trickle has to gather
TRICKLE_GAP = 2.0

Subject = TypeVar("Subject")


class Request(Generic[Subject]):
    """Gets exactly one answer."""

    __slots__ = ("detail", "lane", "reply", "subject", "weight", "withdrawn")

    def __init__(self, subject: Subject, reply: Callable[[Any], None], detail: Any = None) -> None:
        self.subject = subject
        self.reply: Callable[[Any], None] | None = reply
        self.detail = detail
        self.weight = 0
        self.lane: Holder | None = None
        self.withdrawn = False

    def answer(self, answer: object) -> None:
        reply, self.reply, self.lane = self.reply, None, None
        if reply is not None:
            reply(answer)

    def withdraw(self) -> None:
        self.withdrawn = True
        if self.lane is not None:
            self.lane.withdraw(self)


class Holder(Protocol):
    def withdraw(self, request: Request[Any]) -> None: ...


def answer_each(batch: Sequence[Request[Any]], answers: Sequence[object]) -> None:
    if len(answers) != len(batch):
        raise WorkerLostError(f"it gave {len(answers)} answers for {len(batch)} jobs")
    for request, answer in zip(batch, answers, strict=True):
        request.answer(answer)


def is_innocent(answer: object) -> bool:
    """Whether this only says that a worker was lost, and that the request is worth repeating."""
    return (
        isinstance(answer, Failure) and answer.cause is Cause.WORKER and answer.severity is not Severity.FINAL
    )


class Lane(Generic[Subject]):
    """Batches are whatever has gathered while the last one was under way, so a lone job need not wait.

    `send` answers the requests that it is given. `gate` is awaited before each batch is taken, and gives
    the most jobs that it may hold; behind a gate, a slow call is the CE's fault and never a job's.
    With `abort`, a call is cancelled once all its jobs have withdrawn. The lanes of one name that
    have a `user` share a throttle. One that `gathers` sends a steady trickle in fewer calls.
    """

    def __init__(
        self,
        runtime: Runtime,
        name: str,
        send: Callable[[list[Request[Subject]]], Awaitable[None]],
        size: int,
        *,
        width: int = 1,
        gate: Callable[[int], Awaitable[int]] | None = None,
        abort: bool = False,
        user: str | None = None,
        gathers: bool = False,
    ) -> None:
        self.name = name
        self.size = size
        self.waiting: dict[Request[Subject], None] = {}
        self._runtime = runtime
        self._send = send
        self.width = width
        self._gate = gate
        self._abort = abort
        self._user = user
        self._throttle = runtime.throttles[name]
        self._gathers = gathers
        self._trickle_until = 0.0  # as if each batch of a few jobs had taken TRICKLE_GAP
        self._senders = 0
        self._under_way: dict[anyio.CancelScope, list[Request[Subject]]] = {}
        self._full: anyio.Event | None = None
        # For jobs that were in a call that lost its worker: the size of their next batch, and their strikes.
        self._suspects: WeakKeyDictionary[Subject, tuple[int, int]] = WeakKeyDictionary()

    def add(self, request: Request[Subject], weight: int = 0) -> Request[Subject]:
        request.lane, request.weight = self, weight
        self.waiting[request] = None
        if self._full and len(self.waiting) >= self.size:
            self._full.set()
            self._full = None
        self._staff()
        return request

    def withdraw(self, request: Request[Subject]) -> None:
        if request in self.waiting:
            del self.waiting[request]
            request.answer(Withdrawn())
        elif self._abort:
            for scope, batch in self._under_way.items():
                if request in batch and all(other.withdrawn for other in batch):
                    scope.deadline = min(scope.deadline, anyio.current_time() + ABORT_AFTER)

    def _staff(self) -> None:
        if self.waiting and self._senders == len(self._under_way) < self.width:
            self._senders += 1
            self._runtime.group.start_soon(self._drain)

    async def _drain(self) -> None:
        try:
            if self._under_way:
                await self._fill(anyio.current_time() + SLOW_BATCH)
            while self.waiting:
                if self._gathers and len(self.waiting) <= FEW_JOBS:
                    await self._fill(self._trickle_until - (PROMPT_BATCHES - 1) * TRICKLE_GAP)
                if self._user:
                    await self._throttle.wait(self._user, len(self.waiting))
                size = await self._gate(self.size) if self._gate else self.size
                if batch := self._take(size):
                    if self._gathers and len(batch) <= FEW_JOBS and not self.waiting:
                        self._count_trickle()
                    await self._run(batch)
        finally:
            self._senders -= 1

    def _count_trickle(self) -> None:
        now = anyio.current_time()
        self._trickle_until = min(
            max(self._trickle_until, now) + TRICKLE_GAP, now + PROMPT_BATCHES * TRICKLE_GAP
        )

    async def _fill(self, deadline: float) -> None:
        """Wait for a full batch."""
        if len(self.waiting) < self.size and anyio.current_time() < deadline:
            full = self._full = self._full or anyio.Event()
            with anyio.CancelScope(deadline=deadline):
                await full.wait()

    def _take(self, size: int) -> list[Request[Subject]]:
        batch: list[Request[Subject]] = []
        weight = 0
        suspects = self._suspects or None
        for request in islice(self.waiting, size):
            weight += request.weight
            if suspects and request.subject in suspects:
                size = min(size, suspects[request.subject][0])
            if batch and (weight > MAX_BYTES or len(batch) >= size):
                break
            batch.append(request)
        for request in batch:
            del self.waiting[request]
        if not self.waiting:
            self.waiting = {}  # a dict keeps the room of its largest size
        return batch

    async def _run(self, batch: list[Request[Subject]]) -> None:
        scope = anyio.CancelScope()
        self._under_way[scope] = batch
        self._staff()
        subjects = [request.subject for request in batch] if self._suspects else []
        try:
            with scope, self._throttle.counting(self._user):
                await self._send(batch)
                for subject in subjects:
                    self._suspects.pop(subject, None)
            for request in batch:
                request.answer(Withdrawn())
        except FailedError as error:
            if error.failure.cause is Cause.INTERNAL:
                await self._suspect(batch, error.failure.reason)
            elif error.failure.cause is Cause.WORKER:
                await anyio.sleep(PAUSE_AFTER_LOSS)
            for request in batch:
                request.answer(error.failure)
        except WorkerLostError as error:
            await self._suspect(batch, str(error), blame=not (error.timed_out and self._gate))
        except Exception as error:
            log.exception("a batch failed", lane=self.name)
            await self._suspect(batch, repr(error))
        finally:
            del self._under_way[scope]

    async def _suspect(self, batch: list[Request[Subject]], why: str, *, blame: bool = True) -> None:
        """Halve the batch. Only a job that fails alone is blamed."""
        log.warning("a call was lost", lane=self.name, jobs=len(batch), reason=why)
        await anyio.sleep(PAUSE_AFTER_LOSS)
        batch = [request for request in batch if request.reply]
        reason = f"Unspecified gridmanager error: the worker failed in {self.name} for this job: {why}"
        for request in batch:
            strikes = self._suspects.pop(request.subject, (0, 0))[1] + (blame and len(batch) == 1)
            if strikes < STRIKES:
                self._suspects[request.subject] = max(len(batch) // 2, 1), strikes
            request.answer(
                Failure(Severity.OUTAGE if strikes < STRIKES else Severity.FINAL, Cause.WORKER, reason)
            )
