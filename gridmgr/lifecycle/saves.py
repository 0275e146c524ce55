"""The change to the job's ad that each transition makes, staged so that a crash after any write is safe."""

from gridmgr.lifecycle.job import Hold
from gridmgr.lifecycle.messages import Save
from gridmgr.lifecycle.runs import end_of_run, is_evident
from gridmgr.model.ads import UNDEFINED, Ad, JobStatus, quote
from gridmgr.model.attributes import COMPLETIONS, CREDENTIAL, DISCARD, HOLD_CAUSE, INTENT_TIME, LOGGED, PIN
from gridmgr.model.records import LogEvent, Record
from gridmgr.model.remote import Route

MAX_REASON = 1000  # stock cuts hold reasons at about this length too
_HOLD_ATTRS = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
# A schedd evaluates no further, so not SYSTEM_PERIODIC_REMOVE either. In lower case it would not be written.
_ENDS_POLICY = "UNDEFINED"
_COMPLETED_STAYS = "(JobStatus =!= 4 || LeaveJobInQueue =?= true) && GridmgrPeriodicRemove"


def status(new: JobStatus, now: float, attrs: dict[str, str]) -> tuple[dict[str, str], ...]:
    return ({**attrs, "EnteredCurrentStatus": str(int(now))}, {"JobStatus": str(new.value)})


def cleared(ad: Ad, *names: str) -> dict[str, str]:
    return {name: UNDEFINED for name in names if ad.has(name)}


def credential(route: Route | None) -> dict[str, str]:
    """Names the kept copy that can still cancel the job, once its own files are gone."""
    return {CREDENTIAL: quote(route.credential.identity)} if route and route.credential.identity else {}


def _completed(ad: Ad) -> dict[str, str]:
    """The count before the next copy, which either manager may submit."""
    return {COMPLETIONS: str(count)} if (count := ad.integer("NumJobCompletions")) else {}


def remote_id(ad: Ad, route: Route, new_id: str, intent_at: int = 0, lease: int = 0) -> Save:
    before = cleared(ad, "GridJobStatus", "LastRemoteStatusUpdate") | credential(route) | _completed(ad)
    if intent_at:
        before[INTENT_TIME] = str(intent_at)
    if lease:  # only one that is in the ad is renewed
        before["JobLeaseExpiration"] = str(lease)
    return Save((before, {"GridJobId": quote(new_id)}), provisional=not intent_at)


def stale_hold(ad: Ad) -> Save:
    """Undoes a hold that was released, or that a crash cut short."""
    return Save((cleared(ad, "HoldReason"), cleared(ad, HOLD_CAUSE)))


def hold(ad: Ad, decided: Hold, now: float) -> Save:
    # The mark comes last: on a job that is not held it would start the payload again.
    after = {DISCARD: "true"} if decided.discard else {}
    if ad.is_true("Nonessential"):
        return remove(decided.reason, now)
    values = quote(decided.reason[:MAX_REASON]), str(decided.code), str(decided.subcode)
    before = dict(zip(_HOLD_ATTRS, values, strict=True))
    after["NumSystemHolds"] = str(ad.integer("NumSystemHolds") + 1)
    if (released := ad.string("ReleaseReason")) is not None:
        before["LastReleaseReason"] = quote(released)
        after["ReleaseReason"] = UNDEFINED
    return Save(({HOLD_CAUSE: quote(decided.cause)}, *status(JobStatus.HELD, now, before), after))


def remove(reason: str, now: float) -> Save:
    return Save(status(JobStatus.REMOVED, now, {"RemoveReason": quote(reason[:MAX_REASON])}))


def completions(ad: Ad) -> dict[str, str]:
    """Counted from the number at submission, so that a repeat after a crash gives the same."""
    return {"NumJobCompletions": str(ad.integer(COMPLETIONS) + 1)}


def complete(exit_attrs: dict[str, str], now: float) -> Save:
    return Save(status(JobStatus.COMPLETED, now, {"CompletionDate": str(int(now)), **exit_attrs}))


def requeue(ad: Ad) -> Save:
    return Save((completions(ad), {DISCARD: "true"}))


def forget_copy(ad: Ad, now: float, *, recheck: bool) -> Save:
    """Clears all that belongs to a copy that is gone."""
    ended, evictions = end_of_run(ad, now)
    attrs = cleared(ad, "GridJobStatus", "DelegatedProxyExpiration", "JobLeaseExpiration") | ended
    attrs |= _completed(ad)
    if ad.integer("LastRemoteStatusUpdate"):
        attrs["LastRemoteStatusUpdate"] = "0"
        if not ad.has("CurrentStatusUnknown"):
            attrs["CurrentStatusUnknown"] = "false"
    running = ad.integer("JobStatus") == JobStatus.RUNNING
    stages = (
        {DISCARD: "true"},
        *(status(JobStatus.IDLE, now, attrs) if running else (attrs,)),
        cleared(ad, "GridJobId"),
        {DISCARD: UNDEFINED} | cleared(ad, INTENT_TIME),
    )
    return Save(stages, evictions if running else (), recheck)


def hand_back(ad: Ad) -> Save:
    return Save((cleared(ad, LOGGED) if is_evident(ad) else {}, {"Managed": '"Schedd"'}, cleared(ad, PIN)))


def finish(ad: Ad, now: float) -> Save:
    """Gives a completed job to the schedd, whose next policy sweep moves it to the history."""
    kept, guards, after = {}, {}, {}
    # That sweep evaluates policy first, which could turn the job's record into a removal.
    if not ad.may_be_true("LeaveJobInQueue"):
        guards["TimerRemove"] = _ENDS_POLICY
    if ad.may_be_true("PeriodicRemove") and (policy := ad.raw("PeriodicRemove") or "") != _COMPLETED_STAYS:
        kept["GridmgrPeriodicRemove"] = policy
        guards["PeriodicRemove"] = _COMPLETED_STAYS
    if ad.has("RoutedFromJobId"):
        after["JobFinishedHookDone"] = str(int(now))  # the JobRouter would wait for the sweep to set it
    return Save((kept, guards, {"Managed": '"ScheddDone"'}, after))


def stay_removed(*, recheck: bool) -> Save:
    stages = ({"JobAbortEventLogged": "1"}, {"Managed": '"ScheddDone"'})
    return Save(stages, (Record(LogEvent.ABORTED),), recheck)
