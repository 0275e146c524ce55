"""What would be sent for a job. Nothing is."""

from typing import Any

import anyio

from gridmgr.admin import protocol
from gridmgr.admin.desk import Desk, no_such_job
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import RefusedError
from gridmgr.model import calls
from gridmgr.model.ads import PackedAd, pack_all
from gridmgr.model.failures import FailedError, Failure
from gridmgr.model.host import Identity
from gridmgr.model.remote import Handle, Parcel, Route

DEADLINE = 4
MAX_TEXT = 2 << 20


async def route_of(desk: Desk, user: str, ad: PackedAd, seconds: float) -> Route:
    """For a job that has no task to know it."""
    routes = await desk.call(Identity(user), calls.Inspect([ad]), seconds)
    (route,) = routes
    if isinstance(route, Route) and route.credential.identity:  # the copy that was just kept must not stay
        desk.core.renewal.keepers.add(user)
        desk.core.runtime.group.start_soon(_review_later, desk, user)
    if isinstance(route, Failure):
        raise route.as_error()
    return route


async def _review_later(desk: Desk, user: str) -> None:
    await anyio.sleep(DEADLINE)
    desk.core.renewal.keepers.review(user)


async def preview(desk: Desk, peer: Peer, request: protocol.Preview) -> dict[str, Any]:
    ad = desk.core.mirror.get(request.job)
    if ad is None or not peer.sees(user := desk.core.mirror.account(ad)):
        raise no_such_job(request.job)
    (packed,) = pack_all([ad])
    try:
        route = await route_of(desk, user, packed, DEADLINE)
        if route.problem:
            raise route.problem.as_error()
        call = calls.Preview(route.target.resource, Parcel(Handle(ad.id, route.tag, None), packed))
        text = await desk.call(Identity(user, route.credential.identity), call, DEADLINE)
    except FailedError as error:
        raise RefusedError("failed", f"Job {ad.id} could not be sent: {error}") from None
    return {
        "job": ad.id,
        "endpoint": route.target.resource.name,
        "credential": route.credential.subject or None,
        "description": text[:MAX_TEXT],
    }
