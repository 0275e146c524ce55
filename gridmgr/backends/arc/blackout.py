"""Telling jobs that are gone from a CE that has lost sight of them.

ARC says "Job not found" of any job whose folder it cannot read. So while its session file system is
away, every job seems to have vanished, though the batch system still runs them.
"""

import time
from contextlib import suppress
from hashlib import sha256

from gridmgr.backends.arc.rest import Jobs
from gridmgr.backends.contract import Access
from gridmgr.model.failures import unreachable

FEWEST_JOBS = 3
DOUBT_SECONDS = 900  # then the CE is believed, for as long again


class Blackout:
    """Its start is a file's time, since any worker may be the next to ask."""

    def __init__(self, jobs: Jobs, access: Access, endpoint: str) -> None:
        self._jobs = jobs
        key = sha256(f"{endpoint} {access.token or access.proxy}".encode()).hexdigest()[:32]
        self._note = access.folder / f"arc-blackout-{key}"

    async def suspect(self, vanished: int) -> None:
        """For a reply in which every job is gone. Raises an outage unless that is to be believed."""
        if vanished < FEWEST_JOBS:
            return
        if (age := self._age()) is None or age > 2 * DOUBT_SECONDS:
            with suppress(OSError):
                self._note.touch(mode=0o600)
        await self.check()

    async def check(self) -> None:
        """Raises an outage while a blackout lasts."""
        if (age := self._age()) is None or age > DOUBT_SECONDS:
            return
        if not await self._jobs.having(()):
            raise unreachable("The CE suddenly knows none of the jobs: its session folder may be unavailable")
        self._note.unlink(missing_ok=True)

    def _age(self) -> float | None:
        try:
            return abs(time.time() - self._note.stat().st_mtime)
        except OSError:
            return None
