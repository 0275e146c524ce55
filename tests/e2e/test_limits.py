"""Submit limits, and the Grid ads that report them."""

from functools import partial

import classad2
import pytest

from tests.lab.site import Site
from tests.lab.waiting import wait_until

LIMIT = "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE"
CONFIG = """
GRIDMANAGER_COLLECTOR_UPDATE_INTERVAL = 1
GRIDMANAGER_EMPTY_RESOURCE_DELAY = 1
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2
SEC_DAEMON_AUTHENTICATION = REQUIRED
ALLOW_DAEMON = condor@*
"""


@pytest.fixture(scope="module")
def two_ces(lab):
    site = Site(config=CONFIG, ces=2, slots=0)
    site.local.configure({LIMIT: 2})
    with site:
        yield site


def grid_ads(site):
    """By user and resource."""
    listing = site.local.run("condor_status", "-grid", "-long").stdout
    ads = classad2.parseAds(listing, classad2.ParserType.Old)
    return {(ad["Owner"].partition("@")[0], ad["Name"]): ad for ad in ads}


def assert_sent(site, *shares):
    """Each share is a cluster's remaining jobs, and how many of its first may be at the CE."""
    expected = {
        (jobs[0].user, jobs[0].ce.resource): (limit, min(limit, len(jobs)), max(len(jobs) - limit, 0))
        for jobs, limit in shares
    }

    def slots():
        ads = grid_ads(site).items()
        return {key: (ad["JobLimit"], ad["SubmitsAllowed"], ad["SubmitsWanted"]) for key, ad in ads}

    wait_until(lambda: slots() == expected, lambda: f"{expected}, but {slots()}", interval=0.5)
    for jobs, limit in shares:
        for job in jobs[:limit]:
            job.wait_until_staged()
        assert [len(job.remote_ads()) for job in jobs] == [place < limit for place in range(len(jobs))]


def test_limits_go_by_user_resource_site_and_type_and_outlast_a_restart(two_ces):
    site, (first, second) = two_ces, two_ces.ces
    here, there = site.submit_many(7), site.submit_many(3, ce=second)
    bobs = site.submit_many(3, user="bob")
    assert_sent(site, (here, 2), (there, 2), (bobs, 2))

    site.local.configure({LIMIT: f"3, {second.schedd_name}, 1", f"{LIMIT}_ARC": 9})
    site.cli("reload")
    for job in (here.pop(0), there.pop(0)):
        job.remove()
    assert_sent(site, (here, 3), (there, 1), (bobs, 3))

    site.kill_gridmgr()
    site.local.configure({LIMIT: 1, f"{LIMIT}_CONDOR": f"2, {first.schedd_name}, 4"})
    site.start_gridmgr()
    assert_sent(site, (here, 4), (there, 2), (bobs, 4))
    site.remove_all_jobs()


def test_a_grid_ad_follows_its_ce_from_the_first_job_to_the_last_and_again(two_ces, authority):
    site = two_ces
    user = "vo01"  # new to the schedd, which then fails to read the first job's proxy
    key = user, site.ce.resource

    def wait_for_ad(condition):
        return wait_until(lambda: (ad := grid_ads(site).get(key)) and condition(ad) and ad, interval=0.5)

    wait_until(lambda: not grid_ads(site), "empty resources are withdrawn", interval=0.5)
    site.ce.stop_schedd()
    with_proxy = partial(
        site.submit, "x509userproxy = proxy", files={"proxy": authority.proxy().pem}, user=user
    )
    job = with_proxy()
    ad = wait_for_ad(lambda ad: "GridResourceUnavailableTime" in ad)
    assert site.ce.schedd_name in ad["GridResourceUnavailableReason"]
    assert (ad["ScheddName"], ad["Owner"]) == (site.local.schedd_name, job.ad()["User"])
    assert ad["x509userproxysubject"].endswith("CN=alice")
    assert ad["AuthenticatedIdentity"].startswith("condor@")
    assert ad["ScheddIpAddr"].startswith(f"<{site.local.address}")

    site.ce.start_schedd()
    job.wait_until_staged()
    wait_for_ad(lambda ad: "GridResourceUnavailableTime" not in ad and ad["SubmitsAllowed"])
    table = site.local.run("condor_status", "-grid").stdout.splitlines()
    assert [*site.ce.resource.split(), "1", "1", "0", "0", "1"] in [row.split() for row in table]

    job.remove()
    wait_until(lambda: not grid_ads(site), "the ad is withdrawn", interval=0.5)
    with_proxy().wait_until_staged()
    wait_for_ad(lambda ad: ad["NumJobs"] == 1)
    site.remove_all_jobs()
