"""Calls to the local schedd. They take turns, as the schedd serves them, and wait out its absence."""

from collections.abc import Callable

import anyio
import structlog
import tenacity

from gridmgr.core.queue.mirror import Mirror
from gridmgr.core.runtime import Runtime
from gridmgr.model.calls import Call, Reply
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, WorkerLostError
from gridmgr.model.host import DAEMON

log = structlog.get_logger()

DEADLINE = 120
MAX_PAUSE = 3


def refusal(why: str) -> Failure:
    return Failure(Severity.RETRY, Cause.INTERNAL, f"Cannot update the job's ad: {why}")


def _is_absence(error: BaseException) -> bool:
    if isinstance(error, FailedError):
        return error.failure.severity in (Severity.OUTAGE, Severity.BUSY)
    return isinstance(error, WorkerLostError) and error.timed_out


class Schedd:
    def __init__(self, runtime: Runtime, mirror: Mirror) -> None:
        self.problem = ""
        self._runtime = runtime
        self._mirror = mirror
        self._turn = anyio.Lock(fast_acquire=True)

    async def call(self, make: Callable[[], Call[Reply]]) -> Reply:
        """`make` is asked at each try, with the mirror current. The mirror shows the result on return."""
        retrying = tenacity.AsyncRetrying(
            sleep=anyio.sleep,
            retry=tenacity.retry_if_exception(_is_absence),
            wait=tenacity.wait_exponential(0.1, MAX_PAUSE),
            before_sleep=self._note_absence,
        )
        async with self._turn:
            reply: Reply = await retrying(self._try, make)
        if self.problem:
            self.problem = ""
            log.info("the local schedd answers again")
        return reply

    async def _try(self, make: Callable[[], Call[Reply]]) -> Reply:
        await self._mirror.sync()
        try:
            reply = await self._runtime.call(DAEMON, make(), DEADLINE)
        except (FailedError, WorkerLostError):
            await self._mirror.sync()
            raise
        await self._mirror.sync()
        return reply

    def _note_absence(self, attempt: tenacity.RetryCallState) -> None:
        assert attempt.outcome is not None
        if not self.problem:
            log.warning("waiting for the local schedd", reason=str(attempt.outcome.exception()))
        self.problem = str(attempt.outcome.exception())
