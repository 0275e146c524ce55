"""The installed wheel, with its own unit, under a real systemd."""

import re
import subprocess
from functools import partial
from pathlib import Path

import pytest

from gridmgr import __version__
from gridmgr.cli import COMMANDS
from gridmgr.cli.install import MANUAL, SNIPPET, UNIT
from tests.lab import processes
from tests.lab.job import COMPLETED, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import wait_until

CONDOR_UNIT = """
[Unit]
DefaultDependencies=no
[Service]
Environment=CONDOR_CONFIG={}
ExecStart=/usr/sbin/condor_master -f
"""
QUICKER = "[Unit]\nDefaultDependencies=no\n[Service]\nRestartSec=0\nWatchdogSec={}\n"
WAITER = """#!/bin/sh
echo started >>{gate}/starts.$1
until [ -e {gate}/open ]; do sleep 0.2; done
echo ran $1
"""


@pytest.fixture
def bare_site(cleanup):
    """Not started, and with no knob of gridmgr's."""
    site = Site("stock", slots=4)
    cleanup.callback(site.destroy)
    for path in (UNIT, MANUAL):
        cleanup.callback(path.unlink, missing_ok=True)
    site.local.configure("", "40-paths")
    return site


def test_install_shows_first_repeats_harmlessly_and_undoes(bare_site, installation):
    def install(*options, answer="", check=True):
        return bare_site.local.run(installation.gridmgr, "install", *options, input=answer, check=check)

    files = [UNIT, MANUAL, bare_site.local.dir / "config.d" / SNIPPET]
    shown = install("--dry-run").stdout
    assert all(f"Create {file}" in shown for file in files)
    assert f"+ExecStart={installation.venv}/bin/python" in shown
    assert f"+GRIDMANAGER = {installation.packages}/gridmgr/config/gridmgr-stand-in" in shown
    assert install(answer="n\n", check=False).returncode
    assert not any(file.exists() for file in files)

    install(answer="y\n")
    assert install().stdout == "Nothing to change.\n"
    page = subprocess.run(["man", "--warnings", "-l", MANUAL], capture_output=True, text=True, check=True)
    assert not page.stderr
    assert all(f"gridmgr {command}" in page.stdout for command in COMMANDS)
    install("--undo", "--yes")
    assert not any(file.exists() for file in files)

    UNIT.write_text("[Unit]\nDescription=The site's own\n")
    for options in (["--yes"], ["--undo", "--yes"]):
        assert "was not made by gridmgr" in install(*options, check=False).stderr
    assert "The site's own" in UNIT.read_text()


def test_the_wheel_carries_every_file_of_config_and_systemd(installation):
    for source in (*Path("config").iterdir(), *Path("systemd").iterdir()):
        assert (installation.packages / "gridmgr" / source).read_bytes() == source.read_bytes()
    assert (
        subprocess.check_output([installation.gridmgr, "--version"], text=True) == f"gridmgr {__version__}\n"
    )


@pytest.mark.systemd
def test_jobs_come_through_a_reload_a_kill_a_hang_and_an_upgrade(bare_site, installation, systemd):
    site, local = bare_site, bare_site.local

    def gridmgr(*arguments, **options):
        return systemd.run(installation.gridmgr, *arguments, env=local.env, **options)

    def restarted(times):
        def back():
            state = [systemd.show("gridmgr", name) for name in ("NRestarts", "ActiveState")]
            return int(state[0]) >= times and state[1] == "active"

        wait_until(back, systemd.journal)

    def named(name):
        return processes.named(processes.alive(systemd.init.children(True)), name)

    site.ce.launch()
    systemd.write_unit("condor.service", CONDOR_UNIT.format(local.config_file))
    systemd.systemctl("start", "condor")
    local.master = systemd.process
    local.wait_until_ready()
    site.ce.wait_until_ready()

    gridmgr("install", "--yes")
    verdict = local.run("systemd-analyze", "verify", str(UNIT))
    assert not verdict.stdout + verdict.stderr
    local.run("systemd-analyze", "security", "--offline=true", "--threshold=42", str(UNIT))
    systemd.write_unit("gridmgr.service.d/lab.conf", QUICKER.format(120))
    local.reconfig("GRIDMGR_CLAIM = ForStock =!= true", "60-claim")
    systemd.systemctl("start", "gridmgr")
    gridmgr("status")
    assert list(Path("/var/lib/gridmgr").glob("*/state.db"))
    assert "is running" in gridmgr("install", "--undo", "--yes", check=False).stderr

    gate = new_folder()
    gate.chmod(0o777)
    jobs = [
        site.submit(f"arguments = {user}", script=WAITER.format(gate=gate), user=user)
        for user in ("alice", "bob")
    ]
    for job in jobs:
        job.wait_for(RUNNING)
        story = wait_until(partial(systemd.journal, f"GRIDMGR_JOB={job.id}")).splitlines()
        assert all(f"job={job.id} " in line for line in story)

    # The hardening must let sendmail and batch clients be setuid.
    assert "NoNewPrivs:\t0" in Path(f"/proc/{named('gridmgr-core')[0].pid}/status").read_text()

    # Local batch jobs get the hard limit.
    worker = named("gridmgr-worker")[0]
    assert re.search(r"core file size +0 +unlimited", Path(f"/proc/{worker.pid}/limits").read_text())

    # The hardening must leave it able to see and stop a stock gridmanager.
    moved, _ = site.submit_many(2, "+ForStock = true", resource=f"condor none@localhost {site.ce.address}")
    stock, *_ = wait_until(lambda: named("condor_gridmanager"))  # its forks have its name at first
    moved.wait_for(lambda ad: ad.get("Managed") == "External")
    moved.edit("ForStock", "false")
    wait_until(lambda: not processes.alive([stock]))

    local.configure("GRIDMGR_REMOVE_GRACE = soon")
    systemd.systemctl("reload", "gridmgr")
    wait_until(lambda: "GRIDMGR_REMOVE_GRACE" in systemd.show("gridmgr", "StatusText"))
    local.configure("GRIDMGR_REMOVE_GRACE = 5")
    systemd.systemctl("reload", "gridmgr")
    wait_until(lambda: systemd.show("gridmgr", "StatusText") == f"Serving {local.schedd_name}")

    systemd.write_unit("gridmgr.service.d/lab.conf", QUICKER.format(8))
    systemd.systemctl("kill", "--kill-whom=main", "--signal=KILL", "gridmgr")
    restarted(1)
    named("gridmgr-core")[0].suspend()
    systemd.write_unit("gridmgr.service.d/lab.conf", QUICKER.format(120))  # for the next start
    restarted(2)
    assert "Watchdog timeout" in systemd.journal()

    installation.install()
    assert gridmgr("install").stdout == "Nothing to change.\n"
    systemd.systemctl("stop", "gridmgr")
    assert systemd.show("gridmgr", "Result") == "success"
    assert all(job.remote_ad()["JobStatus"] == RUNNING for job in jobs)
    systemd.systemctl("start", "gridmgr")

    (gate / "open").touch()
    for job in jobs:
        job.wait_for(COMPLETED)
        assert job.output() == f"ran {job.user}\n"
        assert (gate / f"starts.{job.user}").read_text() == "started\n"
    systemd.process.kill()
