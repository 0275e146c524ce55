"""Where each copy stands: from one listing for Slurm, and from blahp for the rest."""

import re
from collections.abc import Sequence
from zlib import crc32

import msgspec

from gridmgr.backends.batch import slurm
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.blahp import Blahp, Reply
from gridmgr.backends.batch.exits import Exits, NoExit
from gridmgr.backends.batch.journal import Journal
from gridmgr.backends.batch.slurm import Record, Slurm
from gridmgr.backends.results import Seen
from gridmgr.model.ads import JobStatus, quote
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Missing, Phase, RemoteStatus

REMOVED = "Job removed from batch queue manually"
_WAITING = ("PENDING", "CONFIGURING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING")
# The payload ran, and its output counts.
_OWN_END = ("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED")
# 6 is a job that is sending its output, and 7 a suspended one.
_PHASES = {"1": Phase.IDLE, "2": Phase.RUNNING, "6": Phase.RUNNING, "7": Phase.RUNNING}
_BY_SIGNAL = 128  # what a shell adds to a signal's number
_COPIED = """
    BytesSent BytesRecvd ExitBySignal ExitSignal ExitCode ExitReason RemoteSysCpu RemoteUserCpu NumRestarts
    RemoteWallClockTime CpusProvisioned DiskProvisioned MemoryProvisioned
    """.split()  # noqa: SIM905
# Only literals are read from blahp's ad, so nothing that a remote host sends is parsed as an expression.
_ATTRIBUTE = re.compile(
    r'[\[;]\s*(\w{1,40})\s*=\s*("(?:[^"\\]|\\.){0,1000}+"|true|false|-?[0-9]{1,15}(?:\.[0-9]{1,20})?'
    r"(?:e[-+]?[0-9]{1,2})?)\s*(?=[;\]])",
    re.IGNORECASE | re.ASCII,
)


class Observer:
    def __init__(self, blahp: Blahp, direct: Slurm | None, journal: Journal, exits: Exits) -> None:
        self._blahp = blahp
        self._exits = exits
        self._slurm = direct
        self._journal = journal

    def statuses(self, copies: Sequence[CopyId]) -> list[Seen]:
        seen = self._from_slurm(copies)
        others = [copy for copy in copies if copy not in seen]
        seen |= self._ask_blahp(others)
        if ended := [copy for copy in others if not is_active(seen[copy])]:
            # blahp's scripts take a batch system's silence for a job's end, and it may be back by now.
            self._blahp.ping()
            seen |= self._ask_blahp(ended)
            seen |= {copy: _corrected(copy, seen[copy], end) for copy, end in self._exits.read(ended).items()}
        return [seen[copy] for copy in copies]

    def listed_as_active(self, copies: Sequence[CopyId]) -> list[CopyId]:
        listing = (self._slurm.listing() if self._slurm and copies else None) or {}
        active = {job for job, record in listing.items() if record.state not in slurm.ENDED}
        return [copy for copy in copies if slurm.number(copy.blahp) in active]

    def _ask_blahp(self, copies: list[CopyId]) -> dict[CopyId, Seen]:
        replies = self._blahp.statuses([copy.blahp for copy in copies]) if copies else []
        return {copy: _from_blahp(copy, reply) for copy, reply in zip(copies, replies, strict=True)}

    def _from_slurm(self, copies: Sequence[CopyId]) -> dict[CopyId, Seen]:
        numbers = {copy: job for copy in copies if (job := slurm.number(copy.blahp))}
        if not (numbers and self._slurm) or (listing := self._slurm.listing()) is None:
            return {}
        ended = [job for job in numbers.values() if job not in listing or listing[job].state in slurm.ENDED]
        accounted = self._slurm.accounted(ended)
        seen: dict[CopyId, Seen] = {}
        for copy, job in numbers.items():
            final = (accounted or {}).get(job)
            if record := listing.get(job, final):
                seen[copy] = _from_record(copy, record._replace(cpu_seconds=final and final.cpu_seconds))
        forgotten = [copy for copy in numbers if copy not in seen]
        exits = self._exits.read(forgotten)
        for copy in forgotten:
            if isinstance(code := exits.get(copy), int):
                seen[copy] = _status(copy, Phase.COMPLETED, attrs=_exited(code))
            elif accounted is None:
                seen[copy] = Failure(Severity.BUSY, Cause.UNREACHABLE, "Slurm's accounting does not answer")
            elif elsewhere := self._journal.elsewhere(copy.sandbox) or _anothers(self._slurm, numbers[copy]):
                seen[copy] = elsewhere
            else:
                seen[copy] = Missing(
                    str(copy), detail="Slurm does not know the job, and it left no exit code"
                )
        return seen


def _anothers(direct: Slurm, job: str) -> Failure | None:
    """The owner's ssh configuration may have come to log in to another account."""
    found = direct.details(job, ("State", "UserName"))
    if not found or found["State"] in slurm.ENDED:
        return None
    reason = f"Slurm still has job {job} as user {found['UserName'][:100]}, but the login is now another's"
    return Failure(Severity.FINAL, Cause.OTHER_ACCOUNT, reason)


def is_active(seen: Seen) -> bool:
    return isinstance(seen, RemoteStatus) and seen.phase in (Phase.IDLE, Phase.RUNNING)


def is_queued(seen: Seen) -> bool:
    return is_active(seen) or (isinstance(seen, RemoteStatus) and seen.word == "HELD")


def just_submitted(copy: CopyId) -> RemoteStatus:
    return _status(copy, Phase.IDLE)


def _status(
    copy: CopyId,
    phase: Phase,
    word: str = "",
    attrs: dict[str, str] | None = None,
    reason: str = "",
    host: str = "",
) -> RemoteStatus:
    notes = {"host": host} if host not in ("", "n/a") else {}
    status = RemoteStatus(str(copy), phase, word or phase.name, attrs=attrs or {}, reason=reason, notes=notes)
    return msgspec.structs.replace(status, digest=crc32(msgspec.json.encode(status)) + 1)


def _exited(code: int) -> dict[str, str]:
    return {"ExitBySignal": "false", "ExitCode": str(code)}


def _killed(signal: int) -> dict[str, str]:
    return {"ExitBySignal": "true", "ExitSignal": str(signal)}


def _corrected(copy: CopyId, seen: Seen, end: int | NoExit) -> Seen:
    """blahp's view of a job's end, beside its wrapper's."""
    if isinstance(seen, Failure) and seen.severity is Severity.RETRY and isinstance(end, int):
        return _status(copy, Phase.COMPLETED, attrs=_exited(end))
    if not isinstance(seen, RemoteStatus):
        return seen
    if seen.word == "REMOVED" and isinstance(end, int) and end < _BY_SIGNAL:  # said of forgotten jobs too
        return _status(copy, Phase.COMPLETED, attrs=_exited(end))
    if seen.phase is not Phase.COMPLETED:
        return seen
    if end is NoExit.NOT_STARTED:
        return Missing(
            str(copy), detail=f"{copy.lrms} ended the job, and its folder shows no sign of a start"
        )
    attrs = dict(seen.attrs)
    if isinstance(end, int):
        attrs |= _exited(end)
    elif attrs.get("ExitCode", "0") == "0":
        attrs.pop("ExitCode", None)
        reason = quote(f"{copy.lrms} ended the job before its program exited")
        attrs |= _killed(9) | {"ExitReason": reason}
    return _status(copy, Phase.COMPLETED, attrs=attrs, host=seen.notes.get("host", ""))


def _from_record(copy: CopyId, record: Record) -> RemoteStatus:
    attrs = {"NumRestarts": str(record.restarts)} if record.restarts else {}
    if record.state.startswith(_WAITING):
        return _status(copy, Phase.IDLE, attrs=attrs)
    if record.state not in slurm.ENDED:
        return _status(copy, Phase.RUNNING, attrs=attrs, host=record.host)
    if record.state not in _OWN_END:
        reason = REMOVED if record.state == "CANCELLED" else f"Slurm ended the job: {record.state}"
        return _status(copy, Phase.FAILED, "REMOVED", reason=reason, host=record.host)
    attrs |= {"RemoteWallClockTime": f"{record.seconds}.0", "CpusProvisioned": str(record.cpus)}
    if record.cpu_seconds:
        attrs |= zip(("RemoteUserCpu", "RemoteSysCpu"), map(str, record.cpu_seconds), strict=True)
    if record.state == "COMPLETED" or (record.code and not record.signal):
        attrs |= _exited(record.code)
    else:  # Slurm shows 0:0 or 0:125 for some jobs that it has killed
        attrs |= _killed(record.signal if 0 < record.signal < 65 else 9)
    if record.state not in ("COMPLETED", "FAILED"):
        attrs["ExitReason"] = quote(f"Slurm ended the job: {record.state}")
    return _status(copy, Phase.COMPLETED, attrs=attrs, host=record.host)


def _from_blahp(copy: CopyId, reply: Reply) -> Seen:
    if reply.code:
        return Failure(Severity.RETRY, Cause.REMOTE_FAILURE, reply.message)
    found = {name.lower(): raw for name, raw in _ATTRIBUTE.findall(" ".join(reply.fields[1:])[:20_000])}
    texts = {name: re.sub(r"\\(.)", r"\1", raw[1:-1]) for name, raw in found.items() if raw[0] == '"'}
    found |= {name: quote(text) for name, text in texts.items()}
    attrs = {name: found[name.lower()] for name in _COPIED if name.lower() in found}
    host = texts.get("workernode", "")[:255]
    state = found.get("jobstatus", "")
    if state in _PHASES:
        attrs.pop("RemoteWallClockTime", None)  # the lifecycle keeps the running total
        return _status(copy, _PHASES[state], attrs=attrs, host=host)
    match int(state) if state.isdecimal() else None:
        case JobStatus.COMPLETED:
            by_signal = attrs.get("ExitBySignal", "false").lower() in ("true", "1")
            attrs["ExitBySignal"] = str(by_signal).lower()
            return _status(copy, Phase.COMPLETED, attrs=attrs, host=host)
        case JobStatus.REMOVED:
            return _status(copy, Phase.FAILED, "REMOVED", reason=REMOVED)
        case JobStatus.HELD:  # as under the stock manager, the copy is cancelled
            reason = texts.get("holdreason") or "held remotely with no hold reason"
            return _status(copy, Phase.FAILED, "HELD", reason=reason)
    # blahp names the job but gives no status in states that it has no word for, such as PBS's W and S.
    severity = Severity.BUSY if "batchjobid" in found else Severity.RETRY
    return Failure(severity, Cause.REMOTE_FAILURE, f"blahp reports the unknown job status {state!r}")
