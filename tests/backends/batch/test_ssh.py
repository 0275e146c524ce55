"""Logins to a real sshd."""

from pathlib import Path

import psutil
import pytest

from gridmgr.model.failures import Cause
from gridmgr.model.remote import Done, Phase
from tests.backends.jobs import folder_of
from tests.failures import outage_of
from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER
from tests.lab.sshd import PORT, shell
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm


def test_a_whole_batch_takes_one_login_and_leaves_nothing(sshd, make_driver):
    before, earlier = sshd.logins(), sshd.sessions()
    driver = make_driver(sshd.resource)
    big = bytes(range(256)) * 20_000
    jobs = [driver.job("#!/bin/sh\ncat big\n", {"big": big}, TransferInput="big") for _ in range(3)]
    driver.run(*jobs)
    assert all((folder_of(job) / "out").read_bytes() == big for job in jobs)
    assert sshd.logins() - before == 1
    (blahpd,) = processes.named(set(sshd.sessions()) - set(earlier), "blahpd")
    temporary = Path(blahpd.environ()["GAHP_TEMP"])
    assert temporary.stat().st_mode & 0o077 == 0  # batch scripts, with their environment, pass through it
    driver.close()
    wait_until(lambda: not temporary.exists(), "the login node's temporary folder goes")
    assert not driver.helpers()
    assert not list(driver.folder.glob("batch/sessions/*")) + list(driver.folder.glob("batch/submits/*.json"))


def test_another_login_does_not_take_a_copy_for_gone(sshd, remote, make_driver):
    intent = remote.job(SLEEPER)
    (job,) = remote.started(intent)
    sshd.add_account("successor")
    other = make_driver(f"batch slurm successor@localhost:{PORT}", ping=False)
    assert f"as user {sshd.account}" in other.recover([job.handle])[0].reason  # with no note of the submit
    other.folder = remote.folder
    other.kill()
    for ask in (other.recover, other.suspend):
        assert [seen.cause for seen in ask([job.handle, intent.handle])] == [Cause.OTHER_ACCOUNT] * 2
    remote.wait_for([job], Phase.RUNNING)
    assert remote.settled("cancel", job.handle) == [Done()]


def test_a_remote_gahp_of_the_sites_is_not_passed_over(sshd, make_driver):
    logins = sshd.logins()
    knobs = {"REMOTE_GAHP": "/opt/site/rvgahp_proxy"}
    reason = outage_of(make_driver(sshd.resource, ping=False, knobs=knobs).ping).reason
    assert reason.startswith("REMOTE_GAHP is /opt/site/rvgahp_proxy")
    assert sshd.logins() == logins
    make_driver("batch slurm", knobs=knobs)


def test_a_killed_worker_leaves_no_connection(remote):
    helpers = remote.helpers()
    assert [helper.name() for helper in helpers] == ["ssh"]
    remote.kill()
    wait_until(lambda: not processes.alive(helpers), "ssh exits")
    remote.ping()
    assert len(list(remote.folder.glob("batch/sessions/*"))) == 1


def test_an_unknown_or_changed_host_key_is_refused_whatever_the_configuration(sshd, make_driver, cleanup):
    cleanup.callback(shell, "alice", "rm .ssh/config")
    cleanup.callback(sshd.make_known, "alice")
    shell("alice", "echo StrictHostKeyChecking no >.ssh/config; chmod 600 .ssh/config")
    for known in ("", f"[localhost]:{PORT} $(cat .ssh/id_ed25519.pub)"):
        shell("alice", f'echo "{known}" >.ssh/known_hosts')
        failure = outage_of(make_driver(sshd.resource, ping=False).ping)
        assert failure.reason.startswith("Failed to start GAHP")
        assert "Host key verification failed" in failure.reason


def test_a_key_with_a_passphrase_needs_no_agent(sshd, make_driver, cleanup):
    cleanup.callback(shell, "alice", "mv .ssh/aside .ssh/id_ed25519")
    sshd.add_key("alice", ".ssh/locked", "open sesame")
    shell("alice", "mv .ssh/id_ed25519 .ssh/aside; echo open sesame >.ssh/phrase; echo no >.ssh/wrong")
    resource = f"batch slurm localhost:{PORT} --rgahp-user {sshd.account} --rgahp-key ~/.ssh/locked"
    driver = make_driver(f"{resource} --rgahp-pass /home/alice/.ssh/phrase --rgahp-nologin")
    assert driver.run(driver.job())[0].attrs["ExitCode"] == "0"
    assert not processes.named(psutil.process_iter(), "ssh-agent")
    for option in ("--rgahp-nopass", "--rgahp-pass ~/.ssh/wrong"):
        refused = outage_of(make_driver(f"{resource} {option}", ping=False).ping)
        assert refused.cause is Cause.CREDENTIAL_REFUSED


def test_another_installation_a_chatty_login_and_a_low_thread_limit_work(sshd, make_driver, cleanup):
    cleanup.callback(shell, sshd.account, "rm -rf other .bash_profile")
    script = """cp -r bosco/glite other; rm other/etc/blah.config; cp /etc/blah.config other/etc
        echo blah_max_threaded_cmds=2 >>other/etc/blah.config
        echo 'BOSCO_SANDBOX_DIR = $(LOG)/boxes' >>other/etc/condor_config.ft-gahp
        sed -i 's/^blah_max_threaded_cmds=50//; s|bosco/glite|other|' other/etc/*
        echo 'echo Welcome; printf "no line end"; export SQUEUE_PARTITION=long' >.bash_profile"""
    shell(sshd.account, script)
    driver = make_driver(f"{sshd.resource} --rgahp-glite ~/other")
    jobs = [driver.job("#!/bin/sh\npwd\n") for _ in range(5)]
    driver.run(*jobs)
    assert all("/other/log/boxes/" in (folder_of(job) / "out").read_text() for job in jobs)
    missing = outage_of(make_driver(f"{sshd.resource} --rgahp-glite ~/absent", ping=False).ping)
    assert "absent/bin/blahpd: No such file" in missing.reason


def test_a_folder_or_a_program_of_the_jobs_own_choice_is_used_and_kept(remote, sshd):
    chosen = new_folder(sshd.account, {"theirs.sh": "#!/bin/sh\necho theirs\n"})
    job = remote.job("#!/bin/sh\npwd\n", RemoteIwd=str(chosen))
    other = remote.job(raw={"TransferExecutable": "false"}, Remote_Cmd=str(chosen / "theirs.sh"))
    remote.run(job, other)
    assert (folder_of(other) / "out").read_text() == "theirs\n"
    assert (folder_of(job) / "out").read_text().startswith(f"{chosen}/home_bl_")
    assert (chosen / "job.sh").exists()


def test_a_dead_sshd_is_an_outage_and_the_next_call_connects_afresh(remote, sshd):
    running, done = remote.started(remote.job(SLEEPER), remote.job())
    remote.wait_for([done])
    new, descriptors = remote.job(), remote.descriptors()
    with sshd.stopped():
        wait_until(lambda: not remote.helpers(), "ssh notices")
        for method, subject in (("submit", new), ("stage_out", done), ("refresh_proxy", running)):
            outage_of(getattr(remote, method), [subject])
        for method in ("poll", "cancel", "clean"):
            outage_of(getattr(remote, method), [running.handle])
    assert remote.recover([new.handle])[0].never_started
    remote.wait_for([running], Phase.RUNNING)
    assert remote.stage_out([done]) == [Done()]
    assert remote.settled("cancel", running.handle, done.handle) == [Done(), Done()]
    assert remote.descriptors() == descriptors


def test_a_link_that_drops_during_a_submit_loses_no_job(remote, sshd, slurm):
    job = remote.job(Args="lab-pause-after")
    remote.begin("submit", [job])
    wait_until(lambda: slurm.is_paused(job.handle.remote_id), "sbatch runs")
    sshd.drop_links()
    outage_of(remote.end)
    slurm.unpause(job.handle.remote_id)
    assert slurm.state(remote.settled("recover", job.handle)[0].remote_id)
    remote.settled("cancel", job.handle)


def test_a_missing_output_fails_only_its_job_and_the_rest_still_arrives(remote):
    lacking, whole = jobs = remote.started(remote.job(TransferOutput="absent"), remote.job())
    remote.wait_for(jobs)
    failure, done = remote.stage_out(jobs)
    assert (failure.cause, done) == (Cause.OUTPUT, Done())
    assert failure.reason.startswith("File stage-out failed: absent")
    assert [(folder_of(job) / "out").read_text() for job in (lacking, whole)] == ["ran\n"] * 2
    remote.clean([job.handle for job in jobs])
