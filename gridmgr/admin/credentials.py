"""The proxies and tokens that jobs depend on."""

from collections import Counter
from typing import Any

from msgspec import Struct

from gridmgr.admin import census, protocol
from gridmgr.admin.desk import Desk
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import MAX_ROWS
from gridmgr.model.remote import Credential


class Usage(Struct):
    """One identity of one user. Of its many files, this has the one that ends first."""

    user: str
    subject: str
    expires: int
    file: str
    job: str
    jobs: int
    endpoints: set[str]


class Usages:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._found: dict[tuple[str, str], Usage] = {}

    def take(self, entries: list[census.Entry]) -> None:
        uses = [
            ((user, resource, route.credential), task)
            for _, user, resource, _, task in entries
            if task and (route := task.job.route) and route.credential.subject
        ]
        examples = dict(uses)
        for (user, resource, credential), number in Counter(use for use, _ in uses).items():
            task = examples[user, resource, credential]
            expires, file = first_to_end(self._desk.core.renewal.current(task))
            new = Usage(user, credential.subject, expires, file, task.id, 0, set())
            usage = self._found.setdefault((user, credential.identity), new)
            if expires and not 0 < usage.expires <= expires:
                usage.expires, usage.file, usage.job = expires, file, new.job
            usage.jobs += number
            usage.endpoints.add(resource)

    def soonest_first(self) -> list[Usage]:
        return sorted(self._found.values(), key=lambda usage: usage.expires or float("inf"))


def first_to_end(credential: Credential) -> tuple[int, str]:
    """When, and which file. 0 stands for never."""
    parts = (
        (credential.proxy_expires, credential.proxy_file),
        (credential.token_expires, credential.token_file),
    )
    return min((part for part in parts if part[0]), default=(0, credential.token_file))


async def list_credentials(desk: Desk, peer: Peer, request: protocol.Credentials) -> dict[str, Any]:
    usages = Usages(desk)
    await census.visit(desk, peer, usages.take)
    rows = usages.soonest_first()
    return {"now": desk.now(), "total": len(rows), "credentials": rows[:MAX_ROWS]}
