"""Every copy that may exist at a CE, recorded before its submit. Those that outlive their job are orphans."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from gridmgr.core.jobs.task import JobTask
from gridmgr.core.store.database import Database
from gridmgr.core.store.table import KeyedTable
from gridmgr.lifecycle.job import Copy, Job
from gridmgr.model.remote import Route


class CopyRecord(Struct, frozen=True, gc=False):
    job: str
    user: str
    route: Route
    remote_id: str | None
    intent_at: int
    stray: bool = False  # no later copy of the job stands for it

    @property
    def key(self) -> str:
        route = self.route
        key = f"{self.user} {route.tag} {route.target.resource.name} {route.credential.identity}"
        return f"{key} stray" if self.stray else key


def record_of(task: JobTask, job: Job) -> CopyRecord | None:
    if job.route is None or job.copy is Copy.NONE:
        return None
    return CopyRecord(task.id, task.user, job.route, job.remote_id, job.intent_at)


class Copies:
    def __init__(self, database: Database, tasks: Callable[[], Iterable[JobTask]]) -> None:
        # Copies that no task looks after, by job and key: those of held jobs, and at start all.
        self.parked: dict[str, dict[str, CopyRecord]] = {}
        self._tasks = tasks
        self._table = KeyedTable(database, "copies", CopyRecord, self._everything)

    def load(self) -> list[str]:
        """Park what the database holds, once it can be read, and return those jobs."""
        stored = self._table.load()
        if stored:
            for task in self._tasks():
                if record := record_of(task, task.job):
                    stored.pop(record.key, None)
        for record in stored.values():
            self.park(record)
        return [record.job for record in stored.values()]

    def park(self, record: CopyRecord) -> None:
        self.parked.setdefault(record.job, {})[record.key] = record

    def set_apart(self, job: str) -> None:
        """Another manager takes the job, and will know nothing of a copy whose id was never saved."""
        parked = self.parked.get(job, {})
        for record in [each for each in parked.values() if each.remote_id is None]:
            self.forget(parked.pop(record.key))
            self.park(stray := replace(record, stray=True))
            self._table.put(stray.key, stray)

    def unpark(self, job: str) -> list[CopyRecord]:
        """The copies of a job that has ended. A stray is cancelled by its tag, which covers its siblings."""
        records = self.parked.pop(job, {})
        for stray in [each for each in records.values() if each.stray]:
            self.forget(records.pop(stray.key))
            record = replace(stray, stray=False)
            records[record.key] = record
            self._table.put(record.key, record)
        return list(records.values())

    def moved(self, task: JobTask, before: Job) -> None:
        old, new = record_of(task, before), record_of(task, task.job)
        if new is not None:
            self._table.put(new.key, new)
            if task.id in self.parked:
                self._supersede(new, seen=task.job.copy is Copy.LIVE)
        if old is None or (new is not None and new.key == old.key):
            return
        if task.job.route is before.route:
            self.forget(old)
        else:
            self.park(old)

    def _supersede(self, record: CopyRecord, *, seen: bool) -> None:
        """A copy that has been seen with one credential needs no record under the job's earlier ones."""
        parked = self.parked[record.job]
        parked.pop(record.key, None)
        for earlier in [each for each in parked.values() if seen and each.remote_id == record.remote_id]:
            self.forget(parked.pop(earlier.key))
        if not parked:
            del self.parked[record.job]

    def forget(self, record: CopyRecord) -> None:
        self._table.put(record.key, None)

    def flush(self) -> None:
        self._table.flush()

    def _everything(self) -> Iterator[tuple[str, CopyRecord]]:
        for parked in self.parked.values():
            yield from parked.items()
        for task in self._tasks():
            if record := record_of(task, task.job):
                yield record.key, record
