from contextlib import ExitStack

import anyio
import pytest

from gridmgr.core import throttle
from gridmgr.core.throttle import FEW_JOBS, FREE_PLACES, Throttle
from tests.lab.waiting import PATIENCE

MANY = FEW_JOBS + 1


@pytest.fixture(autouse=True)
def never_stuck(monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_TURN", 3600)
    monkeypatch.setattr(throttle, "COUNTS_FOR", 3600)


def fill(gate, batches):
    stack = ExitStack()
    for _ in range(batches):
        stack.enter_context(gate.counting("alice"))
    return stack


async def test_a_busy_host_makes_further_batches_wait_until_one_ends():
    gate = Throttle(lambda: True)
    with fill(gate, FREE_PLACES - 1):
        async with anyio.create_task_group() as group:
            with fill(gate, 1):
                group.start_soon(gate.wait, "alice", MANY)
                await anyio.wait_all_tasks_blocked()
                assert gate._line.locked()
        assert not gate._line.locked()


@pytest.mark.parametrize(
    ("busy", "user", "jobs", "expired", "expected"),
    [
        (True, "alice", MANY, None, True),
        (False, "alice", MANY, None, False),
        (True, "bob", MANY, None, False),
        (True, "alice", FEW_JOBS, None, False),
        (True, "alice", MANY, "COUNTS_FOR", False),
    ],
)
async def test_idle_processors_another_user_a_few_jobs_and_stuck_batches_pass(
    monkeypatch, busy, user, jobs, expired, expected
):
    if expired:
        monkeypatch.setattr(throttle, expired, 0)
    gate = Throttle(lambda: busy)
    with fill(gate, FREE_PLACES):
        async with anyio.create_task_group() as group:
            group.start_soon(gate.wait, user, jobs)
            await anyio.wait_all_tasks_blocked()
            assert gate._line.locked() == expected
            group.cancel_scope.cancel()


async def test_batches_that_never_wait_cannot_starve_one_that_does(monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_TURN", 0.5)
    gate = Throttle(lambda: True)

    async def send_small_batches():
        while True:
            with gate.counting("alice"):
                await anyio.lowlevel.checkpoint()

    with fill(gate, FREE_PLACES), anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as group:
            group.start_soon(send_small_batches)
            await gate.wait("alice", MANY)
            group.cancel_scope.cancel()


async def test_a_user_stops_waiting_when_their_last_batch_ends():
    gate = Throttle(lambda: True)
    with fill(gate, FREE_PLACES), anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as group:
            with gate.counting("bob"):
                group.start_soon(gate.wait, "bob", MANY)
                await anyio.wait_all_tasks_blocked()
                assert gate._line.locked()
