"""What a busy daemon has to keep up: room for status and removal, shared credentials, and its own size."""

import psutil

from gridmgr.core.endpoints.forwarding import WIDTH
from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING
from tests.lab.site import SLEEPER
from tests.lab.waiting import wait_until


def stalled_transfer(site):
    """Submit a job, and stop its worker in the middle of the input."""
    job = site.submit("transfer_input_files = big", files={"big": ""}, flags=["hold=true"])
    with open(big := str(job.folder / "big"), "wb") as sparse:
        sparse.truncate(300 << 20)
    workers = []

    def is_sending(worker):
        return any(file.path == big and file.position for file in worker.open_files())

    def sending():
        workers[:] = processes.select(site.gridmgr_workers("alice"), is_sending)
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
        queued = site.submit()
        removed.remove()
        site.ce.run("condor_hold", held.remote_id())
        held.wait_for(HELD)
        wait_until(lambda: not removed.remote_ads(), "the copy is cancelled")
        assert removed.wait_until_gone()["JobStatus"] == REMOVED
        assert not queued.remote_ads()
        for job, _ in stalled:
            job.remove()
        queued.wait_for(COMPLETED)
    finally:
        processes.each([worker for _, worker in stalled], psutil.Process.resume)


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


def test_memory_and_descriptors_stay_flat_as_jobs_and_workers_come_and_go(make_site):
    site = make_site(slots=0)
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
