"""A worker's own files, which other workers of its owner use at the same time."""

import fcntl
import os
from pathlib import Path


def write_whole(path: Path, content: bytes, draft: Path, *, mode: int = 0o600, durable: bool = False) -> None:
    """Readers find the old content or the new. No other process may use the same `draft`."""
    draft.unlink(missing_ok=True)
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
    if durable:
        _sync(draft)
    draft.replace(path)
    if durable:
        _sync(path.parent)


def lock_folder(folder: Path, *, wait: bool = False) -> int:
    """The lock lasts until this descriptor is closed."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
