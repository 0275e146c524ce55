"""What a busy daemon has to keep up: room for status and removal, shared credentials, and its own size."""

import time

import psutil
import pytest

from gridmgr.core.endpoints.forwarding import WIDTH
from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

DEADLINE = 5


@pytest.fixture(scope="module")
def impatient_site(lab):
    with Site(config={"GRIDMANAGER_GAHP_CALL_TIMEOUT": DEADLINE}, slots=0) as site:
        yield site


def bytes_sent(worker, job):
    return sum(file.position for file in worker.open_files() if file.path == str(job.folder / "big"))


def stalled_transfer(site):
    """Submit a job, and stop its worker in the middle of the input."""
    job = site.submit("transfer_input_files = big", files={"big": ""}, flags=["hold=true"])
    with open(job.folder / "big", "wb") as sparse:
        sparse.truncate(300 << 20)
    workers = []

    def sending():
        workers[:] = processes.select(site.gridmgr_workers("alice"), lambda worker: bytes_sent(worker, job))
        processes.each(workers, psutil.Process.suspend)
        return workers

    job.release()
    return job, wait_until(sending, "the transfer begins", interval=0.005)[0]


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


def test_a_slow_transfer_outlasts_the_deadline_and_a_stalled_one_is_made_again(impatient_site):
    slow, worker = stalled_transfer(impatient_site)
    first_copy, until = slow.remote_id(), time.monotonic() + 2 * DEADLINE

    def trickle():
        sent = bytes_sent(worker, slow)
        worker.resume()
        if not sent or time.monotonic() > until:
            return True
        wait_until(lambda: bytes_sent(worker, slow) != sent, "more is sent", interval=0.001)
        worker.suspend()
        return False

    wait_until(trickle, interval=1)
    slow.wait_until_staged()
    assert slow.remote_id() == first_copy
    impatient_site.remove_all_jobs()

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
    wait_until(lambda: descriptors() <= before[0], lambda: f"{before[0]} descriptors, but {descriptors()}")
    wait_until(lambda: megabytes() < before[1] + 10, lambda: f"{before[1]} MB, but {megabytes()}")
