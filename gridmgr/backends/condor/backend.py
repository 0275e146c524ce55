"""The back end for `grid_resource = condor SCHEDD POOL`."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import htcondor2
from msgspec.structs import replace

from gridmgr.backends.condor import address, delegation
from gridmgr.backends.condor.connection import Connection, RefusedError
from gridmgr.backends.condor.copies import Copies, Copy
from gridmgr.backends.condor.examination import examine
from gridmgr.backends.condor.retrieval import Retrieval
from gridmgr.backends.condor.status import UNSTAGED, WITHDRAWN, Statuses, idle, is_unstaged
from gridmgr.backends.condor.submission import Submission
from gridmgr.backends.condor.testimony import Witness
from gridmgr.backends.condor.translate import Translator
from gridmgr.backends.contract import Access, Job
from gridmgr.backends.results import Seen, only_news
from gridmgr.model.ads import Ad, JobStatus
from gridmgr.model.constraints import among
from gridmgr.model.failures import Cause, Failure, Severity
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

_REASON = "by gridmanager"
_NAP = 1.5  # a schedd sleeps for a second between the end of a job's input and its release
_MOST_NAPS = 4  # a loaded one takes longer
_STOPPING = 60  # seconds for which a release waits for the end of the run that was held
_STOP_SIGNS = ("CurrentHosts", "RemoteHost", "EnteredCurrentStatus", "ServerTime")
_ENDED = (JobStatus.REMOVED, JobStatus.COMPLETED)


def _stops(copy: Copy) -> bool:
    """A quiet schedd does not look for a slot for a job that was released before its shadow had gone."""
    held_for = copy.number("ServerTime") - copy.number("EnteredCurrentStatus")
    # RemoteHost is set only once the shadow has been spawned.
    has_slot = copy.number("CurrentHosts") > 0 or bool(copy.text("RemoteHost"))
    return copy.status == JobStatus.HELD and has_slot and 0 <= held_for < _STOPPING


class CondorBackend:
    def __init__(self, resource: Resource, access: Access) -> None:
        self._proxy = access.proxy
        self._connection = Connection(resource.name, access)
        self._copies = Copies(self._connection)
        self._statuses = Statuses(resource.name, self._copies)
        self._submission = Submission(self._connection, self._copies)
        self._retrieval = Retrieval(self._connection, self._copies, access.folder)

    @staticmethod
    def describe(ad: Ad) -> Target:
        return address.describe(ad)

    def preview(self, job: Job) -> str:
        copy = Translator(int(time.time())).translate(job)
        return "".join(f"{copy.spelling[key]} = {raw}\n" for key, raw in sorted(copy.own.items()))

    def ping(self) -> None:
        self._connection.check()

    def submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        return self._submission.submit(jobs)

    def stage_in(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        return self._submission.stage_in(jobs)

    def recover(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        statuses = self._statuses.tell(handles, self._settle(handles))
        return self._unless(statuses, (Phase.UNSTAGED,), "remove the job, which has no input")

    def poll(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure | None]:
        return only_news(handles, self._statuses.tell(handles, self._statuses.find(handles)))

    def changes(self, submitters: Sequence[str], cursor: str) -> Changes:
        return self._statuses.changes(submitters, cursor)

    def stage_out(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        return self._retrieval.stage_out(jobs)

    def suspend(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        # A copy that the CE has held keeps that hold's reason.
        active = [c.id for c in self._settle(handles) if c and c.status not in (*_ENDED, JobStatus.HELD)]
        self._copies.act(htcondor2.JobAction.Hold, active, _REASON)
        statuses = self._statuses.tell(handles, self._statuses.find(handles))
        return self._unless(statuses, (Phase.UNSTAGED, Phase.IDLE, Phase.RUNNING), "hold the job")

    def resume(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        found = self._copies.of(handles, ["NumJobStarts", *_STOP_SIGNS])
        ready = {h: copies for h, copies in zip(handles, found, strict=True) if not any(map(_stops, copies))}
        refusals = self._act(
            list(ready), list(ready.values()), htcondor2.JobAction.Release, lambda s: s == JobStatus.HELD
        )
        results: dict[Handle, Done | Failure] = {}
        for (handle, copies), refusal in zip(ready.items(), refusals, strict=True):
            starts = copies[0].number("NumJobStarts") if copies else 0
            results[handle] = refusal or Done(status=idle(handle.remote_id or "", starts))
        reason = f"Schedd {self._connection.name} is still stopping the job"
        return [results.get(handle) or Failure(Severity.BUSY, Cause.REFUSED, reason) for handle in handles]

    def cancel(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        """A completed copy is let go instead, so that the CE's history and accounting keep its exit."""
        found = self._copies.of(handles)
        # An id that leads nowhere may have been edited. The job's tag still finds its copy.
        if lost := [n for n, handle in enumerate(handles) if handle.remote_id and not found[n]]:
            handles = list(handles)
            for n in lost:
                handles[n] = replace(handles[n], remote_id=None)
            for n, copies in zip(lost, self._copies.of([handles[n] for n in lost]), strict=True):
                found[n] = copies
        completed = [
            handle
            for handle, copies in zip(handles, found, strict=True)
            if any(copy.status == JobStatus.COMPLETED for copy in copies)
        ]
        cleaned = dict(zip(completed, self.clean(completed), strict=True))
        refusals = self._act(handles, found, htcondor2.JobAction.Remove, lambda status: status not in _ENDED)
        return [
            refusal or cleaned.get(handle, Done()) for refusal, handle in zip(refusals, handles, strict=True)
        ]

    def clean(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        return self._edit(handles, "LeaveJobInQueue", "false")

    def refresh_proxy(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        found = self._copies.of([job.handle for job in jobs])
        return [self._refresh(job, copies) for job, copies in zip(jobs, found, strict=True)]

    def renew_lease(self, handles: Sequence[Handle], expires: int) -> list[Done | Failure]:
        renewed = Done({"JobLeaseExpiration": str(expires)})
        results = self._edit(handles, "TimerRemove", str(expires))
        return [result if isinstance(result, Failure) else renewed for result in results]

    def testify(self, handle: Handle) -> Testimony:
        return Witness(self._connection, self._copies).testify(handle)

    def examine(self) -> Iterator[Check]:
        return examine(self._connection)

    def close(self) -> None:
        """The bindings keep no connection open."""

    def _settle(self, handles: Sequence[Handle]) -> list[Copy | None]:
        """Each copy, once those that will get no input have been removed."""
        found = self._statuses.find(handles)
        for _ in range(_MOST_NAPS):
            if not any(copy and is_unstaged(copy) and copy.number("StageInStart") for copy in found):
                break
            time.sleep(_NAP)
            found = self._statuses.find(handles)
        if not (unstaged := [copy for copy in found if copy and is_unstaged(copy)]):
            return found
        # By constraint, so that the CE itself spares a copy that it has released since.
        still_unstaged = f"{among(copy.id for copy in unstaged)} && {UNSTAGED}"
        self._copies.act(htcondor2.JobAction.Remove, still_unstaged, WITHDRAWN)
        return self._statuses.find(handles)

    def _unless(self, statuses: Sequence[Seen], phases: Sequence[Phase], undone: str) -> list[Seen]:
        refusal = self._refusal(undone)
        return [refusal if isinstance(s, RemoteStatus) and s.phase in phases else s for s in statuses]

    def _refusal(self, undone: str) -> Failure:
        return Failure(Severity.RETRY, Cause.REFUSED, f"Schedd {self._connection.name} would not {undone}")

    def _act(
        self, handles: Sequence[Handle], found: list[list[Copy]], action: Any, due: Callable[[int], bool]
    ) -> list[Failure | None]:
        """Act on the copies whose status is due for it. The CE answers only with a count."""
        ids = list({copy.id: None for copies in found for copy in copies if due(copy.status)})
        if self._copies.act(action, ids, _REASON) == len(ids):
            return [None] * len(handles)
        refusal = self._refusal(f"{action.name.lower()} the job")
        return [
            refusal if any(due(c.status) for c in copies) else None for copies in self._copies.of(handles)
        ]

    def _edit(self, handles: Sequence[Handle], name: str, raw: str) -> list[Done | Failure]:
        try:
            self._copies.edit([copy.id for copies in self._copies.of(handles) for copy in copies], name, raw)
        except RefusedError as error:  # one job that has just left fails them all
            if half := len(handles) // 2:
                return self._edit(handles[:half], name, raw) + self._edit(handles[half:], name, raw)
            return [error.failure]
        return [Done()] * len(handles)

    def _refresh(self, job: Job, copies: Sequence[Copy]) -> Done | Failure:
        if self._proxy is None or not copies or copies[0].status in _ENDED:
            return Done()
        proxy, expiry = delegation.source(job.ad, self._proxy)
        # The bindings answer with the lifetime that was asked for, even if the proxy ends sooner.
        ends = delegation.expiry(job.ad, expiry)
        arguments = *copies[0].id, proxy, delegation.lifetime(job.ad)
        try:
            self._connection.ask("sending the proxy to", lambda ce: ce.refreshGSIProxy(*arguments))
        except RefusedError as error:
            return error.failure
        return Done({"DelegatedProxyExpiration": str(ends)})
