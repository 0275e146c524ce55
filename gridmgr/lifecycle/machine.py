"""One step of one job: (job, event) gives (job, effects, reason), checked against the table of moves."""

from msgspec.structs import replace

from gridmgr.lifecycle import moves
from gridmgr.lifecycle.answers import answer, describe, observed
from gridmgr.lifecycle.choices import choose, go
from gridmgr.lifecycle.job import Contact, Copy, Goal, Hold, Job, State, goal_of
from gridmgr.lifecycle.messages import Event, News, Noticed, Reroute, Seen, Step, Withdraw, Yield
from gridmgr.lifecycle.notices import next_notice
from gridmgr.model.ads import Ad
from gridmgr.model.attributes import DISCARD
from gridmgr.model.failures import Failure
from gridmgr.model.remote import Missing, Phase, RemoteStatus

# A schedd takes a moment to release a job whose input has arrived.
STAGING_SETTLES = 30
# However long ago a job ended, its copy gets this long to be cancelled before it is an orphan.
MIN_GRACE = 10


def step(job: Job, event: Event, ad: Ad | None, now: float, grace: float) -> Step:
    """`ad` is the job's ad as it is now; None once the job has left the queue."""
    before = job
    allowed = moves.targets(job.state, type(event))
    job = _follow_ad(job, ad, now, grace)
    taken = _hear(before, job, event, now) if isinstance(event, News) else answer(job, event, ad, now)
    job, effects, reasons = taken.job, taken.effects, [taken.reason]
    moves.check(before.state, job.state, allowed, gahp=job.route is not None)

    if job.state is State.GM_START:
        if ad is not None and job.copy is not Copy.NONE and ad.has(DISCARD):
            job = replace(job, copy=Copy.SPENT)
        taken = choose(job, ad, now)
        job, effects = taken.job, effects + taken.effects
        reasons = [taken.reason] if reasons[0] in taken.reason else [*reasons, taken.reason]
        moves.check(State.GM_START, job.state, moves.CHOICES, gahp=job.route is not None)

    # A notice is made from the ad, so it waits for a save that is changing the ad.
    present = job.goal is not Goal.GONE and job.state not in moves.SAVING and job.state is not State.GM_END
    if ad is not None and present and not job.noticing and (notice := next_notice(job, ad, now)):
        job, effects = notice.job, effects + notice.effects
        reasons.append(notice.reason)
    return Step(job, effects, "; ".join(filter(None, reasons)))


def alarm(job: Job, now: float) -> float | None:
    """When the job needs a Wake, if nothing else happens."""
    times = [job.retry_at] if job.state is State.GM_WAIT and job.retry_at > now else []
    if job.goal in (Goal.REMOVE, Goal.FINISH) and not job.noticing and job.state not in moves.SAVING:
        times.append(job.leave_at)
    return min(times, default=None)


def watches(job: Job) -> bool:
    """Whether the job wants the news of polls: it has a live copy, and is not acting on it."""
    at_rest = job.state is State.GM_SUBMITTED or job.state is State.GM_STATUS_SAVE
    return at_rest and job.copy is Copy.LIVE and job.goal is Goal.RUN


def _follow_ad(job: Job, ad: Ad | None, now: float, grace: float) -> Job:
    goal = goal_of(ad)
    # A release and the next hold may both come between two steps.
    holds = ad.integer("NumHolds") if ad is not None and goal is Goal.HOLD else 0
    if goal is job.goal and holds == job.holds:
        return job
    if job.goal is Goal.HOLD and goal in (Goal.RUN, Goal.HOLD):
        job = replace(job, inspected=False)  # whoever released it may have mended its ad or files
    if ad is not None:
        since = min(ad.integer("EnteredCurrentStatus", int(now)), now)
        job = replace(job, leave_at=max(since + grace, now + min(grace, MIN_GRACE)))
    job = replace(job, goal=goal, holds=holds, goal_logged=False, leaving=False, suspended=False)
    return replace(job, hold=None, tries=0, retry_at=0)


def _hear(before: Job, job: Job, news: News, now: float) -> Step:
    reason = ""
    match news:
        case Seen(status) if watches(job):
            job, reason = _seen(job, status, now)
        case Contact():
            job = replace(job, contact=news)
        case Noticed():
            job = replace(job, noticing=False)
        case Reroute():
            job = replace(job, inspected=job.goal is Goal.GONE, retry_at=0)
            reason = "its credential has changed"
        case Yield():
            job = replace(job, yielding=True, retry_at=0)
    if job.state in moves.RESTING:
        return go(job, State.GM_START, None, reason)
    turned = (job.goal, job.inspected, job.yielding) != (before.goal, before.inspected, before.yielding)
    hurry = job.state is State.GM_STATUS_SAVE and reason != ""
    return Step(job, (Withdraw(),) if turned or hurry else (), reason)


def _seen(job: Job, status: RemoteStatus | Missing | Failure, now: float) -> tuple[Job, str]:
    if isinstance(status, Failure):
        return replace(job, copy=Copy.UNSURE, hold=Hold(status.cause, status.reason)), status.reason
    if isinstance(status, Missing):
        return replace(job, copy=Copy.UNSURE), "a poll missed its copy"
    if status.phase is Phase.UNSTAGED:
        if now < job.staged_at + STAGING_SETTLES:
            return job, ""
        return replace(job, copy=Copy.UNSURE), "the CE still waits for its input"
    last = job.remote
    if last is not None and last.digest == status.digest:
        return job, ""
    news = last is None or (last.word, last.starts or 0) != (status.word, status.starts or 0)
    return observed(job, status), describe(status) if news else ""
