"""Turns the loaded configuration into `Settings`, or says what is wrong with it."""

import os
import pwd
from typing import Any

from gridmgr.backends.registry import KINDS
from gridmgr.model.settings import Settings
from gridmgr.settings import config, paths
from gridmgr.settings.knobs import KNOBS, Knob
from gridmgr.settings.snippet import is_stand_in

_OLD_POLL_KNOBS = {"condor": "CONDOR_JOB_POLL_INTERVAL", "batch": "INFN_JOB_POLL_INTERVAL"}
_FIXED = {
    "schedd_name": "SCHEDD_NAME",
    "queue_log": "JOB_QUEUE_LOG",
    "state_dir": "GRIDMGR_STATE_DIR",
    "admin_socket": "GRIDMGR_ADMIN_SOCKET",
    "extra_schedds": "GRIDMGR_EXTRA_SCHEDDS",
}


def read_settings() -> Settings:
    found: dict[str, Any] = {
        knob.name: _by_type(knob) if knob.by_type else _value(knob, knob.name) for knob in KNOBS
    }
    if found["GRIDMANAGER_PER_JOB"]:
        raise config.bad_value("GRIDMANAGER_PER_JOB", "must be false, or jobs would have two managers")
    intervals = found["GRIDMANAGER_JOB_PROBE_INTERVAL"]
    for kind, name in _OLD_POLL_KNOBS.items():
        if found[name] and "" not in intervals:
            intervals.setdefault(kind, found[name])
    return Settings(
        schedd_name=_schedd_name(),
        queue_log=config.text("JOB_QUEUE_LOG"),
        state_dir=paths.state_dir(),
        admin_socket=paths.admin_socket(),
        system_policy=any(
            config.text(f"SYSTEM_PERIODIC_{action}{names}")
            for action in ("HOLD", "REMOVE")
            for names in ("", "_NAMES")
        ),
        event_log=bool(config.text("EVENT_LOG")),
        **{knob.field: found[knob.name] for knob in KNOBS if knob.field and found[knob.name] is not None},
    )


def require_stand_in() -> None:
    if not is_stand_in(config.text("GRIDMANAGER")):
        raise config.bad_value(
            "GRIDMANAGER",
            "is not gridmgr's stand-in, so jobs would have two managers. "
            "Put the output of `gridmgr condor-config` last in config.d, and run condor_reconfig",
        )


def require_reloadable(old: Settings, new: Settings) -> None:
    for field, name in _FIXED.items():
        if getattr(old, field) != getattr(new, field):
            raise config.bad_value(name, "has changed, which needs a restart")


def extra_schedds() -> tuple[str, ...]:
    knob = next(knob for knob in KNOBS if knob.field == "extra_schedds")
    return _value(knob, knob.name) or ()


def _value(knob: Knob, name: str) -> Any:
    text = config.text(name)
    try:
        return knob.parse(text) if text else None
    except ValueError as wanted:
        raise config.bad_value(name, f"is {text!r}, but must be {wanted}") from None


def _by_type(knob: Knob) -> dict[str, Any]:
    found = {kind: _value(knob, f"{knob.name}_{kind.upper()}".rstrip("_")) for kind in ("", *KINDS)}
    return {kind: value for kind, value in found.items() if value is not None}


def _schedd_name() -> str:
    """As the schedd makes it."""
    name, host = config.text("SCHEDD_NAME"), config.text("FULL_HOSTNAME")
    if not name and os.getuid() and (user := pwd.getpwuid(os.getuid()).pw_name) != "condor":
        name = user
    if name.lower() in ("", host.lower(), config.text("HOSTNAME").lower()):
        return host
    return name if "@" in name else f"{name}@{host}"
