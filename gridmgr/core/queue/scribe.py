"""Carries out saves: first the events, then the edits to the ad."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

import anyio
import msgspec

from gridmgr.core.lanes import Lane, Request, is_innocent
from gridmgr.core.queue.edits import plan
from gridmgr.core.queue.logbook import Logbook
from gridmgr.core.queue.mirror import Mirror
from gridmgr.core.queue.schedd import Schedd, refusal
from gridmgr.core.queue.table import QueuedAd
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle.messages import Save
from gridmgr.model.attributes import PIN
from gridmgr.model.calls import DropRemoved, EditQueue
from gridmgr.model.remote import Done

PATIENCE = 10  # the longest that a save gives way to forwarding
BACKLOG = 300  # of patient saves that have stopped waiting
MAX_REST = 1.0
_DONE = Done()
_unpack = msgspec.msgpack.Decoder(tuple[dict[str, str], ...]).decode


def _has_let_go(ad: QueuedAd, save: Save) -> bool:
    """Whether this is a hand-back whose reply was lost. To repeat it would undo the next manager's claim."""
    return PIN in save.stages[-1] and not ad.has(PIN)


class Scribe:
    """Every request is answered with Done or a Failure, and by then the mirror shows the result."""

    def __init__(self, runtime: Runtime, mirror: Mirror, schedd: Schedd) -> None:
        self._runtime = runtime
        self._mirror = mirror
        self._schedd = schedd
        self._logbook = Logbook(runtime)
        # Patient saves, with when their patience ends and what they give way to.
        self._waiting: dict[Request[QueuedAd], tuple[float, Callable[[], bool]]] = {}
        self._last_wait: tuple[float, Callable[[], bool]] = 0, bool  # shared by a batch's saves
        self._releasing = False
        self._urgent = Lane(runtime, "a queue edit", self._edit, 1000)
        self._patient = Lane(runtime, "a queue edit", self._edit, 100)
        self._statuses = Lane(runtime, "a status edit", self._edit_statuses, 200)
        self._drops = Lane(runtime, "a removal", self._drop, 1000)

    def save(
        self, ad: QueuedAd, save: Save, reply: Callable[[Any], None], busy: Callable[[], bool] = bool
    ) -> Request[QueuedAd]:
        """A patient save's edits wait while `busy` is true."""
        request = Request(ad, reply, save)
        if save.records and self._mirror.get(ad.id) is ad:
            self._logbook.write(ad, self._mirror.account(ad), save, partial(self._logged, request, busy))
        else:
            self._logged(request, busy)
        return request

    def withdraw(self, request: Request[QueuedAd]) -> None:
        """A save is never taken back, but a patient one stops waiting."""
        del self._waiting[request]
        request.lane, request.detail = None, Save(_unpack(request.detail), patient=True)
        self._begin(request)

    def drop(self, ad: QueuedAd, reply: Callable[[Any], None]) -> None:
        """Take a removed job out of the queue."""
        self._add(self._drops, Request(ad, reply))

    def _logged(self, request: Request[QueuedAd], busy: Callable[[], bool]) -> None:
        if request.detail.patient and not request.withdrawn and busy():
            # A whole burst waits here, and the room that it takes is never given back.
            request.lane, request.detail = self, msgspec.msgpack.encode(request.detail.stages)
            wait = ceil(anyio.current_time()) + PATIENCE, busy
            self._waiting[request] = self._last_wait = self._last_wait if wait == self._last_wait else wait
            if not self._releasing:
                self._releasing = True
                self._runtime.supervise("patient saves", self._release)
        else:
            self._begin(request)

    async def _release(self) -> None:
        while self._waiting:
            await anyio.sleep(0.1)
            now = anyio.current_time()
            ready = (each for each, (due, busy) in self._waiting.items() if due <= now or not busy())
            for request in list(islice(ready, max(BACKLOG - len(self._patient.waiting), 0))):
                self.withdraw(request)
        self._waiting, self._releasing = {}, False

    def _begin(self, request: Request[QueuedAd]) -> None:
        save = request.detail
        if any("JobStatus" in stage for stage in save.stages):
            self._add(self._statuses, request)
        else:
            self._add(self._patient if save.patient else self._urgent, request)

    def _add(self, lane: Lane[QueuedAd], request: Request[QueuedAd]) -> None:
        def answered(answer: object) -> None:
            if is_innocent(answer):
                self._add(lane, request)
            else:
                request.answer(answer)

        if request.detail is None or any(request.detail.stages):
            lane.add(Request(request.subject, answered, request.detail))
        else:
            request.answer(_DONE)

    def _queued(self, batch: list[Request[QueuedAd]]) -> list[Request[QueuedAd]]:
        return [request for request in batch if self._mirror.get(request.subject.id) is request.subject]

    async def _edit(self, batch: list[Request[QueuedAd]]) -> None:
        def edits() -> EditQueue:
            saves = ((request.subject, request.detail) for request in self._queued(batch))
            return EditQueue(plan((ad, save) for ad, save in saves if not _has_let_go(ad, save)))

        refused = await self._schedd.call(edits)
        for request in batch:
            why = refused.get(request.subject.id)
            request.answer(refusal(why) if why else _DONE)

    async def _edit_statuses(self, batch: list[Request[QueuedAd]]) -> None:
        """Each such edit makes the schedd scan its whole queue, so let it rest while few jobs wait."""
        started = anyio.current_time()
        await self._edit(batch)
        if len(self._statuses.waiting) < self._statuses.size:
            await anyio.sleep(min(anyio.current_time() - started, MAX_REST))

    async def _drop(self, batch: list[Request[QueuedAd]]) -> None:
        await self._schedd.call(lambda: DropRemoved([request.subject.id for request in self._queued(batch)]))
        for request in batch:
            request.answer(_DONE)
