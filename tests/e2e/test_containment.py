"""A bad job, file or worker affects only its own jobs."""

import shutil

import psutil
import pytest

from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

FAULTY = ("python", "/project/tests/e2e/faulty.py", "run")
CONFIG = "GRIDMANAGER_GAHP_CALL_TIMEOUT = 8\nPERIODIC_EXPR_INTERVAL = 1"


@pytest.fixture(scope="module")
def faulty_site(lab):
    site = Site(config=CONFIG)
    try:
        site.start(run_gridmgr=False).start_gridmgr(FAULTY)
        yield site
    finally:
        site.destroy()


def assert_all_finish(jobs):
    for job in jobs:
        job.wait_for(COMPLETED)
        assert job.output() == f"ran {job.proc}\n"


POISONS = {
    '+Fault = "no gahp"': "GM_CLEAR_REQUEST with no gahp",
    '+Fault = "exception"': "ZeroDivisionError",
    '+GridJobId = "x"': "GridJobId",
    '+GridJobId = "condor a b c"': "GridJobId",
    '+GridResource = "condor onlyname"': "GridResource",
    '+GridResource = "nordugrid ce.example"': "GridResource",
    '+x509userproxy = "/lab/no-such-proxy"': "/lab/no-such-proxy",
    '+Loop = MY["loop"] + 1\n+PeriodicHold = Loop > 0': "worker",
}


def test_each_poisoned_job_is_held_alone_with_its_cause(faulty_site):
    core = faulty_site.gridmgr_core()
    poisoned = [faulty_site.submit(poison, script=SLEEPER) for poison in POISONS]
    assert_all_finish(faulty_site.submit_many(5, "periodic_hold = JobStatus == 99"))
    for job, cause in zip(poisoned, POISONS.values(), strict=True):
        assert cause in job.wait_for(HELD)["HoldReason"]
        job.wait_for_event(12)
    assert faulty_site.gridmgr_core() == core

    for job in poisoned:
        job.remove()
    for job in poisoned:
        assert job.wait_until_gone()["JobStatus"] == REMOVED
        assert job.events().count(12) == job.events().count(9) == 1
    wait_until(lambda: not faulty_site.ce.count("JobStatus < 3"), "their copies are cancelled")


def wait_until_sending(site, job):
    """Or until the frozen CE counts as down: nothing is sent once a poll has timed out."""

    def sending():
        log = site.log()
        down = log.rfind("the CE is down") > log.rfind("the CE answers")
        return down or f"job={job.id} state=GM_SUBMIT " in log

    wait_until(sending, "its submit is under way")


def test_a_killed_or_hung_worker_costs_only_a_retry(faulty_site, gate):
    gate.open()
    jobs = gate.submit(faulty_site, 1)
    jobs[0].wait_until_staged()
    logged = len(faulty_site.log())
    for harm in (psutil.Process.kill, psutil.Process.kill, "hang"):
        with faulty_site.ce.frozen():
            burst = gate.submit(faulty_site, 4)
            wait_until_sending(faulty_site, burst[0])
            workers = wait_until(lambda: faulty_site.gridmgr_workers("alice"))
            processes.each(workers, psutil.Process.suspend if harm == "hang" else harm)
        jobs += burst
        burst[0].wait_until_staged(timeout=200)
    for job in jobs:
        job.wait_for(COMPLETED)
    assert gate.starts() == sorted(job.id for job in jobs)
    assert "a call was lost" in faulty_site.log()[logged:]


def test_a_job_that_loses_its_sandbox_and_proxy_is_held_and_can_be_removed(make_site, authority):
    site = make_site()
    files = {"proxy": authority.proxy().pem}
    victim = site.submit("x509userproxy = proxy\njob_lease_duration = 600", script=SLEEPER, files=files)
    victim.wait_for(RUNNING)
    site.kill_gridmgr()
    shutil.rmtree(victim.folder)
    healthy = site.submit_many(3)
    site.start_gridmgr()

    assert str(victim.folder / "proxy") in victim.wait_for(HELD)["HoldReason"]
    assert_all_finish(healthy)
    victim.remove()
    assert victim.wait_until_gone()["JobStatus"] == REMOVED
    wait_until(lambda: not victim.remote_ads(), "its copy is cancelled")
    assert victim.remote_history()[0]["JobStatus"] == REMOVED


def test_a_job_that_is_forced_out_during_its_submit_does_not_spoil_its_batch(make_site):
    site = make_site(version="23.9.6", slots=0)
    first = site.submit()
    first.wait_for(lambda ad: ad.get("GridJobStatus") == "IDLE")  # so no batch is ahead of the next one
    with site.ce.frozen():
        doomed, *others = *site.submit_many(20), first
        wait_until(lambda: f"job={doomed.id} state=GM_SUBMIT " in site.log(), "the submit is under way")
        doomed.remove()
        doomed.remove("-forcex")
    wait_until(lambda: site.local.count('GridJobStatus == "IDLE"') == len(others), "the others are forwarded")
    wait_until(lambda: site.ce.count("JobStatus != 3") == len(others), "no other copy is left")
