"""How long an operator waits for a command, start-up included, with a full queue."""

import time
from statistics import median

from tests.bench import measure
from tests.bench.figures import Figure
from tests.bench.measure import bench_site
from tests.bench.shapes import shape
from tests.lab.asking import ask, explained

REPEATS = 5


def seconds_for(site, arguments, expected, repeats=REPEATS):
    """As a person asks: with tables, not JSON."""
    times = []
    for _ in range(repeats):
        started = time.monotonic()
        shown = site.cli(*arguments).stdout
        times.append(time.monotonic() - started)
        assert expected in shown, shown
    return median(times)


@shape
def answers(manager, options):
    """The stock gridmanager has no such commands, so each title carries its own target."""
    if manager != "gridmgr":
        return
    with bench_site(manager) as site:
        job = site.submit_many(options.jobs)[-1]
        held = site.submit('+GridJobId = "x"')
        measure.seconds_until(lambda: ask(site, "status")["jobs"]["idle"] == options.jobs, "all is sent", 2)
        explained(site, held, "held")
        measure.seconds_until(
            lambda: site.local.count('GridJobStatus =?= "IDLE"') == options.jobs, "all is recorded", 2
        )
        commands = {
            "status": (["status"], f"{options.jobs + 1:,} jobs"),
            "why, without the CE": (["why", job.id, "--no-ce"], "is idle"),
            "jobs --state held": (["jobs", "--state", "held"], held.id),
            "jobs --user --endpoint": (["jobs", "--user", "alice", "--endpoint", "ce@"], "idle"),
        }
        for title, command in commands.items():
            yield Figure(f"gridmgr {title} (target 0.5)", "s"), seconds_for(site, *command)
        yield Figure("gridmgr why, asking the CE", "s"), seconds_for(site, ["why", job.id], "At the CE it is")
        with site.ce.frozen():
            seconds = seconds_for(site, ["why", job.id], "Asking failed: no answer", repeats=1)
        yield Figure("gridmgr why, with the CE frozen (target 5)", "s"), seconds
