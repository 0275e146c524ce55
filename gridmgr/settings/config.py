"""condor_config as text. The bindings keep one configuration for the whole process."""

import os
import shutil
import subprocess

import htcondor2

_SCRATCH = "GRIDMGR_SCRATCH"
_STOCK_SESSION_DURATION = "SEC_C_GAHP_WORKER_THREAD_{}_SESSION_DURATION"
_LOCATING = ("SCHEDD_NAME", "SPOOL", "JOB_QUEUE_LOG", "SCHEDD_ADDRESS_FILE", "SCHEDD_DAEMON_AD_FILE")

_spelled: dict[str, str] = {}  # the prefixed name that a knob's value came from


class ConfigError(Exception):
    """The message says what the operator must change."""


def text(name: str) -> str:
    """Empty if unset. Read through a macro: the bindings end the process over a bad number or boolean."""
    htcondor2.param[_SCRATCH] = f"$({name})"
    try:
        return str(htcondor2.param.get(_SCRATCH, "")).strip()
    except UnicodeDecodeError:
        raise bad_value(name, "is not valid UTF-8") from None
    finally:
        htcondor2.param[_SCRATCH] = ""


def load(schedd: str = "") -> None:
    """Read the files again, for a schedd given by its root configuration file or its local name."""
    if schedd.startswith("/"):
        if not os.access(schedd, os.R_OK):
            raise ConfigError(f"Cannot read the configuration file {schedd}")
        os.environ["CONDOR_CONFIG"] = schedd
    htcondor2.reload_config()
    apply_prefixes("" if schedd.startswith("/") else schedd)
    # The bindings count as a tool, whose sessions last a minute: each quiet poll would authenticate anew.
    # A site's SEC_CLIENT_ or SEC_DEFAULT_SESSION_DURATION still wins, as it does for the stock manager.
    client, default = (text(_STOCK_SESSION_DURATION.format(level)) for level in ("CLIENT", "DEFAULT"))
    htcondor2.param["SEC_TOOL_CLIENT_SESSION_DURATION"] = client or default


def apply_prefixes(local_name: str = "") -> None:
    """See the knobs as a stock gridmanager does, and the schedd's files where the schedd does."""
    names = {name.upper() for name in htcondor2.param}
    prefixes = ["GRIDMANAGER.", *([f"{local_name}.", f"SCHEDD.{local_name}."] if local_name else [])]
    _spelled.clear()
    _spelled.update({name: f"SCHEDD.{name}" for name in _LOCATING if f"SCHEDD.{name}" in names})
    for prefix in map(str.upper, prefixes):
        _spelled.update({name.removeprefix(prefix): name for name in names if name.startswith(prefix)})
    if local_name and not any(f"{local_name.upper()}." in name for name in _spelled.values()):
        raise ConfigError(f"No schedd has the local name {local_name}: no knob begins with `{local_name}.`")
    plain = {name: text(name) for name in _spelled}
    # One prefixed knob may use another, and its own plain value.
    for _ in range(min(len(_spelled), 4)):
        for name, prefixed in _spelled.items():
            htcondor2.param[name] = plain[name]
            htcondor2.param[name] = text(prefixed)


def bad_value(name: str, complaint: str) -> ConfigError:
    name = _spelled.get(name, name)
    places = [line.partition("# at:")[2].strip() for line in _config_val("-verbose", name)]
    place = next(filter(None, places), "condor_config")
    return ConfigError(f"{name} ({place}) {complaint}")


def sources() -> list[str]:
    """Every file and command that the configuration was read from."""
    return [line.strip() for line in _config_val("-config") if line.startswith("\t")]


def config_val_program() -> str:
    """Empty if there is none."""
    path = os.pathsep.join(filter(None, [text("BIN"), os.environ.get("PATH", os.defpath)]))
    return shutil.which("condor_config_val", path=path) or ""


def _config_val(*arguments: str) -> list[str]:
    """The bindings do not say where a value came from."""
    try:
        done = subprocess.run(
            [config_val_program(), *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=30,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return done.stdout.splitlines()
