"""An endpoint's line to its CE: workers with its credential, behind its breaker."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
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
        self._lane = partial(Lane[JobTask], runtime, gate=self.breaker.gate, user=identity.user)

    @property
    def deadline(self) -> float:
        return self.runtime.settings.call_timeout

    @asynccontextmanager
    async def worker(self, *, transfers: bool = False) -> AsyncIterator[Worker]:
        """One that `transfers` may be away for long, so it leaves a spare for the next call."""
        spare = transfers and self.resource.forks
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

    def lane(self, name: str, send: _Send, size: int, *, gathers: bool = False) -> Lane[JobTask]:
        return self._lane(name, send, size, gathers=gathers)

    def transfer_lane(self, name: str, send: _Send, size: int, width: int) -> Lane[JobTask]:
        return self._lane(name, send, size, width=width, abort=True, gathers=True)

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
