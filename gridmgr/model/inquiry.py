"""What a CE says when it is asked about one job, or examined. All of it is only for people to read."""

from enum import StrEnum

from msgspec import Struct

MAX_ATTEMPTS = 50


class Ending(StrEnum):
    NONE = "none"  # it still runs
    PREEMPTED = "preempted"
    VACATED = "vacated"
    LOST_CONTACT = "lost contact"
    HELD = "held"
    REMOVED = "removed"
    EXITED = "exited"
    UNKNOWN = "unknown"


class Attempt(Struct, frozen=True):
    """One run of the payload."""

    host: str
    started: int
    ended: int = 0
    ending: Ending = Ending.NONE
    cause: str = ""  # in the CE's words


class Removal(Struct, frozen=True):
    at: int
    reason: str


class Barrier(StrEnum):
    NO_MATCH = "no_match"  # no slot could ever take the job as it is
    BUSY = "slots_busy"
    FRAGMENTED = "slots_fragmented"  # partitionable slots are large enough, but not what is left of them
    NO_ROUTE = "no_route"
    QUEUED = "queued"  # nothing that can be seen keeps it from starting


class Obstacle(Struct, frozen=True):
    """Why a copy has not started."""

    barrier: Barrier
    summary: str  # follows "It is idle at the CE: "
    advice: str = ""


class Testimony(Struct, kw_only=True):
    word: str = ""  # the copy's state; empty if the CE does not know the copy
    host: str = ""
    attempts: list[Attempt] = []  # oldest first, and the last MAX_ATTEMPTS at most
    removal: Removal | None = None
    obstacle: Obstacle | None = None
    seen: list[str] = []
    unseen: list[str] = []
    logs: str = ""  # which logs, on which hosts, know more


class Check(Struct, frozen=True):
    """One step of `gridmgr doctor`."""

    step: str
    passed: bool
    detail: str
    fix: str = ""
