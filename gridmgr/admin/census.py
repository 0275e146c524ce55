"""Goes through the jobs that a peer may see, a slice at a time, so that the core's own work goes on."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext

import anyio

from gridmgr.admin.desk import Desk
from gridmgr.admin.peers import Peer
from gridmgr.core.jobs.roster import is_orphan
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.queue.table import QueuedAd
from gridmgr.lifecycle.job import Goal, Job
from gridmgr.lifecycle.moves import SENDING
from gridmgr.model.ads import Ad
from gridmgr.model.attributes import HOLD_CAUSE
from gridmgr.model.failures import Cause
from gridmgr.model.remote import Phase

SLICE = 2000
MAX_NAME = 200
MAX_REASON = 1000

# A job's ad, account, CE and stage, and its task if it has one. A bare tuple, since there are 100,000.
Entry = tuple[QueuedAd, str, str, str, JobTask | None]

_CAUSES = frozenset(map(str, Cause))
_BY_PHASE = {Phase.RUNNING: "running", Phase.COMPLETED: "finishing"}
_BY_GOAL = {Goal.HOLD: "held", Goal.REMOVE: "removing", Goal.FINISH: "finishing"}
_RUN, _GONE = Goal.RUN, Goal.GONE


def stage_of(job: Job, ad: Ad) -> str:
    if job.goal is not _RUN:
        return _BY_GOAL.get(job.goal, "removing")
    if job.state in SENDING:
        return "sending"
    if job.remote is not None:
        return _BY_PHASE.get(job.remote.phase, "idle")
    if not ad.has("GridJobId"):
        return "waiting"
    return "running" if ad.raw("JobStatus") == "2" else "idle"


def hold_cause(ad: Ad) -> str:
    """Empty if gridmgr did not hold it."""
    cause = ad.string(HOLD_CAUSE)
    return cause if cause is not None and cause in _CAUSES else ""


def resource_of(desk: Desk, ad: Ad) -> str:
    """For a job that has no route."""
    spelled = ad.string("GridResource") or ""
    return (spelled and desk.roster.endpoints.spellings.get(spelled)) or spelled[:MAX_NAME] or "(none)"


def trouble_of(entry: Entry, desk: Desk) -> tuple[str, str, float]:
    """The cause, reason and time of what holds the job up. The cause is empty unless gridmgr found it."""
    ad, _, _, stage, task = entry
    if stage == "held" or task is None:
        return (
            hold_cause(ad),
            (ad.string("HoldReason") or "")[:MAX_REASON],
            ad.integer("EnteredCurrentStatus"),
        )
    endpoint = desk.roster.endpoints.find(task)
    if endpoint and (breaker := endpoint.link.breaker).down_since and breaker.failure:
        return breaker.failure.cause, breaker.failure.reason[:MAX_REASON], breaker.down_since
    if failure := task.job.failure:
        return failure.cause, failure.reason, task.since
    return "", "", 0


async def visit(desk: Desk, peer: Peer, *takers: Callable[[list[Entry]], None]) -> None:
    """Users take turns, and rest as long as they work, so all of them cannot have over half the core."""
    async with nullcontext() if peer.is_operator else desk.users_turn:
        started = time.process_time()
        async for entries in _slices(desk):
            visible = entries if peer.is_operator else [entry for entry in entries if entry[1] == peer.name]
            for take in takers:
                take(visible)
            await anyio.sleep(0 if peer.is_operator else time.process_time() - started)
            started = time.process_time()


async def _slices(desk: Desk) -> AsyncIterator[list[Entry]]:
    mirror, tasks = desk.core.mirror, desk.roster.tasks
    ads = mirror.jobs()
    for start in range(0, len(ads), SLICE):
        entries: list[Entry] = []
        for ad in ads[start : start + SLICE]:
            if (task := tasks.get(ad.id)) is None:
                if ad.raw("JobStatus") == "5":
                    entries.append((ad, mirror.account(ad), resource_of(desk, ad), "held", None))
            elif (job := task.job).goal is not _GONE:
                resource = job.route.target.resource.name if job.route else resource_of(desk, ad)
                entries.append((ad, task.user, resource, stage_of(job, ad), task))
        yield entries


async def orphans(desk: Desk, peer: Peer) -> list[JobTask]:
    tasks, found = list(desk.roster.everyone()), []
    for start in range(0, len(tasks), 10 * SLICE):
        ended = [task for task in tasks[start : start + 10 * SLICE] if task.job.goal is _GONE]
        found += [task for task in ended if is_orphan(task) and task.job.route and peer.sees(task.user)]
        await anyio.lowlevel.checkpoint()
    return found


class Census:
    """How many jobs there are of each kind."""

    def __init__(self) -> None:
        self.stages: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by CE
        self.troubles: Counter[tuple[str, str]] = Counter()  # by "held" or "failing", and cause
        self.examples: dict[tuple[str, str], Entry] = {}

    def take(self, entries: list[Entry]) -> None:
        for (resource, stage), number in Counter([entry[2:4] for entry in entries]).items():
            self.stages[resource][stage] += number
        for entry in entries:
            ad, _, _, stage, task = entry
            if stage == "held":
                key = "held", hold_cause(ad)
            elif task is not None and task.job.failure and task.job.tries:
                key = "failing", task.job.failure.cause
            else:
                continue
            self.troubles[key] += 1
            self.examples.setdefault(key, entry)
