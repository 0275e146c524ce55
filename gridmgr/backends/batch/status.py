"""Where each copy stands: from one listing for Slurm, and from blahp for the rest."""

import re
from collections.abc import Sequence
from zlib import crc32

import msgspec

from gridmgr.backends.batch import slurm
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.blahp import Blahp, Reply
from gridmgr.backends.batch.journal import Journal
from gridmgr.backends.batch.layout import exit_record
from gridmgr.backends.batch.slurm import Record, Slurm
from gridmgr.backends.results import Seen
from gridmgr.model.ads import JobStatus, quote
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Missing, Phase, RemoteStatus

REMOVED = "Job removed from batch queue manually"
_WAITING = ("PENDING", "CONFIGURING", "REQUEUE", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING")
_OWN_END = ("COMPLETED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")  # the payload ran, and its output counts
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
    def __init__(self, blahp: Blahp, direct: Slurm | None, journal: Journal) -> None:
        self._blahp = blahp
        self._slurm = direct
        self._journal = journal

    def statuses(self, copies: Sequence[CopyId]) -> list[Seen]:
        seen = self._from_slurm(copies)
        others = [copy for copy in copies if copy not in seen]
        replies = self._blahp.ask_all([("BLAH_JOB_STATUS", copy.blahp) for copy in others]) if others else []
        answers = list(map(_from_blahp, others, replies))
        if not all(map(is_active, answers)):
            self._blahp.ping()  # blahp's scripts take a batch system's silence for a job's end
        seen |= zip(others, answers, strict=True)
        return [seen[copy] for copy in copies]

    def listed_as_active(self, copies: Sequence[CopyId]) -> list[CopyId]:
        listing = (self._slurm.listing() if self._slurm and copies else None) or {}
        active = {job for job, record in listing.items() if record.state not in slurm.ENDED}
        return [copy for copy in copies if slurm.number(copy.blahp) in active]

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
        forgotten = {copy: self._exit_record(copy) for copy in numbers if copy not in seen}
        exits = self._slurm.recorded_exits(list(filter(None, forgotten.values())))
        for copy, path in forgotten.items():
            if path in exits:
                attrs = {"ExitBySignal": "false", "ExitCode": str(exits[path])}
                seen[copy] = _status(copy, Phase.COMPLETED, attrs=attrs)
            elif accounted is None:
                seen[copy] = Failure(Severity.BUSY, Cause.UNREACHABLE, "Slurm's accounting does not answer")
            elif elsewhere := self._journal.elsewhere(copy.sandbox) or _anothers(self._slurm, numbers[copy]):
                seen[copy] = elsewhere
            else:
                seen[copy] = Missing(
                    str(copy), detail="Slurm does not know the job, and it left no exit code"
                )
        return seen

    def _exit_record(self, copy: CopyId) -> str:
        attempt = self._journal.read(copy.sandbox)
        return exit_record(attempt.folder, copy) if attempt and attempt.blahp_id == copy.blahp else ""


def _anothers(direct: Slurm, job: str) -> Failure | None:
    """The owner's ssh configuration may have come to log in to another account."""
    found = direct.details(job, ("State", "UserName"))
    if not found or found["State"] in slurm.ENDED:
        return None
    reason = f"Slurm still has job {job} as user {found['UserName'][:100]}, but the login is now another's"
    return Failure(Severity.FINAL, Cause.OTHER_ACCOUNT, reason)


def is_active(seen: Seen) -> bool:
    return isinstance(seen, RemoteStatus) and seen.phase in (Phase.IDLE, Phase.RUNNING)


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
        attrs |= {"ExitBySignal": "false", "ExitCode": str(record.code)}
    else:  # Slurm shows 0:0 or 0:125 for some jobs that it has killed
        attrs |= {"ExitBySignal": "true", "ExitSignal": str(record.signal if 0 < record.signal < 65 else 9)}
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
    match int(state) if state.isdecimal() else None:
        case JobStatus.IDLE | JobStatus.RUNNING as status:
            attrs.pop("RemoteWallClockTime", None)  # the lifecycle keeps the running total
            return _status(copy, Phase[JobStatus(status).name], attrs=attrs, host=host)
        case JobStatus.COMPLETED:
            by_signal = attrs.get("ExitBySignal", "false").lower() in ("true", "1")
            attrs["ExitBySignal"] = str(by_signal).lower()
            return _status(copy, Phase.COMPLETED, attrs=attrs, host=host)
        case JobStatus.REMOVED:
            return _status(copy, Phase.FAILED, "REMOVED", reason=REMOVED)
        case JobStatus.HELD:  # as under the stock manager, the copy is cancelled
            reason = texts.get("holdreason") or "held remotely with no hold reason"
            return _status(copy, Phase.FAILED, "HELD", reason=reason)
    return Failure(Severity.RETRY, Cause.REMOTE_FAILURE, f"blahp reports the unknown job status {state!r}")
