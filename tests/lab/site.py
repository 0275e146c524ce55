"""A local pool that forwards jobs to one or more CEs, through gridmgr or the stock gridmanager."""

import json
import signal

from tests.lab import knobs, processes
from tests.lab.pool import Pool
from tests.lab.waiting import PATIENCE, wait_until

QUICK = "#!/bin/sh\necho ran $1\n"
SLEEPER = "#!/bin/sh\nexec sleep 3600\n"
DESCRIPTION = """\
universe = grid
grid_resource = {resource}
executable = job.sh
arguments = $(Process)
output = out.$(Process)
error = err.$(Process)
log = job.log
should_transfer_files = YES
when_to_transfer_output = ON_EXIT
request_memory = 100
+remote_requirements = true
{extra}
queue {count}
"""


class Site:
    """`manager` is "gridmgr", "stock", "tuned" (stock at its fastest) or None (jobs are left alone).

    `ces` is a number of CEs to make, each with `slots` and `ce_config`, or a list of the caller's own.
    With an `owner`, the local pool and gridmgr run as that user.
    """

    def __init__(
        self,
        manager="gridmgr",
        config="",
        *,
        ces=1,
        ce_config="",
        slots=16,
        owner=None,
        version=None,
        ce_version=None,
        brisk=True,
    ):
        self.manager = manager
        self.gridmgr = None
        self.local = Pool("local", config, owner=owner, version=version, brisk=brisk)
        self.own_ces = [
            Pool(f"ce{number or ''}", ce_config, slots=slots, version=ce_version, brisk=brisk)
            for number in range(ces if isinstance(ces, int) else 0)
        ]
        self.ces = self.own_ces if isinstance(ces, int) else list(ces)
        self.socket = self.local.dir / "run/gridmgr.sock"
        self.state_dir = self.local.dir / "gridmgr"
        paths = {"GRIDMGR_ADMIN_SOCKET": self.socket, "GRIDMGR_STATE_DIR": self.state_dir}
        self.local.configure(paths, "40-paths")

    @property
    def ce(self):
        return self.ces[0]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.destroy()
            raise

    def __exit__(self, *_):
        self.destroy()

    def start(self, run_gridmgr=True):
        for ce in self.own_ces:
            ce.launch()
        self.configure_manager(self.manager)
        self.local.launch()
        for pool in (self.local, *self.own_ces):
            pool.wait_until_ready()
        if self.manager == "gridmgr" and run_gridmgr:
            self.start_gridmgr()
        return self

    def destroy(self):
        self.kill_gridmgr()
        for pool in (self.local, *self.own_ces):
            pool.destroy()

    def configure_manager(self, manager):
        """Write the configuration for `manager`. A running schedd reads it at `local.reconfig()`."""
        self.manager = manager
        if manager == "gridmgr":
            config = self.cli("condor-config").stdout
        else:
            config = {"stock": "", "tuned": knobs.TUNED, None: "GRIDMANAGER = /bin/true"}[manager]
        self.local.configure(config, "50-manager")

    def cli(self, *arguments, user=None, **options):
        """Run the gridmgr command, by default as the user who runs the daemon."""
        return self.local.run("gridmgr", *arguments, user=user or self.local.owner, **options)

    def status(self):
        return json.loads(self.cli("status", "--json").stdout)

    def log(self):
        """Everything that `gridmgr run` has printed, over all its starts."""
        return self.local.log("gridmgr.log")

    def start_gridmgr(self, command=("gridmgr", "run"), env=None, wait=True):
        owner = self.local.owner
        self.gridmgr = self.local.spawn(*command, group="gridmgr", log="gridmgr.log", user=owner, env=env)

        def answers():
            assert self.gridmgr.poll() is None, f"gridmgr exited: {self.log()[-3000:]}"
            return self.socket.exists() and self.cli("status", check=False).returncode == 0

        if wait:
            wait_until(answers, "gridmgr status answers", interval=0.1)

    def stop_gridmgr(self):
        """SIGTERM, and return the exit code."""
        self.gridmgr.terminate()
        return self.gridmgr.wait(PATIENCE)

    def kill_gridmgr(self):
        """SIGKILL all of gridmgr's processes at once."""
        processes.kill_all(self.gridmgr_processes)
        if self.gridmgr:
            self.gridmgr.kill()  # its mark does not show in the first moment of its life
            self.gridmgr.wait()

    def restart_gridmgr(self):
        self.stop_gridmgr()
        self.start_gridmgr()

    def reload_gridmgr(self):
        self.gridmgr.send_signal(signal.SIGHUP)

    def gridmgr_processes(self):
        return self.local.processes("gridmgr")

    def gridmgr_core(self):
        named = processes.named(self.gridmgr_processes(), "gridmgr-core")
        return next(iter(named), None)

    def gridmgr_workers(self, user=None):
        def matches(process):
            return process.name() == "gridmgr-worker" and user in (None, process.username())

        return processes.select(self.gridmgr_processes(), matches)

    def schedd_helpers(self):
        """What the local schedd has started: stand-ins, stock gridmanagers and their gahps."""
        schedd = self.local.daemon()
        offspring = processes.alive(schedd.children(recursive=True)) if schedd else []
        return processes.select(offspring, lambda process: process.name() != "condor_schedd")

    def processes(self):
        """Every process that manages grid jobs, whichever the manager."""
        return self.gridmgr_processes() + self.schedd_helpers()

    def submit_many(self, count, extra="", *, script=QUICK, files=None, ce=None, resource=None, **options):
        """Submit one cluster of grid jobs. Lines in `extra` override DESCRIPTION's."""
        ce = ce or (self.ces[0] if self.ces else None)
        text = DESCRIPTION.format(resource=resource or ce.resource, extra=knobs.as_text(extra), count=count)
        jobs = self.local.submit(text, files={"job.sh": script, **(files or {})}, **options)
        for job in jobs:
            job.ce = ce
        return jobs

    def submit(self, extra="", **options):
        (job,) = self.submit_many(1, extra, **options)
        return job

    def remove_all_jobs(self):
        """Empty the queues, the local one first, so that the manager cancels its own remote copies."""
        for pool in (self.local, *self.ces):
            pool.remove_all_jobs()
