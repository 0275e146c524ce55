"""Serves the admin socket: one line of JSON in, one line out."""

import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import msgspec
from anyio.abc import SocketListener, SocketStream

from gridmgr.core.daemon import Core


async def serve(core: Core, listener: socket.socket, reload: Callable[[], Awaitable[str | None]]) -> None:
    async def answer(stream: SocketStream) -> None:
        async with stream:
            with anyio.move_on_after(5), suppress(anyio.EndOfStream, anyio.BrokenResourceError):
                await stream.receive()
                result = {"schedd": core.runtime.settings.schedd_name, "jobs": len(core.roster.tasks)}
                await stream.send(msgspec.json.encode({"version": 1, "result": result}) + b"\n")

    await (await SocketListener.from_socket(listener)).serve(answer)
