"""Jobs that were removed, were held or have completed."""

import re

from gridmgr.admin import census
from gridmgr.admin.why.dossier import Dossier
from gridmgr.admin.why.finding import Finding
from gridmgr.core.store.stories import GONE, REMOVED_AT
from gridmgr.model.ads import JobStatus
from gridmgr.model.failures import Cause
from gridmgr.model.wording import moment, sentence

_BY_USER = re.compile(r"\(by user ([^)]*)\)")
_BY_POLICY = re.compile(r"The (job attribute|system macro) (\S+) expression '(.*)' evaluated to")
_RELEASE = "then `condor_release {job}`."
_ADVICE = {
    Cause.BAD_JOB: f"Mend the attribute with `condor_qedit`, {_RELEASE} Or submit the job again.",
    Cause.INPUT: f"Put the input in place, {_RELEASE}",
    Cause.OUTPUT: f"Make the output writable, {_RELEASE}",
    Cause.CREDENTIAL: f"Renew the proxy or token, {_RELEASE}",
    Cause.CREDENTIAL_REFUSED: f"Check the credential with `gridmgr doctor RESOURCE`, {_RELEASE}",
    Cause.REFUSED: f"See what is sent with `gridmgr preview {{job}}`, mend it, {_RELEASE}",
    Cause.REMOTE_HOLD: f"Remove what the CE objects to, {_RELEASE} That releases its copy there.",
    Cause.REMOTE_FAILURE: "`condor_release {job}` runs it again from the start.",
    Cause.VANISHED: "It may have run. If it is safe to repeat, `condor_release {job}` sends it again.",
    Cause.OTHER_ACCOUNT: f"It may still be running. Put back the earlier credential or login, {_RELEASE}",
    Cause.POLICY: f"Change the policy expression or what it tests, {_RELEASE}",
    Cause.EXIT_POLICY: "`condor_release {job}` runs it again from the start.",
    Cause.WORKER: "Look for the job's id in gridmgr's log, and report it as a bug.",
    Cause.INTERNAL: "Look for the job's id in gridmgr's log, and report it as a bug.",
}


def _agent(reason: str) -> str:
    if policy := _BY_POLICY.search(reason):
        whose = "the job's own" if policy[1] == "job attribute" else "the schedd's"
        return f"by {whose} {policy[2]} expression `{policy[3]}`"
    if user := _BY_USER.search(reason):
        return f"by user {user[1]}"
    return f"with the reason: {reason}" if reason else "with no reason given"


def _removed(side: str, at: float, reason: str) -> Finding:
    answer = f"was removed {side}, not evicted, at {moment(at)} {_agent(reason)}"
    seen = [sentence(f"The reason given: {reason}")] if reason not in answer else []
    return Finding("removed", answer, seen)


def removed_here(dossier: Dossier) -> Finding | None:
    if dossier.status != JobStatus.REMOVED:
        return None
    reason = dossier.text("RemoveReason")
    noted = (
        int(line.notes[REMOVED_AT]) for line in dossier.story if line.notes.get(REMOVED_AT, "").isdecimal()
    )
    finding = _removed("on this side", next(noted, dossier.ad.integer("EnteredCurrentStatus")), reason)
    if _BY_POLICY.search(reason):
        finding.advice.append("Change that expression before you submit such a job again.")
    if dossier.queued and dossier.task is None and dossier.ad.may_be_true("LeaveJobInQueue"):
        finding.answer += "; it stays in the queue for as long as its LeaveJobInQueue is true"
        finding.advice.append(f"`condor_qedit {dossier.job} LeaveJobInQueue false` lets it go.")
    return finding


def removed_there(dossier: Dossier) -> Finding | None:
    """Only if the CE acted first. It also records the removals that gridmgr asks for."""
    cause = census.hold_cause(dossier.ad) if dossier.status == JobStatus.HELD else ""
    testimony, following = dossier.testimony, dossier.status in (JobStatus.IDLE, JobStatus.RUNNING)
    if not (following or cause in (Cause.VANISHED, Cause.REMOTE_FAILURE)):
        return None
    lost = next((line for line in reversed(dossier.story) if line.notes.get("phase") == GONE), None)
    noticed = dossier.ad.integer("EnteredCurrentStatus") if cause else dossier.now
    if testimony and testimony.removal:
        finding = _removed("at the CE", testimony.removal.at or noticed, testimony.removal.reason)
    elif cause == Cause.VANISHED and lost and (detail := lost.notes.get("detail", "")).count("remov"):
        finding = _removed("at the CE", lost.at, detail)
        finding.inferred.append("The time is when gridmgr noticed the removal.")
    else:
        return None
    finding.verdict, finding.needs_logs = "removed_at_ce", True
    finding.advice.append("Ask the CE's administrator about it.")
    if cause:
        finding.seen.append(sentence(f"It is held here: {dossier.text('HoldReason')}"))
        finding.advice.append(f"`condor_release {dossier.job}` runs it again from the start.")
    return finding


def held(dossier: Dossier) -> Finding | None:
    if dossier.status != JobStatus.HELD:
        return None
    cause, reason = census.hold_cause(dossier.ad), dossier.text("HoldReason") or "no reason is given"
    at_ce = cause in (Cause.REMOTE_HOLD, Cause.REMOTE_FAILURE, Cause.VANISHED)
    finding = Finding("held", f"is held: {reason}", needs_logs=at_ce)
    since = moment(dossier.ad.integer("EnteredCurrentStatus"))
    if cause == Cause.REMOTE_HOLD:
        finding.answer = f"is held because the CE held it: {reason}"
    finding.seen.append(
        f"gridmgr held it at {since}; the cause is {cause}."
        if cause
        else f"It was held at {since}, not by gridmgr."
    )
    advice = _ADVICE.get(Cause(cause)) if cause else None
    finding.advice.append((advice or "`condor_release {job}` lets it go on.").format(job=dossier.job))
    return finding


def completed(dossier: Dossier) -> Finding | None:
    if dossier.status != JobStatus.COMPLETED:
        return None
    ad = dossier.ad
    if ad.is_true("ExitBySignal"):
        how = f"killed by signal {ad.integer('ExitSignal')}"
    else:
        how = f"with exit code {ad.integer('ExitCode')}"
    finding = Finding("completed", f"completed at {moment(ad.integer('EnteredCurrentStatus'))}, {how}")
    if ad.is_true("ExitBySignal") and (reason := dossier.text("ExitReason")):
        finding.seen.append(sentence(f"The CE's reason: {reason}"))
    return finding


def left(dossier: Dossier) -> Finding | None:
    """With no last ad, the story has to do."""
    if dossier.queued:
        return None
    told = [line for line in dossier.story if line.reason != "done"]
    last = f"; the last news, at {moment(told[-1].at)}: {told[-1].reason}" if told else ""
    return Finding("left", f"has left the queue{last}")
