"""Who is asking, as the kernel tells it, and how much each may ask."""

import os
import pwd
import socket
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import anyio

from gridmgr.admin.terms import RefusedError

USER_CONNECTIONS = 8
ALL_USERS_CONNECTIONS = 128
OPERATOR_CONNECTIONS = 64
BURST = 100  # requests of one user
REQUESTS_PER_SECOND = 10
_CREDENTIALS = struct.Struct("iII")


class Peer(NamedTuple):
    name: str
    is_operator: bool

    def sees(self, user: str) -> bool:
        return self.is_operator or user == self.name

    def require_operator(self, action: str) -> None:
        if not self.is_operator:
            raise RefusedError("forbidden", f"Only root and gridmgr's own user may {action}")


def uid_of(connection: socket.socket) -> int:
    given = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(given)[1])


def is_operator(uid: int) -> bool:
    return uid in (0, os.geteuid())


async def identify(uid: int) -> Peer:
    try:  # in a thread, since a directory service can hang
        name = (await anyio.to_thread.run_sync(pwd.getpwuid, uid, abandon_on_cancel=True)).pw_name
    except KeyError:
        name = f"uid:{uid}"  # no account's name has a colon
    return Peer(name, is_operator(uid))


class Quotas:
    """Operators have their own, so that users cannot keep them out."""

    def __init__(self) -> None:
        self._open: Counter[int] = Counter()
        self._paid_until: dict[int, float] = {}

    @contextmanager
    def connection(self, uid: int) -> Iterator[None]:
        if self._open[uid] >= (most := OPERATOR_CONNECTIONS if is_operator(uid) else USER_CONNECTIONS):
            raise RefusedError("busy", f"You have {most} requests open already: try again")
        if not is_operator(uid):
            if self._open.total() >= ALL_USERS_CONNECTIONS:
                raise RefusedError("busy", "The daemon has too many requests open: try again")
            self._charge(uid)
        self._open[uid] += 1
        try:
            yield
        finally:
            self._open -= Counter([uid])

    def _charge(self, uid: int) -> None:
        now = anyio.current_time()
        self._paid_until = {other: until for other, until in self._paid_until.items() if until > now}
        until = self._paid_until.get(uid, now) + 1 / REQUESTS_PER_SECOND
        if until > now + BURST / REQUESTS_PER_SECOND:
            raise RefusedError("busy", f"You may make {REQUESTS_PER_SECOND} requests a second: try again")
        self._paid_until[uid] = until
