"""The calls that run as a job's owner but contact no CE: checking its ad, and evaluating its policy."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import lru_cache, partial
from typing import Any

import anyio
from msgspec.structs import replace

from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Lane, Request, answer_each
from gridmgr.core.runtime import Runtime
from gridmgr.model.ads import Ad, pack_all
from gridmgr.model.calls import ForgetCredentials, Inspect, Judge
from gridmgr.model.host import Identity
from gridmgr.model.remote import Resource, Route

BATCH = 500
WIDTH = 2
INSPECT_DEADLINE = 60
JUDGE_DEADLINE = 10
_Batch = list[Request[JobTask]]
_digest = lru_cache(maxsize=8)(hash)  # so that like jobs share one number


def routing(ad: Ad) -> int:
    """Changes when an edit may send the job elsewhere, or as someone else."""
    return _digest((ad.raw("GridResource"), ad.raw("x509userproxy"), ad.raw("ScitokensFile")))


class Owners:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lanes: dict[tuple[str, str], Lane[JobTask]] = {}
        self._inspecting: dict[str, anyio.Semaphore] = defaultdict(partial(anyio.Semaphore, WIDTH))

    def inspect(self, task: JobTask) -> Request[JobTask]:
        task.routing = routing(task.ad)
        return self._add("inspection", self._inspect, Request(task, task.post))

    def judge_exit(self, task: JobTask, attrs: dict[str, str]) -> Request[JobTask]:
        return self._add("the exit policy", partial(self._judge, True), Request(task, task.post, attrs))

    def judge(self, task: JobTask, reply: Callable[[Any], None]) -> Request[JobTask]:
        return self._add("the periodic policy", partial(self._judge, False), Request(task, reply, {}))

    async def forget_credentials(self, user: str, needed: Callable[[], set[str]]) -> set[str]:
        """Returns those that are kept. No inspection runs meanwhile, since its copies would be lost."""
        async with AsyncExitStack() as places:
            for _ in range(WIDTH):
                await places.enter_async_context(self._inspecting[user])
            await anyio.lowlevel.checkpoint()  # for the last inspection's tasks to take their routes
            keep = needed()
            await self._runtime.call(Identity(user), ForgetCredentials(sorted(keep)), INSPECT_DEADLINE)
        return keep

    def _add(
        self, name: str, send: Callable[[_Batch], Awaitable[None]], request: Request[JobTask]
    ) -> Request[JobTask]:
        key = request.subject.user, name
        if key not in self._lanes:
            self._lanes[key] = Lane(self._runtime, name, send, BATCH, width=WIDTH, user=key[0])
        return self._lanes[key].add(request, request.subject.ad.size)

    async def _inspect(self, batch: _Batch) -> None:
        user = batch[0].subject.user
        async with self._inspecting[user]:
            call = Inspect(pack_all(request.subject.ad for request in batch))
            results = await self._runtime.call(Identity(user), call, INSPECT_DEADLINE)
        shared: dict[Any, Any] = {}
        answer_each(
            batch, [_share(result, shared) if isinstance(result, Route) else result for result in results]
        )

    async def _judge(self, at_exit: bool, batch: _Batch) -> None:
        packed = pack_all(request.subject.ad for request in batch)
        call = Judge([ad.overlay(request.detail) for ad, request in zip(packed, batch, strict=True)], at_exit)
        answer_each(batch, await self._runtime.call(Identity(batch[0].subject.user), call, JUDGE_DEADLINE))


def _share(route: Route, shared: dict[Any, Any]) -> Route:
    """Let a batch's routes share their equal parts, which a job keeps for life."""
    resource: Resource = shared.setdefault(route.target.resource, route.target.resource)
    target = replace(route.target, resource=resource)
    return replace(
        route,
        target=shared.setdefault(target, target),
        credential=shared.setdefault(route.credential, route.credential),
    )
