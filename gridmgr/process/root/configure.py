"""Loads the configuration into the top process, from which every child inherits it."""

import os
import signal
import tempfile

from gridmgr.model.settings import Settings
from gridmgr.process.root.accounts import Account
from gridmgr.process.root.children import Child, ending
from gridmgr.process.root.trust import require_trusted_config
from gridmgr.settings import config
from gridmgr.settings.read import read_settings, require_reloadable, require_stand_in

TRIAL_DEADLINE = 30


def checked_settings(daemon: Account) -> Settings:
    if not os.geteuid():
        require_trusted_config(daemon)
    settings = read_settings()
    require_stand_in()
    return settings


def reload_settings(schedd: str, daemon: Account, old: Settings) -> Settings:
    """Tried in a child first: HTCondor ends a process whose files it cannot parse, and cannot undo a load."""

    def trial() -> int:
        os.dup2(report.fileno(), 1)
        os.dup2(report.fileno(), 2)
        signal.alarm(TRIAL_DEADLINE)
        try:
            config.load(schedd)
            require_reloadable(old, checked_settings(daemon))
        except config.ConfigError as error:
            os.write(2, str(error).encode())
            return 1
        return 0

    with tempfile.TemporaryFile() as report:
        child = Child("gridmgr-trial", trial, [report.fileno()])
        code = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        child.tether.cut()
        if code:
            complaint = " ".join(os.pread(report.fileno(), 4000, 0).decode(errors="replace").split())
            raise config.ConfigError(complaint or f"Reading the configuration {ending(code)}")
    config.load(schedd)
    return read_settings()
