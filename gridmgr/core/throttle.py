"""Makes large batches of one kind take turns on a busy host, where more workers would only cost memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

FREE_PLACES = 8
FEW_JOBS = 10
LONGEST_TURN = 2.0  # first in line: dead CEs, or batches that never wait, may keep every place taken
COUNTS_FOR = 30.0  # one that lasts longer is waiting for its CE
RECHECK = 0.05


class Throttle:
    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self._is_busy = is_busy
        self._under_way: list[tuple[float, str | None]] = []  # each batch's start and user
        self._line = anyio.Lock(fast_acquire=True)

    async def wait(self, user: str | None, jobs: int) -> None:
        """A few jobs never wait, nor a user's only batch. The caller counts its own before it next awaits."""
        if jobs <= FEW_JOBS or user not in self._users():
            return
        async with self._line:
            with anyio.move_on_after(LONGEST_TURN):
                while self._is_full(user):  # noqa: ASYNC110 (nothing announces an idle CPU)
                    await anyio.sleep(RECHECK)

    @contextmanager
    def counting(self, user: str | None) -> Iterator[None]:
        self._under_way.append(batch := (anyio.current_time(), user))
        try:
            yield
        finally:
            self._under_way.remove(batch)

    def _users(self) -> list[str | None]:
        oldest = anyio.current_time() - COUNTS_FOR
        return [user for start, user in self._under_way if start > oldest]

    def _is_full(self, user: str | None) -> bool:
        users = self._users()
        return user in users and len(users) >= FREE_PLACES and self._is_busy()
