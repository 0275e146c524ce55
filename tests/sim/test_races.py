"""Rare orders of events, steered by hand: the seed that shows one changes with the code."""

import pytest

from gridmgr.lifecycle.moves import IllegalMoveError
from gridmgr.model.attributes import PIN
from gridmgr.model.calls import EditQueue, Inspect, Suspend
from gridmgr.model.failures import Cause
from gridmgr.model.remote import Handle, Phase
from tests.sim.ces import STYLES, ArcCE, CondorCE
from tests.sim.faults import Faults
from tests.sim.host import CLAIM_NONE
from tests.sim.promises import events
from tests.sim.scenarios import simulated
from tests.sim.schedd import RUNNING
from tests.sim.seeds import finish


def once(world, matches, action):
    def on_call(call):
        if matches(call):
            world.on_call = lambda call: None
            action()

    world.on_call = on_call


def sets(name, raw):
    return lambda call: type(call) is EditQueue and (name, raw) in [(e.name, e.raw) for e in call.edits]


async def handed_back(world, job):
    await world.until(lambda: not world.ad(job).has(PIN), "it is handed back", job)


@simulated
async def test_a_release_and_a_second_hold_between_two_steps_get_their_event(world):
    ce = world.add_ce(ArcCE)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    once(world, lambda call: type(call) is Suspend, lambda: (world.release(job), world.schedd.hold(job.id)))
    world.schedd.hold(job.id)
    await handed_back(world, job)
    assert events(job) == [27, 1, 12, 13, 12]


@simulated
async def test_a_start_that_is_first_seen_during_a_hold_counts_as_the_first(world):
    ce = world.add_ce(CondorCE)
    (job,) = world.submit(ce)
    await world.until(lambda: 27 in events(job), "it is sent", job)
    world.crash()
    await world.until(lambda: job.copies[0].phase is Phase.COMPLETED, "its copy completes", job)
    assert events(job) == [27]
    world.schedd.hold(job.id)
    world.start()
    await handed_back(world, job)
    once(world, sets("JobStatus", "2"), lambda: (world.crash(), world.start()))
    await finish(world)
    assert events(job) == [27, 12, 13, 1, 5]


@simulated
async def test_a_removal_just_before_a_failed_task_hands_its_job_back_is_logged(world):
    def bug(*_):
        raise IllegalMoveError

    (job,) = world.submit(world.add_ce(CondorCE))
    job.bug, world.promises.expected = bug, (IllegalMoveError,)
    job.excuses.add(Cause.INTERNAL)
    once(world, sets("Managed", '"Schedd"'), lambda: world.schedd.remove(job.id))
    await finish(world)
    assert events(job) == [12, 9]


@simulated
async def test_completions_are_counted_on_when_another_manager_submits_the_next_copy(world):
    def resubmit():
        world.crash()
        world.loop.call_later(1, as_stock)

    def as_stock():
        copy = ce.submit(job, Handle(job.id, "", None), world.ad(job)).remote_id
        world.schedd.write([job.id], {"GridJobId": f'"{copy}"'})
        ce.stage_in(job, Handle(job.id, "", copy), world.ad(job))
        world.start()

    (job,) = world.submit(ce := world.add_ce(CondorCE), OnExitRemove="NumJobCompletions >= 2")
    once(world, lambda _: job.output and not world.ad(job).has("GridJobId"), resubmit)
    await finish(world)
    assert len(job.copies) == world.ad(job).integer("NumJobCompletions") == 2


@simulated
async def test_a_start_that_a_crash_kept_from_the_ad_is_not_logged_again_after_a_wait(world):
    def crash_and_evict():
        world.crash()
        (copy,) = job.copies
        copy.phase, copy.changed = Phase.IDLE, None  # and there it stays
        world.start()

    ce = world.add_ce(ArcCE)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    once(world, sets("JobStatus", "2"), crash_and_evict)
    await world.loop.sleep(30)
    assert events(job) == [27, 1] and world.ad(job).string("GridJobStatus") == "IDLE"
    ce.move(job.copies[0], Phase.COMPLETED)
    await finish(world)
    assert events(job) == [27, 1, 5]


@simulated
async def test_a_hand_back_whose_reply_is_lost_leaves_the_next_managers_claim_alone(world):
    def lose_reply():
        for worker in world.host.lent:
            worker.mute = type(worker.current) is EditQueue

    ce = world.add_ce(CondorCE)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    once(world, sets("Managed", '"Schedd"'), lose_reply)
    world.claim = CLAIM_NONE
    world.core.reload(world.settings)
    world.stock.start()
    await world.until(lambda: not world.core.roster.tasks, "its task ends", job)
    assert job.id in world.stock.jobs and world.schedd.is_managed(job.id)


@simulated
async def test_a_task_that_fails_as_it_hands_its_job_back_leaves_the_job_alone(world):
    ce = world.add_ce(CondorCE)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    (faults := Faults(world)).stop()
    once(world, sets("Managed", '"Schedd"'), lambda: faults.raise_in_lifecycle(job))
    world.claim = CLAIM_NONE
    world.core.reload(world.settings)
    await world.until(lambda: Cause.INTERNAL in job.excuses and job.bug is None, "its task fails", job)
    calls = []
    world.on_call = calls.append
    await world.until(lambda: not world.core.roster.tasks, "its task ends", job)
    assert not [call for call in calls if isinstance(call, Inspect | EditQueue)]


@pytest.mark.parametrize("style", STYLES)
@simulated
async def test_a_start_after_a_004_that_a_crash_kept_from_the_ad_is_logged_if_counted(world, style):
    def crash_and_restart():
        world.crash()
        ce.move(copy, Phase.RUNNING)
        world.start()

    ce = world.add_ce(style)
    ce.run_time = 1e6
    (job,) = world.submit(ce)
    await world.until(lambda: world.schedd.status(job.id) == RUNNING, "it runs", job)
    (copy,) = job.copies
    once(world, sets("JobStatus", "1"), crash_and_restart)
    ce.wait_time = 1e6
    ce.move(copy, Phase.IDLE)
    world.loop.call_later(30, ce.move, copy, Phase.COMPLETED)
    await finish(world)
    assert events(job) == ([27, 1, 4, 1, 5] if ce.counts_starts else [27, 1, 4, 5])
