"""The first steps of the core and of a worker, up to where each has stopped being root."""

import os
import resource
import signal
import socket

from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.settings import Settings
from gridmgr.process import worker
from gridmgr.process.core import run_core
from gridmgr.process.root import accounts, files
from gridmgr.process.root.accounts import Account


def enter_core(
    control: socket.socket, listener: socket.socket, settings: Settings, daemon: Account, pulse: float
) -> int:
    accounts.become(daemon)
    os.umask(0o077)
    for number in (signal.SIGHUP, signal.SIGINT):  # they are for the top process
        signal.signal(number, signal.SIG_IGN)
    return run_core(control, listener, settings, pulse)


def enter_worker(channel: int, errors: int, settings: Settings, daemon: Account, user: str | None) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for source, target in ((nothing, 0), (nothing, 1), (errors, 2)):
        os.dup2(source, target)
    os.close(nothing)
    os.close(errors)
    os.set_inheritable(channel, False)
    connection = socket.socket(fileno=channel)
    try:
        owner = None if user is None else accounts.owner_account(user)
        folder = files.worker_folder(settings, owner)
    except FailedError as error:
        return worker.refuse(connection, error.failure)
    except OSError as error:
        reason = f"Cannot make the owner's folder in {settings.state_dir}: {error}"
        return worker.refuse(connection, Failure(Severity.BUSY, Cause.WORKER, reason))
    # Its memory holds credentials. A batch system's client lifts the limit for the payload.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    accounts.offer_to_oom_killer()
    accounts.forget_environment()
    accounts.become(owner or daemon)
    return worker.serve(connection, settings, folder)
