"""A table of entries by key, written behind: changes wait in memory for as long as the database fails."""

import sqlite3
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec

from gridmgr.core.store.database import Database

Entry = TypeVar("Entry")

MAX_UNWRITTEN = 1_000_000


class KeyedTable(Generic[Entry]):
    """`everything` gives all current entries, for a database that has to be filled again."""

    def __init__(
        self,
        database: Database,
        name: str,
        kind: type[Entry],
        everything: Callable[[], Iterable[tuple[str, Entry]]],
    ) -> None:
        self._database = database
        self._name = name
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._everything = everything
        self._unwritten: dict[str, Entry | None] = {}
        self._files_made = 0
        self._loaded = False

    def load(self) -> dict[str, Entry]:
        """The stored entries, at the first call that can read them. Empty before and after."""
        if self._loaded:
            return {}
        entries = self._database.run(self._read)
        self._loaded = entries is not None
        return {key: entry for key, entry in (entries or {}).items() if key not in self._unwritten}

    def put(self, key: str, entry: Entry | None) -> None:
        """None deletes it."""
        if len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten[key] = entry

    def flush(self) -> None:
        stale = self._files_made != self._database.files_made
        if (self._unwritten or stale) and self._database.run(self._write):
            self._unwritten, self._files_made = {}, self._database.files_made

    def _read(self, connection: sqlite3.Connection) -> dict[str, Entry]:
        rows = connection.execute(f"SELECT key, entry FROM {self._name}")
        return {key: self._decoder.decode(entry) for key, entry in rows}

    def _write(self, connection: sqlite3.Connection) -> bool:
        changes = self._unwritten
        if self._files_made != self._database.files_made:
            changes = changes | dict(self._everything())
        connection.executemany(
            f"DELETE FROM {self._name} WHERE key = ?",
            [(key,) for key, entry in changes.items() if entry is None],
        )
        connection.executemany(
            f"INSERT OR REPLACE INTO {self._name} VALUES (?, ?)",
            [(key, msgspec.msgpack.encode(entry)) for key, entry in changes.items() if entry is not None],
        )
        return True
