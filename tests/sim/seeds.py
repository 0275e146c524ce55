"""The run that a seed stands for: a few jobs, some faults, and then calm until every job has ended."""

from gridmgr.model.attributes import PIN
from gridmgr.model.settings import SubmitLimit
from tests.sim.ces import STYLES
from tests.sim.faults import Faults
from tests.sim.schedd import HELD
from tests.sim.world import World

STORM = 12
TRUE_PACE = 50  # one seed in this many leaves the daemon's intervals as they are
_SHAPES = (
    *[{}] * 8,
    *[{"OnExitRemove": "NumJobCompletions >= 2"}] * 3,
    {"OnExitHold": "ExitCode != 0", "first_exit_code": 1},
    {"first_exit_code": 3},
    {"PeriodicHold": "JobStatus == 2 && ReleaseReason =?= undefined && LastReleaseReason =?= undefined"},
    {"PeriodicRemove": "JobStatus == 2"},
    {"LeaveJobInQueue": "true"},
)


def play(seed):
    """Returns the world as it ended. Raises BrokenPromiseError."""
    limits = {"": SubmitLimit(1)} if seed % 7 == 0 else {}
    settings = {"remove_grace": 12, "call_timeout": 15, "policy_interval": 4, "job_probe_intervals": {"": 20}}
    world = World(seed, brisk=seed % TRUE_PACE != 0, submit_limits=limits, **settings)
    world.run(lambda: _scenario(world))
    return world


async def _scenario(world):
    random = world.random
    world.slow_replies = random.choice((0, 0.1, 0.5))
    for _ in range(1 if random.random() < 0.9 else 2):
        count = random.choices((1, 2, 3, 8), (76, 20, 3, 1))[0]
        ce = world.add_ce(random.choices(STYLES, (2, 1, 1))[0], batch_size=random.choice((1, 100, 100)))
        world.submit(ce, count, random.choice(("alice", "bob")), **random.choice(_SHAPES))
    world.faults = faults = Faults(world)
    world.start()
    await world.until(lambda: world.loop.now > STORM or _tend(world, 0.3), "the storm ends")
    faults.stop()
    await world.until(faults.is_over, "the faults end")
    await finish(world)


async def finish(world):
    """Release what is held, wait for every job to end and for the daemon to go idle, and check the record."""
    promises = world.promises
    for job in world.jobs.values():
        await world.until(lambda job=job: _tend(world, 1) or promises.has_ended(job), "it ends", job)
    for job in world.jobs.values():
        job.defect = job.bug = None
    for job in world.jobs.values():
        await world.until(lambda job=job: not promises.leftovers(job), "nothing is left at the CE", job)
        promises.ended(job)
    await world.until(lambda: _is_idle(world.core), "the daemon has nothing left to do")
    await world.until(lambda: not _lists_copies(world), "the database lists no copy")


def _lists_copies(world):
    world.core.roster.copies.flush()
    return world.disk.copies()


def _tend(world, chance):
    """Releases jobs whose hold is complete. True once all have ended."""
    schedd = world.schedd
    for job in world.jobs.values() if schedd.up else ():
        let_go = (
            schedd.status(job.id) == HELD and not schedd.is_managed(job.id) and not world.ad(job).has(PIN)
        )
        if let_go and world.random.random() < chance:
            world.promises.handed_back(job)
            world.release(job)
    return all(map(world.promises.has_ended, world.jobs.values()))


def _is_idle(core):
    if core is None or not core.intake.claim.known.is_set():
        return False
    roster = core.roster
    slots = any(each.tasks or each.admission.slots or each.admission.waiting for each in roster.endpoints)
    return not (roster.tasks or roster.departed or roster.copies.parked or slots)
