"""What goes wrong in a run. A seed picks a few kinds, so that rare ones meet often."""

import sqlite3

from gridmgr.lifecycle.job import Goal
from gridmgr.model.ads import quote
from gridmgr.model.failures import Cause
from gridmgr.model.remote import Phase
from tests.sim.ces import ACTIVE, OUT_OF_MEMORY, STYLES
from tests.sim.host import CLAIM_ALL, CLAIM_NONE, FLAKY, KILLS, NO_CREDENTIAL, RAISES, REFUSED
from tests.sim.promises import Excuse, PlantedError
from tests.sim.schedd import HELD

REMOVAL_SLACK = 25
_METHODS = (
    "inspect",
    "submit",
    "stage_in",
    "recover",
    "poll",
    "stage_out",
    "suspend",
    "resume",
    "cancel",
    "clean",
)
KINDS = []


def fault(weight=1, *, local=False):
    """A `local` fault is on this side of the CE, and so may delay a removal."""

    def register(method):
        KINDS.extend([(method, local)] * weight)
        return method

    return register


class Faults:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._schedd = world.schedd
        self._kinds = random.choices(KINDS, k=random.randint(1, 5))
        self._left = random.randint(2, 8) if random.random() < 0.9 else 25
        self._chance = random.choice((0.02, 0.04, 0.1))
        self._slow = random.choice((0, 0, 0.1))
        self._local_until = -1
        self._pending = 0
        self._losses = 0
        for _ in range(random.randint(0, 3)):
            world.loop.call_later(random.random() * 8, self.strike)

    def latency(self):
        random = self._random.random
        return random() * (2 if random() < self._slow else 0.02)

    def between_effects(self, job):
        if self._left and self._random.random() < self._chance:
            self.strike(job)

    def stop(self):
        self._left = 0

    def is_over(self):
        return not self._pending

    def strike(self, job=None, kinds=None):
        if not self._left or not self._world.jobs:
            return
        self._left -= 1
        method, local = self._random.choice(kinds or self._kinds)
        job = job or self._random.choice(list(self._world.jobs.values()))
        self._world.note(None, f"FAULT: {method.__name__}, near {job.id}")
        lasts = method(self, job)
        self._world.promises.faults.add(method.__name__)
        if local:
            self._world.promises.disturbed = True
            self._local_until = max(self._local_until, self._world.loop.now + (lasts or 0))

    def _meanwhile(self, job):
        """What happens to a job while nobody can see or reach it is the hardest to get right."""
        if self._random.random() < 0.5:
            kinds = (Faults.remove, Faults.force_remove, Faults.hold, Faults.evict_copy, Faults.lose_copy)
            self.strike(job, [(kind, False) for kind in kinds])

    def _for_a_while(self, mend, longest=60, shortest=0):
        def over():
            self._pending -= 1
            self._world.note(None, "a fault is over")
            mend()

        lasts = shortest + self._random.random() * self._random.choice((0.1, 1, 1, 5, longest))
        self._pending += 1
        self._world.loop.call_later(lasts, over)
        return lasts

    def _toggle(self, thing, name, value, longest=60):
        setattr(thing, name, value)
        return self._for_a_while(lambda: setattr(thing, name, not value), longest)

    def _copy(self, job, phases):
        return job.copies[-1] if job.copies and job.copies[-1].phase in phases else None

    # The daemon

    @fault(5, local=True)
    def crash(self, job):
        self._world.crash()
        self._meanwhile(job)
        return self._for_a_while(self._world.start, 30)

    @fault(local=True)
    def restart(self, job):
        self._world.crash(gracefully=True)
        return self._for_a_while(self._world.start, 30)

    @fault(2, local=True)
    def kill_worker(self, job):
        if worker := self._worker():
            worker.dead = True

    @fault(local=True)
    def drop_reply(self, job):
        if worker := self._worker():
            worker.mute = True
        return 120

    @fault(local=True)
    def run_out_of_processes(self, job):
        return self._toggle(self._world, "can_fork", False, 30) + 120

    def _worker(self):
        """Three losses in a row look like the work of the job that was in all of them."""
        self._losses += 1
        lent = list(self._world.host.lent)
        return self._losses < 3 and lent and (self._world.acting or self._random.choice(lent))

    @fault(local=True)
    def raise_in_lifecycle(self, job):
        def bug(*_):
            job.bug = None
            raise PlantedError

        job.bug = bug
        job.excuses.add(Cause.INTERNAL)
        return 600

    @fault()
    def break_database(self, job):
        disk = self._world.disk
        error = self._random.choice((None, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY))
        if error is None:
            disk.delete()
        else:
            disk.error = error
        if error in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_BUSY):
            self._for_a_while(lambda: setattr(disk, "error", None))

    # The local schedd

    @fault(3, local=True)
    def kill_schedd(self, job):
        if not self._schedd.up:
            return 0
        self._schedd.kill()
        return self._for_a_while(self._schedd.start, 30)

    @fault(local=True)
    def bounce_schedd(self, job):
        if self._schedd.up:
            self._schedd.kill()
            self._schedd.start()

    @fault(local=True)
    def hang_schedd(self, job):
        return self._toggle(self._schedd, "hung", True, 150)

    @fault()
    def compact_or_flush(self, job):
        if self._schedd.up:
            self._schedd.compact() if self._random.random() < 0.6 else self._schedd.flush(1)

    @fault(local=True)
    def refuse_statistic(self, job):
        self._schedd.refused.add("ImageSize")

    @fault(local=True)
    def change_claim(self, job):
        def set_claim(claim):
            world.claim = claim
            if world.core:
                world.core.reload(world.settings)

        world = self._world
        set_claim(CLAIM_NONE)
        world.stock.start()
        return self._for_a_while(lambda: set_claim(CLAIM_ALL), 20) + 60

    # Users

    @fault(4)
    def hold(self, job):
        if self._schedd.up and self._schedd.hold(job.id) and self._random.random() < 0.5:
            self._for_a_while(lambda: self.release(job), 10)

    @fault()
    def redirect(self, job):
        """Hold the job, point it at another CE, and release it."""

        def edit():
            if self._schedd.up and self._schedd.status(job.id) == HELD and job.id not in world.stock.jobs:
                task = world.core and world.core.roster.tasks.get(job.id)
                if world.is_submitting() or (task and task.job.goal is Goal.RUN):
                    job.excuses.add(Excuse.EDITED_IN_FLIGHT)
                job.ce = world.add_ce(self._random.choice(STYLES))
                self._schedd.write([job.id], {"GridResource": quote(job.ce.resource.name)})
                world.release(job)

        world = self._world
        if self._schedd.up and self._schedd.hold(job.id):
            self._for_a_while(edit, 10)

    @fault()
    def rename_proxy(self, job):
        if self._schedd.up and job.id in self._schedd.jobs:
            self._schedd.write([job.id], {"x509userproxy": quote(f"proxy{self._left}")})

    @fault(2)
    def release(self, job):
        if self._schedd.up:
            self._world.release(job)

    @fault(2)
    def remove(self, job):
        if self._schedd.up and self._schedd.remove(job.id):
            wait = self._world.settings.remove_grace + REMOVAL_SLACK
            self._world.loop.call_later(wait, self._check_removal, job, self._world.loop.now)

    @fault()
    def remove_in_an_outage(self, job):
        job.ce.up = False
        past_the_check = self._world.settings.remove_grace + REMOVAL_SLACK + 1
        self._for_a_while(lambda: setattr(job.ce, "up", True), shortest=past_the_check)
        self.remove(job)

    def _check_removal(self, job, since):
        if self._local_until < since and not job.defect:
            self._world.promises.overdue(job)

    @fault()
    def force_remove(self, job):
        if self._schedd.up:
            self._schedd.remove(job.id)
            self._schedd.force_remove(job.id)
            self._world.promises.forcing(job)

    @fault(3)
    def spoil(self, job):
        method = self._random.choice((*_METHODS, "judge"))
        kinds = (FLAKY, REFUSED, KILLS, RAISES) + (NO_CREDENTIAL,) * 2 * (method == "inspect")
        job.defect = method, self._random.choice(kinds)

    # CEs

    @fault(3)
    def stop_ce(self, job):
        self._toggle(job.ce, "up", False, 100)
        self._meanwhile(job)

    @fault(2)
    def hang_ce(self, job):
        self._toggle(job.ce, "hung", True, 100)
        self._meanwhile(job)

    @fault()
    def fill_ce(self, job):
        self._toggle(job.ce, "full", True, 100)

    @fault()
    def restart_ce(self, job):
        self._toggle(job.ce, "up", False, 5)
        for other in self._world.jobs.values():
            if other.ce is job.ce:
                self.evict_copy(other)

    @fault(2)
    def evict_copy(self, job):
        if copy := self._copy(job, [Phase.RUNNING]):
            copy.ce.move(copy, Phase.IDLE)

    @fault(2)
    def hold_or_fail_copy(self, job):
        if (copy := self._copy(job, ACTIVE)) and copy.ce.can_hold:
            job.excuses.add(Cause.REMOTE_HOLD)
            copy.ce.move(copy, Phase.HELD, OUT_OF_MEMORY)
        elif copy:
            job.excuses.add(Cause.REMOTE_FAILURE)
            copy.ce.move(copy, Phase.FAILED)

    @fault()
    def release_copy(self, job):
        if copy := self._copy(job, [Phase.HELD]):
            job.excuses.add(Excuse.RELEASED_THERE)
            copy.ce.move(copy, Phase.IDLE)

    @fault(2)
    def lose_copy(self, job):
        if copy := self._copy(job, list(Phase)):
            job.excuses.add(Cause.VANISHED)
            copy.ce.move(copy, None)
