"""Stops a schedd's stock gridmanagers. It waits for them, so it runs in a short-lived child."""

import os
import select
import signal
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from gridmgr.process.root.accounts import Account
from gridmgr.process.root.children import family

GRACE = 20


def retire_stock(queue_log: str, daemon: Account, selection: str, user: str | None) -> int:
    managers = [
        child
        for schedd in _schedds(queue_log, daemon)
        for child in _children(schedd)
        if _is_wanted(child, selection, user)
    ]
    # A gahp can still be submitting after its manager has gone.
    handles = {}
    for pid in (member for manager in managers for member in family(manager)):
        with suppress(ProcessLookupError):
            handles[pid] = os.pidfd_open(pid)
    first = [handles[pid] for pid in managers if pid in handles]
    _stop(first, signal.SIGTERM, GRACE)
    return 0 if _stop(list(handles.values()), signal.SIGKILL, GRACE) else 1


def _stop(handles: list[int], number: int, patience: float) -> bool:
    end = time.monotonic() + patience
    for handle in handles:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(handle, number)
    return all(_exits(handle, end) for handle in handles)


def _exits(handle: int, end: float) -> bool:
    poll = select.poll()
    poll.register(handle, select.POLLIN)
    return bool(poll.poll(max(0, end - time.monotonic()) * 1000))


def _schedds(queue_log: str, daemon: Account) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            named = (process / "comm").read_bytes() == b"condor_schedd\n"
            if (
                named
                and _real_uid(process) in (os.getuid(), daemon.uid)
                and not _is_other(process, queue_log)
            ):
                found.append(int(process.name))
    return found


def _is_other(schedd: Path, queue_log: str) -> bool:
    """Schedds can share a name, but not a queue. In doubt it is ours: a schedd restarts its managers."""
    files = set()
    with suppress(PermissionError):
        for link in (schedd / "fd").iterdir():
            with suppress(OSError):
                files.add(os.readlink(link))
    queues = {file for file in files if "job_queue" in os.path.basename(file)}
    return bool(queues) and not any(file.startswith(os.path.realpath(queue_log)) for file in files)


def _children(pid: int) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if _status(process, b"PPid") == pid:
                found.append(int(process.name))
    return found


def _is_wanted(pid: int, selection: str, user: str | None) -> bool:
    """The arguments are only compared, since one of them comes from a job."""
    try:
        arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        if b"-C" not in arguments or b"-S" not in arguments or _real_uid(Path(f"/proc/{pid}")) != os.getuid():
            return False
    except (FileNotFoundError, ProcessLookupError):
        return False
    if user is None:
        return not any(f"string({selection})".encode() in argument for argument in arguments)
    owners = [value.partition(b"@")[0] for flag, value in pairwise(arguments) if flag == b"-o"]
    return not owners or user.encode() in owners


def _real_uid(process: Path) -> int:
    return _status(process, b"Uid")


def _status(process: Path, name: bytes) -> int:
    return int((process / "status").read_bytes().partition(b"\n" + name + b":")[2].split()[0])
