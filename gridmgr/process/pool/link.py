"""The core's connection to the top process."""

import itertools
import os
import socket
from collections.abc import Callable, Sequence

import anyio

from gridmgr.model.settings import Settings
from gridmgr.process import messages
from gridmgr.process.messages import FromCore, Reload, Reloaded, Request


class Pending:
    """The answer to a request, once it has come."""

    def __init__(self, serial: int) -> None:
        self.serial = serial
        self.text = ""
        self.answered = anyio.Event()

    async def answer(self) -> str:
        await self.answered.wait()
        return self.text


class Link:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._serials = itertools.count()
        self._pending: dict[int, Pending] = {}

    def tell(self, message: FromCore | Request, descriptors: Sequence[int] = ()) -> None:
        """The top process never waits for the core, so this blocks for no longer than a few forks."""
        socket.send_fds(self._control, [messages.encode(message)], descriptors)

    def ask(self, kind: type[Request], *fields: object, descriptors: Sequence[int] = ()) -> Pending:
        pending = Pending(next(self._serials))
        self.tell(kind(pending.serial, *fields), descriptors)
        self._pending[pending.serial] = pending
        return pending

    async def reload(self) -> str | None:
        return await self.ask(Reload).answer() or None

    async def run(self, reloaded: Callable[[Settings], None]) -> None:
        while True:
            await anyio.wait_readable(self._control)
            try:
                packet = self._control.recv(messages.MAX_PACKET, socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            if not packet:
                os._exit(1)  # the top process has died, and the kernel is about to kill this one
            message = messages.decode_from_top(packet)
            if isinstance(message, Reloaded):
                reloaded(message.settings)
            else:
                pending = self._pending.pop(message.serial)
                pending.text = message.text
                pending.answered.set()
