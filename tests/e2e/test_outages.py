"""A CE that refuses, hangs, trickles or restarts holds no job, and stops no other CE."""

import threading
from collections import Counter

import pytest

from tests.lab.job import COMPLETED, RUNNING
from tests.lab.site import Site
from tests.lab.waiting import wait_until

UNAVAILABLE = "GridResourceUnavailableTime =!= undefined"
CONFIG = "GRIDMANAGER_GAHP_CALL_TIMEOUT = 5\nGRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2"


@pytest.fixture(scope="module")
def two_ces(lab):
    with Site(config=CONFIG, ces=2, slots=4) as site:
        yield site


@pytest.fixture
def site(two_ces):
    yield two_ces
    two_ces.remove_all_jobs()


def copies_by_job(ce):
    return Counter(ad["SubmitterGlobalJobId"] for ad in ce.jobs("JobStatus != 3", "SubmitterGlobalJobId"))


def test_a_frozen_ce_stops_no_other_and_gets_each_job_once_after_the_thaw(site):
    frozen, healthy = site.ces
    never_runs = "+remote_requirements = false"
    site.submit(never_runs).wait_until_staged()
    with frozen.frozen():
        jobs = site.submit_many(200, never_runs)
        site.submit(ce=healthy).wait_for(COMPLETED)
        wait_until(lambda: site.local.count(UNAVAILABLE) == 201, "the outage is noted")
    wait_until(
        lambda: site.local.count(f'GridJobStatus == "IDLE" && !({UNAVAILABLE})') == 201, "all are there"
    )
    wait_until(lambda: frozen.count("JobStatus != 3") == 201, "no stray copy is left")
    assert set(copies_by_job(frozen).values()) == {1}
    for job in jobs:
        events = job.events()
        assert events.count(27) == 1 and events.count(26) == events.count(25) >= 1 and 12 not in events


def test_jobs_wait_out_a_ce_that_refuses_connections_and_restarts(site, gate):
    (running,) = gate.submit(site)
    running.wait_for(RUNNING)
    gate.wait_for_start(running)
    site.ce.kill_schedd()
    (waiting,) = gate.submit(site)
    for job in (running, waiting):
        job.wait_for_event(26)
        assert job.ad()["GridResourceUnavailableTime"] > 0
    site.ce.start_schedd()
    gate.open()
    for job in (running, waiting):
        job.wait_until_gone()
        assert job.status() == COMPLETED
        assert [event for event in job.events() if event in (12, 25, 26)] == [26, 25]
        assert not job.pool.history(f"{job.constraint} && {UNAVAILABLE}")


def test_jobs_get_through_a_ce_that_trickles(site, gate):
    gate.open()
    schedd, enough = site.ce.daemon(), threading.Event()

    def trickle():
        while not enough.is_set():
            schedd.suspend()
            enough.wait(0.5)
            schedd.resume()
            enough.wait(0.02)

    throttle = threading.Thread(target=trickle)
    throttle.start()
    try:
        jobs = gate.submit(site, 3)
        jobs[0].wait_for(lambda ad: "GridJobId" in ad, timeout=200)
    finally:
        enough.set()
        throttle.join()
    for job in jobs:
        job.wait_for(COMPLETED)
    assert gate.starts() == sorted(job.id for job in jobs)
