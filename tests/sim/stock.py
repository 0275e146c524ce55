"""A stock gridmanager, as far as gridmgr can meet one: it takes unpinned jobs, and submits some."""

from gridmgr.model.ads import quote
from gridmgr.model.host import PIN
from gridmgr.model.records import LogEvent
from gridmgr.model.remote import Accepted, Handle
from tests.sim.host import CLAIM_NONE
from tests.sim.schedd import IDLE, RUNNING


class Stock:
    def __init__(self, world):
        self.jobs = set()
        self.submitted = set()  # the ids of its copies
        self._world = world
        self._running = False  # with its own expression, until it is told to stop

    def start(self):
        if not self._running:
            self._running = True
            self._look()

    def retire(self, selection, user):
        if user is not None or selection != CLAIM_NONE:
            self.jobs.clear()
            self._running = self._running and self._world.claim == CLAIM_NONE

    def _look(self):
        world = self._world
        if not self._running:
            return
        world.loop.call_later(world.random.random() * 3, self._look)
        for job, ad in world.schedd.jobs.items() if world.schedd.up else ():
            if not ad.has(PIN) and job not in self.jobs and world.schedd.status(job) in (IDLE, RUNNING):
                self._take(world.jobs[job], ad)

    def _take(self, job, ad):
        world = self._world
        world.note(job.id, "the stock manager takes it")
        self.jobs.add(job.id)
        world.schedd.write([job.id], {"Managed": '"External"'})
        if ad.has("GridJobId") or world.random.random() < 0.5:
            return
        accepted = job.ce.submit(job, Handle(job.id, "", job.ce.intent_id(job.id)), ad)
        if isinstance(accepted, Accepted):
            self.submitted.add(accepted.remote_id)
            attrs = {
                "GridJobId": quote(accepted.remote_id),
                "LastRemoteStatusUpdate": str(int(world.clock())),
            }
            world.schedd.write([job.id], attrs)
            job.ce.stage_in(job, Handle(job.id, "", accepted.remote_id), ad)
            world.event(job.id, LogEvent.GRID_SUBMIT, f"<{accepted.remote_id}>")
