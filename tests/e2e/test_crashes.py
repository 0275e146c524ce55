"""Nothing is lost or repeated when gridmgr or the local schedd is killed."""

from collections import Counter

from tests import soak
from tests.lab.job import COMPLETED, HELD, RUNNING
from tests.lab.waiting import wait_until

VANISHED = "Job disappeared from remote schedd"


def test_a_short_soak(make_site):
    soak.soak(make_site(ce_config=soak.CE_CONFIG), jobs=30, kills=5, seed=1)


def test_kills_during_a_burst_leave_one_copy_of_each_job(make_site):
    site = make_site(slots=0)
    site.submit().wait_until_staged()
    for done, milestone in enumerate(("submitting", "accepted as", "input staged")):
        before = site.log().count(milestone)
        jobs = site.submit_many(100, "job_lease_duration = 3600")
        wait_until(lambda: site.log().count(milestone) > before, milestone, interval=0.002)  # noqa: B023
        site.kill_gridmgr()
        site.start_gridmgr()
        total = 100 * done + 101
        wait_until(lambda: site.local.count('GridJobStatus == "IDLE"') == total)  # noqa: B023
        wait_until(lambda: site.ce.count("JobStatus != 3") == site.ce.count("JobStatus == 1") == total)  # noqa: B023
        assert all(job.events() == [0, 27] for job in jobs)
    copies = Counter(
        ad["SubmitterGlobalJobId"] for ad in site.ce.jobs("JobStatus != 3", "SubmitterGlobalJobId")
    )
    assert set(copies.values()) == {1}
    assert site.local.count("JobLeaseExpiration > time()") == 300, "a lease that is not saved is not renewed"


def test_a_job_that_vanishes_is_held_and_runs_again_only_when_released(make_site, gate):
    site = make_site(config="GRIDMANAGER_JOB_PROBE_INTERVAL = 2")
    seen, unseen = gate.submit(site, 2)
    for job in (seen, unseen):
        job.wait_for(RUNNING)
    gate.wait_for_start(seen, unseen)

    site.ce.run("condor_rm", seen.remote_id())
    held = seen.wait_for(lambda ad: ad["Managed"] == "Schedd")  # a hold that is cut short takes two releases
    assert held["JobStatus"] == HELD and held["HoldReason"].startswith(VANISHED)
    site.kill_gridmgr()
    site.ce.run("condor_rm", unseen.remote_id())
    wait_until(lambda: not unseen.remote_ads())
    site.start_gridmgr()
    assert unseen.wait_for(HELD)["HoldReason"].startswith(VANISHED)
    unseen.wait_for(lambda ad: ad["Managed"] == "Schedd")
    assert gate.starts() == [seen.id, unseen.id]

    gate.open()
    seen.release()
    seen.wait_for(COMPLETED)
    assert gate.starts() == [seen.id, seen.id, unseen.id]
    assert unseen.status() == HELD


def test_the_local_schedd_may_be_down_killed_or_compact_its_log(make_site, gate):
    site = make_site()
    jobs = gate.submit(site, 3)
    jobs[-1].wait_for(RUNNING)
    site.local.compact_queue_log()
    jobs += gate.submit(site, 2)
    gate.wait_for_start(*jobs)

    site.local.kill_schedd()
    gate.open()
    wait_until(lambda: site.ce.count("JobStatus == 4") == len(jobs), "the copies finish")
    site.restart_gridmgr()
    site.local.start_schedd()
    for job in jobs:
        assert job.wait_until_gone()["JobStatus"] == COMPLETED
        assert job.events() == [0, 27, 1, 5]
    assert gate.starts() == sorted(job.id for job in jobs)
