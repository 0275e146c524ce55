"""Gives each of gridmgr's jobs a task, once no stock gridmanager can have it too."""

from functools import partial

import anyio
import structlog

from gridmgr.core.jobs.claim import Claim, is_owned
from gridmgr.core.jobs.owners import routing
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Lane, Request, is_innocent
from gridmgr.core.queue.mirror import Mirror
from gridmgr.core.queue.schedd import Schedd, refusal
from gridmgr.core.queue.table import QueuedAd
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle.job import Goal, State, goal_of, new_job
from gridmgr.lifecycle.messages import Reroute, Yield
from gridmgr.model.ads import GRID_UNIVERSE, UNDEFINED, Ad
from gridmgr.model.attributes import INTENT_TIME, PIN
from gridmgr.model.calls import Edit, EditQueue, Reschedule
from gridmgr.model.failures import Failure
from gridmgr.model.host import CLAIMING, OWNED

log = structlog.get_logger()

BATCH = 500
RETRY_PAUSE = 30
RESUME_REST = 0.5  # after a full batch of jobs in flight, on a busy host
_EXTERNAL = '"External"'


def needs_manager(ad: Ad) -> bool:
    """Whether the schedd leaves this job to a gridmanager."""
    if ad.integer("JobUniverse") != GRID_UNIVERSE or ad.string("Managed") == "ScheddDone":
        return False
    goal = goal_of(ad)
    if ad.raw("Managed") == _EXTERNAL or goal in (Goal.RUN, Goal.FINISH):
        return True
    return goal is Goal.REMOVE and ad.has("GridJobId")


class Intake:
    def __init__(self, runtime: Runtime, mirror: Mirror, schedd: Schedd, roster: Roster) -> None:
        self.claim = Claim(runtime, schedd, self._review_all)
        self._runtime = runtime
        self._mirror = mirror
        self._schedd = schedd
        self._roster = roster
        self._lanes: dict[tuple[str, bool], Lane[QueuedAd]] = {}
        self._resuming = anyio.Lock(fast_acquire=True)
        self._pending: dict[QueuedAd, bool] = {}  # whether each has changed since it was queued here

    def changed(self, job: str, ad: QueuedAd | None) -> None:
        task = self._roster.tasks.get(job)
        if task is not None and ad is not None:
            return self._follow(task, ad)
        if task is not None:
            self._roster.depart(task)
            return None
        if not self.claim.known.is_set() or not self._mirror.loaded.is_set():
            return None
        if ad is not None and (needs_manager(ad) or (ad.has(PIN) and goal_of(ad) is Goal.HOLD)):
            self._queue(ad)
        elif ad is None or goal_of(ad) in (Goal.GONE, Goal.REMOVE):
            self._roster.start_orphans(job)
        return None

    def reconsider(self, job: str) -> None:
        self.changed(job, self._mirror.get(job))

    def _follow(self, task: JobTask, ad: QueuedAd) -> None:
        job, goal = task.job, goal_of(ad)
        if goal is not job.goal:
            task.wake()
        if goal is not Goal.RUN or job.yielding or job.state in (State.GM_HAND_BACK, State.GM_END):
            return
        if not is_owned(ad):
            task.post(Yield())
        elif task.routing and task.routing != (digest := routing(ad)):
            task.routing = digest
            task.post(Reroute())

    def _review_all(self) -> None:
        # Jobs that are at a CE go first, so that they have their submit slots before any other asks.
        for ad in sorted(self._mirror.jobs(), key=lambda ad: not ad.has("GridJobId")):
            if ad.id in self._roster.tasks:
                self._queue(ad)
            else:
                self.changed(ad.id, ad)
        for job in list(self._roster.copies.parked):
            self.reconsider(job)

    def _queue(self, ad: QueuedAd) -> None:
        if ad in self._pending:
            self._pending[ad] = True
            return
        self._pending[ad] = False
        # A lane for each user, and for old and new jobs, so that none waits behind another's burst.
        user = self._mirror.account(ad)
        key = user, ad.has(PIN)
        if key not in self._lanes:
            self._lanes[key] = Lane(self._runtime, "the claim", partial(self._take, user), BATCH)
        self._lanes[key].add(Request(ad, partial(self._taken, ad)), ad.size)

    def _taken(self, ad: QueuedAd, answer: object) -> None:
        changed = self._pending.pop(ad)
        if not self._pending:
            self._pending.clear()  # gives back the room of its largest size
        if isinstance(answer, Failure) and not is_innocent(answer):
            log.error("cannot take the job; will try again", job=ad.id, reason=answer.reason)
            self._runtime.group.start_soon(self._retry, ad.id)
        elif (isinstance(answer, str) and answer != self.claim.expression) or is_innocent(answer):
            self._queue(ad)
        elif changed and ad.id not in self._roster.tasks:
            self.reconsider(ad.id)

    async def _retry(self, job: str) -> None:
        await anyio.sleep(RETRY_PAUSE)
        self.reconsider(job)

    async def _take(self, user: str, batch: list[Request[QueuedAd]]) -> None:
        """Answers each job with the expression that it was judged by."""
        if len(batch) == BATCH and batch[0].subject.has(PIN):
            async with self._resuming:  # a restart with a full queue must leave room for new jobs
                await anyio.sleep(RESUME_REST if self._runtime.host.is_busy() else 0.1)
        expression = self.claim.expression
        ads = [request.subject for request in batch]
        self._pending |= dict.fromkeys(ads, False)
        resumed, claimed, unpinned = [], [], []
        for ad, selected in zip(ads, await self.claim.selects(ads), strict=True):
            if task := self._roster.tasks.get(ad.id):
                if not selected and task.ad is ad:
                    task.post(Yield())
            elif is_owned(ad):
                resumed.append((ad, selected))
            elif selected and needs_manager(ad):
                claimed.append(ad)
            elif ad.has(PIN) and goal_of(ad) is not Goal.GONE:
                unpinned.append(ad)
        refused = await self._adopt(user, claimed) if claimed else {}
        if resumed:
            await self._resume(user, resumed)
        if unpinned:
            refused |= await self._write((unpinned, PIN, UNDEFINED))
            await self._schedd.call(Reschedule)
        for request in batch:
            request.answer(refused.get(request.subject.id, expression))

    async def _adopt(self, user: str, ads: list[QueuedAd]) -> dict[str, Failure]:
        inherited = {ad.id for ad in ads if ad.has(PIN)}
        refused = await self._write((ads, PIN, CLAIMING))
        # From here no stock gridmanager can take them, but one may have done so already.
        ads = [ad for ad in ads if self._is_queued(ad) and ad.raw(PIN) == CLAIMING and needs_manager(ad)]
        if taken := [ad for ad in ads if ad.raw("Managed") == _EXTERNAL]:
            inherited |= {ad.id for ad in taken}
            await self._runtime.host.retire_stock(self.claim.expression, user)
            await self._write((taken, PIN, CLAIMING))  # brings its last writes into the mirror
            ads = [ad for ad in ads if needs_manager(ad)]
        outdated = [ad for ad in taken if ad.has(INTENT_TIME)]
        refused |= await self._write(
            (outdated, INTENT_TIME, UNDEFINED), (ads, "Managed", _EXTERNAL), (ads, PIN, OWNED)
        )
        for ad in ads:
            if self._is_queued(ad) and is_owned(ad):
                job = new_job(inherited=ad.id in inherited or ad.id in self._roster.copies.parked)
                self._roster.start(ad, user, job)
        return refused

    async def _resume(self, user: str, ads: list[tuple[QueuedAd, bool]]) -> None:
        # A durable write makes the schedd flush whatever an earlier daemon wrote last.
        await self._write(([ad for ad, _ in ads if self._is_queued(ad)][:1], PIN, OWNED))
        for ad, selected in ads:
            if self._is_queued(ad) and is_owned(ad):
                self._roster.start(ad, user, new_job(inherited=True, yielding=not selected))

    def _is_queued(self, ad: QueuedAd) -> bool:
        return self._mirror.get(ad.id) is ad

    async def _write(self, *changes: tuple[list[QueuedAd], str, str]) -> dict[str, Failure]:
        def edits() -> EditQueue:
            return EditQueue(
                [Edit([ad.id for ad in ads if self._is_queued(ad)], name, raw) for ads, name, raw in changes]
            )

        return {
            job: refusal(why)
            for job, why in (await self._schedd.call(edits)).items()
            if self._mirror.get(job)
        }
