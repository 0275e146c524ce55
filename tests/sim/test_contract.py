"""The same tests on the fake schedd and on a real one, through the production editor and mirror."""

import asyncio
from functools import cache
from unittest.mock import Mock

import htcondor2
import pytest

from gridmgr.core.queue.log_file import QueueLogFile
from gridmgr.core.queue.mirror import Mirror
from gridmgr.model.calls import DropRemoved, Edit, EditQueue
from gridmgr.model.failures import FailedError, Severity
from gridmgr.workers import queue
from tests.lab.pool import Pool
from tests.lab.waiting import wait_until
from tests.sim.loop import VirtualLoop
from tests.sim.schedd import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SWEEP_DELAY, QueueLog, Schedd
from tests.sim.world import Bindings

EXTERNAL, DONE = '"External"', '"ScheddDone"'
DESCRIPTION = """
universe = grid
grid_resource = condor nowhere nowhere
executable = /bin/true
log = job.log
{}
queue {}
"""


class Either:
    def __init__(self, log):
        self._mirror = Mirror(log, lambda job, ad: None)

    def ad(self, job):
        asyncio.run(self._mirror.sync())
        return self._mirror.get(job)

    def status(self, job):
        return (ad := self.ad(job)) and ad.integer("JobStatus")

    def edit(self, jobs, **attrs):
        return queue.edit_queue(EditQueue([Edit(jobs, name, str(raw)) for name, raw in attrs.items()]), None)

    def settle(self):
        """Wait until the schedd has acted on all that it was told, and has swept its queue since."""
        (marker,) = self.submit(1)
        self.edit([marker], JobStatus=COMPLETED, Managed=DONE)
        self.wait(lambda: not self.ad(marker))


class Fake(Either):
    def __init__(self):
        self._loop, self._events = VirtualLoop(), []
        world = Mock(loop=self._loop, clock=lambda: 1, event=lambda *event: self._events.append(event))
        self.bindings = schedd = Schedd(world)
        self.hold, self.release, self.remove = schedd.hold, schedd.release, schedd.remove
        self.kill, self.start = schedd.kill, schedd.start
        super().__init__(QueueLog(schedd, self._loop))

    def submit(self, count, **attrs):
        return self.bindings.submit(count, attrs)

    def events(self, job):
        return [number for about, number in self._events if about == job]

    def history(self, job, name):
        return self.bindings.history[job].string(name)

    def wait(self, condition):
        async def pause():
            await self._loop.sleep(SWEEP_DELAY + 1)

        self._loop.run(pause())
        assert condition()


class Real(Either):
    def __init__(self, pool):
        self._pool, self._jobs = pool, {}
        self.kill, self.start = pool.kill_schedd, pool.start_schedd
        self.bindings = pool.schedd
        super().__init__(QueueLogFile(str(pool.dir / "spool/job_queue.log")))

    def submit(self, count, **attrs):
        extra = "\n".join(f"+{name} = {raw}" for name, raw in attrs.items())
        jobs = {job.id: job for job in self._pool.submit(DESCRIPTION.format(extra, count))}
        self._jobs |= jobs
        return list(jobs)

    def _act(self, tool, job):
        return self._pool.run(tool, job, user="alice", check=False).returncode == 0

    def hold(self, job):
        return self._act("condor_hold", job)

    def release(self, job):
        return self._act("condor_release", job)

    def remove(self, job):
        return self._act("condor_rm", job)

    def events(self, job):
        return [number for number in self._jobs[job].events() if number]

    def history(self, job, name):
        return self._jobs[job].ad()[name]

    def wait(self, condition):
        wait_until(condition, "the schedd acts")


@pytest.fixture(scope="module")
def pool(lab):
    with Pool("contract", {"GRIDMANAGER": "/bin/true", "PERIODIC_EXPR_INTERVAL": 1}) as pool:
        yield pool


@pytest.fixture(params=["fake", "real"])
def schedd(request, monkeypatch):
    schedd = Fake() if request.param == "fake" else Real(request.getfixturevalue("pool"))
    monkeypatch.setattr(queue, "_location", cache(lambda: "here"))
    monkeypatch.setattr(queue, "htcondor2", Bindings(Schedd=lambda _: schedd.bindings))
    return schedd


def test_only_the_hold_of_an_unmanaged_job_is_logged_and_a_release_makes_it_idle(schedd):
    free, managed = jobs = schedd.submit(2)
    schedd.edit([managed], Managed=EXTERNAL, JobStatus=RUNNING)
    assert all(map(schedd.hold, jobs))
    schedd.settle()
    assert [schedd.ad(job).integer("HoldReasonCode") for job in jobs] == [1, 1]
    assert all(map(schedd.release, jobs))
    schedd.settle()
    assert (schedd.events(free), schedd.events(managed)) == ([12, 13], [13])
    assert schedd.status(managed) == IDLE and schedd.ad(managed).raw("Managed") == EXTERNAL
    assert not schedd.ad(managed).has("HoldReason") and schedd.ad(managed).has("ReleaseReason")


def test_each_hold_is_counted_whoever_makes_it(schedd):
    (job,) = schedd.submit(1, Managed=EXTERNAL)
    assert schedd.hold(job) and schedd.release(job)
    schedd.edit([job], HoldReasonCode=0)
    assert schedd.ad(job).integer("NumHolds") == 2
    schedd.edit([job], JobStatus=HELD)
    assert schedd.ad(job).integer("NumHolds") == 2


def test_a_removal_waits_for_a_manager_only_if_the_job_has_one_or_has_a_copy(schedd):
    free, managed, copied = jobs = schedd.submit(3)
    jobs += schedd.submit(1, LeaveJobInQueue="true")
    schedd.edit([managed], Managed=EXTERNAL)
    schedd.edit([copied], Managed='"Schedd"', GridJobId='"condor a b 1.0"')
    assert all(map(schedd.remove, jobs))
    schedd.settle()
    assert [schedd.status(job) for job in jobs] == [None, REMOVED, REMOVED, REMOVED]
    assert [schedd.events(job) for job in jobs] == [[9], [], [], [9]]

    for _ in range(2):
        queue.drop_removed(DropRemoved([free, managed, copied]), None)
    schedd.settle()
    assert [(schedd.ad(job), schedd.events(job)) for job in (managed, copied)] == [(None, [9])] * 2
    assert "condor_rm" in schedd.history(managed, "RemoveReason")


def test_the_sweep_takes_ended_jobs_that_no_manager_has_and_logs_nothing(schedd):
    done, managed, _ = jobs = schedd.submit(2) + schedd.submit(1, LeaveJobInQueue="true")
    schedd.edit(jobs, Managed=EXTERNAL, JobStatus=COMPLETED)
    assert not schedd.hold(managed)
    schedd.edit([done, jobs[2]], Managed=DONE)
    schedd.settle()
    assert [schedd.status(job) for job in jobs] == [None, COMPLETED, COMPLETED]
    assert [schedd.events(job) for job in jobs] == [[]] * 3


def test_an_edit_spares_holds_and_removals_and_only_a_vanished_job_is_refused(schedd):
    _, held, removed, gone = jobs = schedd.submit(4)
    schedd.edit(jobs[:3], Managed=EXTERNAL)
    assert schedd.hold(held) and schedd.remove(removed) and schedd.remove(gone)
    schedd.wait(lambda: not schedd.ad(gone))
    with pytest.raises(htcondor2.HTCondorException):
        schedd.bindings.edit(jobs, "Colour", "1")
    assert not any(schedd.ad(job).has("Colour") for job in jobs[:3])
    assert list(schedd.edit(jobs, Colour=2, JobStatus=RUNNING)) == [gone]
    assert [schedd.status(job) for job in jobs] == [RUNNING, HELD, REMOVED, None]
    assert [schedd.ad(job).integer("Colour") for job in jobs[:3]] == [2, 2, 2]
    assert schedd.edit([held], JobStatus=RUNNING) == {}


def test_a_durable_edit_shows_those_before_it_and_a_kill_loses_only_the_latest_of_the_others(schedd):
    """The fake takes NonDurable at its word. The real bindings commit durably in spite of it."""
    (job,) = schedd.submit(1, Managed=EXTERNAL)
    schedd.bindings.edit([job], "First", "1", htcondor2.TransactionFlag.NonDurable)
    schedd.bindings.edit([job], "Second", "2")
    ad = schedd.ad(job)
    assert ad.has("First") and ad.has("Second")

    for name in ("Third", "Fourth"):
        schedd.bindings.edit([job], name, "3", htcondor2.TransactionFlag.NonDurable)
    schedd.kill()
    with pytest.raises(FailedError) as caught:
        schedd.edit([job], Fifth=5)
    assert caught.value.failure.severity is Severity.OUTAGE
    schedd.start()
    assert schedd.ad(job) is ad and ad.has("First") and ad.has("Second") and not ad.has("Fifth")
    assert ad.has("Third") or not ad.has("Fourth")
