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
_Send = Callable[[list[Request[JobTask]]], Awaitable[None]]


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
    async def worker(self, *, more_to_come: bool = False) -> AsyncIterator[Worker]:
        spare = more_to_come and self.resource.forks
        try:
            async with self.runtime.host.worker(self.identity, spare=spare) as worker:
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

    def lane(
        self, name: str, send: _Send, size: int, *, width: int = 1, abort: bool = False
    ) -> Lane[JobTask]:
        gate, user = self.breaker.gate, self.identity.user
        return Lane(self.runtime, name, send, size, width=width, gate=gate, abort=abort, user=user)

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
