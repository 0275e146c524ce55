"""User-log events, before they are put into words."""

from enum import IntEnum

from msgspec import Struct


class LogEvent(IntEnum):
    EXECUTE = 1
    EVICTED = 4
    TERMINATED = 5
    ABORTED = 9
    HELD = 12
    RESOURCE_UP = 25
    RESOURCE_DOWN = 26
    GRID_SUBMIT = 27
    STATUS_UNKNOWN = 29
    STATUS_KNOWN = 30


class Record(Struct, frozen=True, array_like=True, gc=False):
    """One event. Its fields come from the job's ad."""

    event: LogEvent
    start: int = 0  # which start of the job an EXECUTE begins or an EVICTED ends, counted from 1
