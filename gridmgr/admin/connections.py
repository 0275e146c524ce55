"""One request and one reply on each connection, within limits that keep any client from slowing the core."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import structlog

from gridmgr.admin.terms import RefusedError

log = structlog.get_logger()

READ_DEADLINE = 5
WRITE_DEADLINE = 10
ACCEPT_GAP = 0.002


async def accept_forever(listener: socket.socket, serve: Callable[[socket.socket], Awaitable[None]]) -> None:
    async def guarded(connection: socket.socket) -> None:
        with connection:
            connection.setblocking(False)
            try:
                with suppress(OSError, EOFError):  # the client is gone, slow or silent
                    await serve(connection)
            except Exception:
                log.exception("cannot serve a connection")

    listener.setblocking(False)
    async with anyio.create_task_group() as clients:
        while True:
            await anyio.wait_readable(listener)
            try:
                clients.start_soon(guarded, listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:
                log.warning("cannot accept a connection", reason=str(error))
                await anyio.sleep(1)
            await anyio.sleep(ACCEPT_GAP)


async def receive(connection: socket.socket, end: bytes, limit: int) -> bytes:
    """Up to `end`, or to the end of the input."""
    data = b""
    with anyio.fail_after(READ_DEADLINE):
        while end not in data and len(data) <= limit:
            await anyio.wait_readable(connection)
            if not (more := connection.recv(limit + len(end))):
                break
            data += more
    if not data:
        raise EOFError
    if len(request := data.partition(end)[0]) > limit:
        raise RefusedError("too_large", f"A request may have {limit} bytes at most")
    return request


async def send(connection: socket.socket, data: bytes) -> None:
    rest = memoryview(data)
    with anyio.fail_after(WRITE_DEADLINE):
        while rest:
            try:
                rest = rest[connection.send(rest) :]
            except BlockingIOError:
                await anyio.wait_writable(connection)
