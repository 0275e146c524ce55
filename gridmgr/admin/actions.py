"""What a peer may have the daemon do. The server logs each, with who asked."""

from typing import Any

import anyio
from msgspec.structs import replace

from gridmgr.admin import census, protocol
from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import by_resource, choose
from gridmgr.admin.incidents import belongs_to
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import RefusedError
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.store.pauses import Pause
from gridmgr.lifecycle.job import Copy, State
from gridmgr.model.calls import Ping, ReleaseHeld
from gridmgr.model.failures import FailedError, Severity
from gridmgr.model.host import DAEMON

PROBE_DEADLINE = 10
MAX_PROBES = 16
RELEASE_BATCH = 1000
RELEASE_DEADLINE = 30
_ENDING = (State.GM_CANCEL, State.GM_DONE_COMMIT, State.GM_WAIT)


async def pause(desk: Desk, peer: Peer, request: protocol.Pause) -> dict[str, Any]:
    peer.require_operator("pause or drain an endpoint")
    name = choose(desk, peer, request.endpoint, exact=request.exact)
    endpoints = by_resource(desk, peer).get(name, [])
    draining = isinstance(request, protocol.Drain)
    desk.roster.endpoints.pause(name, Pause(peer.name, desk.now(), request.reason, draining))
    return {
        "endpoint": name,
        "known": bool(endpoints),
        "submitted": sum(len(endpoint.admission.slots) for endpoint in endpoints),
        "saved": not desk.core.database.problem,
    }


async def resume(desk: Desk, peer: Peer, request: protocol.Resume) -> dict[str, Any]:
    peer.require_operator("resume an endpoint")
    name = choose(desk, peer, request.endpoint, exact=request.exact)
    was_paused = name in desk.roster.endpoints.pauses.current
    desk.roster.endpoints.pause(name, None)
    return {"endpoint": name, "was_paused": was_paused}


async def probe(desk: Desk, peer: Peer, request: protocol.Probe) -> dict[str, Any]:
    name = choose(desk, peer, request.endpoint, exact=request.exact)
    endpoints = by_resource(desk, peer).get(name, [])
    # An endpoint with no jobs may have no credential any more.
    if not (endpoints := [endpoint for endpoint in endpoints if endpoint.tasks]):
        raise RefusedError("not_found", f"{name} has no jobs to probe it for: try `gridmgr doctor`")
    results = []

    async def ping(endpoint: Endpoint) -> None:
        link, error = endpoint.link, None
        started = anyio.current_time()
        try:
            await desk.call(link.identity, Ping(link.resource), PROBE_DEADLINE)
        except FailedError as failed:
            error = failed.failure.reason[: census.MAX_REASON]
            if failed.failure.severity is Severity.OUTAGE:
                link.breaker.trip(failed.failure)
        results.append(
            {"user": link.identity.user, "seconds": anyio.current_time() - started, "error": error}
        )

    async with anyio.create_task_group() as probes:
        for endpoint in sorted(endpoints, key=lambda each: each.link.breaker.passable)[:MAX_PROBES]:
            probes.start_soon(ping, endpoint)
    for endpoint in endpoints:
        _hurry(endpoint)
    return {"endpoint": name, "probes": results}


def _hurry(endpoint: Endpoint | None) -> None:
    if endpoint is not None and not endpoint.link.breaker.passable:
        endpoint.link.breaker.probe_now.ring()


async def release(desk: Desk, peer: Peer, request: protocol.Release) -> dict[str, Any]:
    members: list[census.Entry] = []
    await census.visit(
        desk,
        peer,
        lambda entries: members.extend(e for e in entries if belongs_to(request.incident, e, desk)),
    )
    if not members:
        raise RefusedError("not_found", f"There is no incident {request.incident!r}: see `gridmgr incidents`")
    held, released = [ad.id for ad, _, _, stage, _ in members if stage == "held"], 0
    reason = f"via gridmgr release (by user {peer.name})"
    try:
        for start in range(0, len(held), RELEASE_BATCH):
            call = ReleaseHeld(held[start : start + RELEASE_BATCH], reason)
            released += await desk.call(DAEMON, call, RELEASE_DEADLINE)
    except FailedError as error:
        raise RefusedError("failed", f"Released {released} of {len(held)} jobs, then: {error}") from None
    return {"released": released, "not_held": len(members) - released}


async def _orphans_of(desk: Desk, peer: Peer, job: str) -> list[JobTask]:
    found = [
        task for task in await census.orphans(desk, peer) if task.id == job and task.job.state in _ENDING
    ]
    if not found:
        raise RefusedError("not_found", f"Job {job} has no orphan that you may see: see `gridmgr orphans`")
    return found


async def cancel(desk: Desk, peer: Peer, request: protocol.Cancel) -> dict[str, Any]:
    tasks = await _orphans_of(desk, peer, request.job)
    for task in tasks:
        if task.job.state is State.GM_WAIT:
            task.overrule(replace(task.job, retry_at=0))
        _hurry(desk.roster.endpoints.find(task))
    return {"job": request.job, "copies": [task.job.remote_id for task in tasks]}


async def forget(desk: Desk, peer: Peer, request: protocol.Forget) -> dict[str, Any]:
    tasks = await _orphans_of(desk, peer, request.job)
    copies = [task.job.remote_id for task in tasks]
    for task in tasks:
        reason = f"its copy is forgotten at the request of {peer.name}, and may still be at the CE"
        desk.roster.stories.add(task.id, task.user, desk.now(), task.job.state.name, reason, None)
        task.overrule(replace(task.job, copy=Copy.NONE, retry_at=0))
    desk.roster.copies.flush()
    return {"job": request.job, "copies": copies}


async def reload(desk: Desk, peer: Peer, request: protocol.Reload) -> dict[str, Any]:
    peer.require_operator("reload the configuration")
    if error := await desk.reload():
        raise RefusedError("failed", f"The old configuration stays in force: {error}")
    return {"reloaded": True}
