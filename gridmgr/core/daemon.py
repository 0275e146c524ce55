"""The core: puts its parts together, and runs its services."""

import time
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from gridmgr.core.credentials.renewal import Renewal
from gridmgr.core.jobs.intake import Intake
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.queue.log_file import QueueLog, QueueLogFile
from gridmgr.core.queue.mirror import Mirror
from gridmgr.core.queue.schedd import Schedd
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Bell, CannotStartError, Runtime
from gridmgr.core.store.database import Database
from gridmgr.core.upkeep.grid_ads import GridAds
from gridmgr.core.upkeep.leases import ReceivedLeases, SentLeases
from gridmgr.core.upkeep.policy import Policy
from gridmgr.model.host import Host
from gridmgr.model.settings import Settings

__all__ = ["CannotStartError", "Core"]

FIRST_CONTACT = 3  # how long the start waits to hear from the schedd that it is safe
FLUSH_INTERVAL = 1
EXPIRY_INTERVAL = 3600


class Core:
    def __init__(self, settings: Settings, host: Host, queue_log: QueueLog | None = None) -> None:
        self.last_progress = time.monotonic()
        self.runtime = runtime = Runtime(settings, host)
        self.reloaded = Bell()
        self.started_at = runtime.now()
        self._queue_log = queue_log or QueueLogFile(settings.queue_log)
        self.database = Database(Path(settings.state_dir, "state.db"), runtime.now)
        self.mirror = Mirror(self._queue_log, lambda job, ad: self.intake.changed(job, ad))
        self.schedd = Schedd(runtime, self.mirror)
        self.scribe = Scribe(runtime, self.mirror, self.schedd)
        self.roster = Roster(runtime, self.scribe, self.database, lambda job: self.intake.reconsider(job))
        self.intake: Intake = Intake(runtime, self.mirror, self.schedd, self.roster)

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Runs until it is cancelled. Jobs at CEs go on."""
        try:
            self._keep_store()
            async with anyio.create_task_group() as self.runtime.group:
                await self.runtime.group.start(self.roster.run)
                self._start_services()
                with anyio.move_on_after(FIRST_CONTACT):
                    await self.intake.claim.known.wait()
                task_status.started()
        except* CannotStartError as refusals:
            raise refusals.exceptions[0] from None
        finally:
            self.close()

    def reload(self, settings: Settings) -> None:
        self.runtime.settings = settings
        self.reloaded.ring()
        self.intake.claim.recheck.ring()
        self.roster.endpoints.admit()

    def close(self) -> None:
        self.roster.copies.flush()
        self.roster.stories.flush()
        self.database.close()
        self._queue_log.close()

    def _start_services(self) -> None:
        runtime = self.runtime
        runtime.supervise("queue", self._follow_queue)
        runtime.supervise("claim", self._watch_claim)
        policy = Policy(runtime, self.roster, self.scribe)
        runtime.supervise("policy", policy.run)
        runtime.supervise("leases received", ReceivedLeases(runtime, self.roster, policy.consider).run)
        runtime.supervise("leases sent", SentLeases(runtime, self.roster, self.scribe).run)
        self.renewal = Renewal(runtime, self.roster, self.scribe, self.database)
        self.renewal.start()
        runtime.supervise("store", self._tend_store, vital=False)
        runtime.supervise("grid ads", GridAds(runtime, self.roster.endpoints).run, vital=False)

    async def _follow_queue(self) -> None:
        while True:
            await self.mirror.sync()
            self.last_progress = time.monotonic()
            await self._queue_log.wait()

    async def _watch_claim(self) -> None:
        await self.mirror.loaded.wait()
        await self.intake.claim.watch()

    async def _tend_store(self) -> None:
        while True:
            self.roster.stories.expire(self.runtime.now())
            for _ in range(EXPIRY_INTERVAL // FLUSH_INTERVAL):
                await anyio.sleep(FLUSH_INTERVAL)
                self._keep_store()

    def _keep_store(self) -> None:
        for job in self.roster.copies.load():
            self.intake.reconsider(job)
        self.roster.copies.flush()
        self.roster.endpoints.pauses.flush()
        self.roster.stories.flush()
