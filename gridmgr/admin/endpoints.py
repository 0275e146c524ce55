"""The CEs, and each user's line to them."""

from collections import defaultdict
from typing import Any

from gridmgr.admin import protocol
from gridmgr.admin.desk import Desk
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import MAX_ROWS, RefusedError
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.store.pauses import Pause
from gridmgr.model.failures import OF_CREDENTIALS


def by_resource(desk: Desk, peer: Peer) -> dict[str, list[Endpoint]]:
    """A paused CE is listed to operators even if it has no jobs."""
    found: defaultdict[str, list[Endpoint]] = defaultdict(list)
    for endpoint in desk.roster.endpoints:
        if peer.sees(endpoint.link.identity.user or ""):
            found[endpoint.link.resource.name].append(endpoint)
    paused = desk.roster.endpoints.pauses.current if peer.is_operator else {}
    return {name: [] for name in paused} | found


def matches(wanted: str, resource: str) -> bool:
    return " ".join(wanted.lower().split()) in resource.lower()


def choose(desk: Desk, peer: Peer, wanted: str, *, exact: bool) -> str:
    """The one CE that has `wanted` in its name."""
    known = by_resource(desk, peer)
    if exact or wanted in known:
        return wanted
    found = sorted(name for name in known if matches(wanted, name))
    if len(found) > 1:
        raise RefusedError("ambiguous", f"{wanted!r} could be any of: {'; '.join(found[:10])}")
    if not found:
        raise RefusedError("not_found", f"No endpoint has {wanted!r} in its name: see `gridmgr endpoints`")
    return found[0]


def is_down(endpoint: Endpoint) -> bool:
    """One with no jobs is no longer probed, so what it last saw may be out of date."""
    return bool(endpoint.link.breaker.down_since and endpoint.tasks)


def lacks_credential(endpoint: Endpoint) -> bool:
    """It counts as down, but the CE may be well."""
    failure = endpoint.link.breaker.failure
    return is_down(endpoint) and failure is not None and failure.cause in OF_CREDENTIALS


def at_limit(endpoint: Endpoint) -> bool:
    admission = endpoint.admission
    return bool(admission.waiting) and len(admission.slots) >= admission.limit


def status_age(endpoint: Endpoint, now: float) -> float:
    """For how long its jobs at the CE have gone without news."""
    at_ce = len(endpoint.admission.slots) > len(endpoint.admission.forwarding)
    return max(now - max(endpoint.poller.answered_at, endpoint.busy_since), 0) if at_ce else 0


def condition(endpoints: list[Endpoint], pause: Pause | None) -> str:
    busy = [endpoint for endpoint in endpoints if endpoint.tasks]
    words = []
    lacking = sum(map(lacks_credential, busy))
    if down := sum(map(is_down, busy)) - lacking:
        words.append("down" if down + lacking == len(busy) else "partly down")
    if lacking:
        words.append("bad credential")
    if pause and pause.draining:
        words.append("draining" if any(endpoint.admission.slots for endpoint in busy) else "drained")
    elif pause:
        words.append("paused")
    elif any(map(at_limit, busy)):
        words.append("at limit")
    if not words and busy:
        words.append("up" if any(endpoint.link.breaker.contact for endpoint in busy) else "connecting")
    return ", ".join(words) or "quiet"


async def list_endpoints(desk: Desk, peer: Peer, request: protocol.Endpoints) -> dict[str, Any]:
    pauses, rows = desk.roster.endpoints.pauses.current, []
    for name, endpoints in sorted(by_resource(desk, peer).items()):
        if matches(request.endpoint, name):
            pause = pauses.get(name)
            rows += [_row(name, [endpoint], pause) | _details(endpoint) for endpoint in endpoints]
            rows += [] if endpoints else [_row(name, [], pause)]
    return {"now": desk.now(), "total": len(rows), "endpoints": rows[:MAX_ROWS]}


def _row(name: str, endpoints: list[Endpoint], pause: Pause | None) -> dict[str, Any]:
    names = {"endpoint": name, "condition": condition(endpoints, pause), "pause": pause}
    unknown = dict.fromkeys(
        ("user", "credential", "limit", "answered_at", "down_since", "next_probe", "error")
    )
    return names | {"submitted": 0, "waiting": 0} | unknown


def _details(endpoint: Endpoint) -> dict[str, Any]:
    breaker, admission, down = endpoint.link.breaker, endpoint.admission, is_down(endpoint)
    route = next((task.job.route for task in endpoint.tasks), None)
    return {
        "user": endpoint.link.identity.user,
        "credential": (route and route.credential.subject) or None,
        "submitted": len(admission.slots),
        "waiting": len(admission.waiting),
        "limit": admission.limit,
        "answered_at": endpoint.poller.answered_at or None,
        "down_since": breaker.down_since if down else None,
        "next_probe": breaker.next_probe if down else None,
        "error": breaker.failure.reason if down and breaker.failure else None,
    }
