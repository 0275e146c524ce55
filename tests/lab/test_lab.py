"""The lab's own promises, checked with the stock gridmanager."""

from tests.lab.job import COMPLETED, IDLE
from tests.lab.waiting import wait_until

VANILLA = "executable = /bin/true\nqueue"


def test_a_job_runs_at_the_ce(make_site):
    job = make_site("tuned").submit()
    assert job.wait_until_gone()["JobStatus"] == COMPLETED
    assert job.output() == "ran 0\n"
    assert job.remote_ad()["Owner"] == "alice"
    assert {0, 27, 5} <= set(job.events())


def test_the_queue_outlives_its_daemons(make_pool):
    pool = make_pool()
    (job,) = pool.submit(VANILLA)
    pool.compact_queue_log()
    pool.kill_schedd()
    pool.start_schedd()
    assert job.status() == IDLE
    daemons = pool.processes()
    pool.stop()
    wait_until(lambda: not any(daemon.is_running() for daemon in daemons))
    pool.start()
    assert job.status() == IDLE


def test_a_personal_pool_runs_jobs_without_root(make_pool):
    pool = make_pool(owner="bob", slots=1)
    (job,) = pool.submit(VANILLA)
    job.wait_for(COMPLETED)
    assert pool.daemon().username() == "bob"
