"""One user's jobs at one CE, under one credential."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import anyio
import structlog

from gridmgr.core.endpoints.admission import Admission
from gridmgr.core.endpoints.forwarding import WIDTH, Forwarder
from gridmgr.core.endpoints.link import Link
from gridmgr.core.endpoints.polling import Poller, Rota
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Lane, Request
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle.job import Contact, Job
from gridmgr.lifecycle.messages import Remote
from gridmgr.model import calls
from gridmgr.model.ads import pack_all
from gridmgr.model.host import Identity
from gridmgr.model.remote import Handle, Parcel, Resource

log = structlog.get_logger()

MAX_BATCH = 1000
_UP = Contact()
_HandleCall = Callable[[Resource, list[Handle]], calls.RemoteCall[Any]]
_ParcelCall = Callable[[Resource, list[Parcel]], calls.RemoteCall[Any]]


class Endpoint:
    """Transfers, status and control each have their own workers, so that none waits behind another."""

    def __init__(
        self,
        runtime: Runtime,
        identity: Identity,
        resource: Resource,
        scribe: Scribe,
        rota: Rota,
        paused: Callable[[], bool],
        record_copies: Callable[[], None],
    ) -> None:
        self.tasks: dict[JobTask, None] = {}
        self.empty_since = self.busy_since = runtime.now()
        self.link = Link(runtime, identity, resource, lambda: bool(self.tasks), self._contact_changed)
        size = max(1, min(resource.batch_size, MAX_BATCH))
        status = anyio.Lock(fast_acquire=True)
        self.control = control = anyio.Lock(fast_acquire=True)
        self.upkeep: dict[str, Lane[JobTask]] = {}  # for leases and proxies, made when first needed
        self.admission = Admission(self.link, (WIDTH + 1) * size, paused)
        self.poller = Poller(self.link, scribe, status, rota, self.admission.in_burst)
        self._forwarder = Forwarder(self.link, size, record_copies)
        self._contact: Contact | None = None
        self._lanes = {
            Remote.RECOVER: self.handle_lane("recovery", calls.Recover, status),
            Remote.SUSPEND: self.handle_lane("a hold", calls.Suspend, control),
            Remote.RESUME: self.handle_lane("a release", calls.Resume, control),
            Remote.CANCEL: self.handle_lane("a cancel", calls.Cancel, control),
            Remote.CLEAN: self.handle_lane("clean-up", calls.Clean, control, gathers=True),
            Remote.STAGE_OUT: self.parcel_lane("stage-out", calls.StageOut, size),
        }

    def handle_lane(
        self, name: str, call: _HandleCall, turn: anyio.Lock | None = None, *, gathers: bool = False
    ) -> Lane[JobTask]:
        """A lane for requests whose detail is the job's handle."""
        return self.link.lane(name, partial(self._send_handles, call, turn), MAX_BATCH, gathers=gathers)

    def parcel_lane(self, name: str, call: _ParcelCall, size: int) -> Lane[JobTask]:
        """The same, for transfers, which need the job's ad too."""
        return self.link.transfer_lane(name, partial(self._send_parcels, call), size, width=2)

    def ask(self, task: JobTask, what: Remote) -> Request[JobTask]:
        if what is Remote.SUBMIT:
            return self._forwarder.submit(task)
        if what is Remote.STAGE_IN:
            return self._forwarder.stage_in(task)
        weight = task.ad.size if what is Remote.STAGE_OUT else 0
        return self._lanes[what].add(Request(task, task.post, task.handle()), weight)

    def moved(self, task: JobTask, before: Job) -> None:
        if task not in self.tasks:
            if not self.tasks:
                self.busy_since = self.link.runtime.now()
            self.tasks[task] = None
            self._tell_contact(task)
        self._forwarder.moved(task)
        self.admission.moved(task)
        self.poller.moved(task, before)

    def remove(self, task: JobTask, last: Job) -> None:
        self.tasks.pop(task, None)
        self._forwarder.moved(task)
        self.admission.release(task)
        self.poller.remove(task, last)
        if not self.tasks:
            self.empty_since = self.link.runtime.now()

    async def _send_handles(
        self, call: _HandleCall, turn: anyio.Lock | None, batch: list[Request[JobTask]]
    ) -> None:
        async with turn or nullcontext():
            results = await self.link.call(
                call(self.link.resource, [request.detail for request in batch]), progress=True
            )
        self.link.answer(batch, results)

    async def _send_parcels(self, call: _ParcelCall, batch: list[Request[JobTask]]) -> None:
        ads = pack_all(request.subject.ad for request in batch)
        parcels = [Parcel(request.detail, ad) for request, ad in zip(batch, ads, strict=True)]
        async with self.link.worker(transfers=True) as worker:
            results = await worker.call(call(self.link.resource, parcels), self.link.deadline, progress=True)
        self.link.answer(batch, results)

    def _contact_changed(self) -> None:
        breaker = self.link.breaker
        if breaker.contact != self._contact:
            where = {"resource": self.link.resource.name, "user": self.link.identity.user}
            if breaker.down_since and breaker.failure:
                log.warning("the CE is down", **where, reason=breaker.failure.reason)
            else:
                log.info("the CE answers", **where)
            self._contact = breaker.contact
            for task in self.tasks:
                self._tell_contact(task)
        self.admission.admit()

    def _tell_contact(self, task: JobTask) -> None:
        """Most jobs never see an outage, and need not be woken to hear that there is none."""
        if self._contact is None:
            return
        ad = task.ad
        troubled = ad.has("GridResourceUnavailableTime") or ad.is_true("CurrentStatusUnknown")
        if self._contact != _UP or troubled or task.job.contact is not None or self.link.breaker.failure:
            task.post(self._contact)
