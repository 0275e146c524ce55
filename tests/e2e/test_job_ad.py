"""What a job's ad and its termination event say about a run at an HTCondor CE, and what an edit changes."""

import subprocess
import time
from pathlib import Path

import htcondor2

from tests.lab.job import COMPLETED, RUNNING
from tests.lab.waiting import wait_until

# It spends a second of processor time, and fills 20 MB of its disk.
BUSY = """#!/bin/sh
env >environment
/usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpStage '"said \\"done\\""'
head -c 20000000 /dev/zero >ballast
(ulimit -t 1; while :; do :; done)
exit 7
"""
MIRRORED = """
    JobStartDate JobCurrentStartDate JobCurrentStartExecutingDate CompletionDate NumJobStarts JobRunCount
    RemoteWallClockTime RemoteUserCpu RemoteSysCpu ImageSize ResidentSetSize MemoryUsage DiskUsage
    BytesSent BytesRecvd CpusProvisioned MemoryProvisioned DiskProvisioned ExitCode ExitBySignal ChirpStage
"""


def termination(job):
    job.wait_for_event(5)
    events = htcondor2.JobEventLog(str(job.folder / "job.log")).events(stop_after=0)
    return next(event for event in events if event.type == htcondor2.JobEventType.JOB_TERMINATED)


def test_times_usage_and_chirps_are_in_the_ad_once_it_says_completed(site):
    began = int(time.time())
    busy = site.submit("+WantIOProxy = true\ntransfer_output_files = environment", script=BUSY)
    killed = site.submit(script="#!/bin/sh\nkill -9 $$\n")

    ad, copy = busy.wait_for(COMPLETED), busy.remote_ad()
    assert {name: ad[name] for name in MIRRORED.split()} == {
        name: copy.eval(name) for name in MIRRORED.split()
    }
    assert (ad["ExitCode"], ad["ChirpStage"], ad["GridJobStatus"]) == (7, 'said "done"', "COMPLETED")
    assert began <= ad["JobStartDate"] <= ad["CompletionDate"] <= ad["LastRemoteStatusUpdate"] <= time.time()
    assert 1 <= ad["RemoteWallClockTime"] <= time.time() - began + 1

    event = termination(busy)
    assert (event["ReturnValue"], event["Cpus"], event["Memory"]) == (7, 1, ad["MemoryProvisioned"])
    assert event["DiskUsage"] == ad["DiskUsage"] > 19_000
    assert event["RunRemoteUsage"].startswith(f"Usr 0 00:00:{int(ad['RemoteUserCpu']):02}")
    assert busy.wait_until_gone()["GridJobId"] == f"{site.ce.resource} {busy.remote_id()}"
    environment = busy.read("environment")
    assert str(site.ce.dir) in environment and str(site.local.dir) not in environment

    ad = killed.wait_for(COMPLETED)
    assert (ad["ExitBySignal"], ad["ExitSignal"], termination(killed)["TerminatedBySignal"]) == (True, 9, 9)


def test_an_edit_in_flight_stays_here_and_never_costs_the_copy(site, gate):
    edits = {
        "Arguments": '"edited"',
        "GridResource": f'"condor elsewhere@localhost {site.ce.address}"',
        "GlobalJobId": '"edited"',
        "GridJobId": '"x"',
        "TransferOutputRemaps": 'strcat(Out, "=renamed")',
    }
    jobs = dict(zip(edits, gate.submit(site, len(edits)), strict=True))
    (unsent,) = gate.submit(site, 1, "hold = true")
    for name, job in jobs.items():
        job.wait_for(RUNNING)
        job.edit(name, edits[name])
    unsent.edit("Label", '"edited"')
    unsent.release()
    gate.wait_for_start(unsent)
    assert unsent.remote_ad()["Label"] == "edited"
    gate.open()

    for name, job in jobs.items():
        assert job.wait_for(COMPLETED)["GridJobId"] == f"{site.ce.resource} {job.remote_id()}"
        assert (job.read("renamed") if "Remaps" in name else job.output()) == f"ran {job.id}\n"
    assert jobs["GridResource"].ad()["GridResource"].split()[1] == "elsewhere@localhost"
    assert gate.starts() == sorted(job.id for job in (*jobs.values(), unsent))


def test_a_spooled_job_runs_from_the_spool_and_its_output_waits_there(site):
    job = site.submit(
        """
        transfer_input_files = data, tree
        transfer_output_files = result
        transfer_output_remaps = "result = renamed"
        error = logs/errors
        """,
        script="#!/bin/sh\ncat data tree/leaf >result; echo done; echo complaint >&2\n",
        files={"data": "1", "tree/leaf": "2", "logs/errors": ""},
        flags=["-spool"],
    )
    (job.folder / "data").unlink()
    assert job.wait_for(lambda ad: ad.get("JobFinishedHookDone"))["JobStatus"] == COMPLETED
    assert not (job.folder / "renamed").exists()
    job.act("condor_transfer_data")
    assert (job.read("renamed"), job.output(), job.read("logs/errors")) == ("12", "done\n", "complaint\n")


def test_jobs_that_are_materialised_late_do_not_make_the_ce_a_factory(site):
    schedd = site.ce.daemon()
    site.submit_many(3, "max_idle = 2\n+Late = true")
    ended = wait_until(lambda: len(ads := site.local.history("Late")) == 3 and ads)
    for ad in ended:
        assert ad["JobStatus"] == COMPLETED
        assert Path(ad["Iwd"], ad["Out"]).read_text() == f"ran {ad['ProcId']}\n"
    copies = wait_until(lambda: not site.ce.count("Late") and site.ce.history("Late"))
    assert len(copies) == 3 and not any(name.startswith("JobMaterialize") for ad in copies for name in ad)
    assert site.ce.daemon() == schedd


def test_an_account_may_have_a_dot_or_an_at_sign_in_its_name(site):
    users = "first.last", "carol@lab.example"
    for user in users:
        subprocess.run(["useradd", "--badname", "--user-group", user], check=True)
    for job in [site.submit(user=user) for user in users]:
        job.wait_for(COMPLETED)
        assert (job.output(), (job.folder / "out.0").owner()) == ("ran 0\n", job.user)
        wait_until(lambda: job.events() == [0, 27, 1, 5])  # noqa: B023
