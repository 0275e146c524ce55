"""Tells systemd how the service is, as sd_notify(3) does."""

import os
import socket
import time
from contextlib import suppress

PULSE = 5  # the longest gap between two of the core's reports of progress


class Notifier:
    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        watchdog = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self.pulse = min(PULSE, watchdog / 4 or PULSE)

    def ready(self, status: str) -> None:
        self._send(f"READY=1\nSTATUS={status}")

    def status(self, status: str) -> None:
        self._send(f"STATUS={status}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1\nSTATUS=Stopping")

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(5)
                channel.sendto(message.encode(errors="replace"), self._address)
