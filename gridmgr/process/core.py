"""The core's process once it has dropped root: the core itself, its pool and the admin socket."""

import gc
import os
import signal
import socket

import anyio
import structlog
from msgspec.structs import replace

from gridmgr.admin import server
from gridmgr.core.daemon import CannotStartError, Core
from gridmgr.model.settings import Settings
from gridmgr.process import logs, memory
from gridmgr.process.messages import Progress
from gridmgr.process.pool.link import Link
from gridmgr.process.pool.pool import Pool

log = structlog.get_logger()


def run_core(control: socket.socket, listener: socket.socket, settings: Settings, pulse: float) -> int:
    # Jobs are many and long-lived, so looking for cycles as often as usual would be wasted.
    gc.set_threshold(20_000, 10, 20)
    logs.follow(settings)
    try:
        anyio.run(_run, Link(control), listener, settings, pulse)
    except* CannotStartError as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        logs.follow(replace(settings, log_file=""))  # whoever starts the daemon must see why
        log.error("cannot start", reason=str(error))
        status = os.EX_CONFIG
    else:
        status = os.EX_OK
    return status


async def _run(link: Link, listener: socket.socket, settings: Settings, pulse: float) -> None:
    pool = Pool(link, settings)
    core = Core(settings, pool)
    serving = False

    def reloaded(settings: Settings) -> None:
        logs.follow(settings)
        pool.recycle(settings)
        core.reload(settings)

    async def report_progress() -> None:
        reported = None
        while True:
            if not serving or core.last_progress != reported:
                reported = core.last_progress
                link.tell(Progress(serving))
            await anyio.sleep(pulse)
            memory.give_back()

    async def serve() -> None:
        nonlocal serving
        async with anyio.create_task_group() as services:
            await services.start(core.run)
            services.start_soon(server.serve, core, listener, link.reload)
            serving = True
            link.tell(Progress(serving))

    with anyio.open_signal_receiver(signal.SIGTERM) as signals:
        async with anyio.create_task_group() as plumbing:
            plumbing.start_soon(link.run, reloaded)
            plumbing.start_soon(report_progress)
            await plumbing.start(pool.run)
            async with anyio.create_task_group() as work:
                work.start_soon(serve)
                await anext(signals)
                work.cancel_scope.cancel()
            await pool.close()
            plumbing.cancel_scope.cancel()
