"""Which jobs are gridmgr's: the running schedd's selection expression decides, not our own configuration."""

from collections.abc import Callable, Sequence
from pathlib import PurePath

import anyio
import structlog

from gridmgr.core.queue.schedd import DEADLINE, Schedd
from gridmgr.core.runtime import Bell, CannotStartError, Runtime
from gridmgr.model.ads import UNDEFINED, Ad, pack_all
from gridmgr.model.calls import ReadSelection, Select, Selection
from gridmgr.model.failures import FailedError, WorkerLostError
from gridmgr.model.host import DAEMON, OWNED, PIN

log = structlog.get_logger()

CHECK_INTERVAL = 15
SECOND_LOOK = 2
RECONFIG_PATIENCE = 8  # condor_reconfig returns before the schedd has obeyed it
SELECT_DEADLINE = 30
_FIX = "Put the output of `gridmgr condor-config` last in the schedd's config.d, and run condor_reconfig."
_GARBLED = (
    "The schedd cannot parse its GRIDMANAGER_SELECTION_EXPR. "
    "Mend GRIDMGR_CLAIM or the site's own expression, and run condor_reconfig."
)


def is_owned(ad: Ad) -> bool:
    return ad.raw(PIN) == OWNED and ad.raw("Managed") == '"External"'


class Claim:
    def __init__(self, runtime: Runtime, schedd: Schedd, changed: Callable[[], None]) -> None:
        self.known = anyio.Event()
        self.problem = ""
        self.stock_problem = ""  # why the jobs that are not ours have no manager
        self.recheck = Bell()
        self.expression = UNDEFINED
        self._runtime = runtime
        self._schedd = schedd
        self._changed = changed
        self._selection: Selection | None = None

    async def selects(self, ads: Sequence[Ad]) -> list[bool]:
        """Not in the schedd's turn, where one user's slow attribute would hold up everyone's edits."""
        return await self._runtime.call(DAEMON, Select(self.expression, pack_all(ads)), SELECT_DEADLINE)

    async def watch(self) -> None:
        asked, patient_until = False, anyio.current_time() + RECONFIG_PATIENCE
        while True:
            try:
                selection = await self._schedd.call(ReadSelection)
                if selection != self._selection:
                    await self._follow(selection)
            except (FailedError, WorkerLostError, CannotStartError) as error:
                if isinstance(error, CannotStartError) and anyio.current_time() > patient_until:
                    raise
                log.warning("cannot follow the schedd's selection; will try again", reason=str(error))
                await anyio.sleep(SECOND_LOOK)
                continue
            # At a reload the schedd may still be reading its own configuration, so look twice.
            asked = await self.recheck.wait(SECOND_LOOK if asked else CHECK_INTERVAL)

    async def _follow(self, selection: Selection) -> None:
        self.stock_problem = _GARBLED if selection.garbled else ""
        if selection.garbled:
            if not self.known.is_set():
                raise CannotStartError(_GARBLED)
            # Nobody could take our jobs, so a slip in the claim must not make us drop them.
            log.error("keeping the last claim; no stock gridmanager can start", reason=_GARBLED)
            self._selection = selection
            return
        self.problem = await self._danger(selection)
        if self.problem and not self.known.is_set():
            raise CannotStartError(self.problem)
        if self.problem:
            log.error("handing every job back", reason=self.problem)
        else:
            log.info("following the schedd's selection", expression=selection.expression)
            await self._runtime.host.retire_stock(selection.expression, None)
        self._selection, self.expression = selection, UNDEFINED if self.problem else selection.expression
        self.known.set()
        self._changed()

    async def _danger(self, selection: Selection) -> str:
        if PurePath(selection.program).name.startswith("condor_gridmanager"):
            cause = f"the schedd's GRIDMANAGER is {selection.program}, not gridmgr's stand-in"
        else:
            call = Select(selection.expression or UNDEFINED, pack_all([Ad.of({PIN: OWNED})]), pinned=True)
            if await self._runtime.call(DAEMON, call, DEADLINE) == [True]:
                return ""
            cause = "the schedd's GRIDMANAGER_SELECTION_EXPR does not keep gridmgr's jobs apart"
        return f"A job could have two managers: {cause}. {_FIX}"
