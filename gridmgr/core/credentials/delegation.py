"""Sends a job's proxy to its copy again: when the file is renewed, and before a shorter delegation ends."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import WAKE, JobTask
from gridmgr.core.lanes import Request
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Runtime
from gridmgr.core.upkeep.requests import Upkeep
from gridmgr.lifecycle import saves
from gridmgr.lifecycle.answers import MAX_TRIES
from gridmgr.lifecycle.job import Hold, Job, State
from gridmgr.model.calls import RefreshProxy
from gridmgr.model.failures import Cause, Failure
from gridmgr.model.remote import Credential, Done

EXPIRATION = "DelegatedProxyExpiration"
BATCH = 20  # a CE takes them one by one
LEAST_GAP = 5


class Delegations(Upkeep):
    """`current` gives a job's credential as it was last read."""

    def __init__(
        self, runtime: Runtime, roster: Roster, scribe: Scribe, current: Callable[[JobTask], Credential]
    ) -> None:
        super().__init__(runtime, roster, scribe)
        self._current = current
        # When each job's proxy was last sent, and when its file then ended. Only for jobs that needed it.
        self._last: WeakKeyDictionary[JobTask, tuple[float, int]] = WeakKeyDictionary()
        self._offered: WeakKeyDictionary[JobTask, int] = WeakKeyDictionary()

    def renewed(self, task: JobTask) -> None:
        self._agenda.drop(task)
        self._plan(task)

    def _moved(self, task: JobTask, before: Job) -> None:
        if task.job.route is not before.route and before.remote_id:
            self._last[task] = 0, 0  # the job may now name another file
        super()._moved(task, before)

    def _due(self, task: JobTask) -> float | None:
        route = task.job.route
        if route is None or not route.credential.proxy_file:
            return None
        settings, now = self._runtime.settings, self._runtime.now()
        first = route.credential.proxy_expires if task.job.staged_at else 0
        sent_at, source = self._last.get(task, (0.0, first))
        ends, file_ends = task.ad.integer(EXPIRATION, source), self._current(task).proxy_expires
        if file_ends <= max(ends, now):
            return None
        since = sent_at or task.job.staged_at or now
        due = since + (ends - since) * settings.delegation_refresh
        if file_ends > source:
            # With no record of what was sent, as after a restart, the file may or may not be newer.
            due = now if source or file_ends > route.credential.proxy_expires else due
            due = min(due, now + settings.check_proxy_interval)
        # Unlike stock, never let the gap outlast the proxy.
        gap = min(settings.proxy_refresh_interval, max((ends - sent_at) / 2, LEAST_GAP))
        return max(due, sent_at + gap, since + 1)

    def _ask(self, endpoint: Endpoint, request: Request[JobTask]) -> None:
        self._offered[request.subject] = self._current(request.subject).proxy_expires
        if EXPIRATION not in endpoint.upkeep:
            endpoint.upkeep[EXPIRATION] = endpoint.parcel_lane("a proxy refresh", RefreshProxy, BATCH)
        endpoint.upkeep[EXPIRATION].add(request, request.subject.ad.size)

    def _record(self, task: JobTask, done: Done) -> dict[str, str]:
        source = self._offered.pop(task)
        self._last[task] = self._runtime.now(), source
        self._roster.tell(task, "its proxy was sent again", WAKE)
        return {EXPIRATION: done.attrs.get(EXPIRATION) or str(source)}

    def _gives_up(self, task: JobTask, failure: Failure, tries: int) -> bool:
        """Only once the copy's proxy is about to end. Such a hold leaves the payload running."""
        now = self._runtime.now()
        ending = 0 < task.ad.integer(EXPIRATION) < now + self._runtime.settings.minimum_proxy_time
        if tries < MAX_TRIES or not ending or task.job.state is not State.GM_SUBMITTED:
            return False
        self._roster.tell(task, f"holding: {failure.reason}", WAKE)
        self._scribe.save(task.ad, saves.hold(task.ad, Hold(Cause.CREDENTIAL, failure.reason), now), _ignore)
        return True


def _ignore(_: object) -> None:
    pass
