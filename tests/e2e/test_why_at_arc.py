"""`doctor`, `why` and `preview` with an ARC CE, and with a job that is not gridmgr's."""

import pytest

from tests.lab.asking import ask, assert_only, explained, faults, in_time
from tests.lab.job import HELD, RUNNING
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until


@pytest.fixture(scope="module")
def site(lab):
    with Site(config="GRIDMANAGER_JOB_PROBE_INTERVAL = 2\nGRIDMGR_CLAIM = ForStock =!= true", ces=0) as site:
        yield site


@pytest.mark.arc
def test_doctor_with_an_arc_ce(site, arc):
    assert not faults(site, arc.resource, "--proxy", arc.proxy_file(), user="alice")
    assert_only(faults(site, arc.resource, user="alice"), "credential", "--proxy or --token")
    stranger = arc.proxy_file("vo01")
    assert_only(faults(site, arc.resource, "--proxy", stranger, user="vo01"), "authorisation", "authgroup")


@pytest.mark.arc
def test_a_job_at_an_arc_ce_is_previewed_and_explained(site, arc):
    job = site.submit(
        f"scitokens_file = {arc.token_file()}\nhold = true", script=SLEEPER, resource=arc.resource
    )
    explained(site, job, "held")
    assert "<Path>job.sh</Path>" in in_time(site.cli, "preview", job.id, user="alice").stdout
    assert not arc.jobs()

    job.release()
    job.wait_for(RUNNING)
    assert "is running at arc https://localhost" in explained(site, job, "healthy")["answer"]
    arc.remove(job.ad()["GridJobId"])
    job.wait_for(HELD)
    wait_until(lambda: "arcctl job log" in str(ask(site, "why", job=job.id)["unseen"]), "why names ARC's log")


def test_a_job_that_is_left_to_the_stock_manager_is_said_to_be(site):
    job = site.submit("+ForStock = true", resource=f"condor nobody@localhost {site.local.address}")
    assert "GRIDMANAGER_LOG" in explained(site, job, "not_claimed")["advice"][0]
