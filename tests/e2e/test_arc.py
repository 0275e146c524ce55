"""ARC jobs through the whole daemon. test_contract.py has what all grid types share."""

import time

import pytest
from cryptography import x509

from tests.lab import knobs
from tests.lab.issuer import Issuer
from tests.lab.job import COMPLETED, HELD, RUNNING
from tests.lab.pki import HOUR, write_secret
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.arc

CONFIG = """
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_CHECKPROXY_INTERVAL = 1
GRIDMANAGER_PROXY_REFRESH_INTERVAL = 1
GRIDMANAGER_EMPTY_RESOURCE_DELAY = 1
"""
PILOT = """#!/bin/sh
echo "$LAB_RTE|$PANDA|$(cat pilot.token)|$*"
openssl x509 -in "$X509_USER_PROXY" -noout -subject | cut -c1-23
env | grep CONDOR_
exit $EXIT
"""
# As Harvester and glideinWMS write them.
HARVESTER = """
arguments = -s SITE --pilot-user ATLAS
environment = "PANDA=harvester-1 EXIT=0"
transfer_input_files = pilot.token
arc_resources = <QueueName>long</QueueName> <RuntimeEnvironment><Name>ENV/PROXY</Name></RuntimeEnvironment> \\
  <SlotRequirement><NumberOfSlots>2</NumberOfSlots><SlotsPerHost>2</SlotsPerHost></SlotRequirement> \\
  <IndividualPhysicalMemory>2097152000</IndividualPhysicalMemory> <WallTime>3600</WallTime>
arc_rte = ENV/PROXY,ENV/LAB
+remote_TransferOutput = ""
+harvesterID = "one"
"""
GLIDEIN = """
arguments = -v std -cluster 7
environment = "EXIT=3"
copy_to_spool = true
transfer_input_files = pilot.token
encrypt_input_files = pilot.token
transfer_output_files =
+TransferOutput = ""
+Owner = undefined
arc_rte = ENV/PROXY, ENV/LAB x
batch_queue = long
request_cpus = 2
"""


@pytest.fixture(scope="module")
def arc_site(arc):
    with Site(config=CONFIG, ces=0) as site:
        yield site


def wait_until_cleaned(arc, *ads):
    ids = {ad["GridJobId"].split()[-1] for ad in ads}
    wait_until(lambda: not ids & arc.jobs().keys(), lambda: f"the CE drops {ids}, but has {arc.jobs()}")


def test_pilots_run_with_a_proxy_or_with_a_token_beside_it(arc, arc_site):
    proxy, token = f"x509userproxy = {arc.proxy_file()}\n", f'+SciTokensFile = "{arc.token_file()}"\n'
    options = {"script": PILOT, "files": {"pilot.token": "secret"}, "resource": arc.resource}
    harvester = arc_site.submit(HARVESTER + proxy + '+SciTokensFile = ""', **options)
    glidein = arc_site.submit(GLIDEIN + proxy + token, **options)
    ads = [job.wait_for(COMPLETED) for job in (harvester, glidein)]
    assert [(ad["ExitCode"], ad["GridJobStatus"], ad["NumJobStarts"]) for ad in ads] == [
        (0, "FINISHED", 1),
        (3, "FAILED", 1),
    ]
    delegated = "subject=O=Lab, CN=alice\n"
    assert harvester.output() == f"on |harvester-1|secret|-s SITE --pilot-user ATLAS\n{delegated}"
    assert glidein.output() == f"on x||secret|-v std -cluster 7\n{delegated}"
    for job in (harvester, glidein):
        assert job.wait_until_gone()["GridJobId"].startswith(f"{arc.resource} ")
        assert job.events() == [0, 27, 1, 5]
    wait_until_cleaned(arc, *ads)


def test_what_cannot_run_is_held_with_the_cause_beside_a_healthy_job(arc, arc_site):
    token = f"scitokens_file = {arc.token_file()}\n"
    reasons = {
        token + "arc_rte = ENV/ABSENT": "ARC job failed: ",
        token + "batch_queue = absent": "ARC_JOB_NEW failed: Requested queue absent",
        token + "arc_resources = <WallTime>": "ArcResources is not well-formed XML",
        token + "transfer_output_files = absent": "File stage-out failed: absent",
        "": "ARC job has no credentials",
    }
    jobs = [arc_site.submit(extra, resource=arc.resource) for extra in reasons]
    healthy = arc_site.submit(token, resource=arc.resource)
    for job, reason in zip(jobs, reasons.values(), strict=True):
        assert job.wait_for(HELD)["HoldReason"].startswith(reason)
    healthy.wait_for(COMPLETED)
    assert healthy.output() == jobs[3].output() == "ran 0\n"
    for job in jobs:
        job.remove()
    for job in jobs:
        job.wait_until_gone()
    wait_until(lambda: not arc.jobs(), lambda: f"nothing is left, but the CE has {arc.jobs()}")


def test_token_jobs_come_back_to_a_ce_that_was_left_empty(arc, arc_site):
    token = f"scitokens_file = {arc.token_file('bob')}"

    def advertised():
        return "bob" in arc_site.local.run("condor_status", "-grid", "-af", "Owner").stdout

    for _ in range(2):
        job = arc_site.submit(token, script=SLEEPER, resource=arc.resource, user="bob")
        job.wait_for(RUNNING)
        wait_until(advertised, "the endpoint is advertised", interval=0.5)
        job.remove()
        wait_until(lambda: not advertised(), "the endpoint is retired", interval=0.5)


def test_a_refused_token_holds_nothing_and_the_proxy_does_not_stand_in(arc, arc_site):
    token = arc.token_file()
    write_secret(token, Issuer(arc.issuer.url).token(), "alice")
    job = arc_site.submit(
        f"scitokens_file = {token}\nx509userproxy = {arc.proxy_file()}", resource=arc.resource
    )
    job.wait_for_event(26)
    assert "The CE refused the token" in arc_site.log()
    write_secret(token, arc.issuer.token(lifetime=2 * HOUR), "alice")
    job.wait_for(COMPLETED)
    job.wait_for_event(5)
    assert sorted(job.events()) == [0, 1, 5, 25, 26, 27]


def test_a_renewed_proxy_is_delegated_again(arc, arc_site, gate):
    proxy = arc.proxy_file("bob", lifetime=2 * HOUR)
    jobs = gate.submit(arc_site, 2, f"x509userproxy = {proxy}", resource=arc.resource, user="bob")
    ids = [job.wait_for(RUNNING)["GridJobId"] for job in jobs]

    def hours_left():
        delegated = [x509.load_pem_x509_certificate(arc.delegation(each).read_bytes()) for each in ids]
        return {round((each.not_valid_after_utc.timestamp() - time.time()) / HOUR) for each in delegated}

    assert hours_left() == {2}
    write_secret(proxy, arc.authority.proxy("bob", 9 * HOUR).pem, "bob")
    wait_until(lambda: hours_left() == {9}, "the CE has the new proxy")
    gate.open()
    for job in jobs:
        job.wait_for(COMPLETED)
    assert gate.starts() == sorted(job.id for job in jobs)


def test_running_jobs_pass_between_stock_and_gridmgr_in_both_directions(arc, make_site, gate):
    site = make_site(config=knobs.TUNED + CONFIG + "GRIDMGR_CLAIM = Side == 1\n", ces=0)
    credentials = f"scitokens_file = {arc.token_file()}", f"x509userproxy = {arc.proxy_file()}"
    ours, stocks = (
        [gate.submit(site, 1, f"+Side = {side}\n{each}", resource=arc.resource)[0] for each in credentials]
        for side in (1, 2)
    )
    gate.wait_for_start(*ours, *stocks)
    ads = [job.wait_for(RUNNING) for job in ours + stocks]
    assert site.local.count("(GridmgrPin =!= undefined) == (Side == 1)") == 4

    site.local.reconfig("GRIDMGR_CLAIM = Side == 2", "96-claim")
    site.reload_gridmgr()
    wait_until(
        lambda: site.local.count('Managed == "External" && (GridmgrPin =!= undefined) == (Side == 2)') == 4,
        lambda: f"each job has the other manager: {[job.summary() for job in ours + stocks]}",
    )
    gate.open()
    for job, before in zip(ours + stocks, ads, strict=True):
        ad = job.wait_until_gone()
        assert (ad["JobStatus"], ad["ExitCode"], ad["GridJobId"]) == (COMPLETED, 0, before["GridJobId"])
        assert job.output() == f"ran {job.id}\n"
        assert job.events() == [0, 27, 1, 5]
    assert gate.starts() == sorted(job.id for job in ours + stocks)
    wait_until_cleaned(arc, *ads)
