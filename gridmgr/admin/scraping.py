"""Serves /metrics, if GRIDMGR_METRICS asks for it."""

import socket
from functools import partial

import anyio
import structlog

from gridmgr.admin import connections
from gridmgr.admin.desk import Desk
from gridmgr.admin.terms import RefusedError

log = structlog.get_logger()

MAX_REQUEST = 8 << 10
MAX_CONNECTIONS = 64
FRESH_FOR = 1  # scrapes share a page, so that many cost no more than one
BIND_AGAIN = 30


async def serve_metrics(desk: Desk) -> None:
    while True:
        address, desk.metrics_problem = desk.core.runtime.settings.metrics_address, ""
        try:
            await (_serve_until_changed(desk, address) if address else desk.core.reloaded.wait())
        except OSError as error:
            desk.metrics_problem = f"cannot listen on GRIDMGR_METRICS: {error}"
            log.error("metrics are not served", reason=desk.metrics_problem)
            await desk.core.reloaded.wait(BIND_AGAIN)


async def _serve_until_changed(desk: Desk, address: tuple[str, int]) -> None:
    family, _, _, _, resolved = (await anyio.getaddrinfo(*address, type=socket.SOCK_STREAM))[0]
    with socket.create_server(resolved, family=family) as listener:
        async with anyio.create_task_group() as serving:
            serving.start_soon(connections.accept_forever, listener, partial(_converse, _Page(desk)))
            while desk.core.runtime.settings.metrics_address == address:
                await desk.core.reloaded.wait()
            serving.cancel_scope.cancel()


class _Page:
    def __init__(self, desk: Desk) -> None:
        self.readers = 0
        self._desk = desk
        self._turn = anyio.Lock()
        self._page = b"", ""
        self._stale_at = float("-inf")

    async def read(self) -> tuple[bytes, str]:
        from gridmgr.admin import metrics  # the client library costs memory, and few sites want it

        async with self._turn:
            if anyio.current_time() > self._stale_at:
                self._page = await metrics.page(self._desk)
                self._stale_at = anyio.current_time() + FRESH_FOR
        return self._page


async def _converse(page: _Page, connection: socket.socket) -> None:
    if page.readers >= MAX_CONNECTIONS:
        return
    page.readers += 1
    try:
        await connections.send(connection, await _response(page, connection))
    finally:
        page.readers -= 1


async def _response(page: _Page, connection: socket.socket) -> bytes:
    try:
        request = await connections.receive(connection, b"\r\n\r\n", MAX_REQUEST)
    except RefusedError as error:
        return _http("431 Request Header Fields Too Large", f"{error}\n".encode())
    if not request.startswith((b"GET /metrics ", b"GET /metrics?")):
        return _http("404 Not Found", b"There is only GET /metrics\n")
    return _http("200 OK", *await page.read())


def _http(status: str, body: bytes, kind: str = "text/plain") -> bytes:
    head = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"{head}\r\n\r\n".encode() + body
