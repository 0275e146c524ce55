"""Verdicts: their order, codes and words. tests/e2e/test_policy.py compares some with stock's."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmgr.model.calls import Action, Judge, Verdict
from gridmgr.workers.policy import judge
from tests.workers.jobs import configured, packed

HOLD, REMOVE, COMPLETE, REQUEUE = Action.HOLD, Action.REMOVE, Action.COMPLETE, Action.REQUEUE
BEGAN = int(time.time()) - 100_000
RUNNING = {"JobStatus": 2, "ShadowBday": BEGAN, "JobCurrentStartExecutingDate": BEGAN}
EXITED = RUNNING | {"ExitBySignal": "false", "ExitCode": 1}
SYSTEM = {"SYSTEM_PERIODIC_HOLD": "SystemHold", "SYSTEM_PERIODIC_REMOVE": "SystemRemove"}


def verdict(attributes, at_exit=False, **knobs):
    with configured(knobs):
        return judge(Judge([packed(attributes)], at_exit), None)[0]


def said(kind, name, expression, outcome="TRUE"):
    return f"The {kind} {name} expression '{expression}' evaluated to {outcome}"


def own(name, outcome="TRUE", expression="true"):
    return said("job attribute", name, expression, outcome)


def system(name, expression):
    return said("system macro", f"SYSTEM_PERIODIC_{name}", expression)


ORDER = [
    ("AllowedJobDuration", 90061, HOLD, "The job exceeded allowed job duration of 1+01:01:01", 46),
    ("AllowedExecuteDuration", 65, HOLD, "The job exceeded allowed execute duration of 01:05", 47),
    ("PeriodicHold", "true", HOLD, own("PeriodicHold"), 3),
    ("SystemHold", "true", HOLD, system("HOLD", "SystemHold"), 26),
    ("PeriodicRemove", "true", REMOVE, own("PeriodicRemove"), 3),
    ("SystemRemove", "true", REMOVE, system("REMOVE", "SystemRemove"), 26),
    ("OnExitHold", "true", HOLD, own("OnExitHold"), 3),
    ("OnExitRemove", "false", REQUEUE, own("OnExitRemove", "FALSE", "false"), 0),
]


@pytest.mark.parametrize("first", range(len(ORDER)), ids=[row[0] for row in ORDER])
def test_the_first_match_wins(first):
    job = EXITED | {name: raw for name, raw, *_ in ORDER[first:]}
    name, _, *expected = ORDER[first]
    assert verdict(job, **SYSTEM) == (Verdict() if name.startswith("OnExit") else Verdict(*expected))
    assert verdict(job, True, **SYSTEM) == (Verdict(COMPLETE) if REMOVE in expected else Verdict(*expected))


@pytest.mark.parametrize("raw", ["false", "undefined", "Absent > 1", '"yes"', "1/0", "0.5", "1 +"])
def test_what_is_not_a_true_number_does_not_fire(raw):
    job = EXITED | dict.fromkeys(("PeriodicHold", "PeriodicRemove", "OnExitHold", "SystemHold"), raw)
    assert verdict(job, **SYSTEM) == Verdict()
    assert verdict(job, True, **SYSTEM) == Verdict(COMPLETE)


def test_an_undefined_exit_expression_lets_the_job_complete():
    assert verdict(EXITED | {"OnExitRemove": "Absent"}, True) == Verdict(COMPLETE)


def test_a_missing_exit_status_counts_as_zero():
    assert verdict(RUNNING | {"OnExitHold": "ExitCode =!= 0 || ExitBySignal"}, True) == Verdict(COMPLETE)


def test_a_job_gives_its_own_reason_and_subcode():
    words = {"OnExitHoldReason": 'strcat("exit ", ExitCode)', "OnExitHoldSubCode": "50 + 5"}
    assert verdict(EXITED | {"OnExitHold": "ExitCode =!= 0"} | words, True) == Verdict(HOLD, "exit 1", 3, 55)


def test_named_system_rules_come_in_their_order_and_before_the_plain_one():
    knobs = {"": "true", "_NAMES": "disk, Memory", "_DISK": "Disk > 1", "_MEMORY": "Memory > 1"}
    knobs |= {"_MEMORY_REASON": 'strcat(Memory, " MB")', "_MEMORY_SUBCODE": 34}
    knobs = {f"SYSTEM_PERIODIC_HOLD{suffix}": value for suffix, value in knobs.items()}
    assert verdict(RUNNING | {"Disk": 2, "Memory": 2}, **knobs).reason == system("HOLD", "Disk > 1")
    assert verdict(RUNNING | {"Memory": 2}, **knobs) == Verdict(HOLD, "2 MB", 26, 34)
    assert verdict(RUNNING, **knobs).reason == system("HOLD", "true")


@pytest.mark.parametrize(
    "clock", ["RemoteWallClockTime - 50000", "time() - ShadowBday", "CurrentTime - ShadowBday"]
)
def test_expressions_see_the_current_run(clock):
    job = RUNNING | {"RemoteWallClockTime": 50000.0}
    assert verdict(job | {"PeriodicHold": f"{clock} >= 100000"}).action is HOLD
    assert verdict(job | {"PeriodicHold": f"{clock} >= 140000"}) == Verdict()


@pytest.mark.parametrize(
    "job",
    [
        {"JobStatus": 1, "AllowedJobDuration": 1},
        {"AllowedJobDuration": 200_000, "AllowedExecuteDuration": 200_000},
        {"AllowedExecuteDuration": 1, "JobCurrentStartExecutingDate": BEGAN - 1},
        {"AllowedExecuteDuration": 50_000, "TransferOutFinished": BEGAN + 90_000},
    ],
    ids=["idle", "in time", "an earlier run", "checkpointed"],
)
def test_durations_count_only_the_current_run(job):
    assert verdict(RUNNING | job) == Verdict()


def test_an_expired_lease_removes_the_job():
    assert verdict(RUNNING | {"TimerRemove": BEGAN}) == Verdict(REMOVE, "Job lease expired")
    assert verdict(RUNNING | {"TimerRemove": 2 * BEGAN}) == Verdict()


def test_a_held_job_is_removed_unless_the_schedd_is_to_release_it():
    held = {"JobStatus": 5, "HoldReasonCode": 3, "PeriodicHold": "true", "PeriodicRemove": "true"}
    assert verdict(held).action is REMOVE
    assert verdict(held | {"PeriodicRelease": "true"}) == Verdict()
    assert verdict(held | {"PeriodicRelease": "true", "HoldReasonCode": 1}).action is REMOVE


def test_policy_leaves_ended_jobs_alone():
    job = {"PeriodicHold": "true", "PeriodicRemove": "true", "LeaveJobInQueue": "JobStatus > 2"}
    assert verdict(job | {"JobStatus": 4}) == Verdict()
    assert verdict(job | {"JobStatus": 3}) == Verdict(leave_in_queue=True)


NAMES = [name for name, *_ in ORDER] + [*EXITED, "TimerRemove", "RemoteWallClockTime", "PeriodicHoldSubCode"]
VALUES = ["true", "2", "-1", "1e400", "9" * 30, '"x"', "{1}", "[a = 1]", "error", "(", 'real("NaN")', *NAMES]


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(NAMES), st.sampled_from(VALUES)), st.booleans())
def test_any_ad_gets_a_verdict_that_the_schedd_can_store(odd, at_exit):
    found = verdict(EXITED | odd, at_exit, **SYSTEM)
    assert bool(found.reason) == (found.action in (HOLD, REMOVE, REQUEUE))
    assert -(2**31) <= found.subcode < 2**31
