"""What a job learns from the answer to its request. Most answers lead back to GM_START."""

from msgspec.structs import replace

from gridmgr.lifecycle import runs, saves
from gridmgr.lifecycle.choices import go, submit
from gridmgr.lifecycle.job import Copy, Goal, Hold, Job, State
from gridmgr.lifecycle.messages import Answer, Remote, Save, Step, Withdraw, Withdrawn
from gridmgr.lifecycle.moves import SAVING
from gridmgr.model.ads import Ad
from gridmgr.model.attributes import CREDENTIAL, DISCARD, INTENT_TIME
from gridmgr.model.calls import Action, Verdict
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.records import LogEvent, Record
from gridmgr.model.remote import Accepted, Done, Missing, Phase, RemoteStatus, Route

MAX_TRIES = 6  # about a minute of trying, for what may pass
MAX_PAUSE = 120
VANISHED = "Job disappeared from remote schedd"

_HIDDEN = Failure(
    Severity.FINAL,
    Cause.OTHER_ACCOUNT,
    "The job's credential now stands for another identity, to which the CE does not show its copy",
)
_SUBMITTING = (State.GM_SUBMIT, State.GM_SUBMIT_SAVE, State.GM_STAGE_IN)
_UNSETTLING = (State.GM_STAGE_OUT, State.GM_RELEASE_REMOTE_JOB, State.GM_HOLD_REMOTE_JOB)


def answer(job: Job, event: Answer, ad: Ad | None, now: float) -> Step:
    if job.state is State.GM_INIT:
        if not job.inspected and job.goal is not Goal.GONE:
            return _again(job)  # the answer is about an ad or files that have changed since
        job = replace(job, inspected=False)
    match event:
        case Done() if job.state is State.GM_HAND_BACK:
            return _handed_back(job, ad)
        case Done():
            return _done(job, event, now)
        case Route():
            return _routed(job, event, ad, now)
        case Accepted():
            return _accepted(job, event, ad)
        case RemoteStatus():
            job = replace(job, suspended=job.state is State.GM_HOLD_REMOTE_JOB)
            return _again(observed(job, event), describe(event))
        case Missing():
            return _failed(job, _HIDDEN, now) if _is_hidden(job, event, ad) else _missing(job, event)
        case Verdict():
            return _judged(job, event, ad, now)
        case Failure():
            return _failed(job, event, now)
        case Withdrawn():
            # A submit that was never sent made no copy.
            return _again(replace(job, copy=Copy.NONE) if job.state is State.GM_SUBMIT else job)


def observed(job: Job, status: RemoteStatus) -> Job:
    return replace(job, copy=Copy.LIVE, remote_id=status.remote_id, remote=status, unsaved=True)


def describe(status: RemoteStatus) -> str:
    return f"the CE says {status.word}" + (f": {status.reason}" if status.reason else "")


def _again(job: Job, reason: str = "") -> Step:
    return go(job, State.GM_START, None, reason)


def _done(job: Job, done: Done, now: float) -> Step:
    match job.state:
        case State.GM_UNSUBMITTED:
            return _again(replace(job, admitted=True))
        case State.GM_SAVE_SANDBOX_ID if job.goal is Goal.RUN and job.inspected:
            return submit(job)
        case State.GM_SUBMIT_SAVE if job.goal is Goal.GONE:
            return _again(job)
        case State.GM_SUBMIT_SAVE:
            # Even if the job is now held or removed: to leave it out would spoil its whole batch.
            wanted = job.goal is Goal.RUN
            effects = (Remote.STAGE_IN,) if wanted else (Remote.STAGE_IN, Withdraw())
            return Step(replace(job, state=State.GM_STAGE_IN), effects)
        case State.GM_STAGE_IN | State.GM_RELEASE_REMOTE_JOB:
            status = done.status or RemoteStatus(job.remote_id or "", Phase.IDLE, "IDLE")
            status = replace(status, attrs=status.attrs | done.attrs)
            reason = "input staged" if job.state is State.GM_STAGE_IN else "released at the CE"
            return _again(replace(observed(job, status), staged_at=now, failure=None, tries=0), reason)
        case State.GM_STATUS_SAVE:
            # A copy that waits may have had a start that is in the logs and not in the ad.
            started = job.remote is not None and job.remote.phase in (Phase.RUNNING, Phase.COMPLETED)
            return _again(replace(job, caught_up=job.caught_up or (started and job.goal is Goal.RUN)))
        case State.GM_STAGE_OUT:
            return _again(_fetched(job, done), "output is in place")
        case State.GM_DONE_COMMIT | State.GM_CANCEL | State.GM_CLEAR_REQUEST:
            job = replace(job, copy=Copy.NONE, remote=None, admitted=False)
            return _again(job, "nothing is left at the CE")
        case State.GM_CLEAR_SAVE:
            # The old id chose the route. GridResource may name another CE.
            inspected = job.inspected and job.goal is not Goal.RUN
            return _again(replace(job, remote_id=None, intent_at=0, inspected=inspected))
        case State.GM_HOLD:
            # A job that is not held now has been released already, and perhaps mended.
            return _again(replace(job, hold=None, inspected=job.inspected and job.goal is not Goal.RUN))
        case _:
            return _again(job)


def _handed_back(job: Job, ad: Ad | None) -> Step:
    """The schedd logs no hold or removal that came while the job was still ours."""
    if job.goal is Goal.HOLD and not job.goal_logged:
        save = Save((), (Record(LogEvent.HELD),), recheck=True)
        return go(replace(job, goal_logged=True), State.GM_HAND_BACK, save)
    if job.goal is Goal.REMOVE and ad is not None and not ad.has("GridJobId"):
        return _again(job)  # with a GridJobId it would get a manager
    return go(job, State.GM_END, None)


def _fetched(job: Job, done: Done) -> Job:
    remote = done.status or job.remote
    if remote and (done.attrs or done.status):
        job = replace(job, remote=replace(remote, attrs=remote.attrs | done.attrs), unsaved=True)
    return replace(job, copy=Copy.FETCHED)


def _routed(job: Job, route: Route, ad: Ad | None, now: float) -> Step:
    if route.problem and job.goal is Goal.RUN and not _is_final(route.problem, job.tries + 1):
        return _failed(job, route.problem, now)
    remote_id = route.target.remote_id
    cancelled = job.copy is Copy.NONE and remote_id == job.remote_id  # and the ad is yet to be cleared
    intent_at = ad.integer(INTENT_TIME) if ad and remote_id else 0
    job = replace(job, inspected=True, admitted=False, remote=None, remote_id=remote_id, intent_at=intent_at)
    if route.problem and job.goal is Goal.RUN:
        job = replace(job, hold=Hold(route.problem.cause, route.problem.reason))
    if route.problem and remote_id is None:
        # With no credential there is no asking after a stray copy; the orphan list knows of any.
        return _again(replace(job, route=None), route.problem.reason)
    if remote_id and not cancelled:
        copy = Copy.SPENT if ad is not None and ad.has(DISCARD) else Copy.UNSURE
    else:
        copy = Copy.NONE if job.copy is Copy.NONE else Copy.SPENT
    return _again(replace(job, route=route, copy=copy))


def _accepted(job: Job, accepted: Accepted, ad: Ad | None) -> Step:
    assert job.route is not None
    remote_id = accepted.remote_id
    save = saves.remote_id(ad or Ad(), job.route, remote_id, lease=accepted.lease)
    job = replace(job, copy=Copy.UNSURE, remote_id=remote_id)
    return go(job, State.GM_SUBMIT_SAVE, save, f"accepted as {remote_id}")


def _is_hidden(job: Job, missing: Missing, ad: Ad | None) -> bool:
    """Only the identity that last saw a copy can tell that it is gone."""
    last = ad.string(CREDENTIAL) if ad is not None and missing.maybe_hidden else None
    return bool(last and job.route and job.route.credential.identity != last)


def _missing(job: Job, missing: Missing) -> Step:
    if job.state is State.GM_HOLD_REMOTE_JOB:
        return _again(replace(job, copy=Copy.NONE, remote=None), "its copy is cancelled")
    if missing.never_started:
        return _again(replace(job, copy=Copy.NONE, remote=None, admitted=False), "its copy never started")
    reason = f"{VANISHED}: {missing.detail}" if missing.detail else VANISHED
    hold = Hold(Cause.VANISHED, reason, discard=True) if job.goal is Goal.RUN else None
    return _again(replace(job, hold=hold), reason)


def _judged(job: Job, verdict: Verdict, ad: Ad | None, now: float) -> Step:
    if ad is None or job.goal is not Goal.RUN or job.remote is None:
        return _again(job)
    match verdict.action:
        case Action.HOLD:
            hold = Hold(Cause.EXIT_POLICY, verdict.reason, verdict.code, verdict.subcode, discard=True)
            return _again(replace(job, hold=hold))
        case Action.REQUEUE:
            return go(job, State.GM_DONE_SAVE, saves.requeue(ad), "its exit policy runs it again")
        case _:
            # As under stock, a periodic removal that fires at exit lets the job complete.
            attrs = runs.exit_attrs(job.remote) | runs.closing_statistics(ad, job.remote, now)
            return go(job, State.GM_DONE_SAVE, saves.complete(attrs | saves.completions(ad), now))


def _is_final(failure: Failure, tries: int) -> bool:
    return failure.severity is Severity.FINAL or (failure.severity is Severity.RETRY and tries >= MAX_TRIES)


def _failed(job: Job, failure: Failure, now: float) -> Step:
    state, counts = job.state, failure.severity is not Severity.OUTAGE
    waited = job.failure is not None and job.failure.severity is Severity.BUSY
    earlier = 0 if waited and failure.severity is Severity.RETRY else job.tries  # waiting uses up no try
    job = replace(job, failure=failure, tries=earlier + counts)
    if state in SAVING:
        job = replace(job, caught_up=False)  # its events were written first
    if state is State.GM_STATUS_SAVE:
        # A refused statistic must not keep the status itself from being saved.
        if job.remote and job.remote.attrs and job.tries < MAX_TRIES:
            job = replace(job, remote=replace(job.remote, attrs=runs.exit_only(job.remote)), unsaved=True)
        return _again(job, failure.reason)
    if state in _UNSETTLING:
        job = replace(job, copy=Copy.UNSURE)
    final = _is_final(failure, job.tries)
    if final and state is State.GM_INIT:
        job = replace(job, inspected=True, route=None)
    if final and job.goal in (Goal.RUN, Goal.HOLD) and state not in (State.GM_HOLD, State.GM_HAND_BACK):
        hold = Hold(failure.cause, failure.reason, discard=state in _SUBMITTING)
        return _again(replace(job, hold=hold), failure.reason)
    # An outage needs no pause here: the endpoint keeps requests back until the CE answers.
    pause = (
        min(2 ** min(job.tries, 10), MAX_PAUSE) if counts and not (final and state is State.GM_INIT) else 0
    )
    return _again(replace(job, retry_at=now + pause), failure.reason)
