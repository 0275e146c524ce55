"""Batch jobs through the whole daemon. test_contract.py has what all grid types share."""

import sys
import time

import psutil
import pytest

from tests.lab import knobs, processes
from tests.lab.asking import as_json, ask, explained, in_time, known
from tests.lab.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from tests.lab.pki import HOUR, write_secret
from tests.lab.site import SLEEPER, Site
from tests.lab.slurm import SITE_SCRIPT
from tests.lab.sshd import PORT, shell
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm

CONFIG = """
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2
GRIDMANAGER_CHECKPROXY_INTERVAL = 1
GRIDMANAGER_PROXY_REFRESH_INTERVAL = 1
"""
# gridmgr, giving up on a proxy refresh after two tries in place of a minute's.
IMPATIENT = """
from gridmgr.__main__ import main
from gridmgr.core.credentials import delegation
delegation.MAX_TRIES = 2
main(prog_name="gridmgr")
"""


@pytest.fixture(scope="module")
def batch_site(sshd):
    with Site(config=CONFIG, ces=0) as site:
        yield site


@pytest.fixture
def resources(slurm, sshd):
    return slurm.resource, sshd.resource


def named(name):
    return processes.alive(processes.named(psutil.process_iter(), name))


def test_the_payload_does_not_get_the_workers_limits(batch_site, slurm):
    script = "#!/bin/bash\nulimit -d; ulimit -c; umask; cat /proc/self/oom_score_adj\n"
    job = batch_site.submit(script=script, resource=slurm.resource)
    job.wait_for(COMPLETED)
    assert job.output().split() == ["unlimited", "unlimited", "0022", "0"]


def test_blahps_scripts_are_scheduled_as_batch_work_and_the_payload_is_not(batch_site, resources, cleanup):
    cleanup.callback(SITE_SCRIPT.write_bytes, SITE_SCRIPT.read_bytes())
    SITE_SCRIPT.write_text('echo "export SUBMITTER=$(chrt --pid $$ | grep -o SCHED_.*)"\n')
    script = "#!/bin/sh\necho $SUBMITTER $(chrt --pid $$ | grep -o 'SCHED_.*')\n"
    for job in [batch_site.submit(script=script, resource=resource) for resource in resources]:
        job.wait_for(COMPLETED)
        assert job.output() == "SCHED_BATCH SCHED_OTHER\n"


def test_the_history_keeps_ids_and_usage_and_the_payload_gets_no_daemon_variable(batch_site, resources, sshd):
    sshd.add_account("pilot.one")
    extra = "+remote_NodeNumber = 2\nenvironment = MINE=1"
    options = {"script": "#!/bin/sh\nenv\nsleep 1\n"}
    dotted = f"batch slurm pilot.one@localhost:{PORT}"
    done = [batch_site.submit(extra, resource=resource, **options) for resource in (*resources, dotted)]
    sshd.add_account("eve@lab.example")
    done.append(batch_site.submit(extra, resource=resources[0], user="eve@lab.example", **options))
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
    assert "USER=eve@lab.example\n" in done[3].output()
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


def test_why_gives_slurms_view_and_preview_sends_nothing(batch_site, resources, slurm):
    before = slurm.jobs()
    for resource in resources:
        held = batch_site.submit("hold = true\nbatch_queue = long\narguments = one two", resource=resource)
        wait_until(lambda: known(batch_site, held), "gridmgr knows the job")  # noqa: B023
        shown = in_time(ask, batch_site, "preview", job=held.id)["description"]
        assert all(part in shown for part in ('Queue = "long"', 'Args = "one two"', 'gridtype = "slurm"'))
        held.remove()
    assert slurm.jobs().keys() == before.keys()

    idle = batch_site.submit("batch_queue = closed", resource=resources[0])
    running = batch_site.submit(script=SLEEPER, resource=resources[1])
    idle.wait_for_event(27)
    remote_id = running.wait_for(RUNNING)["GridJobId"]
    # `why` gives Slurm only a few seconds to answer.
    pending = "partition closed, for the reason PartitionDown"
    wait_until(lambda: pending in batch_site.cli("why", idle.id).stdout, pending)
    answer = in_time(ask, batch_site, "why", job=running.id)["answer"]
    assert f"running at {resources[1]}, on localhost" in answer
    slurm.remove(remote_id)
    running.wait_for(HELD)
    explained(batch_site, running, "removed_at_ce", lambda why: "Slurm says CANCELLED" in why["answer"])
    for job in (idle, running):
        job.remove()


def test_doctor_names_the_step_that_fails(batch_site, resources, sshd):
    def steps(resource, user="alice"):
        answer = as_json(batch_site, "doctor", resource, user=user, check=False)
        return {check["step"]: check["passed"] for check in answer["checks"]}

    assert steps(resources[0]) == dict.fromkeys(("resource", "blahp", "batch system"), True)
    assert list(steps(resources[1]).values()) == [True] * 7
    for step, resource, user in (
        ("trust", resources[1], "bob"),
        ("authentication", f"batch slurm bob@localhost:{PORT}", "alice"),
        ("blahp", f"{resources[1]} --rgahp-glite /absent", "alice"),
        ("batch system", "batch slrum", "alice"),
    ):
        assert [name for name, passed in steps(resource, user).items() if not passed] == [step]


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
    (bereft,) = gate.submit(batch_site, 1, "x509userproxy = proxy", files=files, resource=resources[1])
    gate.wait_for_start(*jobs, bereft)
    bereft_id = bereft.wait_for(RUNNING)["GridJobId"]
    (bereft.folder / "proxy").unlink()
    bereft.remove()
    ids = [job.wait_for(RUNNING)["GridJobId"] for job in jobs]
    folder, renewed = sshd.sandbox(ids[1]), authority.proxy("alice", 2 * HOUR)
    folder.chmod(0o500)
    logged = len(batch_site.log())
    for job in jobs:
        write_secret(job.folder / "proxy", renewed.pem, "alice")
    local.wait_for(lambda ad: ad["DelegatedProxyExpiration"] == renewed.expires)
    wait_until(lambda: "Permission denied" in batch_site.log()[logged:], "the refresh fails")
    folder.chmod(0o700)
    remote.wait_for(lambda ad: ad["DelegatedProxyExpiration"] == renewed.expires)
    assert (folder / "proxy").read_bytes() == renewed.pem
    bereft.wait_until_gone()
    assert (slurm.state(bereft_id), sshd.sandbox(bereft_id)) == ("CANCELLED", None)

    for job in jobs:
        write_secret(job.folder / "proxy", authority.proxy("alice", -60).pem, "alice")
    gate.open()
    for job, remote_id in zip(jobs, ids, strict=True):
        assert job.wait_for(COMPLETED)["GridJobId"] == remote_id
        assert slurm.submits(remote_id) == 1
        assert (job.folder / "proxy").exists()


def test_a_refresh_that_keeps_failing_holds_the_job_but_submits_no_other(
    batch_site, sshd, slurm, gate, authority
):
    batch_site.kill_gridmgr()
    batch_site.start_gridmgr((sys.executable, "-c", IMPATIENT, "run"))
    files = {"proxy": authority.proxy("alice", HOUR).pem}
    (job,) = gate.submit(batch_site, 1, "x509userproxy = proxy", files=files, resource=sshd.resource)
    gate.wait_for_start(job)
    remote_id = job.wait_for(RUNNING)["GridJobId"]
    sshd.sandbox(remote_id).chmod(0o500)
    job.edit("DelegatedProxyExpiration", str(int(time.time()) + 60))
    write_secret(job.folder / "proxy", authority.proxy("alice", 2 * HOUR).pem, "alice")
    assert "Permission denied" in job.wait_for(lambda ad: ad["Managed"] == "Schedd")["HoldReason"]
    assert slurm.state(remote_id) == "RUNNING"
    sshd.sandbox(remote_id).chmod(0o700)
    job.release()
    gate.open()
    assert (job.wait_until_gone()["JobStatus"], slurm.submits(remote_id)) == (COMPLETED, 1)


def test_a_kill_between_sbatch_and_its_reply_finds_the_job_or_cancels_it(batch_site, resources, slurm, gate):
    earlier = slurm.jobs()
    bystander = batch_site.submit("batch_queue = closed", resource=resources[0])
    bystander.wait_for_event(27)
    pause = "environment = LAB=lab-pause-after"
    kept = [gate.submit(batch_site, 1, pause, resource=resource)[0] for resource in resources]
    removed = batch_site.submit(pause, script=SLEEPER, resource=resources[0])
    intents = [job.wait_for(lambda ad: "GridJobId" in ad)["GridJobId"] for job in (*kept, removed)]
    wait_until(lambda: all(map(slurm.is_paused, intents)), "sbatch has run")
    bystander.remove()
    bystander.wait_until_gone()  # a removal does not wait for submits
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
    wait_until(
        lambda: "RUNNING" not in [state for number, state in slurm.jobs().items() if number not in earlier],
        "the removed job's copy is cancelled",
    )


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
    swapped = 'Managed == "External" && GridmgrPin =?= (Side == 2 ? "owned" : undefined)'
    wait_until(
        lambda: site.local.count(swapped) == 4,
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
