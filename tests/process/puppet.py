"""The real top process and workers, with a test in the core's place. Workers can run the functions here."""

import mmap
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import htcondor2
import structlog

from gridmgr.model.calls import Call
from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.process.frames import LENGTH

_ballast = []


class Do(Call[Any]):
    function: str
    arguments: tuple[Any, ...] = ()


class Count(Call[int]):
    answer: Any


def descriptors():
    found = {}
    for number in range(4096):
        with suppress(OSError):
            found[number] = os.readlink(f"/proc/self/fd/{number}").partition(":")[0]
    return found


def pid(context):
    return os.getpid()


def look_around(context):
    return {
        "uids": os.getresuid(),
        "gids": os.getresgid(),
        "groups": os.getgroups(),
        "capabilities": Path("/proc/self/status").read_text().partition("CapPrm:")[2].split()[0],
        "descriptors": list(descriptors().values()),
        "environment": dict(os.environ),
        "folder": str(context.folder),
        "core_limit": resource.getrlimit(resource.RLIMIT_CORE),
    }


def knobs(context):
    return [context.settings.remove_grace, htcondor2.param["GRIDMGR_REMOVE_GRACE"]]


def session_duration(context, address):
    return htcondor2.ping(address, "WRITE")["SessionDuration"]


def hang(context):
    signal.pause()


def start_helper(context):
    return [os.getpid(), subprocess.Popen(["sleep", "3600"]).pid]


def leave_orphan(context):
    """As a sibling is: a child of the top process, in a group of its own."""
    start = "import subprocess as s; print(s.Popen(['sleep', '3600'], stdout=s.DEVNULL, process_group=0).pid)"
    return int(subprocess.check_output([sys.executable, "-c", start]))


def hang_with_helper(context, note):
    helper = subprocess.Popen(["sleep", "3600"], start_new_session=True)
    Path(note).write_text(f"{os.getpid()} {helper.pid}")
    signal.pause()


def copy_slowly(context, seconds):
    subprocess.run(["timeout", str(seconds), "sh", "-c", "while :; do echo data; sleep 0.05; done"])
    return "copied"


def crash(context):
    os.kill(os.getpid(), signal.SIGSEGV)


def fail(context):
    raise FailedError(Severity.FINAL, Cause.INPUT, "no such file: caf\udce9")


def divide_by_zero(context):
    return 1 / 0


def odd_names(context):
    return ["fine", "caf\udce9"]


def exhaust_memory(context):
    return len(bytearray(3 << 30))


def grow(context, size):
    _ballast.append(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    return os.getpid()


def log(context, text):
    structlog.get_logger().warning(text, job="1.0")


def send_frame(context, size, data):
    channel = next(number for number, kind in descriptors().items() if kind == "socket" and number > 2)
    os.write(channel, LENGTH.pack(size) + data)
    time.sleep(3600)


def flood(context):
    while True:
        structlog.get_logger().warning("more", **{"x" * 10_000: "y"})


def _hand_over(control, listener, *_):
    connection, _ = listener.accept()
    socket.send_fds(connection, [b"."], [control.fileno()])
    signal.pause()


def main():
    from gridmgr.workers.dispatch import HANDLERS

    HANDLERS[Do] = lambda call, context: globals()[call.function](context, *call.arguments)
    HANDLERS[Count] = lambda call, context: call.answer

    from gridmgr.process.root import entries, start

    entries.run_core = _hand_over
    sys.exit(start.start(""))


if __name__ == "__main__":
    main()
