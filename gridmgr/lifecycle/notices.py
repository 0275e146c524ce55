"""What a job records beside its states: holds, endings and outages, none of which may wait for the CE."""

from msgspec.structs import replace

from gridmgr.lifecycle import saves
from gridmgr.lifecycle.job import Contact, Copy, Goal, Job, State
from gridmgr.lifecycle.messages import Leave, Notice, Save, Step
from gridmgr.lifecycle.runs import end_of_run
from gridmgr.model.ads import UNDEFINED, Ad
from gridmgr.model.attributes import HOLD_CAUSE
from gridmgr.model.failures import Cause
from gridmgr.model.records import LogEvent, Record

# A schedd that is killed just after it was told to drop a job forgets it, and must be told again.
LEAVE_AGAIN = 120
_UP = Contact()


def stops_copy(ad: Ad) -> bool:
    """Whether this hold is meant to stop the payload. One for trouble on this side leaves it running."""
    return ad.string(HOLD_CAUSE) in (None, Cause.POLICY, Cause.REMOTE_HOLD)


def next_notice(job: Job, ad: Ad, now: float) -> Step | None:
    # An outage is no news for a job that has its output, and its 026 might never get a 025.
    contact = job.contact and (_UP if job.copy is Copy.FETCHED or job.goal is Goal.FINISH else job.contact)
    if contact is not None and contact != job.contact_logged and not job.leaving:
        changes = _contact_changes(job, contact, ad, now)
        if changes:
            word = "cannot be used" if contact.down else "answers"
            return _notice(replace(job, contact_logged=contact), f"the CE {word}", *changes)
    if job.goal is Goal.RUN:
        if not job.goal_logged and job.state is State.GM_INIT and ad.has(HOLD_CAUSE):
            return _notice(replace(job, goal_logged=True), "", saves.stale_hold(ad))
        return None
    if not job.goal_logged and job.goal is not Goal.REMOVE:
        reason = f"held: {ad.string('HoldReason')}" if job.goal is Goal.HOLD else "completed"
        return _notice(replace(job, goal_logged=True), reason, announce(ad, job.goal, now))
    if not job.goal_logged and (run_time := end_of_run(ad, now)[0]):
        return _notice(replace(job, goal_logged=True), "", Save((run_time,)))  # accounting reads it
    if job.goal is not Goal.HOLD and (
        now >= job.leave_at or (job.state is State.GM_DELETE and not job.leaving)
    ):
        return _leave(job, ad, now)
    return None


def announce(ad: Ad, goal: Goal, now: float) -> Save:
    """The event of a held or completed job. Its status is saved first, so a crash can repeat this."""
    if goal is Goal.FINISH:
        return Save((), (Record(LogEvent.TERMINATED),), recheck=True)
    attrs = end_of_run(ad, now)[0]
    if stops_copy(ad) and ad.has("GridJobId"):
        # Saved before the copy is held, this tells a later start that the hold there is not news.
        attrs["GridJobStatus"] = '"HELD"'
    return Save((attrs,), (Record(LogEvent.HELD),), recheck=True)


def departure(ad: Ad, goal: Goal, now: float) -> Notice | Leave:
    return (
        Leave(saves.stay_removed(recheck=True)) if goal is Goal.REMOVE else Notice((saves.finish(ad, now),))
    )


def _leave(job: Job, ad: Ad, now: float) -> Step:
    settled = job.state is State.GM_DELETE
    reason = "leaves the queue" if settled else "leaves the queue without the CE; its copy is an orphan"
    if job.goal is Goal.REMOVE:
        reason += f"; removed: {ad.string('RemoveReason')}"
    job = replace(job, noticing=True, leaving=True, leave_at=now + LEAVE_AGAIN)
    return Step(job, (departure(ad, job.goal, now),), reason)


def _notice(job: Job, reason: str, *changes: Save) -> Step:
    return Step(replace(job, noticing=True), (Notice(changes),), reason)


def _contact_changes(job: Job, contact: Contact, ad: Ad, now: float) -> list[Save]:
    """Each pair's attribute is set before its first event and cleared after its second."""
    logged = job.contact_logged or _UP
    recheck = job.contact_logged is None
    changes = []
    if contact.down and not logged.down:
        since = ad.integer("GridResourceUnavailableTime") or int(now)
        changes += [
            Save(({"GridResourceUnavailableTime": str(since)},)),
            Save((), (Record(LogEvent.RESOURCE_DOWN),), recheck),
        ]
    if not contact.down and (logged.down or (recheck and ad.has("GridResourceUnavailableTime"))):
        changes.append(
            Save(({"GridResourceUnavailableTime": UNDEFINED},), (Record(LogEvent.RESOURCE_UP),), recheck)
        )
    if contact.silent and not logged.silent and job.remote_id:
        changes += [
            Save(({"CurrentStatusUnknown": "true"},)),
            Save((), (Record(LogEvent.STATUS_UNKNOWN),), True),
        ]
    if (
        not contact.down
        and not contact.silent
        and (logged.silent or recheck)
        and ad.is_true("CurrentStatusUnknown")
    ):
        changes.append(Save(({"CurrentStatusUnknown": "false"},), (Record(LogEvent.STATUS_KNOWN),), True))
    return changes
