"""Work other than forwarding a burst."""

import re
import shutil
import time
from collections import Counter
from statistics import median

import psutil

from tests.bench import measure
from tests.bench.figures import Figure
from tests.bench.measure import bench_site, seconds_until
from tests.bench.shapes import INPUT, seconds_for_short_job, shape
from tests.lab import processes

TRICKLE_GAP = 0.5
QUERY_IN_A_TRANSACTION = "Got request #10026"  # GetAllJobsByConstraint, which is how stock polls


def fill(site, jobs, **options):
    submitted = site.submit_many(jobs, **(INPUT | options))
    measure.wait_until_mirrored(site)
    return submitted


def seconds_to_stage(site, **options):
    started = time.monotonic()
    site.submit(**options)
    mine = f'Owner == "{options.get("user", "alice")}" && JobStatus == 1 && QDate >= {int(time.time()) - 2}'
    seconds_until(lambda: site.ce.count(mine), "one more job is staged", 0.2)
    return time.monotonic() - started


@shape
def trickle(manager, options):
    jobs = max(options.jobs // 100, 2)
    with bench_site(manager) as site:
        measure.warm_up(site)
        submitted, delays, used = {}, {}, measure.cpu_seconds(site.processes())

        def all_staged():
            if len(submitted) < jobs and time.monotonic() >= max(submitted.values(), default=0) + TRICKLE_GAP:
                started = time.monotonic()
                submitted[site.submit(**INPUT).id] = started
            for ad in site.ce.jobs("JobStatus == 1", "SubmitterGlobalJobId"):
                if (job := ad["SubmitterGlobalJobId"].split("#")[1]) in submitted:
                    delays.setdefault(job, time.monotonic() - submitted[job])
            return len(delays) == jobs

        seconds_until(all_staged, "the trickle is staged", 0.05)
        yield Figure("steady trickle: submit to staged", "s"), median(delays.values())
        cpu = measure.cpu_seconds(site.processes()) - used
        yield Figure("steady trickle: the manager's CPU", "ms per job"), 1000 * cpu / jobs


def complete_at_ce(ce):
    """As its starters would have, but all at once, which no pool on one machine could."""
    for folder in ce.dir.glob("spool/*/*/cluster*.subproc0"):
        (folder / "result").write_text("y" * 10_000)
        shutil.chown(folder / "result", folder.stat().st_uid, folder.stat().st_gid)
    ending = {"SpooledOutputFiles": '"result"', "ExitCode": "0", "ExitBySignal": "false", "NumJobStarts": "1"}
    ending |= {"EnteredCurrentStatus": str(int(time.time())), "JobStatus": "4"}
    for name, raw in (*ending.items(), ("JobFinishedHookDone", str(int(time.time())))):
        ce.schedd.edit("true", name, raw)


@shape
def completions(manager, options):
    jobs = max(options.jobs // 2, 1)
    remaps = 'transfer_output_files = result\ntransfer_output_remaps = "result = result.$(Process)"'
    with bench_site(manager) as site:
        last = fill(site, jobs, extra=f"output =\nerror =\n{remaps}")[-1]
        complete_at_ce(site.ce)
        seconds = seconds_until(lambda: not site.local.count("JobStatus != 4"), "every job is completed")
        assert len(list(last.folder.glob("result.*"))) == jobs
        yield Figure("burst of completions with output", "jobs/s"), jobs / seconds


@shape
def holds(manager, options):
    jobs = max(options.jobs // 2, 1)
    with bench_site(manager) as site:
        fill(site, jobs)
        for tool, status in (("condor_hold", 5), ("condor_release", 1)):
            started = time.monotonic()
            site.local.run(tool, "alice", user="alice")
            seconds_until(lambda: site.ce.count(f"JobStatus == {status}") == jobs, tool)  # noqa: B023
            yield Figure(f"{tool} of a burst, to the CE", "jobs/s"), jobs / (time.monotonic() - started)
            settled = 'Managed == "External"' if status == 5 else 'GridJobStatus =!= "IDLE"'
            seconds_until(lambda: not site.local.count(settled), "the local queue follows")  # noqa: B023


@shape
def restart(manager, options):
    with bench_site(manager) as site:
        fill(site, options.jobs)
        time.sleep(3)  # so that seconds_to_stage cannot take one of these for its own
        started = time.monotonic()
        if manager == "gridmgr":
            site.kill_gridmgr()
            site.start_gridmgr(wait=False)
        else:
            processes.each(site.schedd_helpers(), psutil.Process.kill)
        seconds_to_stage(site)
        yield Figure("kill with a full queue, to a new job staged", "s"), time.monotonic() - started


@shape
def fairness(manager, options):
    with bench_site(manager) as site:
        measure.warm_up(site)
        doomed = site.submit(user="vo01")
        doomed.wait_until_staged()
        site.submit_many(4 * options.jobs, **INPUT)
        seconds_until(lambda: measure.staged(site) > options.jobs // 10, "the burst is under way")
        yield Figure("another user's job during a burst: staged", "s"), seconds_to_stage(site, user="bob")
        started = time.monotonic()
        doomed.remove()
        seconds_until(lambda: not site.ce.count('Owner == "vo01" && JobStatus != 3'), "it is cancelled", 0.2)
        yield Figure("another user's removal: at the CE", "s"), time.monotonic() - started


@shape
def frozen(manager, options):
    with bench_site(manager, slots=8, ces=2) as site:
        stuck = site.ces[1]
        site.submit(ce=stuck).wait_until_staged()
        yield Figure("a short job, usually", "s"), median(seconds_for_short_job(site)[1] for _ in range(3))
        with stuck.frozen():
            site.submit_many(200, ce=stuck)
            seconds = median(seconds_for_short_job(site)[1] for _ in range(3))
        yield Figure("the same, beside a CE frozen under 200 jobs", "s"), seconds


def ce_traffic(ce):
    log = ce.log()
    commands = re.findall(r"Calling HandleReq <\S+> \(\d+\) for command \d+ \((\w+)\)", log)
    queries = sum("QUERY" in command for command in commands) + log.count(QUERY_IN_A_TRANSACTION)
    counts = Counter(connections=len(commands), queries=queries)
    return counts + Counter(authentications=log.count("Authentication was a Success"))


@shape
def politeness(manager, options):
    """The CE is never asked anything here, so all that its log shows is the manager's doing."""
    jobs = max(options.jobs // 5, 1)
    logging = "SCHEDD_DEBUG = D_COMMAND D_SECURITY D_SYSCALLS\nMAX_SCHEDD_LOG = 0"
    with bench_site(manager, ce_config=logging) as site:
        yield from load_of(site, "for a burst", lambda: fill(site, jobs))
        yield from load_of(site, "for a trickle", lambda: submit_slowly(site, max(jobs // 20, 2)))
        time.sleep(7 * options.idle_seconds)
        yield from load_of(site, "with nothing changing", lambda: time.sleep(4 * options.idle_seconds))


def submit_slowly(site, jobs):
    for _ in range(jobs):
        site.submit(**INPUT)
        time.sleep(TRICKLE_GAP)
    measure.wait_until_mirrored(site)


def load_of(site, title, work):
    before = ce_traffic(site.ce)
    work()
    load = ce_traffic(site.ce) - before
    for name in ("connections", "authentications", "queries"):
        yield Figure(f"{name} at the CE {title}", "count", resolution=1), load[name]
