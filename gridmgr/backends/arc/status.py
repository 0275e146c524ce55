"""From ARC's states and records to a copy's status.

ARC answers from a record that its information system rewrites about once a minute. Until a job has one,
ARC answers from the job's live state, which says less: no exit code, and RUNNING for a queued job too.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from zlib import crc32

import msgspec

from gridmgr.backends.arc.address import arc_id
from gridmgr.backends.arc.rest import Activity, Item, Jobs, listed
from gridmgr.backends.arc.tasks import each_of
from gridmgr.model.failures import Failure
from gridmgr.model.remote import Handle, Missing, Phase, RemoteStatus

WAITING = ("ACCEPTING", "ACCEPTED", "PREPARING")
FINAL = ("FINISHED", "FAILED", "KILLED", "WIPED")
_QUEUED = ("QUEUING", "HELD")
_RUNNING = ("RUNNING", "EXITINGLRMS", "EXECUTED", "FINISHING")
_NUMBER = re.compile(r"-?[0-9]{1,15}")
_FIGURE = re.compile(r"^(\w+)=([0-9]{1,9})", re.MULTILINE)
_LONGEST_TEXT = 2000


async def statuses(jobs: Jobs, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
    """One request for them all, and one more for those that have just started or ended."""
    items = await jobs.act("status", map(arc_id, handles))
    # ARC also says 404 when it fails to read a job's files, so that is asked a second time.
    items |= await jobs.act("status", [job for job, item in items.items() if item.gone])
    unclear = [arc_id(handle) for handle in handles if _needs_record(handle, items[arc_id(handle)])]
    records = await jobs.act("info", unclear)

    async def translate(handle: Handle) -> RemoteStatus | Missing | Failure:
        job = arc_id(handle)
        item, record = items[job], records.get(job)
        if item.gone:
            return Missing(handle.remote_id or "", detail="the CE does not know the job", maybe_hidden=True)
        if not item.ok:
            return item.failure("ARC_JOB_STATUS")
        if item.state in FINAL:
            activity = record.activity if record else Activity()
            if item.state == "WIPED" and not await _is_wiped(jobs, job, activity):
                return _live(handle, "ACCEPTING")
            return _ended(handle, item.state, await _with_result(jobs, job, item.state, activity))
        # The first record may be older than the live state, and would then look like an eviction.
        unconfirmed = record is not None and record.activity.provisional
        return _live(handle, "SUBMITTING" if unconfirmed else item.state[:40])

    return await each_of(translate, handles)


def just_staged(handle: Handle) -> RemoteStatus:
    return _live(handle, "ACCEPTING")


def _needs_record(handle: Handle, item: Item) -> bool:
    return item.ok and (item.state in FINAL or (item.state in _RUNNING and not _was_running(handle)))


def _was_running(handle: Handle) -> bool:
    return bool(handle.digest & 1)


def _sealed(status: RemoteStatus) -> RemoteStatus:
    """The digest's lowest bit says that the copy runs, for the states that leave that open."""
    digest = (crc32(msgspec.json.encode(status)) + 1) << 1 | (status.phase is Phase.RUNNING)
    return msgspec.structs.replace(status, digest=digest)


def _live(handle: Handle, word: str) -> RemoteStatus:
    running = word in _RUNNING or (word not in _QUEUED and _was_running(handle))
    return _sealed(RemoteStatus(handle.remote_id or "", Phase.RUNNING if running else Phase.IDLE, word))


async def _is_wiped(jobs: Jobs, job: str, activity: Activity) -> bool:
    """With no record, ARC also says so while it moves the job's state from one folder to the next."""
    if activity.word == "WIPED" and not activity.provisional:
        return True
    return (await jobs.diagnose(job, "status") or b"").strip() == b"DELETED"


async def _with_result(jobs: Jobs, job: str, word: str, activity: Activity) -> Activity:
    """Where the record is behind, read the files that it is made from. Nothing is waited for."""
    if activity.word in FINAL and (activity.exit_code != "" or activity.error):
        return activity
    report = (await jobs.diagnose(job, "diag") or b"").decode(errors="replace")
    figures = {name: int(n) for name, n in _FIGURE.findall(report)}
    seconds = figures.get("WallTime", figures.get("walltime", 0))  # from GNU time, or from ARC's wrapper
    failed = await jobs.diagnose(job, "failed") if word != "FINISHED" else None
    return Activity(
        error=(failed or b"")[:_LONGEST_TEXT].decode(errors="replace").splitlines(),
        exit_code=figures.get("exitcode", ""),
        used_total_wall_time=seconds * figures.get("Processors", 1),
        cpu_time=figures.get("UserTime", 0) + figures.get("KernelTime", 0),
    )


def _ended(handle: Handle, word: str, activity: Activity) -> RemoteStatus:
    """Some batch systems make a non-zero exit FAILED. Any other error is the CE's own trouble."""
    remote_id, code = handle.remote_id or "", _number(activity.exit_code)
    errors = [line for text in listed(activity.error) if (line := text.strip())]
    exited = code != 0 and all(line.startswith("LRMS error") for line in errors)
    error = "; ".join(errors)[:_LONGEST_TEXT]
    if word == "WIPED":
        error = "; ".join(filter(None, (error, "the CE has deleted its files, which nobody fetched in time")))
    nodes = listed(activity.execution_node)
    notes = {"host": nodes[0][:255]} if nodes else {}
    if code is None or not (word == "FINISHED" or (word == "FAILED" and exited)):
        reason = f"ARC job failed: {error}" if error else "ARC job failed for unknown reason"
        return _sealed(RemoteStatus(remote_id, Phase.FAILED, word, reason=reason, notes=notes))
    attrs = {
        "ExitBySignal": "false",  # ARC does not tell
        "ExitCode": str(code),
        "RemoteWallClockTime": str(_wall_time(activity)),
        "RemoteUserCpu": str(_number(activity.cpu_time) or 0),
    }
    return _sealed(RemoteStatus(remote_id, Phase.COMPLETED, word, attrs=attrs, notes=notes))


def _wall_time(activity: Activity) -> int:
    """Seconds times slots, as ARC counts. Without GNU time on its nodes, it gives only start and end."""
    if (total := _number(activity.used_total_wall_time)) is not None:
        return total
    try:
        start, end = map(datetime.fromisoformat, (activity.start_time, activity.computing_manager_end_time))
        return max(int((end - start).total_seconds()), 0) * (_number(activity.requested_slots) or 1)
    except (TypeError, ValueError):
        return 0


def _number(value: int | str) -> int | None:
    return int(value) if _NUMBER.fullmatch(str(value)) else None
