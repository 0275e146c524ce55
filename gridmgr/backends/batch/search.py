"""Settles what became of a submit whose id was never saved."""

import re
import shlex
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gridmgr.backends.batch.address import CopyId, copy_id
from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.journal import Attempt, Journal
from gridmgr.backends.batch.slurm import Record, Slurm
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Handle, Missing

Found = CopyId | Missing | Failure

# A request that was waiting for slurmctld is served in this time, once it answers others.
SETTLE = 5
_UNDER_WAY = Failure(Severity.BUSY, Cause.REFUSED, "an interrupted submit may still be under way")
_IN_DOUBT = "its submit was interrupted, and {} cannot say whether it ran. A release submits it again"


class Search:
    def __init__(self, host: Host, direct: Slurm | None, journal: Journal) -> None:
        self._host = host
        self._slurm = direct
        self._journal = journal

    def find(self, handles: Sequence[Handle]) -> list[Found]:
        """Each handle's whole id, if there is a copy."""
        known = [self._noted(handle) for handle in handles]
        doubts = {
            copy_id(handle): noted
            for handle, noted in zip(handles, known, strict=True)
            if isinstance(noted, Attempt)
        }
        settled = self._search(doubts) if doubts else {}
        return [
            settled[copy_id(handle)] if isinstance(noted, Attempt) else noted
            for handle, noted in zip(handles, known, strict=True)
        ]

    def _noted(self, handle: Handle) -> Found | Attempt:
        copy = copy_id(handle)
        if copy.blahp:
            return copy
        attempt = self._journal.read(copy.sandbox)
        if attempt is None and self._journal.covers(handle):
            return _never_started(copy)
        if attempt is None or attempt.intent_at != handle.intent_at:
            queued = re.search(r"#([0-9]{1,12})$", handle.tag)
            earliest = handle.intent_at or (int(queued[1]) if queued else 0)
            return Attempt(sent_at=earliest, intent_at=handle.intent_at)
        if attempt.blahp_id:
            return copy._replace(blahp=attempt.blahp_id)
        return _never_started(copy) if attempt.no_copy else self._journal.elsewhere(copy.sandbox) or attempt

    def _search(self, doubts: dict[CopyId, Attempt]) -> dict[CopyId, Found]:
        # In this order: a submit that had ended before the listing was made is in it, or made no job.
        busy = self._under_way(doubts)
        if not self._slurm or (listing := self._slurm.listing()) is None:
            return {copy: _in_doubt(copy) for copy in doubts}
        unnamed = not all(attempt.name for attempt in doubts.values())
        candidates = [job for job, record in listing.items() if unnamed and "bl_" in record.names]
        folders = self._slurm.job_directories(candidates) if candidates else {}
        unread = any(job not in folders for job in candidates)  # any of those could be the one
        memory, now = self._slurm.memory(), time.time()
        found: dict[CopyId, Found] = {}
        for copy, attempt in doubts.items():
            if job := _match(copy, attempt, listing, folders):
                found[copy] = whole = copy._replace(blahp=f"slurm/{time.strftime('%Y%m%d')}/{job}")
                self._journal.write(copy.sandbox, replace(attempt, blahp_id=whole.blahp))
            elif not attempt.searchable or now - attempt.sent_at > memory or (unread and not attempt.name):
                found[copy] = _in_doubt(copy)
            else:
                found[copy] = self._absent(copy, attempt, now, copy in busy)
        return found

    def _absent(self, copy: CopyId, attempt: Attempt, now: float, busy: bool) -> Found:
        if busy or not attempt.absent_since:
            self._journal.write(copy.sandbox, replace(attempt, absent_since=0 if busy else now))
        elif now >= attempt.absent_since + SETTLE:
            self._journal.write(copy.sandbox, replace(attempt, no_copy=True))
            return _never_started(copy)
        return _UNDER_WAY

    def _under_way(self, doubts: dict[CopyId, Attempt]) -> set[CopyId]:
        """blahp's submit scripts outlive it, and a blahpd whose link has stalled may still get a request."""
        marks = {
            mark: copy
            for copy, attempt in doubts.items()
            for mark in (attempt.name, copy.job_directory)
            if mark
        }
        sessions = {attempt.session for attempt in doubts.values() if attempt.session}
        patterns = shlex.quote("\n".join([*marks, *sessions]))
        script = f"cat /proc/[0-9]*/cmdline 2>/dev/null | grep -aoF -f <(echo {patterns})"
        seen = set(self._host.run(script).lines)
        busy = {copy for mark, copy in marks.items() if mark in seen}
        return busy | {copy for copy, attempt in doubts.items() if attempt.session in seen}


def _match(copy: CopyId, attempt: Attempt, listing: dict[str, Record], folders: dict[str, str]) -> str:
    if attempt.name:
        jobs = [job for job, record in listing.items() if attempt.name in record.names]
    else:
        jobs = [job for job, folder in folders.items() if folder.endswith(copy.sandbox)]
    return max((job for job in jobs if re.fullmatch(r"[0-9]{1,12}", job)), key=int, default="")


def _never_started(copy: CopyId) -> Missing:
    return Missing(str(copy), never_started=True, detail="it never reached the batch system")


def _in_doubt(copy: CopyId) -> Missing:
    return Missing(str(copy), detail=_IN_DOUBT.format(copy.lrms))
