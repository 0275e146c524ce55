"""Decides who may have a worker next. It knows nothing of processes."""

import math
from collections import Counter, deque
from collections.abc import Callable

import anyio

from gridmgr.model.host import Identity

# A user may hold at most this many times as many workers as are still free, so some are left for the next.
SHARE = 4


class Turn:
    def __init__(self, identity: Identity, spare: bool) -> None:
        self.identity = identity
        self.spare = spare
        self.granted = anyio.Event()


class Lane:
    """A bounded number of places. The user who holds fewest goes first, and their identities take turns."""

    def __init__(self, size: int, per_identity: float = math.inf) -> None:
        self.size = size
        self._per_identity = per_identity
        self._waiting: dict[Identity, deque[Turn]] = {}
        self._users: Counter[str | None] = Counter()
        self._identities: Counter[Identity] = Counter()
        self.held = 0

    def join(self, turn: Turn) -> Turn:
        self._waiting.setdefault(turn.identity, deque()).append(turn)
        return turn

    def leave(self, turn: Turn) -> None:
        if turn.granted.is_set():
            self.held -= 1
            self._users -= Counter([turn.identity.user])
            self._identities -= Counter([turn.identity])
        else:
            self._stop_waiting(turn)

    def next_turn(self, ready: Callable[[Identity], bool]) -> Turn | None:
        allowed = (identity for identity in self._waiting if self._has_room(identity) and ready(identity))
        first = min(allowed, key=lambda it: (self._users[it.user], self._identities[it]), default=None)
        return None if first is None else self._waiting[first][0]

    def grant(self, turn: Turn) -> None:
        self._stop_waiting(turn)
        self.held += 1
        self._users[turn.identity.user] += 1
        self._identities[turn.identity] += 1
        turn.granted.set()

    def _has_room(self, identity: Identity) -> bool:
        free = self.size - self.held
        return self._users[identity.user] < SHARE * free and self._identities[identity] < self._per_identity

    def _stop_waiting(self, turn: Turn) -> None:
        turns = self._waiting.pop(turn.identity)
        turns.remove(turn)
        if turns:
            self._waiting[turn.identity] = turns
