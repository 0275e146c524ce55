"""The lease that a job gives its copy at the CE, and the one that it has been given itself."""

import time

from tests.lab.job import HELD, REMOVED, RUNNING
from tests.lab.pki import write_secret
from tests.lab.site import SLEEPER
from tests.lab.waiting import wait_until

LEASE = 24  # a renewal has two thirds of it to reach the CE
# By default a CE tells a running job's shadow of a renewal only twice a minute.
PROMPT_CE = "SCHEDD_JOB_QUEUE_NOTIFY_UPDATES = 1"


def test_a_copy_lives_while_its_lease_is_renewed_and_its_job_is_held_once_that_ends(make_site, gate, pki):
    site = make_site(ce_config=PROMPT_CE, slots=2)
    proxy = pki.proxy().pem
    extra = f"job_lease_duration = {LEASE}\nx509userproxy = proxy"
    leased = site.submit(extra, script=gate.script, files={"proxy": proxy})
    unleased = site.submit(script=SLEEPER)
    wait_until(gate.starts, "the payload starts")
    (leased.folder / "proxy").unlink()  # a renewal needs none of the job's files
    first = leased.remote_ad()["TimerRemove"]
    leased.wait_for(lambda ad: time.time() > first + 2 and ad["JobLeaseExpiration"] > first)
    copy = leased.remote_ad()
    assert copy["JobStatus"] == RUNNING and first < copy["TimerRemove"] <= time.time() + LEASE
    assert "TimerRemove" not in unleased.remote_ad() and "JobLeaseExpiration" not in unleased.ad()

    site.kill_gridmgr()
    write_secret(leased.folder / "proxy", proxy, leased.user)
    wait_until(leased.remote_history, "the CE removes the copy")
    site.start_gridmgr()
    assert leased.wait_for(HELD)["HoldReason"].startswith("Job disappeared from remote schedd")
    assert gate.starts() == ["0"] and not leased.remote_ads()
    assert unleased.status() == RUNNING


def test_a_job_is_removed_when_its_own_lease_ends_unless_that_is_extended(make_site):
    site = make_site("gridmgr", "PERIODIC_EXPR_INTERVAL = 0", slots=2)
    extended, ending = site.submit_many(2, script=SLEEPER)
    extended.wait_for(RUNNING)
    ending.wait_for(RUNNING)
    site.stop_gridmgr()
    soon = int(time.time()) + LEASE  # for gridmgr to start, and the extension to follow
    extended.edit("TimerRemove", str(soon))
    ending.edit("TimerRemove", str(soon + 1))
    site.start_gridmgr()
    extended.edit("TimerRemove", str(soon + 3600))
    ended = ending.wait_until_gone()
    assert (ended["JobStatus"], ended["RemoveReason"]) == (REMOVED, "Job lease expired")
    assert ended["EnteredCurrentStatus"] > soon
    wait_until(lambda: not ending.remote_ads(), "the copy leaves the CE")
    assert extended.status() == RUNNING
