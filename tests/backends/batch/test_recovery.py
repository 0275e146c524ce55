"""Crashes and outages around a submit, on real Slurm: never a second sbatch."""

import shutil

import pytest
from msgspec.structs import replace

from gridmgr.backends.batch.address import copy_id
from gridmgr.backends.batch.blahp import WINDOW
from gridmgr.backends.batch.sandboxes import relative
from gridmgr.model.failures import Severity
from gridmgr.model.remote import Done, Missing, Phase, RemoteStatus
from tests.backends.batch.driver import is_busy
from tests.failures import outage_of
from tests.lab.site import SLEEPER
from tests.lab.sshd import shell
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm


def interrupt(driver, slurm, jobs, helpers_too=True):
    """Kill the back end while each of these submits is paused in sbatch."""
    driver.begin("submit", jobs)
    wait_until(lambda: all(slurm.is_paused(job.handle.remote_id) for job in jobs[:WINDOW]), "sbatch runs")
    driver.kill(helpers_too)
    return [job.handle for job in jobs]


def never_started(result):
    return isinstance(result, Missing) and result.never_started


def test_a_crash_finds_the_copies_that_exist_and_proves_that_the_rest_never_started(local, slurm):
    made = [local.job(Args="lab-pause-after") for _ in range(2)]
    cut_short = [local.job(Args="lab-pause-before") for _ in range(WINDOW - 2)]
    handles = interrupt(local, slurm, [*made, *cut_short, local.job()])
    assert never_started(local.recover(handles[-1:])[0])
    results = local.settled("recover", *handles)
    assert all(slurm.state(found.remote_id) for found in results[:2])
    assert len({found.remote_id.split()[3] for found in results[:2]}) == 2
    assert all(map(never_started, results[2:] + local.recover(handles[2:])))
    assert [slurm.submits(handle.remote_id) for handle in handles] == [1, 1] + [0] * (WINDOW - 1)


def test_a_submit_that_outlives_the_crash_is_waited_for(backend, slurm):
    earlier = slurm.jobs()
    jobs = [backend.job(SLEEPER, Args="lab-pause-before") for _ in range(2)]
    kept, removed = interrupt(backend, slurm, jobs, helpers_too=False)
    assert all(map(is_busy, backend.recover([kept]) + backend.cancel([removed])))
    notes = [path.read_text() for path in backend.folder.glob("batch/submits/*.json")]
    assert ['"absent_since":0' in note for note in notes] == [True, True]
    for handle in (kept, removed):
        slurm.unpause(handle.remote_id)
    (found,) = backend.settled("recover", kept)
    assert backend.settled("cancel", removed, kept) == [Done(), Done()]
    assert slurm.state(found.remote_id) == "CANCELLED"
    assert [state for number, state in slurm.jobs().items() if number not in earlier] == ["CANCELLED"] * 2


def test_a_refused_submit_or_a_failed_transfer_leaves_no_sandbox(remote, sshd):
    jobs = [remote.job(BatchQueue="nowhere"), remote.job(files={"data": "x"}, TransferInput="data")]
    handles = [job.handle for job in jobs]
    shell(sshd.account, f"mkdir -p {sshd.sandbox_root / relative(copy_id(handles[1]))}/data/in_the_way")
    assert remote.submit(jobs)[1].reason.startswith("File stage-in failed: ")
    assert all((sshd.sandbox(handle.remote_id) / "job.sh").exists() for handle in handles)
    assert all(map(never_started, remote.recover(handles) + remote.recover(handles)))
    assert not any(sshd.sandbox(handle.remote_id) for handle in handles)


def test_a_reply_that_sbatch_lost_is_no_refusal(backend, slurm):
    job = backend.job(Args="lab-lose-reply")
    (failure,) = backend.submit([job])
    assert failure.severity is Severity.RETRY
    (found,) = backend.settled("recover", job.handle)
    assert slurm.state(found.remote_id)


def test_without_its_notes_it_finds_a_copy_by_its_script_or_holds(local, slurm, configure_blahp):
    slurm.forget_jobs()
    queued, old, fresh = local.job(BatchQueue="closed"), local.job(), local.job()
    (started,) = local.started(queued)
    shutil.rmtree(local.folder / "batch/submits")
    local.ping()
    long_ago = replace(old.handle, intent_at=old.handle.intent_at - 7200)
    stocks = [replace(job.handle, intent_at=0) for job in (queued, fresh)]
    found, absent, unknown = local.settled("recover", *stocks, long_ago)
    assert found.remote_id == started.handle.remote_id
    assert never_started(absent)
    assert (unknown.never_started, "cannot say whether it ran" in unknown.detail) == (False, True)

    configure_blahp("blah_run_in_workdir=yes")  # then a script does not say whose it is
    anonymous = local.job(BatchQueue="closed")
    local.started(anonymous)
    shutil.rmtree(local.folder / "batch/submits")
    assert not never_started(local.settled("recover", replace(anonymous.handle, intent_at=0))[0])

    slurm.remove(found.remote_id)
    slurm.cancel_all()
    assert not never_started(local.settled("recover", stocks[0])[0])


def test_a_batch_system_that_cannot_be_searched_is_never_asked_twice(slurm, sshd, make_driver):
    driver = make_driver(f"{sshd.resource} --rgahp-script /usr/bin/blahpd")
    (handle,) = interrupt(driver, slurm, [driver.job(Args="lab-pause-after")])
    (result,) = driver.recover([handle])
    assert (type(result), result.never_started) == (Missing, False)
    slurm.unpause(handle.remote_id)
    assert driver.run(driver.job("#!/bin/sh\nexit 4\n"))[0].attrs["ExitCode"] == "4"


def test_a_stopped_controller_is_an_outage_and_ends_no_job(local, slurm):
    (running,) = local.started(local.job(SLEEPER))
    local.wait_for([running], Phase.RUNNING)
    new = local.job()
    calls = [("submit", [new]), ("poll", [running.handle])]
    with slurm.stopped():
        for method, *arguments in calls:
            outage_of(getattr(local, method), *arguments)
    still, absent = local.recover([running.handle, new.handle])
    assert isinstance(still, RemoteStatus)
    assert still.phase is Phase.RUNNING
    assert never_started(absent)
    slurm.cancel_all()
