"""Jobs that are held up for one cause, at one CE and in like words, are one incident."""

import hashlib
import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from gridmgr.admin import census, protocol
from gridmgr.admin.desk import Desk
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import MAX_ROWS

# A word that differs from job to job: a number, an id, a path, a file, a host, or anything quoted.
_PARTICULAR = re.compile(r"""(?<!\S)[^\s\d/@'"_.]*+(?:[\d/@'"_]|\.\S)\S*""")
_COMPARED = 400


class Incident(Struct):
    incident: str
    cause: str
    endpoint: str
    reason: str  # that of `job`
    job: str
    first: float
    last: float
    users: set[str]
    held: int = 0
    retrying: int = 0


@lru_cache(maxsize=256)
def incident_id(cause: str, resource: str, reason: str) -> str:
    """The same for as long as the trouble is, across restarts too."""
    pattern = _PARTICULAR.sub("*", reason[:_COMPARED]).split()[:40]
    return hashlib.sha256(ascii((str(cause), resource, pattern)).encode()).hexdigest()[:8]


async def list_incidents(desk: Desk, peer: Peer, request: protocol.Incidents) -> dict[str, Any]:
    found: dict[str, Incident] = {}

    def take(entries: list[census.Entry]) -> None:
        for entry in entries:
            cause, reason, at = census.trouble_of(entry, desk)
            if not cause:
                continue
            ad, user, resource, stage, _ = entry
            if (name := incident_id(cause, resource, reason)) not in found:
                found[name] = Incident(name, cause, resource, reason, ad.id, at, at, set())
            incident = found[name]
            incident.first, incident.last = min(incident.first, at), max(incident.last, at)
            incident.users.add(user)
            incident.held += stage == "held"
            incident.retrying += stage != "held"

    await census.visit(desk, peer, take)
    rows = sorted(found.values(), key=lambda incident: -incident.held - incident.retrying)
    return {"now": desk.now(), "total": len(rows), "incidents": rows[:MAX_ROWS]}


def belongs_to(incident: str, entry: census.Entry, desk: Desk) -> bool:
    cause, reason, _ = census.trouble_of(entry, desk)
    return bool(cause) and incident_id(cause, entry[2], reason) == incident.strip().lower()
