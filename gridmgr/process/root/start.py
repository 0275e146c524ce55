"""`gridmgr run`: checks that it may start, loads what its children share, and supervises them."""

import os
import resource
import signal
from contextlib import suppress
from importlib import import_module

import structlog

from gridmgr import __version__
from gridmgr.process import logs, memory
from gridmgr.process.root import files
from gridmgr.process.root.accounts import daemon_account
from gridmgr.process.root.children import SIGNALS
from gridmgr.process.root.configure import checked_settings
from gridmgr.process.root.notify import Notifier
from gridmgr.process.root.several import Several
from gridmgr.process.root.supervisor import Supervisor
from gridmgr.process.root.trust import require_trusted_code
from gridmgr.settings import config
from gridmgr.settings.read import extra_schedds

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
        import_module(module)
    notifier = Notifier.for_systemd()
    try:
        config.load(schedd)
        require_trusted_code(daemon_account())
        others = [other for other in extra_schedds() if other != schedd]
    except config.ConfigError as error:
        return _refuse(error, notifier)
    if not others:
        return _serve(schedd, notifier)
    memory.share_with_children()
    return Several([schedd, *others], _serve_one_of_several, notifier).run()


def _refuse(error: Exception, notifier: Notifier) -> int:
    log.error("cannot start", reason=str(error))
    notifier.status(f"Cannot start: {error}")
    return os.EX_CONFIG


def _serve_one_of_several(schedd: str, notifier: Notifier) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    logs.set_up(schedd or "main")
    try:
        config.load(schedd)
    except config.ConfigError as error:
        return _refuse(error, notifier)
    return _serve(schedd, notifier)


def _serve(schedd: str, notifier: Notifier) -> int:
    try:
        daemon = daemon_account()
        settings = checked_settings(daemon)
        listener = files.claim(settings, daemon)
    except (config.ConfigError, files.AlreadyRunningError) as error:
        return _refuse(error, notifier)
    log.info("starting", version=__version__, user=daemon.name, state=settings.state_dir)
    os.chdir("/")
    memory.share_with_children()
    try:
        return Supervisor(schedd, settings, daemon, listener, notifier).run()
    finally:
        with suppress(OSError):
            os.unlink(settings.admin_socket)
