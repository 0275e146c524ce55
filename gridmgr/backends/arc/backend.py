"""The back end for `grid_resource = arc ...`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gridmgr.backends.arc import address, adl, inquiry, removal, status
from gridmgr.backends.arc.address import arc_id
from gridmgr.backends.arc.blackout import Blackout
from gridmgr.backends.arc.connection import CONNECTIONS, NO_CREDENTIALS, Connection
from gridmgr.backends.arc.delegation import Delegations
from gridmgr.backends.arc.rest import Item, Jobs, listed
from gridmgr.backends.arc.tasks import each_of
from gridmgr.backends.arc.transfer import Session
from gridmgr.backends.contract import Access, Job
from gridmgr.backends.proxies import own_proxy
from gridmgr.backends.results import missing_once_cancelled, only_news
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.inquiry import Check, Testimony
from gridmgr.model.remote import (
    Accepted,
    Changes,
    Done,
    Handle,
    Missing,
    Phase,
    RemoteStatus,
    Resource,
    Target,
)

R = TypeVar("R")

_LARGEST_SUBMIT = 32 << 20  # ARC reads no more than 100 MiB of a request
# ARC gives every refusal of a new job status 500: only its words tell them apart.
_CLOSED = re.compile(  # to every job: it is full or draining, or cannot write to its disks
    r"No more jobs allowed|New job submission is not allowed"
    r"|Failed (to (allocate|create session|find|store|write)|registering)"
)
_MAY_PASS = re.compile(r"HTTP |Failed to (create|pass external plugin|process/store)|$")


class ArcBackend:
    def __init__(self, resource: Resource, access: Access) -> None:
        self._resource = resource
        self._anonymous = not (access.proxy or access.token)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # keeps connections between calls
        self._connection = Connection(address.base_url(resource), access)
        self._jobs = Jobs(self._connection)
        self._delegations = Delegations(self._connection, access.proxy) if access.proxy else None
        self._finder = removal.Finder(self._jobs)
        self._proofs = removal.Proofs(access.folder, resource.name)
        self._blackout = Blackout(self._jobs, access, resource.name)

    @staticmethod
    def describe(ad: Ad) -> Target:
        return address.describe(ad)

    def preview(self, job: Job) -> str:
        return adl.preview(job, "DELEGATION" if self._delegations else "")

    def ping(self) -> None:
        self._runner.run(self._connection.prepare())
        self._runner.run(self._jobs.ping())
        self._runner.run(self._blackout.check())

    def submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        return self._run(lambda: self._submit(jobs))

    def stage_in(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        async def send(session: Session, job: Job) -> Done:
            await session.send(job.ad, max(CONNECTIONS // len(jobs) - 1, 0))
            return Done(status=status.just_staged(job.handle))

        return self._run(lambda: self._transfer(send, jobs, Cause.INPUT, "File stage-in failed"))

    def recover(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        return self._run(lambda: self._recover(handles))

    def poll(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure | None]:
        return only_news(handles, self._run(lambda: self._statuses(handles)))

    def changes(self, submitters: Sequence[str], cursor: str) -> Changes:
        raise FailedError(Severity.FINAL, Cause.INTERNAL, "ARC CEs do not report changes")

    def stage_out(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        async def fetch(session: Session, job: Job) -> Done:
            await session.fetch(job.ad)
            return Done()

        return self._run(lambda: self._transfer(fetch, jobs, Cause.OUTPUT, "File stage-out failed"))

    def suspend(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        ids = [arc_id(handle) for handle in handles if handle.remote_id]
        before = {} if self._anonymous else self._run(lambda: self._jobs.act("status", ids))
        unseen = {job for job, item in before.items() if item.gone}
        return [
            replace(seen, maybe_hidden=arc_id(handle) in unseen) if isinstance(seen, Missing) else seen
            for handle, seen in zip(
                handles, missing_once_cancelled(handles, self.cancel(handles)), strict=True
            )
        ]

    def resume(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        return [Failure(Severity.FINAL, Cause.INTERNAL, "ARC CEs cannot hold jobs")] * len(handles)

    def cancel(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        if self._anonymous:  # such a job was never sent, unless its ad says so
            return [NO_CREDENTIALS if handle.remote_id else Done() for handle in handles]
        return self._run(lambda: self._cancel(handles))

    def clean(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        failures = self._run(lambda: removal.clean(self._jobs, map(arc_id, handles)))
        return [failures.get(arc_id(handle), Done()) for handle in handles]

    def refresh_proxy(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        return self._run(lambda: self._refresh(jobs))

    def renew_lease(self, handles: Sequence[Handle], expires: int) -> list[Done | Failure]:
        return [Failure(Severity.FINAL, Cause.INTERNAL, "ARC CEs have no leases")] * len(handles)

    def testify(self, handle: Handle) -> Testimony:
        return self._run(lambda: inquiry.testify(self._jobs, handle, address.base_url(self._resource)))

    def examine(self) -> Iterator[Check]:
        return inquiry.examine(address.base_url(self._resource), self.ping)

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._connection.close())

    def _run(self, operation: Callable[[], Awaitable[R]]) -> R:
        async def prepared() -> R:
            await self._connection.prepare()
            try:
                return await operation()
            except FailedError as error:
                if error.failure.cause is not Cause.CREDENTIAL_REFUSED:
                    raise
                await self._jobs.ping()  # a token may lack one scope, which is no reason to stop the rest
                raise FailedError(Severity.BUSY, Cause.CREDENTIAL_REFUSED, str(error)) from error

        try:
            return self._runner.run(prepared())
        except FailedError:
            if self._delegations:
                self._delegations.forget()
            raise

    async def _submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        delegations = await self._delegate(jobs)
        results: dict[int, Accepted | Failure] = {}
        prefixes: dict[int, str] = {}
        batch: dict[int, bytes] = {}
        size = 0
        for place, job in enumerate(jobs):
            try:
                prefixes[place] = address.id_prefix(job.ad, self._resource)
                if isinstance(delegation := delegations[place], Failure):
                    raise delegation.as_error()
                batch[place] = adl.describe(job, delegation)
                size += len(batch[place])
            except FailedError as error:
                results[place] = error.failure
            if batch and (size > _LARGEST_SUBMIT or place == len(jobs) - 1):
                for sent, item in zip(batch, await self._jobs.create(list(batch.values())), strict=True):
                    results[sent] = Accepted(prefixes[sent] + item.id) if item.ok else _refusal(item)
                batch, size = {}, 0
        return [results[place] for place in range(len(jobs))]

    async def _delegate(self, jobs: Sequence[Job]) -> list[str | Failure]:
        if not self._delegations:
            return [""] * len(jobs)
        files = [own_proxy(job.ad) for job in jobs]
        distinct = list(dict.fromkeys(files))
        made = dict(zip(distinct, await each_of(self._delegations.current, distinct), strict=True))
        return [made[file] for file in files]

    async def _transfer(
        self, move: Callable[[Session, Job], Awaitable[Done]], jobs: Sequence[Job], cause: Cause, phrase: str
    ) -> list[Done | Failure]:
        async def one(job: Job) -> Done:
            try:
                return await move(Session(self._connection, arc_id(job.handle)), job)
            except FailedError as error:
                if error.failure.severity is not Severity.OUTAGE:
                    raise
                await self._jobs.ping()  # if the CE answers, one job's files must not stop all the others
                raise FailedError(Severity.RETRY, cause, f"{phrase}: {error}") from error

        return await each_of(one, jobs)

    async def _statuses(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        results = await status.statuses(self._jobs, handles)
        if all(isinstance(result, Missing) for result in results):
            await self._blackout.suspect(sum(arc_id(handle) not in self._proofs for handle in handles))
        return results

    async def _recover(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        ids = [arc_id(handle) for handle in handles]
        results = await self._statuses(handles)
        suspects = [
            job
            for job, result in zip(ids, results, strict=True)
            if isinstance(result, RemoteStatus) and _may_lack_input(result) and job not in self._proofs
        ]
        unsettled = await removal.drop_half_staged(self._jobs, self._proofs, suspects)
        proven = {job for job in ids if job in self._proofs}
        unsettled |= await removal.clean(self._jobs, proven)
        detail = "its input never arrived"
        return [
            unsettled.get(job) or (Missing(handle.remote_id or "", True, detail) if job in proven else result)
            for handle, job, result in zip(handles, ids, results, strict=True)
        ]

    async def _cancel(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        found = await self._finder.find({handle.tag for handle in handles if not handle.remote_id})
        copies = [[arc_id(handle)] if handle.remote_id else found[handle.tag] for handle in handles]
        failures = await removal.cancel(self._jobs, [job for ids in copies for job in ids])
        return [next((failures[job] for job in ids if job in failures), Done()) for ids in copies]

    async def _refresh(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        """The CE says which delegations the jobs use, so those of an earlier manager are renewed too."""
        if not (delegations := self._delegations):
            return [Done()] * len(jobs)
        ids = [arc_id(job.handle) for job in jobs]
        items = await self._jobs.act("delegations", ids)
        files = {
            used: own_proxy(job.ad)
            for job in jobs
            for used in listed(items[arc_id(job.handle)].delegation_id)
        }
        outcomes = await each_of(lambda used: delegations.renew(used, files[used]), files)
        renewed = dict(zip(files, outcomes, strict=True))

        def result(item: Item) -> Done | Failure:
            if not (item.ok or item.gone):
                return item.failure("ARC_DELEGATION_RENEW")
            return next(filter(None, map(renewed.get, listed(item.delegation_id))), Done())

        return [result(items[job]) for job in ids]


def _may_lack_input(seen: RemoteStatus) -> bool:
    """A copy that a stopped recovery has killed, or that ARC gave up waiting for, is failing or failed."""
    return seen.phase is Phase.FAILED or seen.word in (*status.WAITING, "KILLING", "FINISHING")


def _refusal(item: Item) -> Failure:
    if _CLOSED.match(re.sub(r"^HTTP \d+ ", "", item.reason)):
        return item.failure("ARC_JOB_NEW", Severity.BUSY)
    return item.failure("ARC_JOB_NEW", Severity.RETRY if _MAY_PASS.match(item.reason) else Severity.FINAL)
