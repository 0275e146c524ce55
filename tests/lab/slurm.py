"""A real Slurm cluster of one node, with munge and without accounting. A lab has room for one."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until

CONFIG = """\
ClusterName=lab
SlurmctldHost=localhost
SlurmUser=root
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldLogFile={dir}/slurmctld.log
SlurmdLogFile={dir}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
ReturnToService=2
MessageTimeout=20
BatchStartTimeout=90
KillWait=2
MinJobAge=3600
FirstJobId=1
MaxJobCount=100000
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost CPUs=64 RealMemory=64000
PartitionName=main Nodes=ALL Default=YES State=UP
PartitionName=long Nodes=ALL State=UP
PartitionName=closed Nodes=ALL State=DOWN
"""
CONFIG_FILE = Path("/etc/slurm/slurm.conf")
# blahp reads this folder's sbatch, and runs this file for each submit.
BIN = Path("/lab/slurm-bin")
SITE_SCRIPT = Path("/etc/blahp/slurm_local_submit_attributes.sh")
# A job says what sbatch does with it by a word in its script: in an argument, say.
SBATCH = """\
#!/bin/bash
word() {{ grep -q "$1" "$script"; }}
script=${{!#}}
name=$(grep -o -m1 'home_bl_.*' "$script")
pause() {{ : >"{dir}/marks/$1.$name"; until [ -e "{dir}/marks/go.$name" ]; do sleep 0.1; done; }}
word lab-pause-before && pause before
echo "$name" >>{dir}/marks/submits
answer=$(/usr/bin/sbatch "$@") || exit
word lab-pause-after && pause after
word lab-lose-reply && {{ echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1; }}
echo "$answer"
"""


class Slurm:
    """Jobs in the partition `closed` stay idle.

    `as_packaged` is for measuring: sbatch obeys no words, and blahp has its own, cached status script.
    """

    resource = "batch slurm"

    def __init__(self, as_packaged=False):
        self.dir = new_folder(prefix="slurm")
        self.controller = None
        for name in ("state", "spool", "marks"):
            (self.dir / name).mkdir()
        (self.dir / "marks").chmod(0o777)
        (self.dir / "marks/submits").touch()
        (self.dir / "marks/submits").chmod(0o666)
        CONFIG_FILE.write_text(CONFIG.format(dir=self.dir))
        Path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=disabled\n")
        shutil.rmtree(BIN, ignore_errors=True)
        BIN.mkdir()
        for tool in ("squeue", "scancel", "scontrol", "sacct"):
            (BIN / tool).symlink_to(f"/usr/bin/{tool}")
        if as_packaged:
            (BIN / "sbatch").symlink_to("/usr/bin/sbatch")
        else:
            (BIN / "sbatch").write_text(SBATCH.format(dir=self.dir))
            (BIN / "sbatch").chmod(0o755)
        config = Path("/etc/blah.config")
        config.write_text(
            re.sub(r"(?m)^#? ?slurm_binpath=.*\n", "", config.read_text()) + f"slurm_binpath={BIN}\n"
        )
        # As packaged, and without accounting, blahp tells the stock manager that every job exited with 0.
        scripts = Path("/usr/libexec/blahp")
        (scripts / "slurm_status.py").chmod(0o755 if as_packaged else 0o644)
        status = scripts / "slurm_status.sh"
        status.write_text(status.read_text().replace("split( $4,", "split( $NF,"))

    def __enter__(self):
        socket = Path("/run/munge/munge.socket.2")
        shutil.rmtree(socket.parent, ignore_errors=True)
        socket.parent.mkdir()
        shutil.chown(socket.parent, "munge", "munge")
        self._spawn("munged", "--foreground", "--force", user="munge")
        wait_until(socket.exists, "munge listens", interval=0.05)
        self.start(node=True)
        return self

    def __exit__(self, *_):
        processes.kill_all(lambda: processes.marked(str(self.dir)))

    def _spawn(self, *argv, user=None):
        identity = processes.as_user(user, {**os.environ, processes.MARK: str(self.dir)})
        with open(self.dir / "start.log", "a") as log:
            return subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", **identity
            )

    def run(self, *argv, check=True):
        done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
        assert not (check and done.returncode), f"{argv} gave {done.returncode}: {done.stderr}"
        return done.stdout

    def start(self, node=False):
        self.controller = self._spawn("slurmctld", "-D")
        if node:
            self._spawn("slurmd", "-D")

        def ready():
            assert self.controller.poll() is None, (self.dir / "start.log").read_text()[-3000:]
            return self.run("sinfo", "-h", "-o", "%t", check=False).strip() in ("idle", "mix", "alloc")

        wait_until(ready, "Slurm's node is up", interval=0.1)

    def stop(self):
        """Shut the controller down. Jobs run on, and `start` brings it back."""
        self.controller.terminate()
        self.controller.wait()

    @contextmanager
    def stopped(self):
        patient = _set("MessageTimeout", 1)  # clients try to connect for twice this time
        try:
            self.stop()
            yield
        finally:
            _set("MessageTimeout", patient)
            self.start()

    @contextmanager
    def frozen(self):
        controller = psutil.Process(self.controller.pid)
        controller.suspend()
        try:
            yield
        finally:
            controller.resume()

    def jobs(self):
        """Each job's state, by its number. Ended ones stay."""
        return dict(
            line.split() for line in self.run("squeue", "-ah", "-t", "all", "-o", "%i %T").splitlines()
        )

    def state(self, job):
        """`job` is a whole GridJobId, here and below."""
        return self.jobs().get(number(job))

    def show(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self.run("scontrol", "show", "job", number(job))))

    def remove(self, job):
        self.run("scancel", number(job))
        wait_until(lambda: self.state(job) == "CANCELLED", f"Slurm cancels {job}")

    def submits(self, job):
        """How often sbatch ran for the job. An intent id will do, here and below."""
        return (self.dir / "marks/submits").read_text().split().count(_directory(job))

    def is_paused(self, job):
        return any(
            (self.dir / "marks" / f"{when}.{_directory(job)}").exists() for when in ("before", "after")
        )

    def unpause(self, job):
        (self.dir / "marks" / f"go.{_directory(job)}").touch()

    def requests(self):
        """How many requests of each kind the controller has had."""
        counts = re.findall(r"(REQUEST_\w+) .*count:(\d+)", self.run("sdiag"))
        return {kind: int(count) for kind, count in counts}

    def forget_jobs(self):
        """Restart with no memory of any job, as after MinJobAge. Numbers are not used again."""
        self.cancel_all()
        wait_until(lambda: not self.run("squeue", "-ah"), "Slurm's jobs end")
        last = max(map(int, self.jobs()), default=0)
        self.stop()
        for saved in self.dir.glob("state/job_state*"):
            saved.unlink()
        if last:
            _set("FirstJobId", last + 1)
        self.start()

    def cancel_all(self):
        self.run("scancel", "--partition=main")
        self.run("scancel", "--partition=closed")


def _set(name, value):
    """Returns the old value. The file is replaced at once, since each client reads it as it starts."""
    text, draft = CONFIG_FILE.read_text(), CONFIG_FILE.with_suffix(".draft")
    old = re.search(rf"(?m)^{name}=(.*)", text)
    draft.write_text(text.replace(old[0], f"{name}={value}"))
    draft.replace(CONFIG_FILE)
    return old[1]


def number(job):
    return job.rpartition("/")[2]


def _directory(job):
    return f"home_bl_{job.split()[2]}"


@pytest.fixture(scope="session")
def slurm(lab):
    """The lab's Slurm. Tests share it: leave it running."""
    with Slurm() as cluster:
        yield cluster
