"""A copy of the schedd's grid jobs, kept current by following its job_queue.log, which costs it nothing."""

from collections.abc import AsyncIterator, Callable

import anyio
import structlog

from gridmgr.core.queue.log_file import QueueLog
from gridmgr.core.queue.table import QueuedAd, Table, is_job
from gridmgr.model.ads import Ad

log = structlog.get_logger()

_CHUNK = 1 << 20
_HEADER = "0.0"


class Mirror:
    """An ad stays the same object for as long as its job is in the queue."""

    def __init__(self, source: QueueLog, changed: Callable[[str, QueuedAd | None], None]) -> None:
        self.problem = "it has not been read yet"
        self.loaded = anyio.Event()
        self._source = source
        self._changed = changed
        self._table = Table()
        self._accounts: dict[str | None, str | None] = {}
        self._offset = 0
        self._stale = True
        self._lock = anyio.Lock(fast_acquire=True)

    def get(self, job: str) -> QueuedAd | None:
        return self._table.ads.get(job)

    def jobs(self) -> list[QueuedAd]:
        return [ad for key, ad in self._table.ads.items() if is_job(key)]

    def account(self, ad: Ad) -> str:
        """Whom the job runs as. Its own OsUser does not count: an older schedd lets users set it."""
        return self._accounts.get(ad.string("User")) or ad.string("Owner") or ""

    async def sync(self) -> None:
        """Take in all that the schedd has committed."""
        async with self._lock:
            try:
                if self._source.reopen(self._offset) or self._stale:
                    await self._reload()
                async for records in self._transactions():
                    self._table.look_ahead(records)
                    self._table.apply(records)
                    self._publish()
                if self._table.missed():
                    await self._reload()
                self.problem = ""
            except OSError as error:
                if str(error) != self.problem:
                    log.warning("cannot read the schedd's queue log", reason=str(error))
                self.problem = str(error)

    async def _transactions(self) -> AsyncIterator[bytes]:
        """Runs of whole records from the offset on, with no transaction cut in two."""
        size = _CHUNK
        while data := self._source.read(self._offset, size):
            end = data.rfind(b"\n") + 1
            begun = data.rfind(b"\n105", 0, end) + 1
            if (begun or data.startswith(b"105")) and data.find(b"\n106", begun, end) < 0:
                end = begun
            if end:
                self._offset += end
                yield data[:end]
            if len(data) < size:
                return
            size = _CHUNK if end else size * 2
            await anyio.lowlevel.checkpoint()

    async def _reload(self) -> None:
        self._stale = True
        fresh = Table()
        self._offset = 0
        async for records in self._transactions():
            fresh.look_ahead(records)
        self._offset = 0
        async for records in self._transactions():
            fresh.look_ahead(records)  # again, for what has been appended since
            fresh.apply(records)
        if _HEADER not in fresh.ads:
            raise OSError("the queue log has no header yet")
        fresh.missed()
        self._adopt(fresh)
        self._stale = False
        self._publish()
        self.loaded.set()

    def _adopt(self, fresh: Table) -> None:
        """Swap in a table that was read anew, keeping the objects of the jobs that are in both."""
        before, self._table = self._table.ads, fresh
        fresh.changed = {key: ad for key, ad in fresh.ads.items() if not is_job(key) or key not in before}
        for key, old in before.items():
            new = fresh.ads.get(key)
            if not is_job(key):
                if new is not None and new.own == old.own:
                    del fresh.changed[key]
            elif new is None:
                fresh.changed[key] = old
            elif new.raw("QDate") != old.raw("QDate") and new.raw("GlobalJobId") != old.raw("GlobalJobId"):
                # The queue was wiped, and another job has the id.
                self._changed(key, None)
                fresh.changed[key] = new
            else:
                if new.own != old.own:
                    fresh.changed[key] = old
                old.own, old.own_size, old.parent, old.spelling = (
                    new.own,
                    new.own_size,
                    new.parent,
                    new.spelling,
                )
                fresh.ads[key] = old

    def _publish(self) -> None:
        table = self._table
        changed, table.changed = table.changed, {}
        jobs: dict[str, None] = {}
        for key, ad in changed.items():
            if is_job(key):
                jobs[key] = None
            elif key.startswith("0."):
                self._accounts[ad.string("User") or ""] = ad.string("OsUser")
            else:
                jobs |= table.procs.get(key, {})
        for job in jobs:
            self._changed(job, table.ads.get(job))
