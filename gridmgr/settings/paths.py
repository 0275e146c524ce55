"""Where gridmgr's own files are. Every command needs the socket, so this imports little."""

import os
import pwd
import re
from contextlib import suppress

from gridmgr.settings import config


def admin_socket() -> str:
    return _knob("GRIDMGR_ADMIN_SOCKET") or _default("/run/gridmgr/{}.sock", "admin.sock")


def state_dir() -> str:
    return _knob("GRIDMGR_STATE_DIR") or _default("/var/lib/gridmgr/{}", "")


def absolute_path(text: str) -> str:
    if not os.path.isabs(text):
        raise ValueError("an absolute path")
    if re.search(r"\s#", text):
        raise ValueError("an absolute path, with any comment on a line of its own")
    return text


def _knob(name: str) -> str:
    path = config.text(name)
    try:
        return path and os.path.normpath(absolute_path(path))
    except ValueError as wanted:
        raise config.bad_value(name, f"is {path!r}, but must be {wanted}") from None


def _default(system: str, personal: str) -> str:
    """Named after the spool folder, which no two schedds share. Not in it, where condor_preen deletes."""
    spool = os.path.abspath(config.text("SPOOL"))
    with suppress(OSError, KeyError):
        if pwd.getpwuid(os.stat(spool).st_uid).pw_name not in ("root", "condor"):
            return os.path.normpath(os.path.join(f"{spool}.gridmgr", personal))
    return system.format(re.sub(r"\W+", "-", spool).strip("-"))
