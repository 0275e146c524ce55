"""ARC jobs through the whole daemon. test_contract.py has what all grid types share."""

import os
import time
from functools import partial
from xml.etree.ElementTree import fromstring

import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.e2e.differential.stock import despite_lost_requests
from tests.lab import knobs, processes
from tests.lab.arc import Arc6Ce
from tests.lab.asking import as_json, ask, explained, in_time, known
from tests.lab.issuer import Issuer
from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.pki import HOUR, write_secret
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import PATIENCE, wait_until

pytestmark = pytest.mark.arc

CONFIG = """
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_CHECKPROXY_INTERVAL = 1
GRIDMANAGER_PROXY_REFRESH_INTERVAL = 1
GRIDMANAGER_EMPTY_RESOURCE_DELAY = 1
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2
GRIDMGR_REMOVE_GRACE = 2
"""
PILOT = """#!/bin/sh
echo "$LAB_RTE|$PANDA|$(cat pilot.token)|$*"
openssl x509 -in "$X509_USER_PROXY" -noout -subject -nameopt sep_comma_plus_space | cut -c1-23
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


@pytest.fixture(scope="module", autouse=True)
def undelegable(arc, arc_site):
    """A job with a proxy that cannot sign for ARC. Its minute of tries passes beside the other tests."""
    user, key = arc.authority.user("vo02"), Ed25519PrivateKey.generate()
    like = user.proxy().cert
    lifetime = like.not_valid_before_utc, like.not_valid_after_utc
    builder = x509.CertificateBuilder(
        like.issuer, like.subject, key.public_key(), 1, *lifetime, list(like.extensions)
    )
    certificate = builder.sign(user.key, SHA256()).public_bytes(Encoding.PEM)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    proxy = write_secret(arc.proxy_file("vo02"), certificate + secret + user.cert_pem, "vo02")
    credentials = f"x509userproxy = {proxy}\nscitokens_file = {arc.token_file('vo02')}"
    return arc_site.submit(credentials, resource=arc.resource, user="vo02")


def wait_until_cleaned(arc, *ads):
    ids = {ad["GridJobId"].split()[-1] for ad in ads}
    wait_until(lambda: not ids & arc.jobs().keys(), lambda: f"the CE drops {ids}, but has {arc.jobs()}")


def test_pilots_run_with_a_proxy_or_with_a_token_beside_it(arc, arc_site):
    proxy_file = arc.proxy_file()
    proxy, token = f"x509userproxy = {proxy_file}\n", f'+SciTokensFile = "{arc.token_file()}"\n'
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
    assert proxy_file.exists()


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
    assert "ARC job failed: " in explained(arc_site, jobs[0], "held")["answer"]
    for job in jobs:
        job.remove()
    for job in jobs:
        job.wait_until_gone()
    wait_until(lambda: not arc.jobs(), lambda: f"nothing is left, but the CE has {arc.jobs()}")


def test_token_jobs_come_back_to_a_ce_that_was_left_empty(arc, arc_site, gate):
    token = f"scitokens_file = {arc.token_file('bob')}"

    def has_endpoint():
        return "bob" in str(ask(arc_site, "endpoints"))

    (first,) = gate.submit(arc_site, 1, token, resource=arc.resource, user="bob")
    gate.wait_for_start(first)
    assert has_endpoint()
    gate.open()
    first.wait_for(COMPLETED)
    wait_until(lambda: not has_endpoint(), "the endpoint is retired", interval=0.5)
    arc_site.submit(token, resource=arc.resource, user="bob").wait_for(COMPLETED)


def test_a_refused_token_holds_nothing_and_the_proxy_does_not_stand_in(arc, arc_site):
    token = arc.token_file()
    subject = "forger"  # of whom no other test can have left a good token among the kept copies
    write_secret(token, Issuer(arc.issuer.url).token(subject), "alice")
    job = arc_site.submit(
        f"scitokens_file = {token}\nx509userproxy = {arc.proxy_file()}", resource=arc.resource
    )
    job.wait_for_event(26)
    explained(arc_site, job, "credential", lambda answer: "The CE refused the token" in str(answer["seen"]))
    write_secret(token, arc.issuer.token(subject, 2 * HOUR), "alice")
    job.wait_for(COMPLETED)
    job.wait_for_event(5)
    assert sorted(job.events()) == [0, 1, 5, 25, 26, 27]


def test_a_renewed_proxy_is_delegated_again(arc, arc_site, gate):
    proxy = arc.proxy_file("bob", lifetime=2 * HOUR)
    jobs = gate.submit(arc_site, 2, f"x509userproxy = {proxy}", resource=arc.resource, user="bob")
    files = [arc.delegation(job.wait_for(RUNNING)["GridJobId"]) for job in jobs]

    def hours_left():
        delegated = [x509.load_pem_x509_certificate(file.read_bytes()) for file in files]
        return {round((each.not_valid_after_utc.timestamp() - time.time()) / HOUR) for each in delegated}

    assert hours_left() == {2}
    write_secret(proxy, arc.authority.proxy("bob", 9 * HOUR).pem, "bob")
    wait_until(lambda: hours_left() == {9}, "the CE has the new proxy")
    gate.open()
    for job in jobs:
        job.wait_for(COMPLETED)
    assert gate.starts() == sorted(job.id for job in jobs)


def test_a_job_whose_proxy_becomes_anothers_does_not_run_twice(arc, arc_site, gate):
    proxy = arc.proxy_file()
    job = arc_site.submit(f"x509userproxy = {proxy}", script=gate.script, resource=arc.resource)
    copy = job.wait_for(RUNNING)["GridJobId"]
    write_secret(proxy, arc.authority.proxy("bob").pem, "alice")
    held = job.wait_for(lambda ad: (ad["JobStatus"], ad["Managed"]) == (HELD, "Schedd"))
    assert (held["GridmgrHoldCause"], held["GridJobId"]) == ("other_account", copy)
    write_secret(proxy, arc.authority.proxy("alice").pem, "alice")
    job.release()
    gate.open()
    job.wait_for(COMPLETED)
    assert gate.starts() == ["0"]


def test_an_operator_checks_the_ce_previews_a_job_and_asks_why(arc, arc_site, gate):
    token, earlier = arc.token_file(), arc.jobs()
    report = as_json(arc_site, "doctor", *arc.resource.split(), "--token", token, user="alice")
    assert report["passed"]
    assert {"trust", "interface", "authorisation"} <= {check["step"] for check in report["checks"]}

    extra = f"scitokens_file = {token}\nx509userproxy = {arc.proxy_file()}\nbatch_queue = long\nhold = true"
    (job,) = gate.submit(arc_site, 1, f'{extra}\nenvironment = "A-B=1"', resource=arc.resource)
    wait_until(lambda: known(arc_site, job), "gridmgr knows the job")
    shown = in_time(arc_site.cli, "preview", job.id, user="alice").stdout
    assert "\n    <QueueName>long</QueueName>\n" in shown
    assert token.read_text().strip() not in shown
    assert arc.jobs().keys() <= earlier.keys()
    description, script = shown.split("\n", 1)[1].split("\n\n# The input .gridmgr_run:\n")

    job.release()
    remote_id = job.wait_for(RUNNING)["GridJobId"]

    def leaves(xml):
        return [(e.tag, e.text) for e in fromstring(xml).iter() if not (len(e) or "DelegationID" in e.tag)]

    assert leaves(description) == leaves(arc.description(remote_id))
    assert script == (arc.session(remote_id) / ".gridmgr_run").read_text()
    told = in_time(arc_site.cli, "why", job.id, user="alice").stdout
    assert "is running at arc https://localhost:8443/" in told
    arc.remove(remote_id)
    job.wait_for(HELD)
    assert "arcctl job log" in str(in_time(ask, arc_site, "why", job=job.id)["unseen"])
    job.remove()


def test_policy_and_lost_workers_and_proxies_leave_nothing_at_the_ce(arc, arc_site, gate):
    def submit(extra):
        proxy = arc.proxy_file()
        return *gate.submit(arc_site, 1, f"x509userproxy = {proxy}\n{extra}", resource=arc.resource), proxy

    twice, _ = submit("on_exit_remove = NumJobCompletions >= 2")
    limited, _ = submit("periodic_hold = JobStatus == 2")
    orphaned, proxy = submit("")
    gate.wait_for_start(twice, orphaned)
    assert limited.wait_for(lambda ad: ad.get("Managed") == "Schedd")["HoldReasonCode"] == 3
    processes.each(arc_site.gridmgr_workers("alice"), psutil.Process.kill)
    proxy.unlink()
    with arc.frozen():
        orphaned.remove()
        assert orphaned.wait_until_gone()["JobStatus"] == REMOVED
        wait_until(lambda: [row["job"] for row in ask(arc_site, "orphans")["orphans"]] == [orphaned.id])
    wait_until(lambda: len(arc.jobs()) == 1, lambda: f"one copy is left, but the CE has {arc.jobs()}")
    gate.open()
    twice.wait_for(COMPLETED)
    assert [gate.starts().count(job.id) for job in (twice, orphaned)] == [2, 1]
    limited.remove()


def test_status_and_removal_do_not_wait_for_a_stalled_transfer(arc, arc_site, gate):
    token = f"scitokens_file = {arc.token_file()}"
    script = "#!/bin/sh\necho first\nmkfifo pipe\n"  # the CE blocks as it opens the pipe
    stalled = arc_site.submit(f"{token}\ntransfer_output_files = pipe", script=script, resource=arc.resource)
    wait_until(lambda: (stalled.folder / "out.0").exists() and stalled.output(), "the transfer begins")
    (later,) = gate.submit(arc_site, 1, token, resource=arc.resource)
    ad = later.wait_for(lambda ad: ad.get("GridJobStatus") in ("ACCEPTED", "SUBMITTING", "RUNNING"))
    later.remove()
    wait_until_cleaned(arc, ad)
    ad = stalled.ad()
    assert ad["JobStatus"] not in (COMPLETED, HELD)
    link = new_folder() / "pipe"  # it outlasts the job's folder at the CE
    link.hardlink_to(arc.session(ad["GridJobId"]) / "pipe")
    stalled.remove()
    pipe = os.open(link, os.O_RDWR)
    wait_until_cleaned(arc, ad)
    os.close(pipe)


def swap_managers(arc, gate, site):
    credentials = f"scitokens_file = {arc.token_file()}", f"x509userproxy = {arc.proxy_file()}"
    if isinstance(arc, Arc6Ce):  # the lab's stock gridmanager fails to delegate to it
        credentials = credentials[0], credentials[0]
    ours, stocks = (
        [gate.submit(site, 1, f"+Side = {side}\n{each}", resource=arc.resource)[0] for each in credentials]
        for side in (1, 2)
    )
    ads = [job.wait_for(RUNNING) for job in ours + stocks]
    gate.wait_for_start(*ours, *stocks)
    assert site.local.count("(GridmgrPin =!= undefined) == (Side == 1)") == 4

    site.local.reconfig("GRIDMGR_CLAIM = Side == 2", "96-claim")
    site.reload_gridmgr()
    swapped = 'Managed == "External" && GridmgrPin =?= (Side == 2 ? "owned" : undefined)'
    wait_until(
        lambda: site.local.count(swapped) == 4,
        lambda: f"each job has the other manager: {[job.summary() for job in ours + stocks]}",
    )
    gate.open()
    for job, before in zip(ours + stocks, ads, strict=True):
        job.wait_for(COMPLETED, 60 + PATIENCE)  # stock waits a minute if ARC's record of the end is late
        ad = job.wait_until_gone()
        assert (ad["JobStatus"], ad["ExitCode"], ad["GridJobId"]) == (COMPLETED, 0, before["GridJobId"])
        assert job.output() == f"ran {job.id}\n"
        assert job.events() == [0, 27, 1, 5]
    assert gate.starts() == sorted(job.id for job in ours + stocks)
    wait_until_cleaned(arc, *ads)


def test_running_jobs_pass_between_stock_and_gridmgr_in_both_directions(arc, make_site):
    config = knobs.TUNED + CONFIG + "GRIDMGR_CLAIM = Side == 1\n"
    despite_lost_requests(partial(swap_managers, arc), lambda: [make_site(config=config, ces=0)])


def test_a_failed_delegation_ends_in_a_hold_with_its_cause(undelegable):
    held = undelegable.wait_for(HELD, 60 + PATIENCE)
    assert held["HoldReason"].startswith("Proxy delegation failed: the proxy's key")
