"""Watches jobs' proxy and token files, and has kept copies deleted once nothing needs them."""

from collections import defaultdict
from functools import partial
from math import inf

import anyio
import structlog

from gridmgr.core.credentials.delegation import Delegations
from gridmgr.core.credentials.keepers import Keepers
from gridmgr.core.endpoints.breaker import Breaker
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Bell, Runtime
from gridmgr.core.store.database import Database
from gridmgr.lifecycle.job import Job, State
from gridmgr.lifecycle.messages import Reroute
from gridmgr.model.calls import CheckCredentials
from gridmgr.model.failures import OF_CREDENTIALS, FailedError, Failure, WorkerLostError
from gridmgr.model.host import Identity
from gridmgr.model.remote import Credential

log = structlog.get_logger()

TICK = 1
URGENT_PAUSE = 2  # between looks at files that are about to end, have ended or are refused
DOUBT_PAUSE = 10  # more, while a CE is down: the bindings cannot tell a collector's refusal from silence
PAUSE_PER_FILE = 0.001  # keeps those looks to about a hundredth of a processor
BATCH = 1000
DEADLINE = 60
_NONE = Credential()


class _Watch:
    """The files of one owner that stand for one identity."""

    def __init__(self, now: float) -> None:
        self.files: dict[Credential, Credential] = {}  # as each was routed, and as it was last read
        self.unreadable: set[Credential] = set()
        self.endpoints: list[Endpoint] = []
        self.first_end = inf
        self.last_end = 0.0
        self.improved = False  # a CE that refused the identity is worth another try
        self.checked_at = now
        self.rest_until = now + URGENT_PAUSE
        self.busy = False

    def note(self, routed: Credential, current: Credential) -> None:
        self.files[routed] = current
        ends = _end_of(current)
        self.improved |= ends > self.last_end
        self.first_end, self.last_end = min(self.first_end, ends), max(self.last_end, ends)

    def open_breakers(self) -> list[Breaker]:
        breakers = (endpoint.link.breaker for endpoint in self.endpoints)
        return [breaker for breaker in breakers if breaker.failure and not breaker.passable]


class Renewal:
    def __init__(self, runtime: Runtime, roster: Roster, scribe: Scribe, database: Database) -> None:
        self.delegations = Delegations(runtime, roster, scribe, self.current)
        self.keepers = Keepers(runtime, roster, database)
        self._runtime = runtime
        self._roster = roster
        self._watches: dict[Identity, _Watch] = {}
        self._turns: dict[str | None, anyio.Lock] = defaultdict(anyio.Lock)  # one worker for each owner
        self._bell = Bell()
        roster.observers.append(self._moved)

    def current(self, task: JobTask) -> Credential:
        routed = _routed(task)
        watch = self._watches.get(Identity(task.user, routed.identity))
        return watch.files.get(routed, routed) if watch else routed

    def start(self) -> None:
        self._runtime.supervise("credentials", self._run, vital=False)
        self._runtime.supervise("delegations", self.delegations.run, vital=False)
        self._runtime.supervise("kept credentials", self.keepers.run, vital=False)

    async def _run(self) -> None:
        while True:
            if not self._watches:
                await self._bell.wait()
            await anyio.sleep(TICK)
            for watch in self._watches.values():
                watch.endpoints = []
            for endpoint in self._roster.endpoints:
                if endpoint.tasks and (found := self._watches.get(endpoint.link.identity)):
                    found.endpoints.append(endpoint)
            for identity, watch in list(self._watches.items()):
                if not watch.busy:
                    self._tend(identity, watch)

    def _moved(self, task: JobTask, before: Job) -> None:
        if task.job.route is before.route and task.queued:  # an orphan has its route from the start
            return
        if not (routed := _routed(task)).identity:
            return
        identity = Identity(task.user, routed.identity)
        if identity not in self._watches:
            self._watches[identity] = _Watch(self._runtime.now() if task.queued else -inf)
            self.keepers.add(task.user)
            self._bell.ring()
        if routed not in (watch := self._watches[identity]).files:
            watch.note(routed, routed)

    def _tend(self, identity: Identity, watch: _Watch) -> None:
        settings, now = self._runtime.settings, self._runtime.now()
        if not watch.endpoints:
            del self._watches[identity]
            self.keepers.review(identity.user or "")
            return
        breakers = watch.open_breakers()
        if watch.improved:
            watch.improved = False
            for breaker in breakers:
                breaker.probe_now.ring()
        refused = any(_blames_credential(breaker.failure) for breaker in breakers)
        doubted = refused or (breakers and now >= watch.rest_until + DOUBT_PAUSE)
        horizon = inf if doubted else now + settings.minimum_proxy_time + URGENT_PAUSE + TICK
        if now + TICK >= watch.checked_at + settings.check_proxy_interval:
            watch.checked_at = now
            in_use = {_routed(task) for endpoint in watch.endpoints for task in endpoint.tasks}
            watch.files = {routed: watch.files.get(routed, routed) for routed in in_use}
            watch.unreadable &= in_use
            horizon = inf
        elif now < watch.rest_until or not (doubted or watch.first_end < horizon):
            return
        watch.busy = True
        check = partial(self._check, identity, watch, horizon)
        self._runtime.supervise("a credential check", check, vital=False)

    async def _check(self, identity: Identity, watch: _Watch, horizon: float) -> None:
        """Read again the files that end by `horizon`."""
        files = [routed for routed, current in watch.files.items() if _end_of(current) <= horizon]
        changed: dict[Credential, bool] = {}
        try:
            for start in range(0, len(files), BATCH):
                batch = files[start : start + BATCH]
                call = CheckCredentials([watch.files[routed] for routed in batch])
                async with self._turns[identity.user]:
                    results = await self._runtime.call(Identity(identity.user), call, DEADLINE)
                for routed, result in zip(batch, results, strict=True):
                    changed |= _take(watch, identity, routed, result)
        except (FailedError, WorkerLostError, ValueError) as error:
            log.warning("cannot check credentials", user=identity.user, reason=str(error))
            again_at = self._runtime.now() + DEADLINE
            watch.checked_at = min(watch.checked_at, again_at - self._runtime.settings.check_proxy_interval)
        watch.first_end = min(map(_end_of, watch.files.values()), default=inf)
        watch.rest_until = self._runtime.now() + max(URGENT_PAUSE, len(files) * PAUSE_PER_FILE)
        watch.busy = False
        if changed:
            self._pass_on(watch, changed)

    def _pass_on(self, watch: _Watch, changed: dict[Credential, bool]) -> None:
        for task in [task for endpoint in watch.endpoints for task in endpoint.tasks if task.queued]:
            same_identity = changed.get(_routed(task))
            if same_identity is None:
                continue
            waits = task.job.state is State.GM_WAIT and _blames_credential(task.job.failure)
            if waits or not same_identity:
                task.post(Reroute())
            else:
                self.delegations.renewed(task)


def _take(
    watch: _Watch, identity: Identity, routed: Credential, result: Credential | Failure
) -> dict[Credential, bool]:
    """If the file has been replaced, says whether it stands for the same identity."""
    before = watch.files[routed]
    if isinstance(result, Failure):
        if routed not in watch.unreadable:
            log.info("a credential's kept copy serves in its place", user=identity.user, reason=result.reason)
        watch.unreadable.add(routed)
        return {}
    watch.unreadable.discard(routed)
    if result == before:
        return {}
    if result.identity != routed.identity:
        del watch.files[routed]
        return {routed: False}
    watch.note(routed, result)
    watch.improved = True
    if (result.proxy_expires, result.token_expires) == (before.proxy_expires, before.token_expires):
        return {}
    log.info("a credential was renewed", user=identity.user, file=routed.token_file or routed.proxy_file)
    return {routed: True}


def _routed(task: JobTask) -> Credential:
    return task.job.route.credential if task.job.route else _NONE


def _end_of(credential: Credential) -> float:
    return min(credential.proxy_expires or inf, credential.token_expires or inf)


def _blames_credential(failure: Failure | None) -> bool:
    return failure is not None and failure.cause in OF_CREDENTIALS
