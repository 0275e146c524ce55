"""Has owners' kept copies of credentials deleted once no job and no orphan needs them."""

from functools import partial

import anyio
import structlog

from gridmgr.core.jobs.roster import Roster
from gridmgr.core.runtime import Runtime
from gridmgr.core.store.database import Database
from gridmgr.core.store.table import KeyedTable
from gridmgr.model.failures import FailedError, WorkerLostError

log = structlog.get_logger()

PAUSE = 3
PAUSE_PER_PARKED = 0.0001  # each review reads them all
REVIEW_INTERVAL = 600


class Keepers:
    """The owners who may have kept copies. They are stored, since their jobs may leave while we are down."""

    def __init__(self, runtime: Runtime, roster: Roster, database: Database) -> None:
        self._runtime = runtime
        self._roster = roster
        self._kept: dict[str, set[str] | None] = {}  # the identities that each has; None if not known
        self._to_review: dict[str, None] = {}
        self._table = KeyedTable(database, "keepers", bool, lambda: ((user, True) for user in self._kept))

    def add(self, user: str) -> None:
        if user not in self._kept:
            self._table.put(user, True)
            self._table.flush()
        self._kept[user] = None

    def review(self, user: str) -> None:
        self._to_review[user] = None

    async def run(self) -> None:
        review_all_at = self._runtime.now() + REVIEW_INTERVAL
        while True:
            await anyio.sleep(PAUSE + len(self._roster.copies.parked) * PAUSE_PER_PARKED)
            self._table.flush()
            users, self._to_review = self._to_review, {}
            if self._runtime.now() >= review_all_at:
                review_all_at = self._runtime.now() + REVIEW_INTERVAL
                self._kept = dict.fromkeys(self._table.load()) | self._kept
                users = dict.fromkeys(self._kept)
            for user in users:
                if user in self._kept and self._kept[user] != self._needed(user):
                    await self._forget(user)

    async def _forget(self, user: str) -> None:
        try:
            kept = await self._roster.owners.forget_credentials(user, partial(self._needed, user))
        except (FailedError, WorkerLostError) as error:
            log.warning("cannot delete kept credentials", user=user, reason=str(error))
            return
        if kept or self._needed(user):
            self._kept[user] = kept
        else:
            del self._kept[user]
            self._table.put(user, None)

    def _needed(self, user: str) -> set[str]:
        at_work = (endpoint.link.identity for endpoint in self._roster.endpoints if endpoint.tasks)
        needed = {identity.credential or "" for identity in at_work if identity.user == user}
        for records in self._roster.copies.parked.values():
            needed.update(each.route.credential.identity for each in records.values() if each.user == user)
        return needed - {""}
