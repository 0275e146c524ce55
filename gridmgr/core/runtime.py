"""What every part of the core shares: the settings, the host, and an owner for its tasks."""

from collections import defaultdict, deque
from collections.abc import Awaitable, Callable

import anyio
import structlog
from anyio.abc import TaskGroup

from gridmgr.core.tally import Tally
from gridmgr.core.throttle import Throttle
from gridmgr.model.calls import Call, Reply
from gridmgr.model.host import Host, Identity
from gridmgr.model.settings import Settings

log = structlog.get_logger()

RESTARTS = 5
RESTART_WINDOW = 60


class CannotStartError(Exception):
    """Trouble that a restart cannot cure. The message is for the operator."""


class Runtime:
    group: TaskGroup  # set while the core runs

    def __init__(self, settings: Settings, host: Host) -> None:
        self.settings = settings
        self.host = host
        self.now = host.clock
        self.tally = Tally()
        self.throttles: dict[str, Throttle] = defaultdict(lambda: Throttle(host.is_busy))  # by kind of call

    async def call(self, identity: Identity, call: Call[Reply], deadline: float) -> Reply:
        async with self.host.worker(identity) as worker:
            return await worker.call(call, min(deadline, self.settings.call_timeout))

    def supervise(self, name: str, service: Callable[[], Awaitable[None]], *, vital: bool = True) -> None:
        """Run a service until it returns, and restart it if it raises.

        Past its budget a vital service ends the core, which is then restarted. Any other sits out the window.
        """
        self.group.start_soon(_supervise, name, service, vital)


async def _supervise(name: str, service: Callable[[], Awaitable[None]], vital: bool) -> None:
    crashes: deque[float] = deque(maxlen=RESTARTS)
    while True:
        try:
            return await service()
        except CannotStartError:
            raise
        except Exception:
            crashes.append(anyio.current_time())
            spent = len(crashes) == RESTARTS and crashes[-1] - crashes[0] < RESTART_WINDOW
            if spent and vital:
                raise
            log.exception("service failed, and will restart", service=name)
        await anyio.sleep(RESTART_WINDOW if spent else 1)


class Bell:
    """Wakes one waiting service. Rings that come while it is busy count as one."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float | None = None) -> bool:
        """Whether it was rung in time."""
        with anyio.move_on_after(seconds):
            await self._rung.wait()
        rung, self._rung = self._rung.is_set(), anyio.Event()
        return rung
