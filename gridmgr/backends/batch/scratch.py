"""A folder for one blahpd's temporary files and ssh socket."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from gridmgr.backends.disk import lock_folder

# A submit script outlives its blahpd. If these were deleted under it, it could send a job without its files.
SUBMIT_FILES = ("bl_*", "*FileList*", "ce-req-file-*")
_LONGEST_SUBMIT = 3600


class Scratch:
    """It is locked while in use, so those of killed workers can be told and deleted.

    blahp's scripts keep lock files there, which would stall a later blahpd.
    """

    def __init__(self, parent: Path, name: str) -> None:
        self.path = parent / name
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        turn = lock_folder(parent, wait=True)
        try:
            for other in parent.iterdir():
                with suppress(BlockingIOError, FileNotFoundError):
                    os.close(lock_folder(other))
                    _discard(other)
            self.path.mkdir()
            self._lock = lock_folder(self.path)
        finally:
            os.close(turn)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            _discard(self.path)
        os.close(self._lock)


def _discard(folder: Path) -> None:
    submitting = any(any(folder.glob(pattern)) for pattern in SUBMIT_FILES)
    if not submitting or time.time() - folder.stat().st_mtime > _LONGEST_SUBMIT:
        shutil.rmtree(folder, ignore_errors=True)
