"""Whether the host has processor time to spare."""

import time
from pathlib import Path

WINDOW = 0.5
SPARE_CORES = 0.5


class Load:
    def __init__(self) -> None:
        self._read_at, self._idle = time.monotonic(), _idle_seconds()
        self._busy = True

    def is_busy(self) -> bool:
        """Until a recent stretch has shown otherwise."""
        now = time.monotonic()
        if (span := now - self._read_at) >= WINDOW:
            idle = _idle_seconds()
            self._busy = span > 4 * WINDOW or idle - self._idle < SPARE_CORES * span
            self._read_at, self._idle = now, idle
        return self._busy


def _idle_seconds() -> float:
    return float(Path("/proc/uptime").read_text().split()[1])
