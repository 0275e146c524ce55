"""Jobs that wait for something on this side: what it is, the last error, and the next try."""

import shlex

from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import at_limit, is_down
from gridmgr.admin.listings import next_try
from gridmgr.admin.why.dossier import Dossier
from gridmgr.admin.why.finding import Finding
from gridmgr.core.jobs.roster import is_orphan
from gridmgr.core.jobs.task import JobTask
from gridmgr.lifecycle.job import Copy, Goal, State
from gridmgr.model.failures import Cause, Failure
from gridmgr.model.wording import count, moment, relative, sentence, span


def waits(desk: Desk, dossier: Dossier) -> Finding | None:
    task = dossier.task
    if task is None or task.job.goal is Goal.HOLD:
        return None
    if task.job.goal is not Goal.RUN:
        return _to_end(desk, dossier, task)
    return (
        _for_daemon(desk)
        or _for_resume(desk, dossier, task)
        or _for_ce(desk, dossier, task)
        or _for_slot(dossier, task)
    )


def unmanaged(desk: Desk, dossier: Dossier) -> Finding:
    """A job that should run has no task."""
    if finding := _for_daemon(desk):
        return finding
    finding = Finding("not_claimed", "is not managed by gridmgr now")
    finding.seen.append(f"Its Managed attribute is {dossier.text('Managed') or 'not set'}.")
    finding.inferred.append(
        "Unless it is only seconds old, GRIDMGR_CLAIM leaves it to the stock gridmanager."
    )
    finding.advice.append("Read the stock manager's log on this host: `condor_config_val GRIDMANAGER_LOG`.")
    return finding


def _for_daemon(desk: Desk) -> Finding | None:
    problems = desk.problems()
    if problem := problems["schedd"] or problems["queue_log"] or problems["selection"]:
        return Finding("schedd", f"waits for the local schedd: {problem}", advice=["Run `gridmgr doctor`."])
    return None


def _failure(dossier: Dossier, task: JobTask) -> Failure | None:
    endpoint = dossier.endpoint
    return endpoint.link.breaker.failure if endpoint and is_down(endpoint) else task.job.failure


def _tries(desk: Desk, dossier: Dossier, task: JobTask) -> list[str]:
    failure, at = _failure(dossier, task), next_try(desk, task)
    error = sentence(f"The last error: {failure.reason}") if failure else "There has been no error yet."
    when = f"{relative(at, dossier.now)}, at {moment(at)}" if at else "under way"
    return [error, f"The next try is {when}."]


def _for_ce(desk: Desk, dossier: Dossier, task: JobTask) -> Finding | None:
    failure, endpoint = _failure(dossier, task), dossier.endpoint
    down = endpoint is not None and is_down(endpoint)
    if failure is None or not (down or task.job.tries):
        return None
    seen, doctor = _tries(desk, dossier, task), f"`gridmgr doctor {shlex.quote(dossier.resource)}`"
    if failure.cause is Cause.CREDENTIAL:
        answer = f"waits for a usable credential: {failure.reason}"
        advice = ["Renew the file. The job then goes on by itself."]
        return Finding("credential", answer, seen[1:], advice=advice)
    if failure.cause is Cause.CREDENTIAL_REFUSED:
        advice = [f"Run {doctor} with the job's credential, and show the result to the CE's administrator."]
        return Finding(
            "credential", f"waits for {dossier.resource} to accept its credential", seen, advice=advice
        )
    if endpoint and down:
        since = endpoint.link.breaker.down_since
        answer = f"waits for {dossier.resource}, which has been down for {span(dossier.now - since)}"
        advice = [f"It goes on by itself when the CE is back. {doctor} shows which step fails."]
        return Finding("ce_down", answer, seen, advice=advice)
    answer = f"is tried again after {count(task.job.tries, 'failure')}: {failure.reason}"
    return Finding("retrying", answer, seen[1:], advice=["If the error is final, the job is held with it."])


def _for_resume(desk: Desk, dossier: Dossier, task: JobTask) -> Finding | None:
    pause = desk.roster.endpoints.pauses.current.get(dossier.resource)
    if pause is None or task.job.state is not State.GM_UNSUBMITTED:
        return None
    answer = f"is not sent because {pause.by} paused {dossier.resource} at {moment(pause.at)}"
    advice = [f"An operator lets jobs go again with `gridmgr resume {shlex.quote(dossier.resource)}`."]
    return Finding("paused", f"{answer}: {pause.reason}" if pause.reason else answer, advice=advice)


def _for_slot(dossier: Dossier, task: JobTask) -> Finding | None:
    endpoint = dossier.endpoint
    if task.job.state is not State.GM_UNSUBMITTED or endpoint is None or not at_limit(endpoint):
        return None
    admission = endpoint.admission
    ahead = next((place for place, request in enumerate(admission.waiting) if request.subject is task), 0)
    answer = (
        f"waits for its turn: {dossier.user} has {count(len(admission.slots), 'job')} at {dossier.resource}, "
        f"and the limit is {admission.limit:,}"
    )
    seen = [f"It is number {ahead + 1:,} of {len(admission.waiting):,} in line. One is sent as another ends."]
    advice = ["An operator can raise GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE, and run `gridmgr reload`."]
    return Finding("limit", answer, seen, advice=advice)


def _to_end(desk: Desk, dossier: Dossier, task: JobTask) -> Finding | None:
    job, seen = task.job, _tries(desk, dossier, task)
    if is_orphan(task):
        answer = f"has left the queue, but its copy may still be at {dossier.resource}"
        advice = [
            f"gridmgr goes on trying to cancel it. `gridmgr orphans cancel {dossier.job}` tries now; "
            f"`gridmgr orphans forget {dossier.job}` gives up."
        ]
        return Finding("orphan", answer, seen, advice=advice)
    if job.goal is Goal.GONE or job.copy is Copy.NONE:
        return _for_daemon(desk)
    if job.goal is Goal.FINISH and _failure(dossier, task) is None:
        return None
    ended = "is removed" if job.goal is Goal.REMOVE else "has completed"
    answer = (
        f"{ended}, and waits for {dossier.resource} to drop its copy; it leaves the queue "
        f"{relative(max(job.leave_at, dossier.now + 1), dossier.now)} at the latest"
    )
    advice = ["Nothing. When GRIDMGR_REMOVE_GRACE is over, the copy is an orphan and is cancelled later."]
    return Finding("removal_grace", answer, seen, advice=advice)
