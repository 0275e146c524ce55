"""condor_rm always ends, nothing is left at the CE, and an ending keeps its record."""

import pytest

from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

CONFIG = "GRIDMGR_REMOVE_GRACE = 3\nGRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2"


@pytest.fixture(scope="module")
def site(lab):
    with Site(config=CONFIG) as site:
        yield site


def wait_until_cancelled(*jobs):
    for job in jobs:
        wait_until(lambda: not job.remote_ads(), f"the copy of {job} is cancelled")  # noqa: B023


def running_jobs(site, count, extra=""):
    jobs = site.submit_many(count, extra, script=SLEEPER)
    for job in jobs:
        job.wait_for(RUNNING)
    return jobs


def test_a_removed_job_keeps_its_reason_and_its_remote_id(site):
    (job,) = running_jobs(site, 1)
    job.remove("-reason", "no longer needed")
    ad = job.wait_until_gone()
    assert ad["JobStatus"] == REMOVED
    assert ad["RemoveReason"].startswith("no longer needed")
    assert ad["GridJobId"] == f"{site.ce.resource} {job.remote_id()}"
    assert job.events() == [0, 27, 1, 9]
    assert "no longer needed" in job.read("job.log")
    wait_until_cancelled(job)


def test_with_the_ce_frozen_the_job_leaves_and_its_orphan_outlives_a_restart(site):
    (job,) = running_jobs(site, 1)
    with site.ce.frozen():
        job.remove()
        assert job.wait_until_gone()["JobStatus"] == REMOVED
        site.kill_gridmgr()
    assert job.remote_ads()
    site.start_gridmgr()
    wait_until_cancelled(job)
    assert job.events().count(9) == 1


def test_forcex_cancels_the_copy_whether_gridmgr_is_up_or_down_or_the_job_held(site):
    up, down, held = running_jobs(site, 3)
    held.hold()
    held.wait_for(lambda ad: ad["Managed"] == "Schedd")
    with site.ce.frozen():
        up.remove()
        site.local.run("condor_rm", "-forcex", up.id, check=False)
        up.wait_until_gone()
    wait_until_cancelled(up)
    site.kill_gridmgr()
    for job in (down, held):
        job.remove()
        job.remove("-forcex")
    site.start_gridmgr()
    wait_until_cancelled(down, held)
    assert [job.events().count(9) for job in (up, down, held)] == [1, 1, 1]


def test_a_hold_or_removal_that_races_with_the_submit_leaves_no_running_copy(site):
    site.submit().wait_for(COMPLETED)
    with site.ce.frozen():
        removed, held, spared = site.submit_many(3, script=SLEEPER)
        wait_until(lambda: f"job={spared.id} state=GM_SUBMIT " in site.log(), "the submit is under way")
        removed.remove()
        held.hold()
    spared.wait_for(RUNNING)
    removed.wait_until_gone()
    wait_until_cancelled(removed)
    held.wait_for(lambda ad: ad["Managed"] == "Schedd")
    assert [ad["JobStatus"] for ad in held.remote_ads() if ad["JobStatus"] != REMOVED] in ([], [HELD])
    held.release()
    held.wait_for(RUNNING)
    wait_until(lambda: len(held.remote_ads()) == 1)
    site.remove_all_jobs()


def test_a_removal_that_races_with_a_transfer_leaves_no_copy(site):
    job = site.submit("transfer_input_files = big", files={"big": ""}, script=SLEEPER, flags=["hold=true"])
    with open(job.folder / "big", "wb") as sparse:
        sparse.truncate(300 << 20)
    job.release()
    wait_until(lambda: f"job={job.id} state=GM_SUBMIT_SAVE" in site.log(), interval=0.01)
    job.remove()
    assert job.wait_until_gone()["JobStatus"] == REMOVED
    wait_until_cancelled(job)


def test_a_completed_job_stays_completed_whatever_its_periodic_remove_says(site):
    job = site.submit("periodic_remove = JobStatus == 4")
    assert job.wait_until_gone()["JobStatus"] == COMPLETED
    assert job.events() == [0, 27, 1, 5]
    wait_until(lambda: not job.remote_ads(), "the CE forgets it")
    assert job.remote_history()[0]["JobStatus"] == COMPLETED


def test_leave_in_queue_is_obeyed(site):
    completed = site.submit("leave_in_queue = true")
    # As another gridmanager sends it, which has yet to fetch its output.
    leased = site.submit(
        "+TimerRemove = QDate + 3600\nleave_in_queue = JobStatus == 4 && time() < TimerRemove"
    )
    (removed,) = running_jobs(site, 1, "leave_in_queue = JobStatus == 3")
    removed.remove()
    for job, status, last in ((completed, COMPLETED, 5), (leased, COMPLETED, 5), (removed, REMOVED, 9)):
        assert job.wait_for(lambda ad: ad.get("JobFinishedHookDone"))["JobStatus"] == status
        assert job.in_queue()
        wait_until_cancelled(job)
        job.edit("LeaveJobInQueue", "false")
        assert job.wait_until_gone()["JobStatus"] == status
        assert job.events() == [0, 27, 1, last]
