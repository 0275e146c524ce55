"""The locks, folders and admin socket. User condor can write beside them, so links are not followed."""

import fcntl
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gridmgr.model.settings import Settings
from gridmgr.process.root.accounts import Account
from gridmgr.process.root.trust import require_open_to_users, require_trusted
from gridmgr.settings.config import ConfigError


class AlreadyRunningError(Exception):
    pass


def claim(settings: Settings, daemon: Account) -> socket.socket:
    """Become the schedd's only gridmgr, for this process's life, and return the admin socket."""
    with _explained(f"the schedd's spool folder, which holds {settings.queue_log}"):
        _lock(Path(settings.queue_log).with_name("gridmgr.lock"), f"serves schedd {settings.schedd_name}")
    with _explained(f"GRIDMGR_STATE_DIR {settings.state_dir}"):
        state = Path(settings.state_dir).resolve()
        state.parent.mkdir(parents=True, exist_ok=True)
        _own(state, daemon, 0o711)
        require_trusted([settings.state_dir], daemon)  # whoever could swap it would get users' credentials
        require_open_to_users([state], "GRIDMGR_STATE_DIR")
        _lock(state / "lock", f"uses GRIDMGR_STATE_DIR {state}")
        _own(state / "daemon", daemon, 0o700)
        _own(state / "users", daemon._replace(uid=os.geteuid(), gid=os.getegid()), 0o711)
    with _explained(f"GRIDMGR_ADMIN_SOCKET {settings.admin_socket}"):
        return _listen(Path(settings.admin_socket))


def worker_folder(settings: Settings, owner: Account | None) -> Path:
    if owner is None:
        return Path(settings.state_dir, "daemon")
    with _opened(Path(settings.state_dir, "users")) as users:
        if os.fstat(users).st_uid != os.geteuid():
            raise PermissionError("its parent belongs to another user")
        _own(str(owner.uid), owner, 0o700, users)
    return Path(settings.state_dir, "users", str(owner.uid))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot use {what}: {error}") from None


@contextmanager
def _opened(path: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _own(path: Path | str, account: Account, mode: int, parent: int | None = None) -> None:
    """Make the folder the account's. One that is somebody else's and in use is refused."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700, dir_fd=parent)
    with _opened(path, parent) as folder:
        if os.fstat(folder).st_uid != account.uid:
            if set(os.listdir(folder)) - {"lost+found"} and os.fstat(folder).st_uid != account.uid:
                raise PermissionError(f"{path} is not empty, and does not belong to uid {account.uid}")
            os.fchown(folder, account.uid, account.gid)
        os.fchmod(folder, mode)


def _lock(path: Path, role: str) -> None:
    """A POSIX lock, which children do not inherit. The file is private, so no user can take it first."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise AlreadyRunningError(f"Another gridmgr already {role}: it holds {path}") from None


def _listen(path: Path) -> socket.socket:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise FileExistsError("it exists, and is not a socket")
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
            if not probe.connect_ex(str(path)):
                raise AlreadyRunningError(f"Another program already listens on GRIDMGR_ADMIN_SOCKET {path}")
        path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    mask = os.umask(0o111)  # anyone may connect: the peer's credentials decide what it may see
    try:
        listener.bind(str(path))
    finally:
        os.umask(mask)
    listener.listen(128)
    return listener
