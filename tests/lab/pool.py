"""One real HTCondor pool on the lab's loopback."""

import itertools
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import classad2
import htcondor2
import psutil
import pytest

from tests.lab import knobs, processes
from tests.lab.job import Job
from tests.lab.waiting import PATIENCE, wait_until

LAB = Path("/lab")
RELEASES = {None: Path("/usr"), "23.9.6": Path("/opt/lab/old/usr")}
PORTS = itertools.count(20000)

htcondor2.param["SEC_FS_ENFORCE_CHANNEL_BINDING"] = "false"


def new_folder(user=None, files=None, prefix="job"):
    """A fresh folder of `user` with `files`: {relative name: text or bytes}. Scripts are executable."""
    folder = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=LAB))
    folder.chmod(0o755)
    for name, body in (files or {}).items():
        path = folder / name
        data = body.encode() if isinstance(body, str) else body
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o700 if data.startswith(b"#!") else 0o600)
    if user:
        for path in (folder, *folder.rglob("*")):
            shutil.chown(path, user, user)
    return folder


class Pool:
    """A collector and a schedd and, given `slots`, a negotiator and a startd.

    `config` is condor_config text or a mapping. With an `owner`, it is that user's personal pool.
    `brisk=False` leaves the schedd's intervals at their defaults.
    """

    running = []  # noqa: RUF012

    def __init__(self, name="pool", config="", *, slots=0, owner=None, version=None, brisk=True, port=None):
        release = RELEASES[version]
        if not release.exists():
            pytest.skip(f"needs HTCondor {version}: `make test LAB_DEBIAN=1` has it")
        self.name, self.slots, self.owner = name, slots, owner
        self.port = port or next(PORTS)
        self.schedd_name = f"{name}@localhost"
        self.address = f"127.0.0.1:{self.port}"
        self.resource = f"condor {self.schedd_name} {self.address}"
        self.dir = new_folder(owner, prefix=name)
        self.config_file = self.dir / "condor_config"
        self.master = None
        self.job_folders = []
        for folder in ("log", "spool", "execute", "lock", "run", "config.d"):
            (self.dir / folder).mkdir()
            shutil.chown(self.dir / folder, owner or "condor", owner or "condor")
        base = knobs.COMMON + (knobs.SLOTS if slots else "") + (knobs.BRISK if brisk else "")
        self.config_file.write_text(
            base.format(dir=self.dir, port=self.port, name=name, slots=slots, release=release)
        )
        self.configure(config, "90-pool")
        path = f"{release}/sbin:{release}/bin:" if version else ""
        self.env = {**os.environ, "CONDOR_CONFIG": str(self.config_file), "PATH": path + os.environ["PATH"]}
        self.env.pop("COLUMNS", None)  # pytest's workers have it, and commands would fold their lines

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.destroy()

    def configure(self, config, name="95-test"):
        """Write, or replace, one file of config.d. Running daemons read it at `reconfig`."""
        (self.dir / "config.d" / f"{name}.conf").write_text(knobs.as_text(config) + "\n")

    def launch(self):
        """Start the daemons without waiting for them."""
        for stale in (self.dir / "spool/.schedd_address", *self.dir.glob("lock/shared_port_ad*")):
            stale.unlink(missing_ok=True)
        self.master = self.spawn("condor_master", "-f", user=self.owner, group="daemons", log="master.out")
        if self not in Pool.running:
            Pool.running.append(self)
        return self

    def wait_until_ready(self):
        def advertised():
            assert self.master.poll() is None, f"the master of {self.name} exited: {self.log('master.out')}"
            if not (address := self.schedd_address()):
                return False
            listing = self.run("condor_status", "-schedd", "-af", "MyAddress", check=False, user=self.owner)
            return address.partition("sock=")[2] in listing.stdout

        wait_until(advertised, f"pool {self.name} is up", interval=0.1)
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def stop(self):
        """SIGKILL every daemon and job. The files stay, so `start` brings the pool back."""
        processes.kill_all(self.processes)
        if self.master:
            self.master.kill()  # its mark does not show in the first moment of its life
            self.master.wait()

    def destroy(self):
        self.stop()
        with suppress(ValueError):
            Pool.running.remove(self)
        for folder in (self.dir, *self.job_folders):
            shutil.rmtree(folder, ignore_errors=True)

    def reconfig(self, config=None, name="95-test"):
        """Have the daemons read their configuration again, and wait until the schedd has."""
        if config is not None:
            self.configure(config, name)
        serial = str(next(PORTS))
        self.configure({"LAB_RECONFIG": serial}, "99-serial")
        self.run("condor_reconfig", user=self.owner)
        ask = ("condor_config_val", "-schedd", "LAB_RECONFIG")
        wait_until(lambda: self.run(*ask, check=False).stdout.strip() == serial, "the schedd reconfigures")

    def run(self, *argv, user=None, check=True, env=None, timeout=PATIENCE, cwd="/", **options):
        """Run a command with this pool's configuration, as `user` or else root."""
        identity = processes.as_user(user, {**self.env, **(env or {})})
        done = subprocess.run(
            argv, text=True, capture_output=True, timeout=timeout, cwd=cwd, **identity, **options
        )
        assert not (check and done.returncode), f"{argv} gave {done.returncode}: {done.stdout}{done.stderr}"
        return done

    def spawn(self, *argv, group, log, user=None, env=None):
        """Start a command that writes to the log folder. `processes(group)` finds it and its offspring."""
        environment = {**self.env, **(env or {}), processes.MARK: f"{self.dir}:{group}"}
        with open(self.dir / "log" / log, "a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            identity = processes.as_user(user, environment)
            return subprocess.Popen(argv, cwd=self.dir, start_new_session=True, **streams, **identity)

    def log(self, name="SchedLog"):
        return (self.dir / "log" / name).read_text(errors="replace")

    def processes(self, group="daemons"):
        return processes.marked(f"{self.dir}:{group}")

    def daemon(self, name="condor_schedd"):
        """The master's child of that name, or None."""
        children = processes.alive(psutil.Process(self.master.pid).children())
        return next(iter(processes.named(children, name)), None)

    def kill_schedd(self):
        """SIGKILL the schedd. It stays down until `start_schedd`."""
        schedd = self.daemon()
        schedd.suspend()  # the master would restart one that died before it was told not to
        self.run("condor_off", "-fast", "-daemon", "schedd", user=self.owner)
        processes.each([schedd], psutil.Process.kill)
        wait_until(lambda: not self.daemon(), "the schedd exits")

    def stop_schedd(self):
        """Shut the schedd down. It stays down until `start_schedd`."""
        self.run("condor_off", "-fast", "-daemon", "schedd", user=self.owner)
        wait_until(lambda: not self.daemon(), "the schedd exits")

    def start_schedd(self):
        (self.dir / "spool/.schedd_address").unlink(missing_ok=True)

        def started():
            self.run("condor_on", "-daemon", "schedd", user=self.owner)
            return self.daemon()

        wait_until(started, "the schedd starts")
        self.wait_until_ready()

    def restart_schedd(self):
        self.stop_schedd()
        self.start_schedd()

    def freeze_schedd(self):
        """SIGSTOP the schedd: connections to it open, and then hang."""
        self.daemon().suspend()

    def thaw_schedd(self):
        self.daemon().resume()

    @contextmanager
    def frozen(self):
        self.freeze_schedd()
        try:
            yield
        finally:
            self.thaw_schedd()

    def compact_queue_log(self):
        """Have the schedd rewrite job_queue.log, and wait for the new file."""

        def sequence_number():
            with open(self.dir / "spool/job_queue.log") as log:
                return log.readline()

        before = sequence_number()
        self.reconfig({"QUEUE_CLEAN_INTERVAL": 1}, "98-compact")
        wait_until(lambda: sequence_number() != before, "the queue log is compacted")
        self.reconfig("", "98-compact")

    def schedd_address(self):
        with suppress(FileNotFoundError):
            return (self.dir / "spool/.schedd_address").read_text().partition("\n")[0]

    @property
    def schedd(self):
        """The schedd in the bindings. Calls through it come from root."""
        address = wait_until(self.schedd_address, f"the schedd of {self.name} runs")
        location = {"MyType": "Scheduler", "MyAddress": address, "CondorVersion": htcondor2.version()}
        return htcondor2.Schedd(classad2.ClassAd({**location, "Name": self.schedd_name}))

    def query(self, constraint, attributes, **options):
        try:
            return self.schedd.query(constraint, attributes, **options)
        except htcondor2.HTCondorException:  # a restarted schedd refuses our old security session, once
            return self.schedd.query(constraint, attributes, **options)

    def jobs(self, constraint="true", *attributes):
        """Ads in the queue: whole, or only their id, status and `attributes`."""
        return self.query(constraint, ["ClusterId", "ProcId", "JobStatus", *attributes] if attributes else [])

    def count(self, constraint="true"):
        return self.query(constraint, [], opts=htcondor2.QueryOpts.SummaryOnly)[0]["Jobs"]

    def history(self, constraint="true"):
        """Ads that have left the queue, newest first."""
        history = self.dir / "spool/history"
        if not history.exists():
            return []
        listing = self.run("condor_history", "-file", history, "-long", "-constraint", constraint).stdout
        return list(classad2.parseAds(listing, classad2.ParserType.Old))

    def submit(self, description, user=None, files=None, flags=(), env=None):
        """Run condor_submit in a fresh folder that holds `files`, and return the list of jobs."""
        user = user or self.owner or "alice"
        folder = new_folder(user, {"job.sub": description, **(files or {})})
        self.job_folders.append(folder)
        command = ("condor_submit", "-terse", *flags, "job.sub")
        env = {"PWD": str(folder), **(env or {})}
        ranges = self.run(*command, user=user, cwd=folder, env=env, timeout=10 * PATIENCE).stdout
        return [
            Job(self, int(cluster), proc, folder, user)
            for cluster, first, last in re.findall(r"^(\d+)\.(\d+) - \d+\.(\d+)", ranges, re.MULTILINE)
            for proc in range(int(first), int(last) + 1)
        ]

    def remove_all_jobs(self):
        """Empty the queue, once its grid manager has let go of each job."""
        if self.count():
            self.run("condor_rm", "-all", check=False)
            wait_until(lambda: not self.count('Managed == "External"'), "the manager lets removed jobs go")
            self.run("condor_rm", "-all", "-forcex", check=False)
            wait_until(lambda: not self.count(), f"the queue of {self.name} is empty")
