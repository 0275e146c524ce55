"""The commands of docs/install.md, from a trial on one CE to the roll-back, with jobs running throughout."""

import re
import shlex
from pathlib import Path

import pytest

from gridmgr.cli.install import MANUAL, UNIT
from tests.cli.test_service import CONDOR_UNIT
from tests.lab.job import COMPLETED, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import wait_until

GUIDE = Path(__file__).parents[2] / "docs/install.md"


def blocks(heading):
    section = GUIDE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"(?:^    .*\n)+", section, re.MULTILINE)


@pytest.fixture
def site(cleanup, systemd):
    """Two CEs and the stock gridmanager, with the local pool under systemd."""
    site = Site("tuned", ces=2, slots=2)
    cleanup.callback(site.destroy)
    for path in (UNIT, MANUAL):
        cleanup.callback(path.unlink, missing_ok=True)
    site.local.configure("", "40-paths")
    site.configure_manager("tuned")
    for ce in site.ces:
        ce.launch()
    systemd.write_unit("condor.service", CONDOR_UNIT.format(site.local.config_file))
    systemd.write_unit("gridmgr.service.d/lab.conf", "[Unit]\nDefaultDependencies=no\n")
    systemd.systemctl("start", "condor")
    site.local.master = systemd.process
    for pool in (site.local, *site.ces):
        pool.wait_until_ready()
    yield site
    systemd.process.kill()


@pytest.mark.systemd
def test_an_operator_tries_one_ce_switches_fully_and_rolls_back(site, installation, systemd, gate):
    home = new_folder("alice")
    in_the_lab = {
        "/etc/condor/config.d": str(site.local.dir / "config.d"),
        "ce1.example.org:9619": site.ce.address,
        "ce1.example.org": site.ce.schedd_name,
    }

    def follow(block, user="root"):
        for example, real in in_the_lab.items():
            block = block.replace(example, real)
        script = f"cd {home}; PATH={installation.venv}/bin:$PATH\n{block}"
        command = f"echo y | setpriv --reuid {user} --regid {user} --init-groups sh -ec {shlex.quote(script)}"
        return systemd.run("sh", "-c", command, env=site.local.env).stdout

    def wait_until_gridmgr_has(*jobs):
        def owned():
            ads = site.local.jobs('GridmgrPin =?= "owned"')
            return {ad["ClusterId"] for ad in ads} == {job.cluster for job in jobs}

        wait_until(owned, systemd.journal)

    tried, other = jobs = [gate.submit(site, ce=ce)[0] for ce in site.ces]
    for job in jobs:
        job.wait_for(RUNNING)

    narrow, start, submit, journal = blocks("Try it on one CE")
    follow(narrow + start)
    wait_until_gridmgr_has(tried)
    follow(submit, "alice")
    assert (home / "first.out").read_text().strip()
    assert f"job={tried.id} " in follow(journal)
    assert "GridmgrPin" not in other.ad()

    follow(*blocks("Switch fully"))
    wait_until_gridmgr_has(tried, other)

    hand_back, pinned, orphans, remove = blocks("Roll back")
    assert other.id in follow(pinned).split()
    follow(hand_back)
    wait_until(lambda: "Total for query: 0 jobs" in follow(pinned), lambda: follow(pinned))
    assert "No orphans" in follow(orphans)
    follow(remove)
    assert not list(site.local.dir.glob("config.d/*gridmgr*"))

    gate.open()
    for job in jobs:
        assert job.wait_until_gone()["JobStatus"] == COMPLETED
        assert (job.output(), job.events()) == (f"ran {job.id}\n", [0, 27, 1, 5])
    assert gate.starts() == [tried.id, other.id]
