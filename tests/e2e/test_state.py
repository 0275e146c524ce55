"""A database that is missing, corrupt, locked or on a full disk reruns and loses no job."""

import errno
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from gridmgr.core.store.schema import VERSION
from tests.lab.job import COMPLETED, RUNNING
from tests.lab.site import Site
from tests.lab.waiting import wait_until


@pytest.fixture(scope="module")
def site(lab):
    site = Site(slots=4)
    site.state_dir.mkdir(mode=0o755)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", site.state_dir], check=True)
    with site:
        yield site
        site.kill_gridmgr()
        subprocess.run(["umount", site.state_dir], check=True)


def database(site):
    return next(site.state_dir.rglob("state.db"))


@contextmanager
def missing(site):
    for file in database(site).parent.glob("state.db*"):
        file.unlink()
    yield "there is no database"


@contextmanager
def corrupt(site):
    path = database(site)
    for file in path.parent.glob("state.db*"):
        file.write_bytes(b"not a database\n" * 1000)
    yield "is corrupt"
    (aside,) = path.parent.glob("state.db.corrupt-*[0-9]")
    assert aside.read_bytes().startswith(b"not a database")


@contextmanager
def locked(site):
    with closing(sqlite3.connect(database(site))) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;")
        yield "database is locked"


@contextmanager
def full(site):
    with closing(sqlite3.connect(database(site))) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    ballast = site.state_dir / "ballast"
    with pytest.raises(OSError) as raised:
        ballast.write_bytes(bytes(8 << 20))
    assert raised.value.errno == errno.ENOSPC
    yield "cannot use the database"
    ballast.unlink()


@pytest.mark.parametrize("damage", [missing, corrupt, locked, full])
def test_jobs_go_on(site, gate, damage):
    (old,) = gate.submit(site)
    old.wait_for(RUNNING)
    site.kill_gridmgr()
    logged = len(site.log())
    with damage(site) as words:
        site.start_gridmgr()
        (new,) = gate.submit(site)
        gate.open()
        for job in (old, new):
            assert job.wait_until_gone()["JobStatus"] == COMPLETED
            assert job.events() == [0, 27, 1, 5]
        assert words in site.log()[logged:]
    assert gate.starts() == sorted([old.id, new.id])
    if damage in (locked, full):
        wait_until(lambda: "the database works again" in site.log()[logged:])


def test_a_database_from_a_newer_version_is_refused_and_left_alone(site):
    site.stop_gridmgr()
    with closing(sqlite3.connect(database(site))) as connection:
        connection.execute(f"PRAGMA user_version = {VERSION + 1}")
    site.start_gridmgr(wait=False)
    assert site.gridmgr.wait(60) != 0
    assert f"has format {VERSION + 1}, from a newer gridmgr" in site.log()
    with closing(sqlite3.connect(database(site))) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (VERSION + 1,)
        connection.execute(f"PRAGMA user_version = {VERSION}")
    site.start_gridmgr()
