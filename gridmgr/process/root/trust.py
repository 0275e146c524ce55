"""Refuses to give root's rights to code or configuration that another user could change."""

import grp
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

import gridmgr
from gridmgr.process.root.accounts import Account
from gridmgr.settings import config


def require_trusted_code(daemon: Account) -> None:
    loaded = [getattr(module, name, None) for module in list(sys.modules.values()) for name in _MODULE_FILES]
    package = list(Path(gridmgr.__file__).parent.rglob("*"))
    hooks = [hook for folder in sys.path for hook in Path(folder).glob("*.pth")]
    files = [path for path in loaded if isinstance(path, str) and os.path.exists(path)]
    _require([sys.executable, *sys.path, *files, *map(str, package + hooks)], daemon)
    # Some modules are loaded only when a worker needs them.
    sources = [path for path in package if path.suffix == ".py"]
    require_open_to_users([*sources, Path(os.__file__), Path(msgspec.__file__)], "gridmgr's code")


def require_open_to_users(paths: list[Path], what: str) -> None:
    if os.geteuid():
        return
    for path in sorted({*paths, *(parent for leaf in paths for parent in leaf.parents)}):
        if not path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH):
            raise config.ConfigError(
                f"Workers run as jobs' owners and need {what}, but {path} is closed to them"
            )


def require_trusted_config(daemon: Account) -> None:
    sources = config.sources()
    if not sources:
        raise config.ConfigError("Cannot list the configuration's files: `condor_config_val -config` fails")
    # A source that ends in a bar is a command.
    files = [source.split()[0] if source.endswith("|") else source for source in sources]
    folders = config.text("LOCAL_CONFIG_DIR").replace(",", " ").split()
    programs = [config.text("GRIDMANAGER"), config.text("GRIDMGR_STOCK_GRIDMANAGER")]
    _require(
        [path for path in files + folders + programs if os.path.isabs(path) and path != os.devnull], daemon
    )


_MODULE_FILES = ("__file__", "__cached__")


def _require(paths: Iterable[str], daemon: Account) -> None:
    if os.geteuid():
        return
    checked: set[tuple[str, bool]] = set()
    for path in paths:
        for spelling in {os.path.abspath(path), os.path.realpath(path)}:
            entry_exists = False
            while (spelling, entry_exists) not in checked:
                checked.add((spelling, entry_exists))
                if writer := _other_writer(spelling, daemon, entry_exists=entry_exists):
                    raise config.ConfigError(
                        f"Refusing to run as root with {path}: {writer} can change {spelling}. "
                        "Only root and condor may"
                    )
                spelling, entry_exists = os.path.dirname(spelling), os.path.lexists(spelling)


def _other_writer(path: str, daemon: Account, *, entry_exists: bool) -> str | None:
    """In a sticky folder such as /tmp, others can add entries but cannot replace one."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if status.st_uid not in (0, daemon.uid):
        return f"uid {status.st_uid}"
    if stat.S_ISLNK(status.st_mode) or (status.st_mode & stat.S_ISVTX and entry_exists):
        return None
    if status.st_mode & stat.S_IWOTH:
        return "every user"
    if status.st_mode & stat.S_IWGRP and not _is_private(status.st_gid, daemon):
        return f"group {status.st_gid}"
    return None


def _is_private(gid: int, daemon: Account) -> bool:
    with suppress(KeyError):
        return gid in (0, daemon.gid) and set(grp.getgrgid(gid).gr_mem) <= {"root", daemon.name}
    return False
