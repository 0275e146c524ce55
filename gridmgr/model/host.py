"""What the core needs from the processes around it. The simulator supplies the same."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from gridmgr.model.calls import Call, Reply

# The selection expression gives a job to gridmgr, whatever else its ad says, while this attribute is set.
PIN = "GridmgrPin"
# Its value while a stock gridmanager may still have the job, and once none can.
CLAIMING, OWNED = '"claiming"', '"owned"'
# What the selection expression gives for gridmgr's jobs.
SELECTED = "gridmgr"


class Identity(Struct, frozen=True, cache_hash=True):
    """Whom a worker acts for, for all of its life."""

    user: str | None = None  # an account name; None for the daemon's own
    credential: str | None = None  # Credential.identity; None for a worker that contacts no CE


DAEMON = Identity()


class Worker(Protocol):
    async def call(self, call: Call[Reply], deadline: float, *, progress: bool = False) -> Reply:
        """Run one call, within `deadline` seconds: in all, or with `progress` since data last moved.

        Raises FailedError if the call failed as a whole, and WorkerLostError if the worker did.
        Cancelling it kills the worker.
        """


class Host(Protocol):
    def worker(self, identity: Identity, *, spare: bool = False) -> AbstractAsyncContextManager[Worker]:
        """Borrow a worker, waiting for one if need be. Raises FailedError for an account that cannot run.

        With `spare`, the last idle worker first forks one for the next borrower, with its security sessions.
        """

    async def retire_stock(self, selection: str, user: str | None) -> None:
        """Stop stock gridmanagers, and return once they have exited.

        They are those of the account `user` or, for None, those started under another selection expression.
        """

    def is_busy(self) -> bool:
        """Whether the processors are all in use."""

    @property
    def clock(self) -> Callable[[], float]:
        """Seconds since the epoch."""
