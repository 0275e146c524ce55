"""One service for several schedds. HTCondor's configuration is per process, so each gets its own top process.

This is systemd to them: it passes signals on, and sums up their notifications.
"""

import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from gridmgr.process.root.children import Child, Signals, ending, reap
from gridmgr.process.root.notify import Notifier

RETRY_AFTER = 60  # or at a reload

log = structlog.get_logger()


class _Member:
    def __init__(self, schedd: str) -> None:
        self.schedd = schedd
        self.name = schedd or "main"
        self.child: Child | None = None
        self.start_at = 0.0
        self.status = ""
        self.ready = self.pulsed = False
        self.inbox, self.outbox = socket.socketpair(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)

    def listen(self) -> None:
        with suppress(BlockingIOError):
            while True:
                fields = dict(line.split("=", 1) for line in self.inbox.recv(8192).decode().split("\n"))
                self.status = fields.get("STATUS", self.status)
                self.ready |= "READY" in fields
                self.pulsed |= "WATCHDOG" in fields


class Several:
    """One schedd's trouble leaves the others served. The service ends when none is."""

    def __init__(
        self, schedds: Sequence[str], serve: Callable[[str, Notifier], int], notifier: Notifier
    ) -> None:
        self._members = [_Member(schedd) for schedd in schedds]
        self._serve = serve
        self._notifier = notifier
        self._signals = Signals()
        self._stopping = self._ready = False
        self._status = ""

    def run(self) -> int:
        while True:
            self._start_due()
            inputs: list[Signals | socket.socket] = [self._signals, *(it.inbox for it in self._members)]
            select.select(inputs, [], [], self._notifier.pulse)
            self._obey(self._signals.take())
            for member in self._members:
                member.listen()
            codes = [self._exited(pid, code) for pid, code in reap()]
            if not self._running():
                return max(codes, default=os.EX_SOFTWARE)
            self._report()

    def _running(self) -> list[_Member]:
        return [member for member in self._members if member.child]

    def _start_due(self) -> None:
        for member in self._members:
            if not member.child and not self._stopping and member.start_at <= time.monotonic():
                self._start(member)

    def _start(self, member: _Member) -> None:
        notifier = Notifier(member.outbox.send, self._notifier.pulse)
        member.child = Child(
            "gridmgr", lambda: self._serve(member.schedd, notifier), [member.outbox.fileno()]
        )

    def _obey(self, signals: set[int]) -> None:
        if signals & {signal.SIGTERM, signal.SIGINT}:
            self._stopping = True
            self._notifier.stopping()
            self._pass_on(signal.SIGTERM)
        elif signal.SIGHUP in signals:
            self._pass_on(signal.SIGHUP)

    def _pass_on(self, number: int) -> None:
        for member in self._members:
            member.start_at = 0
            if member.child:
                member.child.signal(number)

    def _exited(self, pid: int, code: int) -> int:
        for member in self._members:
            if member.child and member.child.pid == pid:
                member.child.tether.cut()
                member.child, member.ready = None, False
                member.start_at = time.monotonic() + RETRY_AFTER
                if code != os.EX_CONFIG:
                    member.status = ending(code)
                if not self._stopping:
                    log.error("a schedd is not served", schedd=member.name, reason=member.status)
        return code if code >= 0 else os.EX_SOFTWARE

    def _report(self) -> None:
        status = "; ".join(f"{member.name}: {member.status}" for member in self._members)
        if not self._ready and all(member.ready for member in self._running()):
            self._ready = True
            self._notifier.ready(status)
        elif status != self._status:
            self._notifier.status(status)
        self._status = status
        if all(member.pulsed for member in self._running()):
            self._notifier.alive()
            for member in self._members:
                member.pulsed = False
