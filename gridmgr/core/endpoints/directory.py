"""Finds each job's endpoint, which is made when it is first needed."""

from collections.abc import Callable, Iterator
from weakref import WeakValueDictionary

from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.endpoints.polling import Rota
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Runtime
from gridmgr.core.store.database import Database
from gridmgr.core.store.pauses import Pause, Pauses
from gridmgr.lifecycle.job import Job, State
from gridmgr.model.host import Identity
from gridmgr.model.remote import Resource, Route

MAX_SPELLINGS = 10_000

_Key = tuple[str, str, Resource]


class Endpoints:
    def __init__(
        self, runtime: Runtime, scribe: Scribe, database: Database, record_copies: Callable[[], None]
    ) -> None:
        self.pauses = Pauses(database)
        self.spellings: dict[str, str] = {}  # Resource.name by GridResource, for jobs with no task
        self._runtime = runtime
        self._scribe = scribe
        self._record_copies = record_copies
        self._all: dict[_Key, Endpoint] = {}
        self._rotas: WeakValueDictionary[Resource, Rota] = WeakValueDictionary()
        self._of: dict[JobTask, Endpoint] = {}

    def __iter__(self) -> Iterator[Endpoint]:
        return iter(self._all.values())

    def of(self, task: JobTask) -> Endpoint:
        return self._of[task]

    def find(self, task: JobTask) -> Endpoint | None:
        return self._of.get(task)

    def moved(self, task: JobTask, before: Job) -> None:
        job, endpoint = task.job, self._of.get(task)
        if job.route is not before.route or job.state is State.GM_END:
            wanted = self.get(task.user, job.route) if job.route and job.state is not State.GM_END else None
            if endpoint is not None and endpoint is not wanted:
                del self._of[task]
                endpoint.remove(task, before)
            if (endpoint := wanted) is not None:
                self._of[task] = endpoint
                if not job.remote_id and len(self.spellings) < MAX_SPELLINGS:
                    self.spellings[task.ad.string("GridResource") or ""] = endpoint.link.resource.name
        if endpoint is not None:
            endpoint.moved(task, before)

    def get(self, user: str, route: Route) -> Endpoint:
        resource, credential = route.target.resource, route.credential.identity
        key = user, credential, resource
        if key not in self._all:

            def paused() -> bool:
                return resource.name in self.pauses.current

            identity, rota = Identity(user, credential), self._rotas.setdefault(resource, Rota())
            self._all[key] = Endpoint(
                self._runtime, identity, resource, self._scribe, rota, paused, self._record_copies
            )
        return self._all[key]

    def pause(self, resource: str, pause: Pause | None) -> None:
        """Stop new jobs to a CE or, with None, let them go again."""
        self.pauses.set(resource, pause)
        self.admit()

    def admit(self) -> None:
        for endpoint in self:
            endpoint.admission.admit()

    def retire_empty(self) -> list[Endpoint]:
        since = self._runtime.now() - self._runtime.settings.empty_resource_delay
        empty = [
            key for key, endpoint in self._all.items() if not endpoint.tasks and endpoint.empty_since <= since
        ]
        return [self._all.pop(key) for key in empty]
