"""What the jobs' own wrappers noted. blahp's scripts give exit code 0 to any job that has left the queue."""

import shlex
from collections.abc import Iterable
from enum import StrEnum

from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.config import run_configured
from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.journal import Journal
from gridmgr.backends.batch.layout import exit_record

# The systems that run blahp's bash wrapper on the files where they are.
NOTING = ("slurm", "pbs", "lsf", "sge")


class NoExit(StrEnum):
    STARTED = "started"
    NOT_STARTED = "not_started"


class Exits:
    def __init__(self, host: Host, journal: Journal) -> None:
        self._host = host
        self._journal = journal

    def read(self, copies: Iterable[CopyId]) -> dict[CopyId, int | NoExit]:
        """A copy is left out if its wrapper may have been unable to leave a note."""
        paths = {path: copy for copy in copies if (path := self._path(copy))}
        if not paths:
            return {}
        # A site's own program may run blahp elsewhere, with another configuration.
        shared = '"$blah_shared_directories" = /' if self._host.is_plain else "1 = 0"
        script = f"""for path in {shlex.join(paths)}; do
            if [ -r "$path" ]; then read -r -n 3 code <"$path"; echo "${{code:-{NoExit.STARTED}}} $path"
            elif [ {shared} -a -w "${{path%/*}}" ]; then echo "{NoExit.NOT_STARTED} $path"; fi
        done"""
        found: dict[CopyId, int | NoExit] = {}
        for note, _, path in (line.partition(" ") for line in run_configured(self._host, script).lines):
            if path in paths and (note in tuple(NoExit) or (note.isdecimal() and len(note) <= 3)):
                found[paths[path]] = int(note) if note.isdecimal() else NoExit(note)
        return found

    def _path(self, copy: CopyId) -> str:
        """Empty for a copy that another manager submitted."""
        attempt = self._journal.read(copy.sandbox) if copy.lrms in NOTING else None
        if attempt and attempt.folder and attempt.blahp_id == copy.blahp:
            return exit_record(attempt.folder, copy)
        return ""
