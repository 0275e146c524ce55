"""Opens, migrates and guards the database. Trouble with it is logged, and stops nothing."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog

from gridmgr.core.runtime import CannotStartError
from gridmgr.core.store.schema import MIGRATIONS, VERSION

log = structlog.get_logger()

Result = TypeVar("Result")
_CORRUPT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database:
    def __init__(self, path: Path, now: Callable[[], float]) -> None:
        self.path = path
        self.problem = ""
        self.files_made = 0  # when this grows, what was written before is gone
        self._now = now
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def run(self, work: Callable[[sqlite3.Connection], Result]) -> Result | None:
        """Do `work` in one transaction. None if that failed."""
        try:
            with self._connect() as connection:
                result = work(connection)
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            self._failed(error)
            return None
        if self.problem:
            self.problem = ""
            log.info("the database works again", path=str(self.path))
        return result

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(sqlite3.Error):
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        if self._connection is not None and self._inode == _inode(self.path):
            return self._connection
        self.close()
        if not _inode(self.path):
            log.info("there is no database, so an empty one is made", path=str(self.path))
            self._move_files(None)
        os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
        # Never wait for a lock: this runs on the event loop.
        connection = sqlite3.connect(self.path, timeout=0)
        try:
            self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        self._connection, self._inode = connection, _inode(self.path)
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise CannotStartError(
                f"{self.path} has format {version}, from a newer gridmgr; this one reads up to {VERSION}. "
                "Upgrade gridmgr, or move the file away, which loses orphans, pauses and stories but no job."
            )
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        connection.execute("PRAGMA cache_size = -256")  # KiB: the kernel caches the file too
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
        self.files_made += version == 0

    def _failed(self, error: Exception) -> None:
        problem = f"{self.path}: {error}"
        if isinstance(error, msgspec.DecodeError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPT:
            self.close()
            aside = f"{self.path}.corrupt-{int(self._now())}"
            with suppress(OSError):
                self._move_files(aside)
                problem = f"{self.path} is corrupt ({error}), and is set aside as {aside}"
        if problem != self.problem:
            log.error("cannot use the database; jobs go on without it", reason=problem)
        self.problem = problem

    def _move_files(self, aside: str | None) -> None:
        """A write-ahead log that is left behind would be applied to the next database."""
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                if aside is None:
                    os.unlink(f"{self.path}{suffix}")
                else:
                    os.rename(f"{self.path}{suffix}", f"{aside}{suffix}")


def _inode(path: Path) -> int:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return 0
