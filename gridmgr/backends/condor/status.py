"""What the CE's ads say about each copy."""

import math
import re
import time
import zlib
from collections.abc import Sequence
from typing import Any

import htcondor2

from gridmgr.backends.condor import address
from gridmgr.backends.condor.copies import Copies, Copy, read
from gridmgr.backends.results import Seen
from gridmgr.model.ads import JobStatus, quote, words
from gridmgr.model.constraints import among, one_of, string
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Changes, Handle, Missing, Phase, RemoteStatus
from gridmgr.model.settings import MIRRORED

SPOOLING = 16  # the HoldReasonCode of a copy that waits for its input
UNSTAGED = f"JobStatus == 5 && HoldReasonCode =?= {SPOOLING} && StageInFinish =?= undefined"
WITHDRAWN = "gridmgr withdrew it before it had its input"

_WORDS = {1: "IDLE", 2: "RUNNING", 4: "COMPLETED", 5: "HELD", 6: "TRANSFERRING_OUTPUT", 7: "SUSPENDED"}
_NOTES = {
    "host": "RemoteHost",
    "last_host": "LastRemoteHost",
    "vacate_reason": "VacateReason",
    "vacate_code": "VacateReasonCode",
    "vacate_subcode": "VacateReasonSubCode",
    "vacated_at": "LastVacateTime",
    "remove_reason": "RemoveReason",
    "started_at": "JobCurrentStartDate",
    "last_started_at": "JobLastStartDate",
    "ended_at": "CompletionDate",
    "routed_to": "RoutedToJobId",
}
_STATE = (
    *("HoldReason", "HoldReasonCode", "HoldReasonSubCode", "LastJobStatus", "EnteredCurrentStatus"),
    *("StageInStart", "StageInFinish", "JobFinishedHookDone", *_NOTES.values()),
    *("NumJobStarts", "JobRunCount", "JobCurrentStartExecutingDate", "LastJobLeaseRenewal"),
)
_STAMPS = ("EnteredCurrentStatus", "JobFinishedHookDone", "JobCurrentStartExecutingDate")
_JUST_STAGED = f"JobStatus == 1 && LastJobStatus =?= 5 && LastHoldReasonCode =?= {SPOOLING}"
_FIRST_LOOK = 900  # seconds; whatever is older is left to a poll
_OVERLAP = 3  # a stamp can be a little older than the write that stores it
_LONGEST_TEXT = 1000
_LONGEST_VALUE = 16_000
_MOST_WHOLE_ADS = 50  # in one answer, all of which the bindings hold in memory
_MOST_CHIRPS = 100  # HTCondor's own default limit


def is_unstaged(copy: Copy) -> bool:
    return copy.status == JobStatus.HELD and copy.number("HoldReasonCode") == SPOOLING


def idle(remote_id: str, starts: int) -> RemoteStatus:
    """A copy that we have just let start."""
    return RemoteStatus(remote_id, Phase.IDLE, "IDLE", starts=starts)


class Statuses:
    def __init__(self, resource: str, copies: Copies) -> None:
        self._resource = resource
        self._copies = copies

    def find(self, handles: Sequence[Handle]) -> list[Copy | None]:
        found = self._copies.of(handles, [*_STATE, *_mirrored()])
        return [
            min(copies, key=lambda copy: copy.status == JobStatus.REMOVED, default=None) for copies in found
        ]

    def tell(self, handles: Sequence[Handle], found: Sequence[Copy | None]) -> list[Seen]:
        """The status of each copy that `find` gave, and what became of the others."""
        absent = [handle for handle, copy in zip(handles, found, strict=True) if copy is None]
        others: dict[Handle, Seen] = {h: _taken(o) for h, o in self._copies.other_owners(absent).items()}
        gone = [handle for handle in absent if handle not in others]
        for handle, copies in zip(gone, self._copies.departed(gone, _STATE), strict=True):
            others[handle] = _missing(handle.remote_id or "", next(iter(copies), None))
        present = iter(self._statuses([copy for copy in found if copy]))
        return [
            next(present) if copy else others[handle] for handle, copy in zip(handles, found, strict=True)
        ]

    def changes(self, submitters: Sequence[str], cursor: str) -> Changes:
        """The cursor is a time on the CE's clock, which only an answer with an ad in it can tell us."""
        since = cursor if cursor.isdecimal() else f"time() - {_FIRST_LOOK}"
        recent = " || ".join([*(f"{stamp} >= {since}" for stamp in _STAMPS), f"time() < {since}"])
        constraint = (
            f"({recent}) && !({_JUST_STAGED}) && !({UNSTAGED}) && {one_of('SubmitterId', submitters)}"
        )
        began = time.monotonic()
        found = self._copies.where(constraint, [*_STATE, *_mirrored(), "ServerTime"])
        if now := min((copy.number("ServerTime") for copy in found), default=0):
            cursor = str(now - math.ceil(time.monotonic() - began) - _OVERLAP)
        return Changes(cursor, self._statuses(found))

    def _statuses(self, found: Sequence[Copy]) -> list[RemoteStatus | Missing]:
        mirrored = [(name, name.lower()) for name in _mirrored()]
        chirps = self._chirps([copy.id for copy in found if copy.number("JobRunCount")])
        results: list[RemoteStatus | Missing] = []
        for copy in found:
            remote_id = address.remote_id(self._resource, copy.id)
            if copy.status == JobStatus.REMOVED:
                results.append(_missing(remote_id, copy))
            else:
                values = {name: copy.attrs[key] for name, key in mirrored if key in copy.attrs}
                results.append(_status(remote_id, copy, values | chirps.get(copy.id, {})))
        return results

    def _chirps(self, ids: list[address.JobId]) -> dict[address.JobId, dict[str, Any]]:
        """A projection takes no patterns, so the CE is asked for the whole ads that have such a name."""
        patterns = _list("CHIRP_DELAYED_UPDATE_PREFIX")
        if not (ids and patterns):
            return {}
        names = "|".join(re.escape(pattern).replace(r"\*", r"\w*") for pattern in patterns)
        has_one = string(f"(?:[[;]) *(?:{names}) = ")
        chirps, unseen = {}, set(ids)
        while unseen:
            chirping = f'{among(unseen)} && regexp({has_one}, string(self), "i")'
            before = len(unseen)
            for ad in self._copies.ads(chirping, [], _MOST_WHOLE_ADS):
                wanted = sorted(filter(re.compile(names, re.IGNORECASE).fullmatch, ad))[:_MOST_CHIRPS]
                copy = read(ad, ["ClusterId", "ProcId", *wanted])
                chirps[copy.id] = {name: copy.attrs[name.lower()] for name in wanted}
                unseen.discard(copy.id)
            if before - len(unseen) < _MOST_WHOLE_ADS:
                break
        return chirps


def _list(knob: str) -> list[str]:
    return words(str(htcondor2.param.get(knob) or ""))


def _mirrored() -> Sequence[str]:
    chosen = _list("CONDORC_ATTRS_TO_COPY")
    # Without these, every job would seem to have succeeded.
    return [*chosen, "ExitBySignal", "ExitCode", "ExitSignal"] if chosen else MIRRORED


def _status(remote_id: str, copy: Copy, values: dict[str, Any]) -> RemoteStatus:
    phase = _phase(copy)
    word = "IDLE" if phase is Phase.UNSTAGED else _WORDS.get(copy.status, "UNKNOWN")
    attrs = {name: raw for name, value in values.items() if (raw := _literal(value))}
    hold = "", 0, 0
    if phase is Phase.HELD:
        reason = copy.text("HoldReason")[:_LONGEST_TEXT]
        hold = reason, copy.number("HoldReasonCode"), copy.number("HoldReasonSubCode")
    starts, notes = _starts(copy), _notes(copy)
    digest = zlib.crc32(ascii((phase.value, word, attrs, starts, hold, notes)).encode()) or 1
    return RemoteStatus(remote_id, phase, word, digest, attrs, starts, *hold, notes)


def _starts(copy: Copy) -> int:
    """A shadow saves its count of starts only with its next update, up to 15 minutes into the run."""
    counted, executing = copy.number("NumJobStarts"), copy.number("JobCurrentStartExecutingDate")
    no_update_yet = 0 < copy.number("LastJobLeaseRenewal") <= executing
    under_way = copy.status == JobStatus.RUNNING and executing >= copy.number("JobCurrentStartDate")
    return counted + (under_way and no_update_yet and counted < copy.number("JobRunCount"))


def _phase(copy: Copy) -> Phase:
    match copy.status:
        case JobStatus.HELD:
            return Phase.UNSTAGED if is_unstaged(copy) else Phase.HELD
        case JobStatus.COMPLETED if copy.number("JobFinishedHookDone"):
            return Phase.COMPLETED
        case 2 | 4 | 6 | 7:  # until that hook is done, the output may not all be there
            return Phase.RUNNING
    return Phase.IDLE


def _literal(value: Any) -> str | None:
    if isinstance(value, str):
        return quote(value) if len(value) <= _LONGEST_VALUE else None
    return None if value is None or not math.isfinite(value) else repr(value).lower()


def _notes(copy: Copy) -> dict[str, str]:
    values = ((note, copy.attrs.get(name.lower())) for note, name in _NOTES.items())
    return {note: str(value)[:_LONGEST_TEXT] for note, value in values if value}


def _taken(owner: str) -> Failure:
    reason = (
        f"The job's copy is still at the CE as user {owner[:100]}, but its credential now maps to another"
    )
    return Failure(Severity.FINAL, Cause.OTHER_ACCOUNT, reason)


def _missing(remote_id: str, copy: Copy | None) -> Missing:
    if copy is None:
        return Missing(remote_id, detail="it is in neither the CE's queue nor its history")
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(copy.number("EnteredCurrentStatus") % 2**33))
    if copy.status != JobStatus.REMOVED:
        detail = f"it completed at {when}, and left the CE's queue before its output was fetched"
        return Missing(remote_id, detail=detail, notes=_notes(copy))
    reason = copy.text("RemoveReason")[:_LONGEST_TEXT] or "no reason given"
    # A copy that is withdrawn just as its input arrives still gets a StageInFinish.
    unstaged = reason.startswith(WITHDRAWN) or not copy.number("StageInFinish")
    never_started = unstaged and copy.number("LastJobStatus") == JobStatus.HELD
    return Missing(remote_id, never_started, f"removed at {when}: {reason}", _notes(copy))
