"""What can go wrong, and what each kind of trouble means for a job."""

from enum import StrEnum

from msgspec import Struct


class Severity(StrEnum):
    OUTAGE = "outage"  # the whole endpoint is unusable: nothing is held, and it is probed until it is back
    BUSY = "busy"  # the CE has no room now: tried again for as long as it takes
    RETRY = "retry"  # may pass: tried again a few times, then held
    FINAL = "final"  # held now


class Cause(StrEnum):
    """Why something failed, for programs. A held job carries it as `GridmgrHoldCause`."""

    BAD_JOB = "bad_job"
    INPUT = "input"
    OUTPUT = "output"
    CREDENTIAL = "credential"  # missing, unreadable or expired
    CREDENTIAL_REFUSED = "credential_refused"
    UNREACHABLE = "unreachable"
    REFUSED = "refused"  # the CE said no to this request
    REMOTE_HOLD = "remote_hold"
    REMOTE_FAILURE = "remote_failure"
    VANISHED = "vanished"
    OTHER_ACCOUNT = "other_account"  # its copy may be running, where the job can no longer reach it
    POLICY = "policy"
    EXIT_POLICY = "exit_policy"
    WORKER = "worker"  # the job kills or hangs its worker
    INTERNAL = "internal"


OF_CREDENTIALS = (Cause.CREDENTIAL, Cause.CREDENTIAL_REFUSED)


class Failure(Struct, frozen=True, tag=True):
    severity: Severity
    cause: Cause
    reason: str  # becomes HoldReason: the stock manager's phrase first, then the detail

    def as_error(self) -> "FailedError":
        return FailedError(self.severity, self.cause, self.reason)


class FailedError(Exception):
    """Carries a failure out of a whole call, or out of one job's part of it."""

    def __init__(self, severity: Severity, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.failure = Failure(severity, cause, reason)


def bad_job(reason: str) -> FailedError:
    return FailedError(Severity.FINAL, Cause.BAD_JOB, reason)


def unreachable(reason: str) -> FailedError:
    return FailedError(Severity.OUTAGE, Cause.UNREACHABLE, reason)


class WorkerLostError(Exception):
    """A worker died, passed its deadline, or answered nonsense. Its call may or may not have acted."""

    def __init__(self, reason: str, *, timed_out: bool = False) -> None:
        super().__init__(reason)
        self.timed_out = timed_out
