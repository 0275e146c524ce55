"""Batch jobs through the whole daemon. test_contract.py has what all grid types share."""

import psutil
import pytest

from tests.lab import knobs, processes
from tests.lab.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from tests.lab.pki import HOUR, write_secret
from tests.lab.site import SLEEPER, Site
from tests.lab.sshd import PORT, shell
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm

CONFIG = """
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2
GRIDMANAGER_CHECKPROXY_INTERVAL = 1
GRIDMANAGER_PROXY_REFRESH_INTERVAL = 1
"""


@pytest.fixture(scope="module")
def batch_site(sshd):
    with Site(config=CONFIG, ces=0) as site:
        yield site


@pytest.fixture
def resources(slurm, sshd):
    return slurm.resource, sshd.resource


def named(name):
    return processes.alive(processes.select(psutil.process_iter(), lambda process: process.name() == name))


def test_the_history_keeps_ids_and_usage_and_the_payload_gets_no_daemon_variable(batch_site, resources, sshd):
    sshd.add_account("pilot.one")
    extra = "+remote_NodeNumber = 2\nenvironment = MINE=1"
    options = {"script": "#!/bin/sh\nenv\nsleep 1\n"}
    dotted = f"batch slurm pilot.one@localhost:{PORT}"
    done = [batch_site.submit(extra, resource=resource, **options) for resource in (*resources, dotted)]
    removed = batch_site.submit("batch_queue = closed", resource=resources[0])
    removed.wait_for_event(27)
    removed.remove()
    for job in done:
        ad = job.wait_until_gone()
        assert (ad["JobStatus"], ad["CpusProvisioned"]) == (COMPLETED, 2)
        assert ad["RemoteWallClockTime"] >= 1
        assert ad["QDate"] <= ad["JobStartDate"] <= ad["CompletionDate"]
        names = {line.partition("=")[0].upper() for line in job.output().splitlines()}
        assert "MINE" in names
        assert not [name for name in names if "CONDOR" in name or "GRIDMGR" in name or "LAB_" in name]
    assert "USER=pilot.one\n" in done[2].output()
    assert removed.wait_until_gone()["JobStatus"] == REMOVED
    assert all(job.ad()["GridJobId"].split()[3].startswith("slurm/") for job in (*done, removed))


def test_a_refused_job_is_held_with_slurms_words_and_leaves_no_sandbox(batch_site, sshd, slurm):
    refused = batch_site.submit("batch_queue = nowhere", resource=sshd.resource)
    lacking = batch_site.submit(
        "transfer_input_files = data\nhold = true", files={"data": ""}, resource=sshd.resource
    )
    (lacking.folder / "data").unlink()
    lacking.release()
    reason = refused.wait_for(HELD)["HoldReason"]
    assert reason.startswith("submission command failed (exit code = 1)")
    assert "invalid partition" in reason
    assert lacking.wait_for(lambda ad: ad.get("NumSystemHolds"))["HoldReason"].startswith(
        "File stage-in failed"
    )
    refused.wait_for(lambda ad: ad["Managed"] == "Schedd")
    assert not list(sshd.sandbox_root.glob(f"*/*/*_{batch_site.local.port}_*_{refused.id}_*"))
    refused.edit("BatchQueue", '"main"')
    refused.release()
    refused.wait_for(lambda ad: ad["JobStatus"] == COMPLETED)
    lacking.remove()


def test_a_helper_that_cannot_start_or_is_killed_holds_nothing(batch_site, sshd, resources, gate):
    running = [gate.submit(batch_site, resource=resource)[0] for resource in resources]
    gate.wait_for_start(*running)
    for job in running:
        job.wait_for(RUNNING)
    shell(sshd.account, "mv bosco/glite/bin/blahpd bosco/aside")
    try:
        assert processes.each(named("blahpd"), psutil.Process.kill)
        (waiting,) = gate.submit(batch_site, resource=sshd.resource)
        waiting.wait_for_event(26)
        wait_until(lambda: "blahpd: No such file" in batch_site.log(), "the log names the cause")
        assert [job.status() for job in (*running, waiting)] == [RUNNING, RUNNING, IDLE]
    finally:
        shell(sshd.account, "mv bosco/aside bosco/glite/bin/blahpd")
    gate.open()
    for job in (*running, waiting):
        assert job.wait_for(COMPLETED).get("NumHolds", 0) == 0
    assert gate.starts() == sorted(job.id for job in (*running, waiting))


def test_proxies_are_renewed_and_a_failed_refresh_or_an_expiry_stops_no_job(
    batch_site, resources, sshd, slurm, gate, authority
):
    files = {"proxy": authority.proxy("alice", HOUR).pem}
    local, remote = jobs = [
        gate.submit(batch_site, 1, "x509userproxy = proxy", files=files, resource=resource)[0]
        for resource in resources
    ]
    gate.wait_for_start(*jobs)
    ids = [job.wait_for(RUNNING)["GridJobId"] for job in jobs]
    folder, renewed = sshd.sandbox(ids[1]), authority.proxy("alice", 2 * HOUR)
    folder.chmod(0o500)
    for job in jobs:
        write_secret(job.folder / "proxy", renewed.pem, "alice")
    local.wait_for(lambda ad: ad["DelegatedProxyExpiration"] == renewed.expires)
    wait_until(lambda: "Permission denied" in batch_site.log(), "the refresh fails")
    folder.chmod(0o700)
    remote.wait_for(lambda ad: ad["DelegatedProxyExpiration"] == renewed.expires)
    assert (folder / "proxy").read_bytes() == renewed.pem

    for job in jobs:
        write_secret(job.folder / "proxy", authority.proxy("alice", -60).pem, "alice")
    gate.open()
    for job, remote_id in zip(jobs, ids, strict=True):
        assert job.wait_for(COMPLETED)["GridJobId"] == remote_id
        assert slurm.submits(remote_id) == 1
        assert (job.folder / "proxy").exists()


def test_a_kill_between_sbatch_and_its_reply_finds_the_job_or_cancels_it(batch_site, resources, slurm, gate):
    pause = "environment = LAB=lab-pause-after"
    kept = [gate.submit(batch_site, 1, pause, resource=resource)[0] for resource in resources]
    removed = batch_site.submit(pause, script=SLEEPER, resource=resources[0])
    intents = [job.wait_for(lambda ad: "GridJobId" in ad)["GridJobId"] for job in (*kept, removed)]
    wait_until(lambda: all(map(slurm.is_paused, intents)), "sbatch has run")
    batch_site.kill_gridmgr()
    wait_until(lambda: not named("ssh") + named("ssh-agent") + named("blahpd"), "no helper is left")
    for intent in intents:
        slurm.unpause(intent)
    removed.remove()
    batch_site.start_gridmgr()
    gate.open()
    for job in kept:
        job.wait_for(COMPLETED)
    removed.wait_until_gone()
    assert [slurm.submits(intent) for intent in intents] == [1, 1, 1]
    wait_until(lambda: "RUNNING" not in slurm.jobs().values(), "the removed job's copy is cancelled")


def test_running_jobs_pass_between_stock_and_gridmgr_in_both_directions(make_site, resources, sshd, gate):
    site = make_site(config=knobs.TUNED + CONFIG + "GRIDMGR_CLAIM = Side == 1\n", ces=0)
    options = {"files": {"data": "input"}, "script": gate.script.replace("exec ", "cp data result; exec ")}
    lines = "arguments = $(Cluster).$(Process)\ntransfer_input_files = data\ntransfer_output_files = result\n"
    jobs = [
        site.submit(f"{lines}+Side = {side}", resource=resource, **options)
        for side in (1, 2)
        for resource in resources
    ]
    gate.wait_for_start(*jobs)
    ids = [job.wait_for(RUNNING)["GridJobId"] for job in jobs]
    assert site.local.count("(GridmgrPin =!= undefined) == (Side == 1)") == 4
    assert len({remote_id.split()[2].rsplit("_", 2)[0] for remote_id in ids}) == 1

    site.local.reconfig("GRIDMGR_CLAIM = Side == 2", "96-claim")
    site.reload_gridmgr()
    wait_until(
        lambda: site.local.count('Managed == "External" && (GridmgrPin =!= undefined) == (Side == 2)') == 4,
        lambda: f"each job has the other manager: {[job.summary() for job in jobs]}",
    )
    gate.open()
    for job, remote_id in zip(jobs, ids, strict=True):
        ad = job.wait_until_gone()
        assert (ad["JobStatus"], ad["ExitCode"], ad["GridJobId"]) == (COMPLETED, 0, remote_id)
        assert (job.output(), job.read("result")) == (f"ran {job.id}\n", "input")
        assert job.events() == [0, 27, 1, 5]
        assert not sshd.sandbox(remote_id)
    assert gate.starts() == sorted(job.id for job in jobs)
