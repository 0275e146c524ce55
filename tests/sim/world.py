"""One run: the production core, everything around it, and the story of what happened."""

import random
import sys
from dataclasses import dataclass, field
from functools import cache, partial
from types import SimpleNamespace

import anyio
import htcondor2
import pytest

from gridmgr.core import daemon
from gridmgr.core.credentials import keepers, renewal
from gridmgr.core.endpoints import breaker, polling
from gridmgr.core.jobs import claim
from gridmgr.core.upkeep import grid_ads
from gridmgr.lifecycle import machine
from gridmgr.model.ads import quote
from gridmgr.model.calls import Submit
from gridmgr.model.settings import Settings
from gridmgr.workers import queue
from tests.sim.disk import Disk, MemoryDatabase
from tests.sim.host import CLAIM_ALL, Host
from tests.sim.loop import VirtualLoop
from tests.sim.promises import Promises
from tests.sim.schedd import QueueLog, Schedd
from tests.sim.stock import Stock

EPOCH = 1_800_000_000
# Fewer idle rounds and shorter waits, which make a run several times cheaper.
BRISK = (
    (daemon, "FLUSH_INTERVAL", 6),
    (grid_ads, "TICK", 60),
    (claim, "CHECK_INTERVAL", 40),
    (polling, "SOONEST", 1.5),
    (polling, "SOONEST_SWEEP", 1.5),
    (polling, "QUIET_SHARE", 1),
    (renewal, "TICK", 8),
    (keepers, "PAUSE", 12),
    (breaker, "SILENT_AFTER", 20),
)


class BrokenPromiseError(AssertionError):
    pass


@dataclass(eq=False)
class Job:
    """The truth about a job."""

    id: str
    user: str
    ce: object
    first_exit_code: int = 0
    copies: list = field(default_factory=list)
    log: bytes = b""  # as in workers.userlog.stories
    output: object = None  # the copy whose output is in place
    releases: int = 0
    kills: int = 0  # of workers, since its last release
    defect: tuple | None = None  # a method, and how the job spoils it
    excuses: set = field(default_factory=set)  # the causes for which it may be held
    bug: object = None  # makes a step of its lifecycle raise


class World:
    def __init__(self, seed=0, brisk=False, **settings):
        self.seed = seed
        self.random = random.Random(seed)
        self.loop = VirtualLoop()
        self.settings = Settings(schedd_name="local", queue_log="", state_dir="", admin_socket="", **settings)
        self.schedd = Schedd(self)
        self.disk = Disk()
        self.stock = Stock(self)
        self.promises = Promises(self)
        self.claim = CLAIM_ALL
        self.gridmanager = "gridmgr-stand-in"
        self.ces = {}
        self.jobs = {}
        self.story = []
        self.core = self.host = self.acting = self.faults = None
        self.slow_replies = 0.0
        self.can_fork = True
        self.on_call = lambda call: None
        self._brisk = brisk
        self._broken = None
        self._daemons = []

    def run(self, scenario):
        """Run `await scenario()`. Raises BrokenPromiseError, with the seed and the job's story."""
        with pytest.MonkeyPatch.context() as patch:
            self._install(patch)
            self.loop.run(self._main(scenario))
        if self._broken:
            job, what = self._broken
            raise BrokenPromiseError(f"seed {self.seed}: job {job}: {what}\n{self.tell(job)}")

    async def _main(self, scenario):
        with anyio.CancelScope() as self._scope:
            await scenario()
        self.faults = None
        self.crash()
        for task in self._daemons:
            await task
        for error in self.loop.errors:
            self.fail(None, f"the event loop reports {error}")

    def _install(self, patch):
        random.seed(self.seed)  # the breaker's jitter
        for module in _loggers():
            patch.setattr(module, "log", _Logger(self))
        for module, name, value in BRISK if self._brisk else ():
            patch.setattr(module, name, value)
        patch.setattr(daemon, "Database", partial(MemoryDatabase, self))
        patch.setattr(queue, "_location", cache(lambda: "local"))
        patch.setattr(queue, "htcondor2", Bindings(Schedd=lambda location: self.schedd))
        patch.setattr(machine, "step", partial(self._step, machine.step))

    def _step(self, step, job, event, ad, *rest):
        bug = ad is not None and self.jobs[ad.id].bug
        return bug(step, job, event, ad, *rest) if bug else step(job, event, ad, *rest)

    # What a scenario does.

    def add_ce(self, kind, **options):
        ce = kind(self, f"ce{len(self.ces)}", **options)
        self.ces[ce.resource.name] = ce
        return ce

    def submit(self, ce, count=1, user="alice", first_exit_code=0, **attrs):
        strings = {"Owner": user, "User": f"{user}@local", "GridResource": ce.resource.name, "UserLog": "log"}
        ids = self.schedd.submit(count, {name: quote(text) for name, text in strings.items()} | attrs)
        self.jobs |= {job: Job(job, user, ce, first_exit_code) for job in ids}
        for job in ids:
            self.note(job, f"submitted to {ce} {attrs}")
        return [self.jobs[job] for job in ids]

    def release(self, job):
        if self.schedd.release(job.id):
            job.releases += 1
            job.defect, job.kills = None, 0

    def start(self):
        if self.host is None or self.host.dead:
            self.note(None, "the daemon starts")
            self.host = Host(self)
            self._daemons.append(self.loop.create_task(self._serve(self.host)))

    async def _serve(self, host):
        try:
            with anyio.CancelScope() as host.scope:
                if not host.dead:
                    self.core = daemon.Core(self.settings, host, QueueLog(self.schedd, self.loop))
                    await self.core.run()
        except Exception as error:
            if not host.dead:
                self.promises.core_failed(error)
        host.dead = True

    def crash(self, gracefully=False):
        """From now on nothing that the core does has any effect, its clean-up included."""
        if self.host is not None and not self.host.dead:
            for job in self.core.roster.tasks if self.core else ():
                self.promises.crashing(self.jobs[job])
            if gracefully and self.core:
                self.core.close()
            self.host.dead, self.core = True, None
            if self.host.scope:
                self.host.scope.cancel()

    async def until(self, condition, what, job=None, patience=7200):
        began = self.loop.now
        while not condition():
            if (waited := self.loop.now - began) > patience:
                self.fail(job and job.id, f"it never came to this: {what}")
            await self.loop.sleep(0.5 + waited / 20)

    def is_submitting(self):
        return any(isinstance(worker.current, Submit) for worker in self.host.lent)

    def ad(self, job):
        return self.schedd.jobs.get(job.id) or self.schedd.history[job.id]

    # What the fakes ask for.

    def clock(self):
        return EPOCH + self.loop.now

    def latency(self):
        return self.faults.latency() if self.faults else 0.005

    def between_effects(self, job=None):
        if self.faults:
            self.faults.between_effects(job)
        if self.acting:
            self.acting.check()

    def lost(self, call):
        self.note(None, f"a worker is lost in {type(call).__name__}")

    def editing(self, jobs, name, raw):
        for job in jobs:
            self.note(job, f"ad: {name} = {raw}")
            self.promises.editing(self.jobs[job], name, raw)

    def event(self, job, number, detail=""):
        self.note(job, f"user log: {number:03} {detail}")
        self.promises.logging(self.jobs[job], number, detail)
        self.jobs[job].log += bytes([number]) + detail.encode()

    def note(self, job, text):
        if not self._broken:
            self.story.append((self.loop.now, job, text))

    def fail(self, job, what):
        if not self._broken:
            self._broken = job, what
            self._scope.cancel()

    def tell(self, job=None):
        lines = [line for line in self.story if job is None or line[1] in (job, None)]
        return "\n".join(f"{at:9.3f} {about or '':5} {text}" for at, about, text in lines[-400:])


class Bindings(SimpleNamespace):
    """htcondor2, but for the names that are given."""

    def __getattr__(self, name):
        return getattr(htcondor2, name)


class _Logger:
    """Puts the daemon's log in the story."""

    def __init__(self, world):
        self._world = world

    def debug(self, message, job=None, state="", **fields):
        self._world.note(job, f"gridmgr: {state or message}")

    def info(self, message, job=None, state="", reason="", **fields):
        self._world.note(job, f"gridmgr: {state or message}: {reason}")

    warning = error = info

    def exception(self, message, job=None, **fields):
        self._world.promises.raised(job, message, sys.exception())


@cache
def _loggers():
    modules = [module for name, module in sys.modules.items() if name.startswith("gridmgr.core.")]
    return [module for module in modules if hasattr(module, "log")]
