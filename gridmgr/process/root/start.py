"""`gridmgr run`: checks that it may start, loads what its children share, and supervises them."""

import gc
import os
import resource
import signal
from contextlib import suppress
from importlib import import_module

import structlog

from gridmgr import __version__
from gridmgr.process import logs
from gridmgr.process.root import files
from gridmgr.process.root.accounts import daemon_account
from gridmgr.process.root.children import SIGNALS
from gridmgr.process.root.configure import checked_settings
from gridmgr.process.root.notify import Notifier
from gridmgr.process.root.supervisor import Supervisor
from gridmgr.process.root.trust import require_trusted_code
from gridmgr.settings import config

# Loaded on first use otherwise, by each process for itself.
_SHARED = ("anyio._backends._asyncio", "gridmgr.backends.condor")
_DESCRIPTORS = 65536

log = structlog.get_logger()


def start(schedd: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until there is a loop to obey them
    logs.set_up()
    os.umask(0o022)
    if os.path.isfile(relative := os.environ.get("CONDOR_CONFIG", "")):
        os.environ["CONDOR_CONFIG"] = os.path.abspath(relative)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS), hard))
    for module in _SHARED:
        with suppress(ModuleNotFoundError):
            import_module(module)
    return serve(schedd, Notifier())


def serve(schedd: str, notifier: Notifier) -> int:
    try:
        config.load(schedd)
        daemon = daemon_account()
        require_trusted_code(daemon)
        settings = checked_settings(daemon)
        listener = files.claim(settings, daemon)
    except (config.ConfigError, files.AlreadyRunningError) as error:
        log.error("cannot start", reason=str(error))
        notifier.status(f"Cannot start: {error}")
        return os.EX_CONFIG
    log.info("starting", version=__version__, user=daemon.name, state=settings.state_dir)
    os.chdir("/")
    gc.collect()
    gc.freeze()  # or each child's collector would write to, and so copy, every page
    try:
        return Supervisor(schedd, settings, daemon, listener, notifier).run()
    finally:
        with suppress(OSError):
            os.unlink(settings.admin_socket)
