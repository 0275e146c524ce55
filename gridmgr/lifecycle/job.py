"""What the lifecycle knows about one job."""

from enum import Enum, StrEnum, auto

from msgspec import Struct

from gridmgr.model.ads import Ad, JobStatus
from gridmgr.model.failures import Cause, Failure
from gridmgr.model.remote import RemoteStatus, Route


class State(StrEnum):
    """Each state but the first and the last waits for one thing, which its value describes."""

    GM_START = "choosing its next step"
    GM_INIT = "having its ad and credential checked"
    GM_UNSUBMITTED = "waiting for its turn to be sent"
    GM_SAVE_SANDBOX_ID = "saving its intent to submit"
    GM_SUBMIT = "being submitted to the CE"
    GM_SUBMIT_SAVE = "saving its remote id"
    GM_STAGE_IN = "sending its input"
    GM_STATUS_SAVE = "saving its remote status"
    GM_SUBMITTED = "at the CE"
    GM_RECOVER_POLL = "asking the CE where its copy stands"
    GM_HOLD_REMOTE_JOB = "stopping its copy for a hold"
    GM_RELEASE_REMOTE_JOB = "releasing its copy"
    GM_STAGE_OUT = "fetching its output"
    GM_EXIT_POLICY = "having its exit policy evaluated"
    GM_DONE_SAVE = "saving its exit"
    GM_DONE_COMMIT = "cleaning up at the CE"
    GM_CANCEL = "cancelling its copy"
    GM_CLEAR_REQUEST = "clearing an earlier attempt from the CE"
    GM_CLEAR_SAVE = "clearing an earlier attempt from its ad"
    GM_HOLD = "being held"
    GM_WAIT = "waiting to try again"
    GM_HAND_BACK = "being handed back to the schedd"
    GM_DELETE = "leaving the queue"
    GM_END = "no longer managed"


class Goal(Enum):
    """What the job's ad asks for."""

    RUN = auto()
    HOLD = auto()
    REMOVE = auto()
    FINISH = auto()
    GONE = auto()  # the job has left the queue, or is the schedd's for good


class Copy(Enum):
    """What may exist at the CE."""

    NONE = auto()
    SPENT = auto()  # of no use: to be cancelled, and never run
    UNSURE = auto()  # has an id, but may be in any phase, or gone
    LIVE = auto()  # as last seen
    FETCHED = auto()  # completed, and its output is in place


class Hold(Struct, frozen=True):
    cause: Cause
    reason: str
    code: int = 0
    subcode: int = 0
    discard: bool = False  # give up the copy, so that a release starts afresh


class Contact(Struct, frozen=True):
    """How the job's CE answers."""

    down: bool = False
    silent: bool = False  # for so long that the copy's status counts as unknown


class Job(Struct, frozen=True, kw_only=True, gc=False):
    state: State = State.GM_START
    goal: Goal = Goal.RUN
    holds: int = 0  # its NumHolds, while it is held
    yielding: bool = False  # another manager is to have it

    inspected: bool = False  # nothing has changed since its last inspection began
    route: Route | None = None
    admitted: bool = False  # it has one of its endpoint's submit slots

    copy: Copy = Copy.NONE
    remote_id: str | None = None
    intent_at: int = 0
    remote: RemoteStatus | None = None
    unsaved: bool = False  # the ad does not show `remote` yet
    caught_up: bool = False  # the logs hold nothing that the ad does not know of
    staged_at: float = 0
    suspended: bool = False  # the copy has been stopped for the current hold

    hold: Hold | None = None  # decided, but not yet in the ad
    failure: Failure | None = None  # the last one, until the job gets on
    tries: int = 0
    retry_at: float = 0
    leave_at: float = 0  # when an ending job stops waiting for the CE

    # Notices run beside the states, so that a silent CE cannot delay them.
    noticing: bool = False
    goal_logged: bool = False
    contact: Contact | None = None
    contact_logged: Contact | None = None
    leaving: bool = False


def new_job(*, inherited: bool, yielding: bool = False) -> Job:
    """`inherited` if a manager was at work on it before, and may have stopped anywhere."""
    return Job(copy=Copy.SPENT, yielding=yielding) if inherited else Job(caught_up=True)


def orphan(route: Route, remote_id: str | None, intent_at: int) -> Job:
    """The copy of a job that has left the queue."""
    return Job(inspected=True, route=route, copy=Copy.SPENT, remote_id=remote_id, intent_at=intent_at)


_GOALS: dict[int, Goal] = {
    JobStatus.HELD: Goal.HOLD,
    JobStatus.REMOVED: Goal.REMOVE,
    JobStatus.COMPLETED: Goal.FINISH,
}


def goal_of(ad: Ad | None) -> Goal:
    if ad is None:
        return Goal.GONE
    goal = _GOALS.get(ad.integer("JobStatus"), Goal.RUN)
    ended = goal is Goal.REMOVE or goal is Goal.FINISH
    return Goal.GONE if ended and ad.string("Managed") == "ScheddDone" else goal
