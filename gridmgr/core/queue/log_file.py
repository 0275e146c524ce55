"""The schedd's job_queue.log, which it appends to and, at each start and compaction, replaces."""

import os
from typing import Protocol

import anyio

INTERVAL = 0.025


class QueueLog(Protocol):
    def reopen(self, offset: int) -> bool:
        """Open the current file, unless it is the one that was read up to `offset`. True if it is new."""

    def read(self, offset: int, size: int) -> bytes: ...

    async def wait(self) -> None:
        """Until there may be more to read."""

    def close(self) -> None: ...


class QueueLogFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None
        self._inode = 0

    def reopen(self, offset: int) -> bool:
        status = os.stat(self._path)
        if status.st_ino == self._inode and status.st_size >= offset:
            return False
        fd = os.open(self._path, os.O_RDONLY)
        self.close()
        # While the file is open, no other can be given its inode.
        self._fd, self._inode = fd, os.fstat(fd).st_ino
        return True

    def read(self, offset: int, size: int) -> bytes:
        assert self._fd is not None
        return os.pread(self._fd, size, offset)

    async def wait(self) -> None:
        await anyio.sleep(INTERVAL)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd, self._inode = None, 0
