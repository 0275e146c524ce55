"""The job's and the system's policy expressions, in the stock manager's order and words."""

import time
from typing import NamedTuple

from gridmgr.model.ads import Ad, JobStatus, words
from gridmgr.model.calls import Action, Judge, Verdict
from gridmgr.workers import knobs
from gridmgr.workers.context import Context
from gridmgr.workers.expressions import attribute, evaluate, integer, string, tidy, whole

# HoldReasonCode
JOB_POLICY = 3
JOB_POLICY_UNDEFINED = 5
SYSTEM_POLICY = 26
JOB_DURATION = 46
EXECUTE_DURATION = 47

_HELD_BY_USER = 1
_NOTHING = Verdict()


class _Rule(NamedTuple):
    """One SYSTEM_PERIODIC_* expression, with those for its reason and subcode."""

    knob: str
    test: str
    reason: str
    subcode: str


class _System(NamedTuple):
    hold: list[_Rule]
    release: list[_Rule]
    remove: list[_Rule]


def judge(call: Judge, context: Context) -> list[Verdict]:
    system = _System(*(_rules(f"SYSTEM_PERIODIC_{name}") for name in ("HOLD", "RELEASE", "REMOVE")))
    now = int(time.time())
    return [_judge(packed.unpack(), system, now, call.at_exit) for packed in call.ads]


def _judge(ad: Ad, system: _System, now: int, at_exit: bool) -> Verdict:
    status = ad.integer("JobStatus")
    if status == JobStatus.REMOVED:
        return Verdict(leave_in_queue=bool(integer(ad, "LeaveJobInQueue")))
    _count_current_run(ad, now)
    if at_exit:
        return _at_exit(ad, status, system, now)
    if status == JobStatus.COMPLETED:  # it stays completed, whatever its PeriodicRemove says
        return _NOTHING
    if status == JobStatus.HELD:
        return _lease(ad, now) or _while_held(ad, system) or _NOTHING
    # A grid job cannot be vacated, but the match silences the job's later expressions. Not the system's.
    vacating = status == JobStatus.RUNNING and bool(integer(ad, "PeriodicVacate"))
    return _lease(ad, now) or _periodic(ad, status, system, now, own=not vacating) or _NOTHING


def _at_exit(ad: Ad, status: int, system: _System, now: int) -> Verdict:
    if integer(ad, "ExitCode") is None and integer(ad, "ExitSignal") is None:
        ad.set("ExitBySignal", "false")
        ad.set("ExitCode", "0")
    verdict = _periodic(ad, status, system, now, own=True) or _own(ad, "OnExitHold", Action.HOLD)
    if verdict:  # for a job that has exited, to leave the queue is to complete
        return verdict if verdict.action is Action.HOLD else Verdict(Action.COMPLETE)
    if integer(ad, "OnExitRemove") == 0:
        return Verdict(Action.REQUEUE, _own_reason(ad, "OnExitRemove", "FALSE"))
    return Verdict(Action.COMPLETE)


def _periodic(ad: Ad, status: int, system: _System, now: int, *, own: bool) -> Verdict | None:
    if status == JobStatus.RUNNING and (verdict := _durations(ad, now)):
        return verdict
    if ad.raw("TimerRemove") is not None and integer(ad, "TimerRemove") is None:
        return Verdict(Action.HOLD, _own_reason(ad, "TimerRemove", "UNDEFINED"), JOB_POLICY_UNDEFINED)
    verdict = _lease(ad, now)
    if not verdict and status not in (JobStatus.HELD, JobStatus.COMPLETED):
        verdict = _first(ad, "PeriodicHold" if own else "", system.hold, Action.HOLD)
    return verdict or _first(ad, "PeriodicRemove" if own else "", system.remove, Action.REMOVE)


def _while_held(ad: Ad, system: _System) -> Verdict | None:
    """A release comes before a removal, and is the schedd's to make."""
    if integer(ad, "HoldReasonCode") != _HELD_BY_USER:
        limit = knobs.number("SYSTEM_MAX_RELEASES", -1)
        allowed = limit == -1 or (integer(ad, "NumHolds") or 0) < limit
        if allowed and _first(ad, "PeriodicRelease", system.release, Action.NONE):
            return None
    return _first(ad, "PeriodicRemove", system.remove, Action.REMOVE)


def _count_current_run(ad: Ad, now: int) -> None:
    earlier = attribute(ad, "RemoteWallClockTime")
    began = integer(ad, "ShadowBday")
    total = (0 if whole(earlier) is None else earlier) + (now - began if began else 0)
    ad.set("RemoteWallClockTime", repr(float(total)))


def _lease(ad: Ad, now: int) -> Verdict | None:
    expires = integer(ad, "TimerRemove")
    return (
        Verdict(Action.REMOVE, "Job lease expired") if expires is not None and 0 <= expires <= now else None
    )


def _durations(ad: Ad, now: int) -> Verdict | None:
    began = integer(ad, "ShadowBday")
    if began is None:
        return None
    allowed = integer(ad, "AllowedJobDuration")
    if allowed is not None and now - began >= allowed:
        return _exceeded("job", allowed, JOB_DURATION)
    allowed = integer(ad, "AllowedExecuteDuration")
    executing = integer(ad, "JobCurrentStartExecutingDate")
    if allowed is None or executing is None or executing < began:  # that date is from an earlier run
        return None
    last_checkpoint = integer(ad, "TransferOutFinished") or 0
    if now - max(executing, last_checkpoint) > allowed:
        return _exceeded("execute", allowed, EXECUTE_DURATION)
    return None


def _exceeded(kind: str, seconds: int, code: int) -> Verdict:
    full = f"{seconds // 86400}+{time.strftime('%H:%M:%S', time.gmtime(seconds % 86400))}"
    span = full.lstrip("0+").removeprefix(":") if seconds >= 0 else "[?????]"
    return Verdict(Action.HOLD, f"The job exceeded allowed {kind} duration of {span}", code)


def _first(ad: Ad, name: str, rules: list[_Rule], action: Action) -> Verdict | None:
    """The verdict of the job's own expression, or else of the first rule that is true."""
    if verdict := _own(ad, name, action):
        return verdict
    for rule in rules:
        if whole(evaluate(rule.test, ad)):
            reason = evaluate(rule.reason, ad) if rule.reason else None
            if not reason or not isinstance(reason, str):
                reason = f"The system macro {rule.knob} expression '{rule.test}' evaluated to TRUE"
            subcode = whole(evaluate(rule.subcode, ad)) if rule.subcode else 0
            return Verdict(action, reason, SYSTEM_POLICY, _int32(subcode))
    return None


def _own(ad: Ad, name: str, action: Action) -> Verdict | None:
    if not integer(ad, name):
        return None
    reason = string(ad, f"{name}Reason") or _own_reason(ad, name, "TRUE")
    return Verdict(action, reason, JOB_POLICY, _int32(integer(ad, f"{name}SubCode")))


def _own_reason(ad: Ad, name: str, outcome: str) -> str:
    return f"The job attribute {name} expression '{tidy(ad.raw(name) or '')}' evaluated to {outcome}"


def _int32(number: int | None) -> int:
    return ((number or 0) + 2**31) % 2**32 - 2**31


def _rules(knob: str) -> list[_Rule]:
    """The rules that `_NAMES` lists, and then the one without a name."""
    tags = dict.fromkeys(words(knobs.text(f"{knob}_NAMES").upper()))
    names = [f"{knob}_{tag}" for tag in tags if tag != "NAMES"] + [knob]
    return [
        _Rule(knob, test, knobs.text(f"{name}_REASON"), knobs.text(f"{name}_SUBCODE"))
        for name in names
        if (test := knobs.text(name))
    ]
