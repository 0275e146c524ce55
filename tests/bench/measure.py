"""The steps that shapes of work are made of."""

import time
from functools import cache

from tests.lab.pki import Authority, trust
from tests.lab.processes import each
from tests.lab.site import Site
from tests.lab.waiting import wait_until

LONGEST_WAIT = 3000
NO_JOB_LIMIT = "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE = 1000000\n"


def bench_site(manager, config="", slots=0, **options):
    """A site whose local schedd and manager keep their defaults. Without slots, jobs stay idle at the CE."""
    return Site(manager, NO_JOB_LIMIT + config, slots=slots, brisk=False, **options)


def seconds_until(condition, what, interval=0.5):
    """Polling loads the schedds, so only waits on a near-empty queue use a short interval."""
    started = time.monotonic()
    wait_until(condition, what, LONGEST_WAIT, interval)
    return time.monotonic() - started


def staged(site):
    """How many jobs are at the CE with their input, free to run."""
    return site.ce.count("JobStatus != 5 && StageInFinish > 0")


def warm_up(site, **options):
    """Forward one job, so that start-up delays do not count against what follows."""
    site.submit(**options).wait_until_staged()


def forwarding_rate(site, jobs, submit):
    """Jobs per second, from the return of `submit()` until `jobs` more are staged."""
    wanted = staged(site) + jobs
    submit()
    return jobs / seconds_until_staged(site, wanted)


def seconds_until_staged(site, wanted):
    return seconds_until(lambda: staged(site) >= wanted, "the burst is staged", 0.5 if wanted > 100 else 0.1)


def wait_until_mirrored(site):
    """Wait until the local queue shows every job as idle at the CE."""
    return seconds_until(lambda: not site.local.count('GridJobStatus =!= "IDLE"'), "the burst is mirrored", 1)


def pss(processes):
    return sum(each(processes, lambda process: process.memory_full_info().pss)) / 2**20


def megabytes(site):
    return pss(site.processes())


def cpu_seconds(processes):
    """With that of the children which they have waited for."""
    return sum(each(processes, lambda process: sum(process.cpu_times()[:4])))


def cpu_percent(site, seconds):
    before = cpu_seconds(site.processes())
    time.sleep(seconds)
    return 100 * (cpu_seconds(site.processes()) - before) / seconds


@cache
def authority():
    return trust(Authority())
