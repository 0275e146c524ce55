"""What happened to each job, kept after it has left the queue, for a bounded time and size."""

import sqlite3
from collections import deque

import msgspec

from gridmgr.core.store.database import Database
from gridmgr.lifecycle.messages import Event, Seen
from gridmgr.model.remote import Accepted, Missing, RemoteStatus

KEPT_DAYS = 14
MAX_LINES = 500_000
MAX_UNWRITTEN = 100_000
MAX_REASON = 1000
MAX_TOLD = 1000  # lines of one job
GONE = "gone"
REMOVED_AT = "removed_at"

_Row = tuple[str, str, float, str, str, str | None]


class Line(msgspec.Struct, frozen=True):
    user: str
    at: float
    state: str
    reason: str
    notes: dict[str, str]


def source_key(source: str) -> str:
    """The story under this name lists the jobs that say they were routed from `source`."""
    return f"from {source[:30]}"


def notes_on(event: Event) -> dict[str, str] | None:
    match event:
        case Seen(RemoteStatus() as status) | (RemoteStatus() as status):
            return status.notes | {"phase": status.phase, "starts": str(status.starts or 0)}
        case Missing():
            return event.notes | {"phase": GONE, "detail": event.detail}
        case Accepted():
            return {"copy": event.remote_id}
    return None


class Stories:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unwritten: deque[_Row] = deque(maxlen=MAX_UNWRITTEN)

    def add(
        self, job: str, user: str, at: float, state: str, reason: str, notes: dict[str, str] | None
    ) -> None:
        encoded = msgspec.json.encode(notes).decode() if notes else None
        self._unwritten.append((job, user, at, state, reason[:MAX_REASON], encoded))

    def of(self, job: str) -> list[Line]:
        query = f"SELECT * FROM stories WHERE job = ? ORDER BY rowid DESC LIMIT {MAX_TOLD}"
        stored = self._database.run(lambda connection: connection.execute(query, (job,)).fetchall()) or []
        rows = [*reversed(stored), *(row for row in self._unwritten if row[0] == job)][-MAX_TOLD:]
        return [Line(*row[1:5], msgspec.json.decode(row[5] or "{}")) for row in rows]  # type: ignore[call-arg]

    def flush(self) -> None:
        written = self._database.run(self._write) if self._unwritten else False
        if written:
            self._unwritten.clear()

    def expire(self, now: float) -> None:
        first_kept = "SELECT rowid FROM stories WHERE at >= ? ORDER BY rowid LIMIT 1"
        statement = f"DELETE FROM stories WHERE rowid < coalesce(({first_kept}), 1 << 62)"
        self._database.run(lambda connection: connection.execute(statement, (now - KEPT_DAYS * 86400,)))

    def _write(self, connection: sqlite3.Connection) -> bool:
        connection.executemany("INSERT INTO stories VALUES (?, ?, ?, ?, ?, ?)", self._unwritten)
        connection.execute(
            "DELETE FROM stories WHERE rowid <= (SELECT max(rowid) FROM stories) - ?", (MAX_LINES,)
        )
        return True
