"""pytest hooks: a lab for each parallel worker, and the daemons' logs after a failure."""

import os
import shutil
from pathlib import Path

import pytest

from tests.lab import enter
from tests.lab.pool import Pool

WORKERS_PER_CORE = 3  # tests mostly wait for daemons
MOST_WORKERS = 12
SHOWN_LOGS = {"gridmgr.log": 60, "SchedLog": 15, "GridmanagerLog.*": 15, "ShadowLog": 5, "master.out": 5}
MARKED_PROGRAMS = {"arc": "arcctl", "slurm": "slurmctld", "systemd": "systemctl"}


def pytest_configure(config):
    if config.option.basetemp:  # the controller made it in its own lab
        Path(config.option.basetemp).parent.mkdir(parents=True, exist_ok=True)


def pytest_runtest_setup(item):
    for marker, program in MARKED_PROGRAMS.items():
        if item.get_closest_marker(marker) and not shutil.which(program):
            pytest.skip(f"needs {program}: `make test LAB_DEBIAN=1` has it")


def pytest_xdist_auto_num_workers(config):
    """One process for a selection of a single file, and no more workers than files."""
    selected = {Path(argument.partition("::")[0]) for argument in config.args}
    files = sum(len(list(path.rglob("test_*.py"))) if path.is_dir() else 1 for path in selected)
    if files <= 1 or config.option.keyword:
        return 0
    return min(files, WORKERS_PER_CORE * len(os.sched_getaffinity(0)), MOST_WORKERS)


def pytest_xdist_setupnodes(specs):
    if enter.inside():
        for spec in specs:
            spec.python = "python -m tests.lab.enter python"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for pool in Pool.running:
            for pattern, lines in SHOWN_LOGS.items():
                for log in sorted(pool.dir.glob(f"log/{pattern}")):
                    if tail := pool.log(log.name).splitlines()[-lines:]:
                        report.sections.append((str(log), "\n".join(line[:1000] for line in tail)))
    return report
