"""make scale and make endurance: gridmgr alone, with a very full queue and with very many jobs in turn."""

import time

import click
import psutil

from tests.bench import measure
from tests.bench.measure import bench_site, seconds_until
from tests.lab import processes

USERS = [f"vo{number:02}" for number in range(1, 21)]
ENDPOINTS_PER_USER = 10
REAL_CES = 2
NO_FILES = "transfer_executable = false\nexecutable = /bin/true\noutput =\nerror ="


def aliases(site):
    """Names for the real CEs. gridmgr takes each for a CE of its own."""
    for number in range(ENDPOINTS_PER_USER):
        ce = site.ces[number % REAL_CES]
        yield ce, f"condor {ce.schedd_name} 127.0.0.{number + 1}:{ce.port}"


def timed(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def run_at_scale(jobs):
    with bench_site("gridmgr", ces=REAL_CES) as site:
        empty = measure.pss([site.gridmgr_core()])
        site.stop_gridmgr()
        each = jobs // (len(USERS) * ENDPOINTS_PER_USER)
        for user in USERS:
            for ce, resource in aliases(site):
                site.submit_many(each, NO_FILES, user=user, ce=ce, resource=resource)
        workers, sizes = [], []

        def sample():
            workers.append(len(site.gridmgr_workers()))
            sizes.append(measure.megabytes(site))

        def all_recovered():
            sample()
            return site.log()[logged:].count("the CE says IDLE") >= jobs

        def all_mirrored():
            sample()
            return site.status()["jobs"]["idle"] == jobs

        seconds = timed(site.start_gridmgr) + seconds_until(all_mirrored, "every job is at a CE", 2)
        seconds += measure.wait_until_mirrored(site)
        assert sum(ce.count("JobStatus != 3") for ce in site.ces) == jobs
        time.sleep(5)
        megabytes = measure.megabytes(site)
        yield "forwarded and recorded, ms per job", 1000 * seconds / jobs
        yield "memory of all processes, MB", megabytes
        yield "memory of the core, kB per job", (measure.pss([site.gridmgr_core()]) - empty) * 1024 / jobs
        yield "workers at rest", len(site.gridmgr_workers())
        yield "gridmgr status, s", sorted(timed(site.status) for _ in range(5))[2]
        site.kill_gridmgr()
        logged, started = len(site.log()), time.monotonic()
        site.start_gridmgr(wait=False)
        site.submit(NO_FILES)
        seconds_until(lambda: site.ce.count('Owner == "alice" && JobStatus == 1'), "a new job is staged")
        yield "restart to a new job staged, s", time.monotonic() - started
        seconds_until(all_recovered, "all is recovered", 2)
        yield "restart to every job recovered, s", time.monotonic() - started
        yield "most workers at once", max(workers)
        yield "most memory at once, MB", max(sizes)


@click.group()
def main():
    pass


@main.command()
@click.argument("sizes", nargs=-1, type=int)
def scale(sizes):
    """20 users with 10 endpoints each, at each size of queue."""
    for jobs in sizes or (10_000, 100_000):
        click.echo(f"{jobs:,} jobs")
        for title, value in run_at_scale(jobs):
            click.echo(f"  {title}: {value:,.2f}")


@main.command()
@click.option("--jobs", default=200_000, show_default=True)
@click.option("--wave", default=5000, show_default=True)
def endurance(jobs, wave):
    """Waves of jobs are forwarded and then removed."""
    with bench_site("gridmgr", "HISTORY =", ce_config="HISTORY =") as site:
        click.echo("    jobs  core MB  all MB  descriptors  processes  state folder MB")
        for done in range(wave, jobs + 1, wave):
            site.submit_many(wave, NO_FILES)
            measure.wait_until_mirrored(site)
            site.local.run("condor_rm", "alice", user="alice")
            seconds_until(
                lambda: not site.local.count() and not site.ce.count("JobStatus != 3"), "all is gone"
            )
            ours = site.gridmgr_processes()
            descriptors = sum(processes.each(ours, psutil.Process.num_fds))
            state = sum(file.stat().st_size for file in site.state_dir.rglob("*")) / 2**20
            memory = f"{measure.pss([site.gridmgr_core()]):8.0f} {measure.megabytes(site):7.0f}"
            click.echo(f"{done:8} {memory} {descriptors:12} {len(ours):10} {state:16.1f}")


if __name__ == "__main__":
    main()
