"""Makes large batches of one kind take turns on a busy host, where more workers would only cost memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

FREE_PLACES = 8
STUCK_AFTER = 2.0  # with no batch begun or ended, those under way may all be waiting for dead CEs
COUNTS_FOR = 30.0  # one that lasts longer is waiting for its CE
RECHECK = 0.05


class Throttle:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._under_way: list[tuple[float, str | None]] = []  # each batch's start and user
        self._changed_at = 0.0
        self._line = anyio.Lock(fast_acquire=True)

    async def wait(self, user: str | None) -> None:
        """A user with no batch under way never waits. The caller counts its own before it next awaits."""
        if user not in self._users():
            return
        async with self._line:
            while self._is_full():  # noqa: ASYNC110 (nothing announces an idle CPU)
                await anyio.sleep(RECHECK)

    @contextmanager
    def counting(self, user: str | None) -> Iterator[None]:
        self._changed_at = anyio.current_time()
        self._under_way.append(batch := (self._changed_at, user))
        try:
            yield
        finally:
            self._changed_at = anyio.current_time()
            self._under_way.remove(batch)

    def _users(self) -> list[str | None]:
        oldest = anyio.current_time() - COUNTS_FOR
        return [user for start, user in self._under_way if start > oldest]

    def _is_full(self) -> bool:
        moving = anyio.current_time() < self._changed_at + STUCK_AFTER
        return moving and len(self._users()) >= FREE_PLACES and self._is_busy()
