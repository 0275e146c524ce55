"""An endpoint's line to its CE: workers with its credential, behind its breaker."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from gridmgr.core.endpoints.breaker import Breaker, timed_out
from gridmgr.core.endpoints.vetting import vet
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Lane, Request, answer_each
from gridmgr.core.runtime import Runtime
from gridmgr.model.calls import Ping, RemoteCall, Reply
from gridmgr.model.failures import FailedError, Failure, Severity, WorkerLostError
from gridmgr.model.host import Identity, Worker
from gridmgr.model.remote import Resource

PING_DEADLINE = 60
FEW_JOBS = 10  # so many never wait for the throttle


class Link:
    def __init__(
        self,
        runtime: Runtime,
        identity: Identity,
        resource: Resource,
        in_use: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self.runtime = runtime
        self.identity = identity
        self.resource = resource
        self.breaker = Breaker(runtime, self._ping, in_use, changed)

    @property
    def deadline(self) -> float:
        return self.runtime.settings.call_timeout

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        try:
            async with self.runtime.host.worker(self.identity) as worker:
                yield worker
        except FailedError as error:
            self._heed(error.failure)
            raise
        except WorkerLostError as error:
            if error.timed_out:
                self.breaker.trip(timed_out(error))
            raise
        self.breaker.succeeded()

    async def call(self, call: RemoteCall[Reply], *, progress: bool = False) -> Reply:
        async with self.worker() as worker:
            return await worker.call(call, self.deadline, progress=progress)

    def transfer_lane(
        self, name: str, send: Callable[[list[Request[JobTask]]], Awaitable[None]], size: int, width: int
    ) -> Lane[JobTask]:
        throttle, user = self.runtime.throttle, self.identity.user

        async def gate(size: int) -> int:
            if len(lane.waiting) > FEW_JOBS and self.breaker.passable:
                await throttle.wait(user)
            return await self.breaker.gate(size)

        async def send_counted(batch: list[Request[JobTask]]) -> None:
            with throttle.counting(user):
                await send(batch)

        lane = Lane(self.runtime, name, send_counted, size, width=width, gate=gate, abort=True)
        return lane

    def answer(self, batch: Sequence[Request[Any]], results: Sequence[object]) -> None:
        vetted = [vet(result, self.runtime.settings) for result in results]
        for result in vetted:
            if isinstance(result, Failure):
                self._heed(result)
        answer_each(batch, vetted)

    def _heed(self, failure: Failure) -> None:
        if failure.severity is Severity.OUTAGE:
            self.breaker.trip(failure)

    async def _ping(self) -> None:
        await self.runtime.call(self.identity, Ping(self.resource), PING_DEADLINE)
