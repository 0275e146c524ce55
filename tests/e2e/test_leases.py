"""The lease that a job gives its copy at the CE, and the one that it has been given itself."""

import time

from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER
from tests.lab.waiting import wait_until

# condor_submit's own command would raise it to 20.
LEASE = "+JobLeaseDuration = 12"


def test_a_copys_lease_is_renewed_for_as_long_as_its_job_is_managed(site, gate):
    leased, unleased = site.submit(LEASE, script=gate.script), site.submit(script=SLEEPER)
    first = leased.wait_until_staged()["TimerRemove"]
    leased.wait_for(lambda ad: time.time() > first + 2 and ad["JobLeaseExpiration"] > first)
    copy = leased.remote_ad()
    assert copy["JobStatus"] != REMOVED and first < copy["TimerRemove"] <= time.time() + 12
    assert "TimerRemove" not in unleased.remote_ad() and "JobLeaseExpiration" not in unleased.ad()
    gate.open()
    leased.wait_for(COMPLETED)
    assert gate.starts() == ["0"]


def test_a_job_whose_lease_ran_out_at_the_ce_is_held_and_not_run_again(make_site, gate):
    site = make_site(slots=1)
    job = site.submit(LEASE, script=gate.script)
    job.wait_for(RUNNING)
    wait_until(gate.starts)
    site.kill_gridmgr()
    wait_until(job.remote_history, "the CE removes the copy")
    site.start_gridmgr()
    assert job.wait_for(HELD)["HoldReason"].startswith("Job disappeared from remote schedd")
    assert gate.starts() == ["0"] and not job.remote_ads()


def test_a_job_is_removed_when_its_own_lease_ends_unless_that_is_extended(make_site):
    site = make_site("gridmgr", "PERIODIC_EXPR_INTERVAL = 0", slots=2)
    extended, ending = site.submit_many(2, script=SLEEPER)
    extended.wait_for(RUNNING)
    ending.wait_for(RUNNING)
    site.stop_gridmgr()
    soon = int(time.time()) + 10
    extended.edit("TimerRemove", str(soon))
    ending.edit("TimerRemove", str(soon + 1))
    site.start_gridmgr()
    extended.edit("TimerRemove", str(soon + 3600))
    ended = ending.wait_until_gone()
    assert (ended["JobStatus"], ended["RemoveReason"]) == (REMOVED, "Job lease expired")
    assert ended["EnteredCurrentStatus"] > soon
    wait_until(lambda: not ending.remote_ads(), "the copy leaves the CE")
    assert extended.status() == RUNNING
