"""Moves fetched output to the places that the job's own ad names, and nowhere else."""

import errno
import filecmp
import os
import re
import shutil
import stat
from pathlib import Path

from gridmgr.backends import evaluate, sandbox
from gridmgr.backends.condor.confinement import MODE_OF_EXECUTABLES
from gridmgr.backends.manifest import output_error
from gridmgr.model.ads import Ad
from gridmgr.model.failures import FailedError

_CORE_FILE = re.compile(r"core\.\d+\.\d+")


def unwritable(path: object, why: object) -> FailedError:
    return output_error(f"cannot write {ascii(str(path))[1:-1][:500]}: {why}")


class Outputs:
    def __init__(self, copy: Ad) -> None:
        self._iwd = sandbox.iwd(copy)
        self._remaps = sandbox.remaps(copy)
        entries = sandbox.file_list(copy, "TransferOutput")
        self._any_file = evaluate.value(copy, "TransferOutput") is None
        self._anything = False  # `folder/` returns whatever is in that folder
        keeps_paths = sandbox.flag(copy, "PreserveRelativePaths", False)
        self._named = {os.path.basename(sandbox.stream(copy, name)) for name in ("Out", "Err")}
        for entry in entries + sandbox.file_list(copy, "FailureFiles"):
            if keeps_paths and not os.path.isabs(entry) and os.path.normpath(entry) != ".":
                self._named.add(os.path.normpath(entry))
            elif os.path.basename(entry) in ("", "."):
                self._anything = True
            else:
                self._named.add(os.path.basename(entry))
        self._on_the_way = {str(parent) for name in self._named for parent in Path(name).parents}

    def place(self, fetched: Path, inside: str = "", *, allowed: bool = False) -> list[str]:
        """Returns the names that were left out, since the job did not ask for them."""
        unwanted = []
        for entry in sorted(os.listdir(fetched / inside)):
            name = os.path.join(inside, entry)
            source = fetched / name
            whole = allowed or self._anything or name in self._named
            if source.is_dir() and (whole or name in self._on_the_way):
                self._move(source, name)
                unwanted += self.place(fetched, name, allowed=whole)
            elif source.is_file() and (whole or self._any_file or _CORE_FILE.fullmatch(name)):
                self._move(source, name)
            else:
                unwanted.append(name)
        return unwanted

    def _move(self, source: Path, name: str) -> None:
        remapped = sandbox.remapped(self._remaps, name)
        if remapped and sandbox.is_url(remapped):
            raise unwritable(name, "it was to go to a URL, but the CE sent it back")
        target = self._iwd / (remapped or name)
        try:
            if target.is_symlink():
                if not (name in self._named or name in self._on_the_way or name in self._remaps):
                    raise unwritable(target, "it is a symbolic link that the job does not name as output")
                target = Path(os.path.realpath(target))
            if remapped and not os.path.lexists(target.parent):
                target.parent.mkdir(0o700, parents=True, exist_ok=True)  # as HTCondor does
            if source.is_dir():
                source.chmod(mode := source.stat().st_mode & 0o777 | stat.S_IRWXU)
                target.mkdir(mode, exist_ok=True)
            elif str(target) != os.devnull:
                _replace(source, target)
        except OSError as error:
            raise unwritable(target, error.strerror) from None


def _replace(source: Path, target: Path) -> None:
    mode = stat.S_IMODE(source.stat().st_mode)
    source.chmod(0o755 if mode == MODE_OF_EXECUTABLES else mode & 0o777 | stat.S_IRUSR)
    if target.exists():
        if not target.is_file():
            raise unwritable(target, "it is not a regular file")
        # A repeat meets the read-only files that it placed itself.
        if not os.access(target, os.W_OK) and not filecmp.cmp(source, target, shallow=False):
            raise unwritable(target, os.strerror(errno.EACCES))
    shutil.move(source, target, copy_function=shutil.copy)
