"""Serves the admin socket, inside the core's process."""

import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
import msgspec
import structlog

from gridmgr.admin import actions, connections, peers, protocol
from gridmgr.admin.credentials import list_credentials
from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import list_endpoints
from gridmgr.admin.incidents import list_incidents
from gridmgr.admin.listings import list_jobs, list_orphans
from gridmgr.admin.peers import Peer
from gridmgr.admin.preview import preview
from gridmgr.admin.scraping import serve_metrics
from gridmgr.admin.status import status
from gridmgr.admin.terms import RefusedError
from gridmgr.admin.why import why
from gridmgr.core.daemon import Core

log = structlog.get_logger()

_Handlers = dict[type[protocol.Request], Callable[[Desk, Peer, Any], Awaitable[object]]]
VIEWS: _Handlers = {
    protocol.Status: status,
    protocol.Jobs: list_jobs,
    protocol.Endpoints: list_endpoints,
    protocol.Credentials: list_credentials,
    protocol.Orphans: list_orphans,
    protocol.Incidents: list_incidents,
    protocol.Why: why,
    protocol.Preview: preview,
}
ACTIONS: _Handlers = {
    protocol.Pause: actions.pause,
    protocol.Drain: actions.pause,
    protocol.Resume: actions.resume,
    protocol.Probe: actions.probe,
    protocol.Release: actions.release,
    protocol.Cancel: actions.cancel,
    protocol.Forget: actions.forget,
    protocol.Reload: actions.reload,
}


async def serve(core: Core, listener: socket.socket, reload: Callable[[], Awaitable[str | None]]) -> None:
    desk = Desk(core, reload)
    async with anyio.create_task_group() as services:
        services.start_soon(serve_metrics, desk)
        await connections.accept_forever(listener, partial(_converse, desk, peers.Quotas()))


async def _converse(desk: Desk, quotas: peers.Quotas, connection: socket.socket) -> None:
    uid = peers.uid_of(connection)
    try:
        with quotas.connection(uid):
            request = protocol.parse(await connections.receive(connection, b"\n", protocol.MAX_REQUEST))
            await connections.send(connection, await _reply(desk, await peers.identify(uid), request))
    except RefusedError as error:
        await connections.send(connection, protocol.refusal(error))


async def _reply(desk: Desk, peer: Peer, request: protocol.Request) -> bytes:
    try:
        if view := VIEWS.get(type(request)):
            return protocol.answer(await view(desk, peer, request))
        return protocol.answer(await _act(desk, peer, request))
    except RefusedError:
        raise
    except Exception as error:
        log.exception("a request failed", command=type(request).__name__.lower(), by=peer.name)
        raise RefusedError("failed", f"Internal error ({type(error).__name__}): see gridmgr's log") from None


async def _act(desk: Desk, peer: Peer, request: protocol.Request) -> object:
    given = {name: value for name, value in msgspec.to_builtins(request).items() if isinstance(value, str)}
    fields = {name: value for name, value in given.items() if value} | {"by": peer.name}
    try:
        result = await ACTIONS[type(request)](desk, peer, request)
    except RefusedError as error:
        log.warning("action refused", **fields, outcome=str(error))
        raise
    log.info("action", **fields, outcome=msgspec.json.encode(result).decode())
    return result
