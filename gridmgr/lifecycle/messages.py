"""What a job can be told, and what it can ask for.

A job has at most one request and one notice under way, and each gets exactly one answer.
"""

from enum import Enum, auto

from msgspec import Struct

from gridmgr.lifecycle.job import Contact, Job
from gridmgr.model.calls import Verdict
from gridmgr.model.failures import Failure
from gridmgr.model.records import Record
from gridmgr.model.remote import Accepted, Done, Missing, RemoteStatus, Route


class Wake(Struct, frozen=True):
    """The ad may have changed, or the job's alarm is due."""


class Seen(Struct, frozen=True):
    """A poll has news of the copy, or can never have any."""

    status: RemoteStatus | Missing | Failure


class Reroute(Struct, frozen=True):
    """The job's credential now stands for someone else."""


class Yield(Struct, frozen=True):
    """The job is no longer gridmgr's."""


class Noticed(Struct, frozen=True):
    """Answers a Notice or a Leave."""


class Withdrawn(Struct, frozen=True):
    """Answers a request that was taken back before it could act."""


News = Wake | Seen | Contact | Reroute | Yield | Noticed
Answer = Route | Accepted | Done | RemoteStatus | Missing | Verdict | Failure | Withdrawn
Event = News | Answer


class Inspect(Struct, frozen=True):
    pass


class Admit(Struct, frozen=True):
    """Wait for a submit slot at an endpoint that is up."""


class Remote(Enum):
    """A request to the job's CE."""

    SUBMIT = auto()
    STAGE_IN = auto()
    RECOVER = auto()
    STAGE_OUT = auto()
    SUSPEND = auto()
    RESUME = auto()
    CANCEL = auto()
    CLEAN = auto()


class JudgeExit(Struct, frozen=True):
    attrs: dict[str, str]  # the ad as it would be, were the exit saved


class Save(Struct, frozen=True):
    """Write the records to the job's logs, and then each stage to its ad.

    A crash can stop this anywhere, so every prefix must be safe. `JobStatus` is written only while the
    job is idle or running.
    """

    stages: tuple[dict[str, str], ...] = ()
    records: tuple[Record, ...] = ()
    recheck: bool = False  # the records may be in the logs already
    patient: bool = False  # its stages may wait while jobs are being forwarded
    provisional: bool = False  # GridJobId will be written again, so an expression with its value will do


class Withdraw(Struct, frozen=True):
    """Take the request back if that is harmless; if it is a patient Save, hurry it."""


class Notice(Struct, frozen=True):
    """Saves to make in turn. They only inform, so one that fails is passed over."""

    saves: tuple[Save, ...]


class Leave(Struct, frozen=True):
    """Let a removed job out of the queue or, if its LeaveJobInQueue is true, save `staying`."""

    staying: Save


Effect = Inspect | Admit | Remote | JudgeExit | Save | Withdraw | Notice | Leave


class Step(Struct, frozen=True):
    job: Job
    effects: tuple[Effect, ...] = ()
    reason: str = ""  # empty if nothing happened that is worth telling
