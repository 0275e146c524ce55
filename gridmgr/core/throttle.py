"""Makes large batches of one kind take turns on a busy host, where more workers would only cost memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

FREE_PLACES = 8
STUCK_AFTER = 2.0  # with no batch begun or ended, those under way may all be waiting for dead CEs
RECHECK = 0.05


class Throttle:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._under_way: Counter[str | None] = Counter()  # batches, by user
        self._changed_at = 0.0
        self._line = anyio.Lock(fast_acquire=True)

    async def wait(self, user: str | None) -> None:
        """A user with no batch under way never waits. The caller counts its own before it next awaits."""
        if not self._under_way[user]:
            return
        async with self._line:
            while self._is_full():  # noqa: ASYNC110 (nothing announces an idle CPU)
                await anyio.sleep(RECHECK)

    @contextmanager
    def counting(self, user: str | None) -> Iterator[None]:
        self._count(user, 1)
        try:
            yield
        finally:
            self._count(user, -1)

    def _count(self, user: str | None, change: int) -> None:
        self._under_way[user] += change
        self._changed_at = anyio.current_time()

    def _is_full(self) -> bool:
        moving = anyio.current_time() < self._changed_at + STUCK_AFTER
        return self._under_way.total() >= FREE_PLACES and moving and self._is_busy()
