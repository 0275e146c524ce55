"""The database, in memory. Only its file handling is not the production code."""

import sqlite3
from functools import cache

from gridmgr.core.store.database import Database
from gridmgr.core.store.schema import MIGRATIONS


@cache
def _connection():
    connection = sqlite3.connect(":memory:")
    connection.executescript("".join(MIGRATIONS))
    return connection


class Disk:
    """Only one is in use at a time: making a database costs as much as a short run."""

    def __init__(self):
        self.exists = False
        self.error = None  # an SQLite error code that every use meets

    def open(self):
        if self.error:
            error = sqlite3.DatabaseError(f"SQLite error {self.error}")
            error.sqlite_errorcode = self.error
            raise error
        connection = _connection()
        if not self.exists:
            with connection:
                for (table,) in connection.execute(
                    "SELECT name FROM sqlite_master WHERE type = 'table'"
                ).fetchall():
                    connection.execute(f"DELETE FROM {table}")
        self.exists = True
        return connection

    def copies(self):
        """The keys of the recorded copies, if they can be read."""
        readable = self.exists and not self.error
        return [key for (key,) in self.open().execute("SELECT key FROM copies")] if readable else []

    def delete(self):
        self.exists, self.error = False, None


class MemoryDatabase(Database):
    def __init__(self, world, path, now):
        super().__init__(path, now)
        self._world = world
        self._host = world.host

    def run(self, work):
        return None if self._host.dead else super().run(work)

    def _connect(self):
        disk = self._world.disk
        fresh = not disk.exists
        connection = disk.open()
        self.files_made += fresh
        return connection

    def _move_files(self, aside):
        self._world.disk.delete()
