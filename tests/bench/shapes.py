"""Shapes of work. Each is run once per manager, and yields (figure, value) pairs."""

import time
from statistics import median

from tests.bench import measure
from tests.bench.figures import Figure
from tests.bench.measure import bench_site, seconds_until
from tests.lab.site import SLEEPER

SHAPES = {}
INPUT = {"extra": "transfer_input_files = data", "files": {"data": "x" * 10_000}}
TERMINATED = 5


def shape(function):
    SHAPES[function.__name__] = function
    return function


def small_burst(options):
    """For a CE that takes far longer over each job than a nearby schedd does."""
    return max(options.jobs // 20, 1)


def seconds_for_short_job(site):
    """From the start of condor_submit until the job is staged, and until its termination is logged."""
    started = time.monotonic()
    job = site.submit()
    at_ce = f"StageInFinish > 0 && {job.remote_constraint}"
    seconds_until(lambda: site.ce.count(at_ce) or TERMINATED in job.events(), "the job is staged", 0.05)
    to_staged = time.monotonic() - started
    seconds_until(lambda: TERMINATED in job.events(), "the termination is logged", 0.05)
    to_terminated = time.monotonic() - started
    assert job.output() == "ran 0\n"
    return to_staged, to_terminated


@shape
def latency(manager, options):
    with bench_site(manager, slots=8) as site:
        site.submit(script=SLEEPER)
        first = seconds_until(lambda: measure.staged(site), "the first job is staged", 0.05)
        yield Figure("submit to staged, first job", "s", 5), first
        to_staged, to_terminated = zip(*(seconds_for_short_job(site) for _ in range(3)), strict=True)
        yield Figure("submit to staged, warm", "s", 5), median(to_staged)
        yield Figure("submit to termination event", "s", 3), median(to_terminated)


@shape
def burst(manager, options):
    jobs = options.jobs
    with bench_site(manager) as site:
        measure.warm_up(site)
        schedds = {"the CE's": [site.ce.daemon()], "the local": [site.local.daemon()]}
        used = {name: measure.cpu_seconds(schedd) for name, schedd in schedds.items()}
        rate = measure.forwarding_rate(site, jobs, lambda: site.submit_many(jobs, **INPUT))
        yield Figure("burst forwarded and staged", "jobs/s", 6), rate
        measure.wait_until_mirrored(site)
        for name, schedd in schedds.items():
            cpu = 1000 * (measure.cpu_seconds(schedd) - used[name]) / jobs
            yield Figure(f"CPU of {name} schedd for the burst", "ms per job"), cpu
        yield Figure("memory of all processes (PSS)", "MB", 2), measure.megabytes(site)
        idle = Figure("CPU with nothing changing", "%", 10, resolution=1 / options.idle_seconds)
        yield idle, measure.cpu_percent(site, options.idle_seconds)
        started = time.monotonic()
        site.local.run("condor_rm", "alice", user="alice")
        seconds_until(
            lambda: not site.local.count() and not site.ce.count("JobStatus != 3"), "all is removed"
        )
        yield Figure("condor_rm of the burst, both queues", "jobs/s", 2), jobs / (time.monotonic() - started)


@shape
def users(manager, options):
    owners = [f"vo{number:02}" for number in range(1, 21)]
    each = max(options.jobs // len(owners), 1)
    with bench_site(manager) as site:
        for owner in owners:
            site.submit(user=owner)
        seconds_until(lambda: measure.staged(site) == len(owners), "every user's manager is warm")
        # One user's jobs are forwarded while the next submits, so the clock starts before the first.
        started = time.monotonic()
        for owner in owners:
            site.submit_many(each, user=owner, **INPUT)
        seconds_until(lambda: measure.staged(site) == (each + 1) * len(owners), "the burst is staged")
        yield Figure("burst of 20 users", "jobs/s", 5), each * len(owners) / (time.monotonic() - started)
        yield Figure("memory with 20 users (PSS)", "MB"), measure.megabytes(site)
