"""The runs of a job's payload, and what their ends have in common."""

from collections import Counter

from msgspec.structs import replace

from gridmgr.admin.why.dossier import Dossier
from gridmgr.admin.why.finding import Finding
from gridmgr.core.store.stories import GONE, Line
from gridmgr.lifecycle.job import State
from gridmgr.model.ads import JobStatus
from gridmgr.model.inquiry import MAX_ATTEMPTS, Attempt, Ending
from gridmgr.model.remote import Phase
from gridmgr.model.wording import count, moment, sentence, span

ALIKE = 0.15  # runs whose lengths differ by less than this share, or by SLACK seconds, have a period
SLACK = 3
_BY_PHASE = {Phase.COMPLETED: Ending.EXITED, Phase.HELD: Ending.HELD, GONE: Ending.REMOVED}
_BY_STATE = {State.GM_HOLD_REMOTE_JOB.name: Ending.HELD, State.GM_CANCEL.name: Ending.REMOVED}
_HOW = {
    Ending.PREEMPTED: "was preempted",
    Ending.VACATED: "was vacated",
    Ending.LOST_CONTACT: "lost contact with the CE",
    Ending.HELD: "was held",
    Ending.REMOVED: "was removed",
    Ending.EXITED: "exited",
}


def attempts_of(dossier: Dossier) -> list[Attempt]:
    """The CE knows the last copy's runs best. Those of earlier copies are only in the story."""
    story, testimony = dossier.story, dossier.testimony
    if not (testimony and testimony.attempts):
        return _from_story(story)[-MAX_ATTEMPTS:]
    sent = max((place for place, line in enumerate(story) if "copy" in line.notes), default=0)
    return (_from_story(story[: sent + 1] if sent else []) + testimony.attempts)[-MAX_ATTEMPTS:]


def _from_story(story: list[Line]) -> list[Attempt]:
    attempts: list[Attempt] = []
    starts = "0"
    for line in story:
        phase, host = line.notes.get("phase", ""), line.notes.get("host", "")
        last = attempts[-1] if attempts and not attempts[-1].ended else None
        counted = line.notes.get("starts", starts)
        # A schedd shows a job as running before it counts the start.
        restarted = counted != starts and counted != str(len(attempts)) and starts != "0"
        moved = bool(last and last.host and host and host != last.host)
        stopped = phase not in ("", Phase.RUNNING) or "copy" in line.notes or line.state in _BY_STATE
        if last and (stopped or (phase and (restarted or moved))):
            ending = _BY_PHASE.get(phase) or _BY_STATE.get(line.state, Ending.UNKNOWN)
            cause = line.notes.get("detail") or line.notes.get("vacate_reason", "")
            cause = "" if ending is Ending.EXITED else cause
            attempts[-1] = replace(
                last, host=last.host or host, ended=int(line.at), ending=ending, cause=cause
            )
            last = None
        if phase == Phase.RUNNING and last is None:
            attempts.append(Attempt(host, int(line.at)))
        starts = counted
    return attempts


def interruptions(attempts: list[Attempt]) -> list[Attempt]:
    """The runs that ended, and after which the job had to start again."""
    last_is_cut = attempts and attempts[-1].ending not in (Ending.NONE, Ending.EXITED, Ending.REMOVED)
    return attempts if last_is_cut else attempts[:-1]


def _length(attempt: Attempt) -> int:
    return max(attempt.ended - attempt.started, 0)


def _how(attempt: Attempt) -> str:
    return _HOW.get(attempt.ending, "was stopped") + (f" ({attempt.cause})" if attempt.cause else "")


def _host(attempt: Attempt) -> str:
    return attempt.host or "an unnamed host"


def restarts(dossier: Dossier, attempts: list[Attempt]) -> Finding | None:
    cut = interruptions(attempts)
    if not cut:
        return None
    finding = _one(dossier, cut[0], attempts[1:]) if len(cut) == 1 else _several(cut)
    if not (dossier.testimony and dossier.testimony.attempts):
        finding.inferred.append("The runs are as gridmgr's polls saw them: short ones may be missing.")
    return finding


def _one(dossier: Dossier, cut: Attempt, later: list[Attempt]) -> Finding:
    what = f"at {moment(cut.ended)} it {_how(cut)}, and lost {span(_length(cut))} of run time"
    if not later and dossier.status not in (JobStatus.IDLE, JobStatus.RUNNING):
        verdict, answer = "interrupted", f"last ran on {_host(cut)}: {what}"
    elif not later:
        verdict, answer = "interrupted", f"waits to run again after a run on {_host(cut)}: {what}"
    elif cut.host and later[0].host and later[0].host != cut.host:
        verdict, answer = "moved", f"moved from {cut.host} to {later[0].host}: {what}"
    else:
        verdict, answer = "restarted", f"started again on {_host(later[0])}: {what}"
    advice = ["Nothing, if it happens once. A job that saves checkpoints loses less."]
    return Finding(verdict, answer, advice=advice, needs_logs=not cut.cause)


def _several(cut: list[Attempt]) -> Finding:
    lengths = [_length(attempt) for attempt in cut]
    from statistics import median  # most of a megabyte, which few daemons ever need

    usual = median(lengths)
    alike = sum(
        abs(length - usual) <= max(ALIKE * usual, SLACK) / (1 + (len(cut) == 2)) for length in lengths
    )
    periodic = alike >= max(2, 0.75 * len(cut))
    how, times = Counter(map(_how, cut)).most_common(1)[0]
    rhythm = (
        f"after about {span(usual)}" if periodic else f"after {span(min(lengths))} to {span(max(lengths))}"
    )
    share = "each time" if times == len(cut) else f"{times} of the {len(cut)} times"
    answer = f"has been stopped {count(len(cut), 'time')}, {rhythm} of running: {share} it {how}"
    finding = Finding("periodic_restarts" if periodic else "restarts", answer, needs_logs=True)
    finding.seen.append(sentence(f"It has lost {span(sum(lengths))} of run time"))
    if periodic:
        finding.inferred.append(f"Runs so alike point to a limit of about {span(usual)}, and not to chance.")
        finding.advice.append("Ask the CE's administrator about that limit, or make the job shorter than it.")
    else:
        finding.advice.append("Show these runs to the CE's administrator.")
    return finding
