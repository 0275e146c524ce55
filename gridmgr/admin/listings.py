"""Jobs and orphans, one to a row."""

from collections.abc import Callable, Iterator
from typing import Any

from gridmgr.admin import census, protocol
from gridmgr.admin.census import Entry
from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import is_down, matches
from gridmgr.admin.incidents import belongs_to
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import MAX_ROWS
from gridmgr.core.jobs.task import JobTask
from gridmgr.model.ads import job_id


def _order(job: str) -> int:
    cluster, proc = job_id(job)
    return cluster << 40 | proc


def _filters(desk: Desk, request: protocol.Jobs) -> Iterator[Callable[[Entry], bool]]:
    if request.states:
        states = set(request.states)
        yield lambda entry: entry[3] in states
    if request.user:
        yield lambda entry: entry[1] == request.user
    if request.cluster is not None:
        prefix = f"{request.cluster}."
        yield lambda entry: entry[0].id.startswith(prefix)
    if request.endpoint:
        yield lambda entry: matches(request.endpoint, entry[2])
    if request.cause:
        yield lambda entry: census.trouble_of(entry, desk)[0] == request.cause.strip().lower()
    if request.incident:
        yield lambda entry: belongs_to(request.incident, entry, desk)


async def list_jobs(desk: Desk, peer: Peer, request: protocol.Jobs) -> dict[str, Any]:
    filters, after = list(_filters(desk, request)), _order(request.after) if request.after else -1
    first: list[tuple[int, Entry]] = []
    total = 0

    def take(entries: list[Entry]) -> None:
        nonlocal first, total
        for wanted in filters:
            entries = list(filter(wanted, entries))
        later = [(place, entry) for entry in entries if (place := _order(entry[0].id)) > after]
        total += len(later)
        first = sorted(first + later)[: request.limit]

    await census.visit(desk, peer, take)
    return {"now": desk.now(), "total": total, "jobs": [_job(desk, entry) for _, entry in first]}


def _job(desk: Desk, entry: Entry) -> dict[str, Any]:
    ad, user, resource, stage, task = entry
    cause, reason, _ = census.trouble_of(entry, desk)
    return {
        "job": ad.id,
        "user": user,
        "endpoint": resource,
        "state": stage,
        "since": ad.integer("EnteredCurrentStatus"),
        "step": task.job.state.name if task else None,
        "remote_id": (task and task.job.remote_id)
        or (ad.string("GridJobId") or "")[: census.MAX_REASON]
        or None,
        "cause": cause or None,
        "reason": reason or None,
    }


def next_try(desk: Desk, task: JobTask) -> float | None:
    endpoint = desk.roster.endpoints.find(task)
    probe = endpoint.link.breaker.next_probe if endpoint and is_down(endpoint) else 0
    return at if (at := max(probe, task.job.retry_at)) > desk.now() else None


async def list_orphans(desk: Desk, peer: Peer, request: protocol.Orphans) -> dict[str, Any]:
    tasks = [task for task in await census.orphans(desk, peer) if request.job in (None, task.id)]
    rows = [_orphan(desk, task) for task in tasks[:MAX_ROWS]]
    return {
        "now": desk.now(),
        "total": len(tasks),
        "orphans": sorted(rows, key=lambda row: _order(row["job"])),
    }


def _orphan(desk: Desk, task: JobTask) -> dict[str, Any]:
    resource = task.job.route.target.resource.name if task.job.route else ""
    cause, reason, _ = census.trouble_of((task.ad, task.user, resource, "removing", task), desk)
    return {
        "job": task.id,
        "user": task.user,
        "endpoint": resource,
        "remote_id": task.job.remote_id,
        "cause": cause or None,
        "reason": reason or None,
        "next_try": next_try(desk, task),
    }
