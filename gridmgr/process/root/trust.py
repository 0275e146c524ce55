"""Refuses to give root's rights to code or configuration that another user could change."""

import grp
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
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
    hooks += Path(sys.prefix).glob("pyvenv.cfg")
    libraries = [path for path in Path(msgspec.__file__).parents[1].iterdir() if path.stem.isidentifier()]
    files = [path for path in loaded if isinstance(path, str) and os.path.exists(path)]
    require_trusted([sys.executable, *sys.path, *files, *map(str, package + hooks + libraries)], daemon)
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
    programs = [
        config.text("GRIDMANAGER"),
        config.text("GRIDMGR_STOCK_GRIDMANAGER"),
        config.config_val_program(),
    ]
    require_trusted(filter(os.path.isabs, programs), daemon)
    sources = config.sources()
    if not sources:
        raise config.ConfigError("Cannot list the configuration's files: `condor_config_val -config` fails")
    folders = config.text("LOCAL_CONFIG_DIR").replace(",", " ").split()
    require_trusted([*folders, *(file for source in sources for file in _files_of(source))], daemon)


def _files_of(source: str) -> list[str]:
    """A source that ends in a bar is a command, whose arguments may be scripts."""
    if not source.endswith("|"):
        return [] if source == os.devnull else [source]
    program, *arguments = source.removesuffix("|").split()
    return [shutil.which(program) or program, *filter(os.path.isfile, arguments)]


_MODULE_FILES = ("__file__", "__cached__")


def require_trusted(paths: Iterable[str], daemon: Account) -> None:
    if os.geteuid():
        return
    checked: set[tuple[str, bool]] = set()
    for path in paths:
        for step, entry_exists in _steps(str(Path(path).absolute()), checked):
            if writer := _other_writer(step, daemon, entry_exists=entry_exists):
                raise config.ConfigError(
                    f"Refusing to run as root with {path}: {writer} can change {step}. "
                    "Only root and condor may"
                )


def _steps(
    path: str, checked: set[tuple[str, bool]], entry_exists: bool = False
) -> Iterator[tuple[str, bool]]:
    """All that decides where the path leads: itself, its folders, and the same for each link's target."""
    while (path, entry_exists) not in checked:
        checked.add((path, entry_exists))
        yield path, entry_exists
        if os.path.islink(path):
            target = Path(os.path.realpath(os.path.dirname(path)), os.readlink(path))
            yield from _steps(str(target), checked, entry_exists)
        path, entry_exists = os.path.dirname(path), os.path.lexists(path)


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
    # With an ACL, the group's bits are the most that its named users and groups get.
    if status.st_mode & stat.S_IWGRP and "system.posix_acl_access" in os.listxattr(path):
        return "whoever is in its ACL"
    return None


def _is_private(gid: int, daemon: Account) -> bool:
    with suppress(KeyError):
        return gid in (0, daemon.gid) and set(grp.getgrgid(gid).gr_mem) <= {"root", daemon.name}
    return False
