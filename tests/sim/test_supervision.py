"""Faults in gridmgr's own code, which real daemons cannot be made to show."""

import pytest

from gridmgr.core import runtime
from gridmgr.core.endpoints.polling import Poller
from gridmgr.core.jobs import task
from gridmgr.core.lanes import STRIKES
from gridmgr.core.upkeep.policy import Policy
from gridmgr.lifecycle.job import Copy, Job
from gridmgr.lifecycle.messages import Wake
from gridmgr.lifecycle.moves import IllegalMoveError
from gridmgr.model.failures import Cause
from tests.sim.ces import ArcCE, CondorCE
from tests.sim.host import KILLS, RAISES
from tests.sim.promises import PlantedError, events
from tests.sim.scenarios import simulated
from tests.sim.schedd import HELD
from tests.sim.seeds import finish


async def only_it_is_held(world, culprit, jobs):
    """Returns its hold reason, once the others have completed."""
    others = [job for job in jobs if job is not culprit]
    await world.until(lambda: all(map(world.promises.has_ended, others)), "the others end")
    await world.until(lambda: world.schedd.status(culprit.id) == HELD, "it is held", culprit)
    await world.until(lambda: not world.schedd.is_managed(culprit.id), "it is handed back", culprit)
    assert all(events(job) == [27, 1, 5] for job in others)
    assert events(culprit).count(12) == 1
    return world.ad(culprit).string("HoldReason")


def raising(times):
    left = iter(range(times))

    def bug(step, job, *rest):
        if job.remote_id and next(left, None) is not None:
            raise PlantedError("boom")
        return step(job, *rest)

    return bug


@simulated
async def test_gm_clear_request_with_no_gahp_holds_only_its_job(world):
    jobs = world.submit(world.add_ce(CondorCE), 5)
    world.promises.expected = (IllegalMoveError,)
    jobs[2].excuses.add(Cause.INTERNAL)
    jobs[2].bug = lambda step, job, event, *rest: step(Job(inspected=True, copy=Copy.SPENT), Wake(), *rest)
    assert "GM_CLEAR_REQUEST with no gahp" in await only_it_is_held(world, jobs[2], jobs)
    world.schedd.remove(jobs[2].id)
    await finish(world)


@simulated
async def test_a_job_whose_task_raises_within_its_budget_still_runs_once(world):
    (job,) = world.submit(world.add_ce(CondorCE))
    job.bug = raising(task.RESTARTS)
    await finish(world)
    assert events(job) == [27, 1, 5]
    assert world.tell().count("its task starts again") == task.RESTARTS


@simulated
async def test_a_job_whose_task_raises_past_its_budget_is_held_alone_and_can_be_released(world):
    jobs = world.submit(world.add_ce(CondorCE), 5)
    jobs[2].excuses.add(Cause.INTERNAL)
    jobs[2].bug = raising(task.RESTARTS + 1)
    assert "PlantedError" in await only_it_is_held(world, jobs[2], jobs)
    await finish(world)


@simulated
async def test_a_job_whose_every_step_raises_can_be_removed_and_leaves_no_copy(world):
    ce = world.add_ce(CondorCE)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    job.bug = lambda *_: raising(1)(None, Job(remote_id="any"))
    world.schedd.remove(job.id)
    await finish(world)
    assert events(job) == [27, 1, 9]


@pytest.mark.parametrize(
    ("method", "kind"),
    [(method, KILLS) for method in ("inspect", "submit", "stage_in", "poll", "stage_out", "judge")]
    + [("submit", RAISES), ("poll", RAISES)],
)
@simulated
async def test_a_job_that_spoils_its_worker_is_found_and_held(world, method, kind):
    jobs = world.submit(world.add_ce(ArcCE), 40)
    jobs[17].defect = method, kind
    assert "the worker failed" in await only_it_is_held(world, jobs[17], jobs)
    assert world.tell().count("a call was lost") <= 2 * (len(jobs).bit_length() + STRIKES)
    await finish(world)


@simulated
async def test_a_vital_service_that_keeps_raising_ends_the_core_after_its_budget(world, monkeypatch):
    async def run(self):
        tries.append(world.loop.now)
        raise PlantedError

    tries = []
    monkeypatch.setattr(Policy, "run", run)
    await world.until(lambda: world.host.dead, "the core ends")
    assert len(tries) == runtime.RESTARTS


@simulated
async def test_an_endpoint_whose_polling_keeps_raising_rests_and_stops_no_other(world, monkeypatch):
    async def poll_once(self, *, sweep, real=Poller._poll_once):
        if self._link.resource == broken.resource and world.loop.now < 100:
            tries.append(world.loop.now)
            raise PlantedError
        await real(self, sweep=sweep)

    tries = []
    monkeypatch.setattr(Poller, "_poll_once", poll_once)
    (stuck,), (healthy,) = (
        world.submit(broken := world.add_ce(CondorCE)),
        world.submit(world.add_ce(CondorCE)),
    )
    await world.until(lambda: world.promises.has_ended(healthy), "the other job ends", patience=30)
    await finish(world)
    assert runtime.RESTARTS <= len(tries) <= 2 * runtime.RESTARTS
    assert events(stuck) == [27, 1, 5]


@simulated
async def test_a_start_just_before_the_schedd_obeys_condor_reconfig_succeeds(world):
    stand_in, world.gridmanager = world.gridmanager, "/usr/sbin/condor_gridmanager"
    (job,) = world.submit(world.add_ce(CondorCE))
    await world.loop.sleep(5)
    assert not world.ad(job).has("GridmgrPin")
    assert not world.host.dead
    world.gridmanager = stand_in
    await finish(world)
    assert events(job) == [27, 1, 5]
