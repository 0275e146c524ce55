"""make soak: jobs run on real daemons while gridmgr's processes and both schedds are killed at random."""

import random
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress

import click
import htcondor2
import psutil

from tests.lab import processes
from tests.lab.gate import Gate
from tests.lab.job import COMPLETED
from tests.lab.site import Site
from tests.lab.waiting import wait_until

# A CE's schedd that is killed finds its running jobs again, or gives them up, within this lease.
CE_CONFIG = "MAX_CLAIM_ALIVES_MISSED = 2\nALIVE_INTERVAL = 10\n"
EXTRA = "transfer_input_files = data\n+remote_JobLeaseDuration = 30\n"


def kill_workers(site):
    processes.each(site.gridmgr_workers(), psutil.Process.kill)


def kill_core(site):
    with suppress(psutil.NoSuchProcess):
        wait_until(site.gridmgr_core, "the core runs").kill()


def kill_everything(site):
    site.kill_gridmgr()
    site.start_gridmgr()


def kill_local_schedd(site):
    site.local.kill_schedd()
    site.local.start_schedd()


def kill_remote_schedd(site):
    site.ce.kill_schedd()
    site.ce.start_schedd()


KILLS = (kill_workers, kill_core, kill_everything, kill_local_schedd, kill_remote_schedd)


def soak(site, jobs, kills, seed, say=lambda text: None):
    """Each kill follows a fresh burst, so that it finds jobs in every state."""
    chance, gate, submitted = random.Random(seed), Gate(), []
    gate.open()
    order = [KILLS[number % len(KILLS)] for number in range(kills)]
    chance.shuffle(order)
    for number, kill in enumerate(order):
        count = (jobs - len(submitted)) // (kills - number)
        user = chance.choice(["alice", "bob"])
        submitted += gate.submit(site, count, EXTRA, files={"data": "x" * 10_000}, user=user)
        time.sleep(chance.choice([0.1, 0.5, 3]) * chance.random())  # the moment of the kill
        kill(site)
        if site.gridmgr.poll() is not None:  # it has spent its restart budget, and systemd would step in
            site.start_gridmgr()
        say(f"{number + 1}/{kills}: {kill.__name__}; {len(gate.starts())}/{len(submitted)} have started")
    unfinished = "JobStatus != 5"
    wait_until(lambda: not site.local.count(unfinished), "every job ends", 300 + jobs, interval=1)
    wait_until(lambda: not site.ce.count(), lambda: f"the CE is empty: {site.ce.jobs('true', 'Args')}", 120)
    return check(site, submitted, gate)


def check(site, jobs, gate):
    held = site.local.jobs("true", "HoldReason")
    assert not held, held
    history = {f"{ad['ClusterId']}.{ad['ProcId']}": ad for ad in site.local.history()}
    remote_starts = defaultdict(dict)
    for ad in site.ce.history():
        starts = max(ad.get("NumJobStarts", 0), ad.get("NumShadowStarts", 0))
        if starts:
            remote_starts[ad["SubmitterGlobalJobId"].split("#")[1]][ad["GlobalJobId"]] = starts
    announced = defaultdict(list)
    for log in {job.folder / "job.log" for job in jobs}:
        for event in htcondor2.JobEventLog(str(log)).events(0):
            if event.type == htcondor2.JobEventType.GRID_SUBMIT:
                announced[f"{event.cluster}.{event.proc}"].append(event["GridJobId"])
    starts, restarted = Counter(gate.starts()), 0
    for job in jobs:
        assert history[job.id]["JobStatus"] == COMPLETED and history[job.id]["ExitCode"] == 0, job
        assert job.output() == f"ran {job.id}\n", job
        assert len(remote_starts[job.id]) == 1, f"{job} ran as {remote_starts[job.id]}"
        assert 1 <= starts[job.id] <= sum(remote_starts[job.id].values()), f"{job}: {starts[job.id]} starts"
        restarted += starts[job.id] > 1
        events = job.events()
        counts = Counter(events)
        # A CE that is killed forgets the input that it was taking in, and that job gets another copy.
        copies = announced[job.id]
        assert len(set(copies)) == len(copies) == counts[27] >= 1, f"{job}: {copies}"
        assert counts[5] == 1 and not counts[12] and not counts[9], f"{job}: {events}"
        assert counts[1] == counts[4] + 1, f"{job}: {events}"
        outages = "".join("d" if event == 26 else "u" for event in events if event in (25, 26))
        assert re.fullmatch("(du)*", outages), f"{job}: {events}"
    return restarted


@click.command()
@click.option("--jobs", default=1000, show_default=True)
@click.option("--kills", default=50, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(jobs, kills, seed):
    with Site(ce_config=CE_CONFIG) as site:
        try:
            restarted = soak(site, jobs, kills, seed, click.echo)
        except BaseException:
            click.echo("\n".join(site.log().splitlines()[-40:]))
            raise
    click.echo(f"{jobs} jobs through {kills} kills: each has its output and one termination event.")
    click.echo(f"None is held or left at the CE. HTCondor itself restarted {restarted}, and gridmgr none.")


if __name__ == "__main__":
    main()
