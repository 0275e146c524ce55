"""A real JobRouter turns vanilla jobs into grid jobs, as on an HTCondor-CE."""

import os
from pathlib import Path

import pytest

from tests.lab.job import COMPLETED, HELD, Job
from tests.lab.pool import Pool
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

ROUTER = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = wide narrow
"""
ROUTE = """
JOB_ROUTER_ROUTE_{name} @=end
  UNIVERSE GRID
  GridResource = "{resource}"
  MaxJobs = {places}
  REQUIREMENTS Route =?= "{name}"
  SET remote_Requirements true
@end
"""
MEMORY_LIMIT = """
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && Hungry =?= true
SYSTEM_PERIODIC_HOLD_REASON = "Job has gone over its memory limit"
"""
SOURCE = """
executable = job.sh
arguments = $(Process)
output = out.$(Process)
log = job.log
request_memory = 100
should_transfer_files = YES
+Route = "{route}"
{extra}
queue {count}
"""
FAILING = "#!/bin/sh\necho ran $1\necho made > made.$1\nexit $1\n"


@pytest.fixture(scope="module")
def router(lab):
    with Pool("ce", MEMORY_LIMIT, slots=4) as ce:
        routes = [
            ROUTE.format(name=name, resource=ce.resource, places=places)
            for name, places in (("wide", 100), ("narrow", 1))
        ]
        with Site(os.environ.get("LAB_MANAGER", "gridmgr"), ROUTER + "".join(routes), ces=[ce]) as site:
            yield site


def submit(site, route, script, extra="", count=1, files=None, flags=()):
    text = SOURCE.format(route=route, extra=extra, count=count)
    return site.local.submit(text, files={"job.sh": script, **(files or {})}, flags=flags)


def routed_copy(site, source):
    made = f'RoutedFromJobId == "{source.id}"'
    (ad,) = wait_until(lambda: site.local.jobs(made) or site.local.history(made), f"{source} is routed")
    return Job(site.local, ad["ClusterId"], ad["ProcId"], source.folder, source.user, site.ce)


def test_source_jobs_get_the_output_and_exit_code_of_their_routed_copies(router):
    plain = submit(router, "wide", FAILING, count=2)
    spooled = submit(router, "wide", FAILING, count=2, flags=["-spool"])
    for source in plain + spooled:
        assert source.wait_for(COMPLETED)["ExitCode"] == source.proc
        assert routed_copy(router, source).wait_until_gone()["JobStatus"] == COMPLETED
        source.wait_for(lambda ad: ad["Managed"] == "ScheddDone")  # the router's last step, after event 005
    router.local.run("condor_transfer_data", str(spooled[0].cluster), user="alice")
    for source in plain + spooled:
        assert source.output() == f"ran {source.proc}\n"
        assert source.read(f"made.{source.proc}") == "made\n"
    assert [source.events().count(5) for source in plain] == [1, 1]


def test_a_copy_that_was_held_for_memory_and_lost_its_source_and_proxy_frees_its_place(router, pki):
    extra, files = "+Hungry = true\nx509userproxy = proxy", {"proxy": pki.proxy().pem}
    (hungry,) = submit(router, "narrow", SLEEPER, extra, files=files, flags=["-spool"])
    copy = routed_copy(router, hungry)
    (waiting,) = submit(router, "narrow", FAILING)
    held = copy.wait_for(lambda ad: ad["JobStatus"] == HELD and ad.get("Managed") == "Schedd")
    assert "memory limit" in held["HoldReason"]
    assert "RoutedToJobId" not in waiting.ad()

    hungry.remove()
    wait_until(lambda: not Path(held["Iwd"]).exists(), "the spool folder is deleted")
    copy.wait_until_gone()
    waiting.wait_for(COMPLETED)
    wait_until(lambda: not copy.remote_ads(), "the held job leaves the CE")
