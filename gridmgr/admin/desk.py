"""What every answer is made from."""

from collections.abc import Awaitable, Callable

import anyio

from gridmgr.admin.terms import RefusedError
from gridmgr.core.daemon import Core
from gridmgr.model.calls import Call, Reply
from gridmgr.model.failures import Cause, FailedError, Severity, WorkerLostError, unreachable
from gridmgr.model.host import Identity

MAX_CALLS = 16


class Desk:
    def __init__(self, core: Core, reload: Callable[[], Awaitable[str | None]]) -> None:
        self.core = core
        self.roster = core.roster
        self.now = core.runtime.now
        self.reload = reload
        self.metrics_problem = ""
        self.users_turn = anyio.Lock()  # to go through the queue
        self._calls = anyio.Semaphore(MAX_CALLS)

    async def call(self, identity: Identity, call: Call[Reply], seconds: float) -> Reply:
        """The time counts from now, whatever the call has to wait for. Raises only FailedError."""
        try:
            with anyio.fail_after(seconds):
                async with self._calls:
                    return await self.core.runtime.call(identity, call, seconds + 1)
        except TimeoutError:
            raise unreachable(f"no answer in {seconds:.2g} s") from None
        except WorkerLostError as error:
            raise FailedError(Severity.RETRY, Cause.WORKER, f"the worker was lost: {error}") from None

    def problems(self) -> dict[str, str]:
        """By part of the daemon; empty text where it works."""
        return {
            "schedd": self.core.schedd.problem,
            "queue_log": self.core.mirror.problem,
            "selection": self.core.intake.claim.problem,
            "stock": self.core.intake.claim.stock_problem,
            "database": self.core.database.problem,
            "metrics": self.metrics_problem,
        }


def no_such_job(job: str) -> RefusedError:
    """The same for another user's job, so that nothing is told about it."""
    return RefusedError("not_found", f"gridmgr knows no grid job {job} that you may see")
