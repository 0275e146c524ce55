"""Cuts a CE that fails to one probe at a time, and lets work back gradually."""

import random
from collections.abc import Awaitable, Callable

import anyio

from gridmgr.core.runtime import Bell, Runtime
from gridmgr.lifecycle.job import Contact
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, WorkerLostError

SILENT_AFTER = 900
SETTLED_AFTER = 60  # trouble that returns sooner goes on with its back-off
FIRST_RAMP = 10
_NO_RAMP = 1 << 20


class Breaker:
    """A failed call only stops the work. The CE counts as down once a probe has failed too."""

    def __init__(
        self,
        runtime: Runtime,
        ping: Callable[[], Awaitable[None]],
        in_use: Callable[[], bool],
        changed: Callable[[], None],
    ) -> None:
        self.contact: Contact | None = None  # None before the first probe
        self.passable = False
        self.failure: Failure | None = None  # the last one, until the trouble has settled
        self.down_since = 0.0
        self.next_probe = 0.0
        self.probe_now = Bell()
        self._runtime = runtime
        self._ping = ping
        self._in_use = in_use
        self._changed = changed
        self._probing: anyio.Event | None = None
        self._trouble_since = self._recovered_at = float("-inf")
        self._ramp = _NO_RAMP

    def lets_pass(self) -> bool:
        if not self.passable and self._probing is None:
            self._probing = anyio.Event()
            self._runtime.supervise("probe", self._probe, vital=False)
        return self.passable

    async def gate(self, size: int) -> int:
        """How many jobs may go in the next call. Waits, and gives 0, if none may."""
        if self.lets_pass():
            return min(size, self._ramp)
        assert self._probing is not None
        await self._probing.wait()
        return 0

    def succeeded(self) -> None:
        self._ramp = min(self._ramp * 2, _NO_RAMP)
        if self.failure and self.passable and self._runtime.now() > self._recovered_at + SETTLED_AFTER:
            self.failure = None

    def trip(self, failure: Failure) -> None:
        self.failure = failure
        if self.passable:
            self.passable = False
            if self._runtime.now() > self._recovered_at + SETTLED_AFTER:
                self._trouble_since = self._runtime.now()
                self.next_probe = 0
            else:
                self._back_off()
            self.lets_pass()

    def _back_off(self) -> None:
        """In proportion to the trouble's age, so a return is noticed within a fifth of the outage."""
        now = self._runtime.now()
        age = max(now - self._trouble_since, 0)  # the clock may have been set back
        pause = min(1 + age / 5, self._runtime.settings.resource_probe_interval)
        self.next_probe = now + pause * random.uniform(0.7, 1)

    async def _probe(self) -> None:
        while not self.passable and self._in_use():
            if (pause := self.next_probe - self._runtime.now()) > 0:
                await self.probe_now.wait(pause)
            try:
                await self._ping()
                self._up()
            except FailedError as error:
                if error.failure.severity is Severity.FINAL:
                    self._up()  # waiting cannot cure it, so let each job hear of it
                else:
                    self._down(error.failure)
            except WorkerLostError as error:
                if error.timed_out:
                    self._down(timed_out(error))
                else:
                    self.next_probe = self._runtime.now() + 1
        probing, self._probing = self._probing, None
        if probing is not None:
            probing.set()

    def _up(self) -> None:
        if self.failure is not None:
            self._recovered_at = self._runtime.now()
        if self.down_since:
            self._ramp = FIRST_RAMP
        self.passable, self.contact, self.down_since, self.next_probe = True, Contact(), 0, 0
        self._changed()

    def _down(self, failure: Failure) -> None:
        now = self._runtime.now()
        self._runtime.tally.errors[failure.cause] += 1
        if self.failure is None:
            self._trouble_since = now
        self.failure, self.down_since = failure, self.down_since or now
        self.contact = Contact(down=True, silent=now - self.down_since >= SILENT_AFTER)
        self._back_off()
        self._changed()


def timed_out(error: WorkerLostError) -> Failure:
    return Failure(Severity.OUTAGE, Cause.UNREACHABLE, f"The CE did not answer in time: {error}")
