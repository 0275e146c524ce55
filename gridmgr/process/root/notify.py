"""Tells systemd how the service is, as sd_notify(3) does."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

PULSE = 5  # the longest gap between two of the core's reports of progress


class Notifier:
    def __init__(self, send: Callable[[bytes], object], pulse: float) -> None:
        self._send = send
        self.pulse = pulse

    @classmethod
    def for_systemd(cls) -> "Notifier":
        watchdog = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        return cls(
            partial(_to_systemd, os.environ.pop("NOTIFY_SOCKET", "")), min(PULSE, watchdog / 4 or PULSE)
        )

    def ready(self, status: str) -> None:
        self._notify(READY=1, STATUS=status)

    def status(self, status: str) -> None:
        self._notify(STATUS=status)

    def reloading(self) -> None:
        self._notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)

    def stopping(self) -> None:
        self._notify(STOPPING=1, STATUS="Stopping")

    def alive(self) -> None:
        self._notify(WATCHDOG=1)

    def _notify(self, **fields: object) -> None:
        lines = (f"{name}={' '.join(str(value).split())[:1000]}" for name, value in fields.items())
        with suppress(OSError):
            self._send("\n".join(lines).encode(errors="replace"))


def _to_systemd(address: str, message: bytes) -> None:
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(PULSE)
            channel.sendto(message, f"\0{address[1:]}" if address.startswith("@") else address)
