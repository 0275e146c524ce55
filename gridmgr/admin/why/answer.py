"""Chooses the finding that matters most, and sets the others beside it."""

from itertools import zip_longest
from typing import Any

from gridmgr.admin import census, protocol
from gridmgr.admin.desk import Desk
from gridmgr.admin.peers import Peer
from gridmgr.admin.why import endings
from gridmgr.admin.why.attempts import attempts_of, restarts
from gridmgr.admin.why.dossier import Dossier, gather
from gridmgr.admin.why.finding import Finding
from gridmgr.admin.why.waits import unmanaged, waits
from gridmgr.core.store.stories import Line
from gridmgr.lifecycle.job import State
from gridmgr.model.ads import JobStatus
from gridmgr.model.inquiry import Barrier
from gridmgr.model.wording import sentence, span

MAX_TIMELINE = 200
MAX_FACTS = 30
MAX_TEXT = 2000


async def why(desk: Desk, peer: Peer, request: protocol.Why) -> dict[str, Any]:
    dossier = await gather(desk, peer, request.job, ask=request.ask)
    attempts, testimony = attempts_of(dossier), dossier.testimony
    ending = endings.removed_here(dossier) or endings.removed_there(dossier) or endings.held(dossier)
    ending = ending or endings.completed(dossier) or endings.left(dossier)
    found = [
        waits(desk, dossier),
        ending,
        None if ending else _obstacle(dossier),
        restarts(dossier, attempts),
    ]
    if not ending and dossier.task is None:
        found.insert(0, unmanaged(desk, dossier))
    findings = [finding for finding in found if finding] or [_healthy(dossier)]
    first, *others = findings
    seen = [*first.seen, *(sentence(f"It {other.answer}") for other in others)]
    unseen = list(dossier.unseen)
    if testimony and first.verdict not in ("healthy", "completed"):
        seen += testimony.seen
        unseen += testimony.unseen
    if any(finding.needs_logs for finding in findings):
        where = (testimony and testimony.logs) or f"On its host, look for {dossier.copy or 'the job'}."
        unseen.append(f"The CE's logs, which would tell more. {where}")
    name = f"Job {dossier.job}" + (f", routed from {dossier.source}," if dossier.source else "")
    return {
        "job": dossier.job,
        "source": dossier.source or None,
        "user": dossier.user,
        "endpoint": dossier.resource or None,
        "remote_id": dossier.copy or None,
        "now": dossier.now,
        "verdict": first.verdict,
        "answer": sentence(f"{name} {first.answer[:MAX_TEXT]}"),
        "seen": _bounded(seen),
        "inferred": _bounded([text for finding in findings for text in finding.inferred]),
        "unseen": _bounded(unseen),
        "attempts": attempts,
        "timeline": [
            {"at": line.at, "step": line.state, "text": line.reason, "host": line.notes.get("host")}
            for line in _told_once(dossier.story)[-MAX_TIMELINE:]
        ],
        "advice": _bounded(first.advice),
    }


def _told_once(story: list[Line]) -> list[Line]:
    """A hold has a line when it is decided and another when it is saved. People need only the second."""
    return [
        line
        for line, following in zip_longest(story, story[1:])
        if not (following and line.reason.startswith("holding: ") and following.reason.startswith("held: "))
    ]


def _bounded(texts: list[str]) -> list[str]:
    return [text[:MAX_TEXT] for text in texts[:MAX_FACTS]]


def _obstacle(dossier: Dossier) -> Finding | None:
    obstacle = dossier.testimony and dossier.testimony.obstacle
    if not obstacle or (obstacle.barrier is Barrier.QUEUED and dossier.ad.integer("NumJobStarts")):
        return None
    advice = [obstacle.advice] if obstacle.advice else []
    return Finding(obstacle.barrier, f"is idle at the CE: {obstacle.summary}", advice=advice)


def _healthy(dossier: Dossier) -> Finding:
    task, testimony = dossier.task, dossier.testimony
    assert task is not None
    stage = census.stage_of(task.job, task.ad)
    if task.job.state is not State.GM_SUBMITTED and stage not in ("idle", "running"):
        where = f" ({dossier.resource})" if dossier.resource else ""
        return Finding(
            "healthy", f"is {task.job.state.value}{where}, for {span(dossier.now - task.since)} so far"
        )
    host = (testimony and testimony.host) or (task.job.remote and task.job.remote.notes.get("host"))
    if stage == "running" or (testimony and testimony.host):
        answer = f"is running at {dossier.resource}" + (f", on {host}" if host else "")
    else:
        answer = f"is idle at {dossier.resource}"
    if dossier.status == JobStatus.RUNNING:
        answer += f", for {span(dossier.now - dossier.ad.integer('EnteredCurrentStatus'))} so far"
    return Finding("healthy", answer)
