"""What a busy daemon has to keep up: room for status and removal, shared credentials, and its own size."""

import time
from contextlib import suppress

import psutil
import pytest

from gridmgr.core.endpoints.forwarding import WIDTH
from gridmgr.process.pool.pool import WARM_IDLE
from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import PATIENCE, wait_until

DEADLINE = 5
SIZE = 300 << 20
TRIES = 4


@pytest.fixture(scope="module")
def impatient_site(lab):
    with Site(config={"GRIDMANAGER_GAHP_CALL_TIMEOUT": DEADLINE}, slots=0) as site:
        yield site


def bytes_sent(worker, job):
    return sum(file.position for file in worker.open_files() if file.path == str(job.folder / "big"))


def stop_sender(site, job):
    """The worker that was stopped with some of the job's input still to send; None if it was too quick."""

    def senders():
        return processes.select(site.gridmgr_workers("alice"), lambda worker: bytes_sent(worker, job))

    found = wait_until(lambda: senders() or 27 in job.events(), "the transfer begins", interval=0.005)
    for worker in [] if found is True else found:
        with suppress(psutil.NoSuchProcess):
            worker.suspend()
            if 0 < bytes_sent(worker, job) < SIZE * 0.9:
                return worker
            worker.resume()
    return None


def stalled_transfer(site):
    """Submit a job, and stop its worker in the middle of the input."""
    for _ in range(TRIES):
        job = site.submit("transfer_input_files = big", files={"big": ""}, flags=["hold=true"])
        with open(job.folder / "big", "wb") as sparse:
            sparse.truncate(SIZE)
        job.release()
        if worker := stop_sender(site, job):
            return job, worker
        site.local.run("condor_rm", job.id, check=False)
        job.wait_until_gone()
    raise AssertionError("each transfer ended before its worker could be stopped")


def test_status_and_removal_do_not_wait_behind_transfers(site):
    removed, held = site.submit_many(2, script=SLEEPER)
    for job in (removed, held):
        job.wait_for(RUNNING)
    stalled = []
    try:
        for _ in range(WIDTH):
            stalled.append(stalled_transfer(site))
        later = site.submit()
        removed.remove()
        site.ce.run("condor_hold", held.remote_id())
        held.wait_for(HELD)
        wait_until(lambda: not removed.remote_ads(), "the copy is cancelled")
        assert removed.wait_until_gone()["JobStatus"] == REMOVED
        assert not any("StageInFinish" in job.remote_ad() for job, _ in stalled)
        for job, _ in stalled:
            job.remove()
        later.wait_for(COMPLETED)
    finally:
        processes.each([worker for _, worker in stalled], psutil.Process.resume)


def survives_a_trickle(site):
    """Whether a transfer that moves a little each second keeps its worker and its copy."""
    slow, worker = stalled_transfer(site)
    first_copy, until = slow.ad()["GridJobId"], time.monotonic() + 2 * DEADLINE

    def trickle():
        sent = bytes_sent(worker, slow)
        worker.resume()
        if not sent or time.monotonic() > until:
            return True
        wait_until(lambda: bytes_sent(worker, slow) != sent, "more is sent", interval=0.001)
        worker.suspend()
        return False

    with suppress(psutil.NoSuchProcess):
        wait_until(trickle, interval=1)
    staged = slow.wait_for(lambda ad: ad.get("GridJobStatus") == "IDLE")
    site.remove_all_jobs()
    return staged["GridJobId"] == first_copy


def test_a_slow_transfer_outlasts_the_deadline_and_a_stalled_one_is_made_again(impatient_site):
    # A busy host can turn one trickle into a stall. A deadline that ignored progress would end them all.
    assert any(survives_a_trickle(impatient_site) for _ in range(TRIES))

    stalled, worker = stalled_transfer(impatient_site)
    stalled.wait_until_staged()
    wait_until(lambda: not processes.alive([worker]), "the stalled worker is killed")
    impatient_site.remove_all_jobs()


def test_jobs_share_a_proxy_file_whichever_comes_or_goes_first(site, authority, gate):
    first = site.submit("x509userproxy = proxy", script=SLEEPER, files={"proxy": authority.proxy().pem})
    same_proxy = f"x509userproxy = {first.folder}/proxy"
    first.wait_for(RUNNING)
    (second,) = gate.submit(site, 1, same_proxy)
    second.wait_for(RUNNING)
    first.remove()
    first.wait_until_gone()
    (third,) = gate.submit(site, 1, same_proxy)
    gate.open()
    for job in (second, third):
        job.wait_for(COMPLETED)
    assert gate.starts() == sorted([second.id, third.id])


def test_memory_and_descriptors_stay_flat_as_jobs_and_workers_come_and_go(impatient_site):
    site = impatient_site
    daemon = psutil.Process(site.gridmgr.pid), site.gridmgr_core()

    def come_and_go():
        """A job that is not forgotten leaves 100 kB behind."""
        site.submit_many(50, f'+Ballast = "$(Process){"x" * 100_000}"')
        wait_until(lambda: site.ce.count("JobStatus == 1") == 50, "all are staged")
        site.remove_all_jobs()
        processes.kill_all(site.gridmgr_workers)

    def descriptors():
        return sum(process.num_fds() for process in daemon)

    def megabytes():
        return sum(process.memory_info().rss for process in daemon) / 1e6

    for _ in range(2):
        come_and_go()
    before = descriptors(), megabytes()
    for _ in range(4):
        come_and_go()
    wait_until(
        lambda: descriptors() <= before[0],
        lambda: f"{before[0]} descriptors, but {descriptors()}",
        WARM_IDLE + PATIENCE,  # a worker that was killed while idle keeps its sockets until it is retired
    )
    wait_until(lambda: megabytes() < before[1] + 10, lambda: f"{before[1]} MB, but {megabytes()}")
