"""Stops a schedd's stock gridmanagers. It waits for them, so it runs in a short-lived child."""

import os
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
        if _is_wanted(child, daemon, selection, user)
    ]
    # A gahp can still be submitting after its manager has gone.
    everyone = {pid: _birth(pid) for manager in managers for pid in family(manager)}
    _stop({pid: everyone[pid] for pid in managers}, signal.SIGTERM)
    return 0 if _stop(everyone, signal.SIGKILL) else 1


def _stop(births: dict[int, bytes | None], number: int) -> bool:
    def living() -> list[int]:
        return [pid for pid, birth in births.items() if birth and _birth(pid) == birth]

    for pid in living():
        with suppress(ProcessLookupError):
            os.kill(pid, number)
    end = time.monotonic() + GRACE
    while living() and time.monotonic() < end:
        time.sleep(0.02)
    return not living()


def _birth(pid: int) -> bytes | None:
    """Tells a process from a later one with its id. None once it has exited."""
    with suppress(FileNotFoundError, ProcessLookupError):
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else fields[18]
    return None


def _schedds(queue_log: str, daemon: Account) -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            named = (process / "comm").read_bytes() == b"condor_schedd\n"
            if named and _is_daemon(process, daemon) and not _is_other(process, queue_log):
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


def _is_wanted(pid: int, daemon: Account, selection: str, user: str | None) -> bool:
    """The arguments are only compared, since one of them comes from a job."""
    try:
        arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        if b"-C" not in arguments or b"-S" not in arguments or not _is_daemon(Path(f"/proc/{pid}"), daemon):
            return False
    except (FileNotFoundError, ProcessLookupError):
        return False
    if user is None:
        return not any(f"string({selection})".encode() in argument for argument in arguments)
    owners = [value.partition(b"@")[0] for flag, value in pairwise(arguments) if flag == b"-o"]
    return not owners or user.encode() in owners


def _is_daemon(process: Path, daemon: Account) -> bool:
    """Not a user's job, whatever its name and arguments."""
    return _status(process, b"Uid") in (os.getuid(), daemon.uid)


def _status(process: Path, name: bytes) -> int:
    return int((process / "status").read_bytes().partition(b"\n" + name + b":")[2].split()[0])
