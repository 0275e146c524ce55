"""Every call that the core makes to a worker, with the type of its reply.

A call about many jobs is answered with one result for each, in order. Replies are untrusted.
"""

from enum import StrEnum
from typing import Generic, TypeVar

from msgspec import Struct

from gridmgr.model.ads import PackedAd
from gridmgr.model.failures import Failure
from gridmgr.model.inquiry import Testimony
from gridmgr.model.records import Record
from gridmgr.model.remote import (
    Accepted,
    Changes,
    Credential,
    Done,
    Handle,
    Missing,
    Parcel,
    RemoteStatus,
    Resource,
    Route,
)

Reply = TypeVar("Reply")


class Call(Struct, Generic[Reply], tag=True):
    pass


# As user condor: the local schedd and the collector.


class Edit(Struct, frozen=True, array_like=True):
    jobs: list[str]
    name: str
    raw: str


class EditQueue(Call[dict[str, str]]):
    """Apply the edits in order, and make them durable.

    A job whose edit is refused gets no later one; the reply says which jobs, and why. JobStatus is written
    only to jobs that are not held, removed or completed, except that a held job may be removed.
    """

    edits: list[Edit]


class DropRemoved(Call[None]):
    """Make removed jobs leave the queue now, with their RemoveReason. The schedd logs event 009."""

    jobs: list[str]


class ReleaseHeld(Call[int]):
    """Release jobs, and say how many were held."""

    jobs: list[str]
    reason: str


class ReadHistory(Call[PackedAd | None]):
    """The last ad of a job that has left the queue."""

    job: str


class Reschedule(Call[None]):
    """Have the schedd look at its jobs now, and so start the gridmanagers that they need."""


class Selection(Struct, frozen=True):
    expression: str  # GRIDMANAGER_SELECTION_EXPR
    program: str  # GRIDMANAGER
    garbled: bool = False  # the expression does not parse, so the stand-in starts no stock gridmanager


class ReadSelection(Call[Selection]):
    """How the running schedd chooses and starts its gridmanagers."""


class Select(Call[list[bool]]):
    """Whether the selection expression would give each job to gridmgr, were the job not pinned."""

    expression: str
    ads: list[PackedAd]
    pinned: bool = False  # let the pin count


class Advertise(Call[None]):
    """Send Grid ads, given as expression text by name, to the collector; and withdraw others."""

    update: list[dict[str, str]]
    invalidate: list[dict[str, str]]


# As the job's owner, with no credential: files and expressions.


class Inspect(Call[list[Route | Failure]]):
    """Check each ad, read where it goes, and keep a copy of its credential."""

    ads: list[PackedAd]


class CheckCredentials(Call[list[Credential | Failure]]):
    """Read the files again, and renew the kept copies."""

    credentials: list[Credential]


class ForgetCredentials(Call[None]):
    """Delete the owner's kept copies, but for these identities."""

    keep: list[str]


class LogEntry(Struct, frozen=True, array_like=True):
    ad: PackedAd  # as it will be once the change that the records announce is saved
    records: tuple[Record, ...]
    recheck: bool  # an earlier try may have written some of them: write only what each log lacks


class WriteLogs(Call[list[Failure | None]]):
    """Write to each job's own logs and send its mail; or, as user condor, write to EVENT_LOG."""

    entries: list[LogEntry]
    event_log: bool = False


class Action(StrEnum):
    NONE = "none"
    HOLD = "hold"
    REMOVE = "remove"
    COMPLETE = "complete"  # at exit only
    REQUEUE = "requeue"  # at exit only


class Verdict(Struct, frozen=True, tag=True, omit_defaults=True):
    action: Action = Action.NONE
    reason: str = ""
    code: int = 0
    subcode: int = 0
    leave_in_queue: bool = False  # evaluated for removed jobs, which get no other verdict


class Judge(Call[list[Verdict]]):
    """Evaluate the periodic expressions and then, if `at_exit`, the exit expressions."""

    ads: list[PackedAd]
    at_exit: bool


# As the job's owner, with its credential: `gridmgr.backends.contract` says what each means.


class RemoteCall(Call[Reply]):
    resource: Resource


class Ping(RemoteCall[None]):
    pass


class Submit(RemoteCall[list[Accepted | Failure]]):
    parcels: list[Parcel]


class StageIn(RemoteCall[list[Done | Failure]]):
    parcels: list[Parcel]


class Recover(RemoteCall[list[RemoteStatus | Missing | Failure]]):
    handles: list[Handle]


class Poll(RemoteCall[list[RemoteStatus | Missing | Failure | None]]):
    handles: list[Handle]


class PollChanges(RemoteCall[Changes]):
    submitters: list[str]
    cursor: str


class StageOut(RemoteCall[list[Done | Failure]]):
    parcels: list[Parcel]


class Suspend(RemoteCall[list[RemoteStatus | Missing | Failure]]):
    handles: list[Handle]


class Resume(RemoteCall[list[Done | Failure]]):
    handles: list[Handle]


class Cancel(RemoteCall[list[Done | Failure]]):
    handles: list[Handle]


class Clean(RemoteCall[list[Done | Failure]]):
    handles: list[Handle]


class RefreshProxy(RemoteCall[list[Done | Failure]]):
    parcels: list[Parcel]


class RenewLease(RemoteCall[list[Done | Failure]]):
    handles: list[Handle]
    expires: int


class Preview(RemoteCall[str]):
    parcel: Parcel


class Testify(RemoteCall[Testimony]):
    handle: Handle
