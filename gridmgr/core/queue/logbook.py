"""Writes a job's events to its own logs, as its owner, and to the global event log."""

from collections.abc import Callable
from functools import partial

import structlog

from gridmgr.core.lanes import Lane, Request, answer_each, is_innocent
from gridmgr.core.queue.table import QueuedAd
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle.job import Goal, goal_of
from gridmgr.lifecycle.messages import Save
from gridmgr.model.ads import pack_all
from gridmgr.model.calls import LogEntry, WriteLogs
from gridmgr.model.failures import Failure
from gridmgr.model.host import DAEMON, Identity
from gridmgr.model.records import LogEvent

log = structlog.get_logger()

BATCH = 500
DEADLINE = 60


class Logbook:
    """A log that cannot be written is reported, and holds nothing up."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lanes: dict[tuple[Identity, str], Lane[QueuedAd]] = {}

    def write(self, ad: QueuedAd, user: str, save: Save, then: Callable[[], None]) -> None:
        if self._runtime.settings.event_log:
            then = partial(self._add, DAEMON, user, ad, save, save.recheck, then)
        may_mail = save.records[-1].event is LogEvent.TERMINATED
        if ad.has("UserLog") or ad.has("DAGManNodesLog") or may_mail:
            self._add(Identity(user), user, ad, save, save.recheck, then)
        else:
            then()

    def _add(
        self, writer: Identity, user: str, ad: QueuedAd, save: Save, recheck: bool, then: Callable[[], None]
    ) -> None:
        def written(result: object) -> None:
            if is_innocent(result):
                return self._add(writer, user, ad, save, True, then)
            if isinstance(result, Failure):
                log.warning("event not logged", job=ad.id, reason=result.reason)
            return then()

        key = writer, user  # for the event log too, where one user's slow attribute would hold up the rest
        if key not in self._lanes:
            self._lanes[key] = Lane(self._runtime, "log writing", partial(self._send, writer), BATCH, width=2)
        self._lanes[key].add(Request(ad, written, (save, recheck)), ad.size)

    async def _send(self, writer: Identity, batch: list[Request[QueuedAd]]) -> None:
        entries = []
        for request, packed in zip(batch, pack_all(request.subject for request in batch), strict=True):
            save, recheck = request.detail
            changes = {name: raw for stage in save.stages for name, raw in stage.items()}
            records = () if _is_outdated(save, request.subject) else save.records
            entries.append(LogEntry(packed.overlay(changes), records, recheck))
        answer_each(batch, await self._runtime.call(writer, WriteLogs(entries, writer == DAEMON), DEADLINE))


def _is_outdated(save: Save, ad: QueuedAd) -> bool:
    """A 012 after the schedd's 013 would tell the log's readers that the job is still held."""
    return save.records[-1].event is LogEvent.HELD and goal_of(ad) is Goal.RUN
