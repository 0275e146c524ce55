"""A burst to a real Slurm, beside a client that does nothing but hand the same jobs to blahpd."""

import os
import re
import subprocess
import time

from gridmgr.backends.batch.blahp import escape
from tests.bench import measure
from tests.bench.figures import Figure, Limit
from tests.bench.measure import bench_site, seconds_until
from tests.bench.shapes import INPUT, shape, small_burst
from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.site import QUICK
from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd

# Jobs wait in a closed partition, so Slurm spends its time on requests alone.
EXTRA = f"{INPUT['extra']}\nbatch_queue = closed"
BARE_WINDOW = 36  # enough to use up two cores; blahpd refuses more than 50 commands at once
BARE_BLAHPD = ["chrt", "--batch", "0", "blahpd"]  # as gridmgr runs it
BARE_JOB = (
    '[gridtype="slurm"; Queue="closed"; Iwd="{folder}"; Cmd="{folder}/job.sh"; Args="{number}"; '
    'Out="out.{number}"; Err="err.{number}"; TransferInput="data"; RequestMemory=100]'
)


def accepted(cluster):
    """From the log, which costs the controller no request."""
    return (cluster.dir / "slurmctld.log").read_text().count("_slurm_rpc_submit_batch_job: JobId=")


def requests_of(account, cluster):
    return int(re.search(rf"{account} .*count:(\d+)", cluster.run("sdiag"))[1])


def bare_rate(cluster, jobs):
    folder = new_folder("alice", {"job.sh": QUICK, **INPUT["files"]})
    before, sent = accepted(cluster), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        BARE_BLAHPD, cwd=folder, **pipes, **processes.as_user("alice", os.environ)
    ) as blahpd:

        def send_more():
            nonlocal sent
            done = accepted(cluster) - before
            while sent < min(done + BARE_WINDOW, jobs):
                sent += 1
                description = escape(BARE_JOB.format(folder=folder, number=sent))
                blahpd.stdin.write(f"BLAH_JOB_SUBMIT {sent} {description}\n")
                assert (answer := blahpd.stdout.readline()).startswith("S"), answer
            return done >= jobs

        blahpd.stdout.readline()  # its start does not count
        blahpd.stdin.write("BLAH_JOB_SUBMIT 9999999 []\n")  # as gridmgr does, or it may crash
        blahpd.stdout.readline()
        seconds = seconds_until(send_more, "the bare burst is in Slurm", 0.05)
        blahpd.communicate("QUIT\n")
    return jobs / seconds


def forward(manager, options, cluster, resource, account="alice", route=""):
    jobs, burst = small_burst(options), Figure(f"burst to Slurm{route}", "jobs/s", 2)
    with bench_site(manager, ces=0) as site:
        job = {"extra": EXTRA, "files": INPUT["files"], "resource": resource}
        site.submit(**job)
        measure.wait_until_mirrored(site)
        before = requests_of(account, cluster)
        site.submit_many(jobs, **job)
        yield burst, jobs / seconds_until(lambda: accepted(cluster) > jobs, "the burst is in Slurm", 0.05)
        measure.wait_until_mirrored(site)
        time.sleep(options.idle_seconds)  # polls that were put off count too
        requests = requests_of(account, cluster) - before
        yield Figure(f"requests that Slurm saw{route}", "per job"), requests / jobs
    if manager == "gridmgr":
        yield burst, Limit(bare_rate(cluster, jobs))


@shape
def slurm(manager, options):
    with Slurm(as_packaged=True) as cluster:
        yield from forward(manager, options, cluster, cluster.resource)


@shape
def ssh(manager, options):
    with Slurm(as_packaged=True) as cluster, Sshd() as sshd:
        yield from forward(manager, options, cluster, sshd.resource, sshd.account, " over ssh")
