"""GM_START: what a job does next, chosen from what is true now. Recovery needs no rules of its own."""

from msgspec.structs import replace

from gridmgr.lifecycle import runs, saves
from gridmgr.lifecycle.job import Copy, Goal, Hold, Job, State
from gridmgr.lifecycle.messages import Admit, Effect, Inspect, JudgeExit, Remote, Step
from gridmgr.lifecycle.notices import stops_copy
from gridmgr.model.ads import Ad
from gridmgr.model.attributes import DISCARD
from gridmgr.model.failures import Cause
from gridmgr.model.remote import Phase, RemoteStatus

_NOTHING: dict[str, str] = {}
_HELD_ON_REQUEST = 1  # the HoldReasonCode of condor_hold, and so of our own holds at the CE


def go(job: Job, state: State, effect: Effect | None, reason: str = "") -> Step:
    return Step(replace(job, state=state), () if effect is None else (effect,), reason)


def choose(job: Job, ad: Ad | None, now: float) -> Step:
    if now < job.retry_at:
        return go(job, State.GM_WAIT, None)
    if ad is None or job.goal is Goal.GONE:
        return _end(job) or go(job, State.GM_END, None, "done")
    if job.goal is Goal.RUN and job.hold:
        return _hold(job, ad, job.hold, now)
    if job.goal is Goal.RUN and job.yielding:
        return _hand_back(job, ad, "another manager takes it")
    if not job.inspected and job.goal is Goal.RUN and job.noticing:
        return go(job, State.GM_WAIT, None)  # the record of a hold that is over must not overtake its run
    if not job.inspected:
        return go(replace(job, inspected=True), State.GM_INIT, Inspect(), "picked up")
    if job.goal is Goal.RUN:
        return _run(job, ad, now)
    if job.goal is Goal.HOLD:
        return _stay_held(job, ad, now)
    return _end(job) or go(job, State.GM_DELETE, None)


def _run(job: Job, ad: Ad, now: float) -> Step:
    if clearing := _clear(job, ad, now):
        return clearing
    if job.copy is Copy.NONE:
        return _submit(job, ad, now)
    if job.copy is Copy.UNSURE or job.remote is None:
        return go(job, State.GM_RECOVER_POLL, Remote.RECOVER)
    return _follow(job, ad, job.remote, now)


def _clear(job: Job, ad: Ad, now: float) -> Step | None:
    """Gets rid of an earlier attempt: first at the CE, then in the ad."""
    if job.copy is Copy.SPENT:
        return go(job, State.GM_CLEAR_REQUEST, Remote.CANCEL)
    if job.copy is Copy.NONE and (job.remote_id or ad.has(DISCARD)):
        return go(job, State.GM_CLEAR_SAVE, saves.forget_copy(ad, now, recheck=not job.caught_up))
    return None


def _submit(job: Job, ad: Ad, now: float) -> Step:
    if not job.admitted or job.route is None:
        return go(job, State.GM_UNSUBMITTED, Admit())
    if intent := job.route.target.intent_id:
        save = saves.remote_id(ad, job.route, intent, int(now))
        return go(replace(job, remote_id=intent, intent_at=int(now)), State.GM_SAVE_SANDBOX_ID, save)
    return submit(job)


def submit(job: Job) -> Step:
    # From here a copy may exist, whatever becomes of the reply.
    job = replace(job, copy=Copy.UNSURE if job.remote_id else Copy.SPENT)
    return go(job, State.GM_SUBMIT, Remote.SUBMIT, "submitting")


def _follow(job: Job, ad: Ad, remote: RemoteStatus, now: float) -> Step:
    if remote.phase is Phase.HELD and _released_here(ad, remote):
        return go(job, State.GM_RELEASE_REMOTE_JOB, Remote.RESUME, "released here")
    if job.unsaved:
        save = runs.save_status(ad, remote, saves.credential(job.route), now, recheck=not job.caught_up)
        return go(replace(job, unsaved=False), State.GM_STATUS_SAVE, save)
    match remote.phase:
        case Phase.HELD:
            reason = remote.reason or "held remotely with no hold reason"
            return _hold(job, ad, Hold(Cause.REMOTE_HOLD, reason, remote.code, remote.subcode), now)
        case Phase.FAILED:
            return _hold(job, ad, Hold(Cause.REMOTE_FAILURE, remote.reason, discard=True), now)
        case Phase.COMPLETED if job.copy is Copy.LIVE:
            return go(job, State.GM_STAGE_OUT, Remote.STAGE_OUT)
        case Phase.COMPLETED:
            attrs = runs.exit_attrs(remote) | saves.completions(ad)
            return go(job, State.GM_EXIT_POLICY, JudgeExit(attrs))
    # Most jobs spend their life here, so keep no more of the status than is needed.
    remote = replace(remote, attrs=_NOTHING, notes=remote.notes or _NOTHING)
    return go(replace(job, remote=remote, failure=None, tries=0), State.GM_SUBMITTED, None)


def _released_here(ad: Ad, remote: RemoteStatus) -> bool:
    """Whether the copy's hold is one that the job has already had, and been released from."""
    ran_since = (remote.starts or 0) > ad.integer("NumJobStarts")
    return ad.string("GridJobStatus") == "HELD" and (remote.code == _HELD_ON_REQUEST or not ran_since)


def _hold(job: Job, ad: Ad, hold: Hold, now: float) -> Step:
    if job.noticing:
        return go(replace(job, hold=hold), State.GM_WAIT, None)
    return go(replace(job, hold=hold), State.GM_HOLD, saves.hold(ad, hold, now), f"holding: {hold.reason}")


def _stay_held(job: Job, ad: Ad, now: float) -> Step:
    if job.noticing or not job.goal_logged:
        return go(job, State.GM_WAIT, None)
    # A hold that was decided while the job is held anyway means that the CE will not cooperate.
    if job.route is not None and job.hold is None:
        if clearing := _clear(job, ad, now):
            return clearing
        if job.copy is not Copy.NONE and stops_copy(ad) and not job.suspended:
            return go(job, State.GM_HOLD_REMOTE_JOB, Remote.SUSPEND)
        if job.suspended and job.unsaved and job.remote:
            save = runs.save_held_status(ad, job.remote)
            return go(replace(job, unsaved=False), State.GM_STATUS_SAVE, save)
    return _hand_back(job, ad, "the schedd keeps it until it is released")


def _hand_back(job: Job, ad: Ad, reason: str) -> Step:
    if job.noticing:
        return go(job, State.GM_WAIT, None)
    return go(job, State.GM_HAND_BACK, saves.hand_back(ad), reason)


def _end(job: Job) -> Step | None:
    if job.copy is Copy.NONE or job.route is None:
        return None
    if job.goal is Goal.FINISH and job.remote_id:
        return go(job, State.GM_DONE_COMMIT, Remote.CLEAN)
    return go(job, State.GM_CANCEL, Remote.CANCEL)
