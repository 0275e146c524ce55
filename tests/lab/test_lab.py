"""The lab's own promises, checked with the stock gridmanager."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.lab import cache, processes
from tests.lab.job import COMPLETED, IDLE
from tests.lab.waiting import wait_until

VANILLA = "executable = /bin/true\nqueue"


@pytest.mark.parametrize(("version", "ce_version"), [("23.9.6", None), (None, "23.9.6")])
def test_a_job_runs_at_a_ce_of_another_version(make_site, version, ce_version):
    site = make_site("tuned", version=version, ce_version=ce_version)
    for pool, wanted in ((site.local, version), (site.ce, ce_version)):
        advertised = pool.run("condor_status", "-schedd", "-af", "CondorVersion").stdout
        assert ("23.9.6" in advertised) == bool(wanted)
    job = site.submit()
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


def test_an_interrupted_build_is_never_used(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE", tmp_path)

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached("root", "recipe", interrupted)
    folder = cache.cached("root", "recipe", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]
    assert cache.cached("root", "recipe", interrupted) == folder


def test_a_killed_lab_leaves_nothing_behind(lab):
    mounts = Path("/proc/mounts").read_text()
    script = "touch /etc/left-behind; setsid sleep 600 & echo started; wait"
    enter = [sys.executable, "-m", "tests.lab.enter", "sh", "-c", script]
    with subprocess.Popen(enter, stdout=subprocess.PIPE) as inner:
        assert inner.stdout.readline() == b"started\n"
        offspring = psutil.Process(inner.pid).children(recursive=True)
        inner.kill()
    wait_until(lambda: not processes.alive(offspring))
    assert not Path("/etc/left-behind").exists()
    assert Path("/proc/mounts").read_text() == mounts
