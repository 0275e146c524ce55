"""Turns a copy's status into the job's status, run statistics and execute and evict events.

`GridmgrLogged` says in one value how far the logs have got: 2n - 1 while start n runs, and 2n once it
has ended. The events follow from it and the CE's count of starts alone, so they come out the same
after a crash at any write.
"""

from gridmgr.lifecycle.messages import Save
from gridmgr.model.ads import UNDEFINED, Ad, JobStatus, quote
from gridmgr.model.attributes import LOGGED
from gridmgr.model.records import LogEvent, Record
from gridmgr.model.remote import Phase, RemoteStatus

# These reach the ad only if the job completes.
EXIT_ATTRS = frozenset({"exitbysignal", "exitcode", "exitsignal", "exitreason", "completiondate"})
MAX_MISSED_STARTS = 20  # the count comes from the CE, and must not flood a log


def save_status(ad: Ad, remote: RemoteStatus, lead: dict[str, str], now: float, *, recheck: bool) -> Save:
    before = _logged(ad)
    after = _progress(before, remote)
    first = ad.integer("LastRemoteStatusUpdate") <= 0
    records = [Record(LogEvent.GRID_SUBMIT)] if first else []
    records += map(_record, range(max(before, after - 2 * MAX_MISSED_STARTS) + 1, after + 1))

    attrs = _mirrored(remote) | {"LastRemoteStatusUpdate": str(int(now))}
    if remote.starts is None and after != before:
        attrs = _own_statistics(ad, after, now) | attrs
    if remote.phase is Phase.HELD:
        del attrs["GridJobStatus"]  # HELD in the ad would make a later start release the copy
    new = JobStatus.RUNNING if after % 2 else JobStatus.IDLE
    changed = new != ad.integer("JobStatus") and remote.phase not in (Phase.HELD, Phase.FAILED)
    if changed:
        attrs["EnteredCurrentStatus"] = str(int(now))
    lead = {"GridJobId": quote(remote.remote_id), **lead}
    if after or ad.has(LOGGED):
        lead[LOGGED] = str(after)
    stages = (lead, attrs, {"JobStatus": str(new.value)} if changed else {})
    return Save(stages, tuple(records), recheck, patient=first and not after)


def save_held_status(ad: Ad, remote: RemoteStatus) -> Save:
    """For a job that is held here: its logs say nothing more until it is released."""
    # Without the mark, a start that the CE has counted would pass for one that was logged.
    lead = {"GridJobId": quote(remote.remote_id), LOGGED: str(_logged(ad))}
    return Save((lead, _mirrored(remote)))


def exit_only(remote: RemoteStatus) -> dict[str, str]:
    return {name: raw for name, raw in remote.attrs.items() if name.lower() in EXIT_ATTRS}


def exit_attrs(remote: RemoteStatus) -> dict[str, str]:
    attrs = exit_only(remote)
    if not any(name.lower() in ("exitcode", "exitsignal") for name in attrs):
        attrs |= {"ExitBySignal": "false", "ExitCode": "0"}  # as stock counts a missing exit status
    return attrs


def end_of_run(ad: Ad, now: float) -> tuple[dict[str, str], tuple[Record, ...]]:
    """The attributes and the evict event that end the current run, if there is one."""
    logged = _logged(ad)
    if logged % 2 == 0:
        return {}, ()
    return {LOGGED: str(logged + 1)} | _own_statistics(ad, logged + 1, now), (_record(logged + 1),)


def is_evident(ad: Ad) -> bool:
    """Whether the attributes that stock keeps too say how far the logs have got."""
    return _logged(ad) == _evident(ad)


def _logged(ad: Ad) -> int:
    return max(ad.integer(LOGGED), 0) if ad.has(LOGGED) else _evident(ad)


def _evident(ad: Ad) -> int:
    starts = max(ad.integer("NumJobStarts"), 0)
    return 2 * max(starts, 1) - 1 if ad.integer("JobStatus") == JobStatus.RUNNING else 2 * starts


def _progress(logged: int, remote: RemoteStatus) -> int:
    counted = 2 * (remote.starts or 0)
    if remote.phase is Phase.RUNNING or remote.phase is Phase.COMPLETED:
        # A schedd shows a job as running before it counts the start.
        return max(logged | 1, counted - 1)
    if remote.phase is Phase.IDLE:
        return max(logged + logged % 2, counted)
    return max(logged, counted - 1)


def _record(point: int) -> Record:
    return Record(LogEvent.EXECUTE if point % 2 else LogEvent.EVICTED, (point + 1) // 2)


def _mirrored(remote: RemoteStatus) -> dict[str, str]:
    attrs = {name: raw for name, raw in remote.attrs.items() if name.lower() not in EXIT_ATTRS}
    return attrs | {"GridJobStatus": quote(remote.word)}


def _own_statistics(ad: Ad, logged: int, now: float) -> dict[str, str]:
    second = str(int(now))
    if logged % 2 == 0:
        if not (born := ad.integer("ShadowBday")):
            return {}
        total = ad.real("RemoteWallClockTime") + max(int(now) - born, 0)
        return {"RemoteWallClockTime": repr(total), "ShadowBday": UNDEFINED}
    attrs = dict.fromkeys(("ShadowBday", "JobCurrentStartDate", "JobCurrentStartExecutingDate"), second)
    attrs |= dict.fromkeys(("NumJobStarts", "JobRunCount"), str((logged + 1) // 2))
    if last := ad.integer("JobCurrentStartDate"):
        attrs["JobLastStartDate"] = str(last)
    if not ad.integer("JobStartDate"):
        attrs["JobStartDate"] = second
    return attrs


def closing_statistics(ad: Ad, remote: RemoteStatus, now: float) -> dict[str, str]:
    """The last run's time, where the CE has not given its own figure."""
    if remote.starts is not None:
        return {}
    given = {name.lower() for name in remote.attrs}
    return {name: raw for name, raw in _own_statistics(ad, 0, now).items() if name.lower() not in given}
