"""What takes hours, or hundreds of CEs."""

from collections import Counter
from itertools import pairwise

import pytest
from msgspec.structs import replace

from gridmgr.core.endpoints.breaker import FIRST_RAMP, SILENT_AFTER
from gridmgr.model.calls import Advertise, Ping, Poll, PollChanges, RemoteCall, Submit
from gridmgr.model.remote import Phase
from tests.sim.ces import STYLES, BatchCE, CondorCE
from tests.sim.host import CLAIM_NONE, FLAKY
from tests.sim.promises import events
from tests.sim.scenarios import simulated
from tests.sim.seeds import finish


def record_calls(world, kind=RemoteCall):
    made = []
    world.on_call = lambda call: isinstance(call, kind) and made.append((world.loop.now, call))
    return made


def end_runs(ce):
    ce.run_time = 1
    for copy in ce.copies.values():
        ce.move(copy, Phase.COMPLETED)


@simulated
async def test_a_dead_ce_gets_only_probes_ever_more_rarely_and_then_a_ramp(world):
    ce = world.add_ce(CondorCE)
    ce.up = False
    made = record_calls(world)
    jobs = world.submit(ce, 150)
    await world.loop.sleep(3000)
    assert {type(call) for _, call in made} == {Ping}
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(made)]
    ceiling = world.settings.resource_probe_interval
    assert gaps[0] < 2 and all(0.7 * ceiling <= gap <= ceiling + 1 for gap in gaps[-3:])
    assert len(set(map(round, gaps[-3:]))) > 1, "it has no jitter"
    assert all(world.ad(job).has("GridResourceUnavailableTime") for job in jobs)

    ce.up = True
    await finish(world)
    sizes = [len(call.parcels) for _, call in made if isinstance(call, Submit)]
    assert sizes[0] == FIRST_RAMP < max(sizes) and sum(sizes) == len(jobs)
    assert all(events(job) == [26, 25, 27, 1, 5] for job in jobs)
    assert not any(world.ad(job).has("GridResourceUnavailableTime") for job in jobs)


@simulated
async def test_a_hung_ce_has_one_probe_at_a_time_and_slows_no_other(world):
    hung, healthy = world.add_ce(CondorCE), world.add_ce(CondorCE)
    hung.hung = True
    world.submit(hung, 50)
    for _ in range(20):
        await world.loop.sleep(30)
        (job,) = world.submit(healthy)
        await world.until(lambda job=job: world.promises.has_ended(job), "it ends", job, patience=20)
        calls = [worker.current for worker in world.host.lent]
        assert [call for call in calls if getattr(call, "resource", None) == hung.resource] in (
            [],
            [Ping(hung.resource)],
        )
    hung.hung = False
    await finish(world)
    assert len(hung.copies) == 50


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("kind", STYLES)
@simulated
async def test_a_long_silence_is_logged_as_unknown_status_once(world, kind, crashes):
    ce = world.add_ce(kind)
    ce.run_time = 1e9
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    ce.up = False
    await world.loop.sleep(SILENT_AFTER - 100)
    assert events(job) == [27, 1, 26]
    await world.until(lambda: 29 in events(job), "its status is unknown", job)
    assert world.ad(job).is_true("CurrentStatusUnknown")
    if crashes:
        world.crash()
        world.start()
        await world.loop.sleep(2 * SILENT_AFTER)
    ce.up = True
    end_runs(ce)
    await finish(world)
    assert events(job) == [27, 1, 26, 29, 25, 30, 5]
    assert not world.ad(job).is_true("CurrentStatusUnknown")


@simulated
async def test_a_clock_that_is_set_back_does_not_speed_up_the_probes(world):
    ce = world.add_ce(CondorCE)
    ce.up = False
    world.submit(ce)
    await world.loop.sleep(10)
    world.core.runtime.now = lambda: world.clock() - 3600
    made = record_calls(world)
    await world.loop.sleep(20)
    assert 0 < len(made) < 30


@simulated
async def test_a_poll_that_waits_for_a_dead_ce_goes_with_the_last_job(world):
    def fail_each_query(call):
        ce.up = isinstance(call, Ping) and not gone

    ce, gone = world.add_ce(CondorCE), False
    ce.run_time = 1e9
    (job,) = world.submit(ce)
    await world.until(lambda: 1 in events(job), "it runs", job)
    (endpoint,) = world.core.roster.endpoints
    world.on_call = fail_each_query
    await world.until(lambda: endpoint.poller._lane.waiting, "a poll waits for the CE")
    gone = True
    world.claim = CLAIM_NONE
    world.core.reload(world.settings)
    await world.until(lambda: not endpoint.tasks, "it is handed back", job)
    assert not endpoint.poller._lane.waiting, "its lane would spin: an unused endpoint is not probed"


@simulated
async def test_a_full_ce_holds_nothing_however_long_it_takes(world):
    ce = world.add_ce(CondorCE)
    ce.full = True
    (job,) = world.submit(ce)
    await world.loop.sleep(1000)
    ce.full, job.defect = False, ("submit", FLAKY)
    await finish(world)
    assert events(job) == [27, 1, 5]


@simulated
async def test_an_empty_endpoint_is_retired_with_its_grid_ad_and_made_again(world):
    ce = world.add_ce(CondorCE)
    made = record_calls(world, Advertise)
    world.submit(ce)
    await world.until(lambda: made, "it is advertised")
    (first,) = world.core.roster.endpoints
    await world.until(lambda: not list(world.core.roster.endpoints), "it is retired")
    assert world.loop.now >= world.settings.empty_resource_delay
    await world.until(lambda: made[-1][1].invalidate, "its ad is withdrawn", patience=10)

    made = record_calls(world)
    await world.loop.sleep(600)
    assert not made
    (job,) = world.submit(ce)
    await finish(world)
    (second,) = world.core.roster.endpoints
    assert second is not first and events(job) == [27, 1, 5]


@simulated
async def test_200_endpoints_of_20_users_have_workers_only_while_they_have_work(world):
    ces = [world.add_ce(CondorCE if number % 2 else BatchCE) for number in range(10)]
    for ce in ces:
        ce.run_time = 1e9
    jobs = [job for user in range(20) for ce in ces for job in world.submit(ce, user=f"vo{user:02}")]
    await world.until(lambda: all(1 in events(job) for job in jobs), "all run")
    assert len(list(world.core.roster.endpoints)) == 200

    await world.loop.sleep(200)
    made, borrowed = record_calls(world), []
    for _ in range(120):
        await world.loop.sleep(1)
        borrowed.append(len(world.host.lent))
    assert set(Counter(call.handles[0].job for _, call in made if type(call) is Poll).values()) <= {1, 2}
    assert 200 <= len(made) <= 400, "a quiet CE is polled once a probe interval"
    assert sum(borrowed) / len(borrowed) < 5

    for ce in ces:
        end_runs(ce)
    await finish(world)
    await world.until(
        lambda: not list(world.core.roster.endpoints) and not world.host.lent, "all are retired"
    )
    assert all(events(job) == [27, 1, 5] for job in jobs)


@simulated
async def test_a_steady_trickle_is_sent_in_batches_and_polled_for_ever_less(world):
    ce = world.add_ce(CondorCE)
    ce.wait_time = 1e9
    made = record_calls(world)
    for _ in range(200):
        world.submit(ce)
        await world.loop.sleep(0.5)
    await world.loop.sleep(5)
    sizes = [len(call.parcels) for _, call in made if isinstance(call, Submit)]
    assert sizes[:3] == [1, 1, 1] and sum(sizes) == 200 and len(sizes) < 60
    assert 10 < sum(isinstance(call, PollChanges) for _, call in made) < 60


@simulated
async def test_a_ce_that_lists_every_job_gets_only_the_regular_polls_during_a_burst(world):
    ce = world.add_ce(BatchCE, batch_size=25)
    ce.wait_time = 1e9
    world.latency = lambda: 3
    made = record_calls(world)
    world.submit(ce, 900)
    await world.until(lambda: len(ce.copies) == 900, "the burst is sent")
    sent = [at for at, call in made if isinstance(call, Submit)]
    polled = [at for at, call in made if isinstance(call, Poll) and at < sent[-1]]
    interval = world.settings.job_probe_interval(ce.kind)
    gaps = [later - earlier for earlier, later in pairwise([sent[0], *polled])]
    assert gaps and all(interval <= gap < 1.5 * interval for gap in gaps)


@simulated
async def test_quiet_polls_slow_down_where_each_jobs_status_is_costly(world):
    ce = world.add_ce(BatchCE)
    ce.resource = replace(ce.resource, poll_seconds_per_job=2)
    ce.wait_time = 1e9
    world.submit(ce, 100)
    await world.loop.sleep(1000)
    made = record_calls(world, Poll)
    await world.loop.sleep(1000)
    assert {round(later - earlier) for (earlier, _), (later, _) in pairwise(made)} == {200}
