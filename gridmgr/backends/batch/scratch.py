"""A folder for one blahpd's temporary files and ssh socket."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path


class Scratch:
    """It is locked while in use, so those of killed workers can be told and deleted.

    blahp's scripts keep lock files there, which would stall a later blahpd.
    """

    def __init__(self, parent: Path, name: str) -> None:
        self.path = parent / name
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        turn = _locked(parent, wait=True)
        try:
            for other in parent.iterdir():
                with suppress(BlockingIOError, FileNotFoundError):
                    os.close(_locked(other))
                    shutil.rmtree(other, ignore_errors=True)
            self.path.mkdir()
            self._lock = _locked(self.path)
        finally:
            os.close(turn)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _locked(folder: Path, *, wait: bool = False) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
