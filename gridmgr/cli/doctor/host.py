"""Checks this host, with the tests that the daemon makes as it starts."""

import os
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import htcondor2

from gridmgr.admin import client
from gridmgr.admin.terms import RefusedError
from gridmgr.cli.doctor.apart import IfSilent
from gridmgr.model.ads import UNDEFINED, Ad, pack_all
from gridmgr.model.calls import ReadSelection, Select
from gridmgr.model.failures import FailedError
from gridmgr.model.host import DAEMON, OWNED, PIN
from gridmgr.model.inquiry import Check
from gridmgr.model.settings import Settings
from gridmgr.model.wording import count
from gridmgr.process.root import accounts, trust
from gridmgr.process.root.accounts import Account
from gridmgr.settings import config
from gridmgr.settings.read import read_settings
from gridmgr.settings.snippet import is_stand_in
from gridmgr.workers import queue, selection
from gridmgr.workers.context import Context

_SNIPPET_FIX = "Put the output of `gridmgr condor-config` last in config.d, and run `condor_reconfig`."


def checks() -> Iterator[Check]:
    settings, daemon = read_settings(), accounts.daemon_account()
    spool = Path(config.text("SPOOL"))
    if os.geteuid() and spool.exists() and spool.stat().st_uid != os.geteuid():
        detail = f"{spool} is not {daemon.name}'s, so {daemon.name} cannot check this pool"
        yield Check("account", False, detail, "Run this as root, or as the owner of a personal pool.")
        return
    yield Check("configuration", True, f"schedd {settings.schedd_name}; the core runs as {daemon.name}")
    context = Context(DAEMON, settings, Path())
    yield _snippet(context)
    yield _permissions(daemon)
    yield _state_folder(settings, daemon)
    running = _daemon(settings)
    # From here on it sees what the core would see.
    accounts.become(daemon)
    yield _queue_log(settings, daemon)
    yield IfSilent("schedd", False, "the local schedd", "It is frozen or overloaded: see SchedLog.")
    yield from _schedd(context, daemon)
    yield running  # last, since every other fault comes before it


def _passes(step: str, test: Callable[[], None], success: str, fix: str) -> Check:
    try:
        test()
    except config.ConfigError as error:
        return Check(step, False, str(error), fix)
    return Check(step, True, success)


def _keeps_apart(expression: str, context: Context) -> bool:
    call = Select(expression or UNDEFINED, pack_all([Ad.of({PIN: OWNED})]), pinned=True)
    return selection.select(call, context) == [True]


def _snippet(context: Context) -> Check:
    def test() -> None:
        if not is_stand_in(program := config.text("GRIDMANAGER")):
            raise config.bad_value("GRIDMANAGER", f"is {program}: the snippet is missing or overridden")
        if not os.access(program, os.X_OK):
            raise config.bad_value("GRIDMANAGER", f"names {program}, which is missing or cannot be run")
        if not _keeps_apart(config.text("GRIDMANAGER_SELECTION_EXPR"), context):
            raise config.bad_value("GRIDMANAGER_SELECTION_EXPR", "does not keep gridmgr's jobs apart")

    return _passes("snippet", test, "it is in the configuration, and nothing overrides it", _SNIPPET_FIX)


def _permissions(daemon: Account) -> Check:
    def test() -> None:
        trust.require_trusted_code(daemon)
        trust.require_trusted_config(daemon)

    if os.geteuid():
        return Check("permissions", True, "not checked: they matter when root starts the daemon")
    fix = "Give that path to root, and take away others' right to write to it."
    return _passes("permissions", test, "only root and condor can change the code and the configuration", fix)


def _state_folder(settings: Settings, daemon: Account) -> Check:
    folder = Path(settings.state_dir)
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    failed = partial(
        Check, "state folder", False, fix="Mend that, or set GRIDMGR_STATE_DIR to another folder."
    )
    if not nearest.is_dir():
        return failed(f"{nearest} is not a folder")
    if nearest == folder and folder.stat().st_uid != daemon.uid:
        if not os.access(folder, os.R_OK) or set(os.listdir(folder)) - {"lost+found"}:
            return failed(f"{folder} is not empty, and does not belong to {daemon.name}")
    elif not os.access(nearest, os.W_OK):
        return failed(f"{nearest} cannot be written")
    # Job owners' workers have their folders inside it.
    for parent in [] if os.geteuid() else folder.resolve().parents:
        if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH:
            return failed(f"jobs' owners cannot pass through {parent} to {folder}")
    if not (room := os.statvfs(nearest)).f_bavail and room.f_blocks:
        return failed(f"the file system of {nearest} is full")
    return Check("state folder", True, str(folder))


def _daemon(settings: Settings) -> Check:
    try:
        status = client.ask(settings.admin_socket, {"command": "status"})
    except (OSError, RefusedError) as error:
        fix = "Once the other checks pass, run `systemctl start gridmgr` or `gridmgr run`."
        return Check("daemon", False, f"it does not answer at {settings.admin_socket}: {error}", fix)
    if not status["healthy"]:
        return Check("daemon", False, status["attention"][0]["text"], "Mend what this names.")
    return Check("daemon", True, f"version {status['version']}, with {count(status['jobs']['total'], 'job')}")


def _queue_log(settings: Settings, daemon: Account) -> Check:
    try:
        open(settings.queue_log, "rb").close()
    except OSError as error:
        fix = "Start the schedd if it has never run. SPOOL and JOB_QUEUE_LOG must be the schedd's own."
        return Check(
            "queue log", False, f"{daemon.name} cannot read {settings.queue_log}: {error.strerror}", fix
        )
    return Check("queue log", True, settings.queue_log)


def _schedd(context: Context, daemon: Account) -> Iterator[Check]:
    try:
        running = queue.read_selection(ReadSelection(), context)
    except FailedError as error:
        yield Check("schedd", False, str(error), "Start HTCondor, with SCHEDD in DAEMON_LIST.")
        return
    yield Check("schedd", True, "it answers")
    if is_stand_in(running.program) and _keeps_apart(running.expression, context):
        yield Check("selection", True, "the running schedd leaves gridmgr's jobs to it")
    else:
        detail = f"the running schedd does not have the snippet: its GRIDMANAGER is {running.program}"
        yield Check("selection", False, detail, "Once the snippet is in place, run `condor_reconfig`.")
    yield _rights(daemon)


def _rights(daemon: Account) -> Check:
    location = htcondor2.Collector().locate(htcondor2.DaemonType.Schedd)
    htcondor2.param["SEC_CLIENT_AUTHENTICATION"] = "REQUIRED"  # as it is for a write to the queue
    try:
        reply = htcondor2.ping(location, "WRITE")
    except htcondor2.HTCondorException:
        reply = {}
    if not reply.get("AuthorizationSucceeded"):
        fix = f"Let {daemon.name} authenticate with FS, and put it in the schedd's ALLOW_WRITE."
        return Check("rights", False, f"the schedd does not let {daemon.name} write to its queue", fix)
    return Check("rights", True, f"the schedd takes {reply.get('MyRemoteUserName')} as a writer")
