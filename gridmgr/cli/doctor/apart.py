"""Runs checks in a child, since the bindings can hang for minutes, and end a process over a bad file."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

from gridmgr.model.inquiry import Check

# A check, or the one to report if what comes next never ends.
Steps = Callable[[], Iterator["Check | IfSilent"]]


class IfSilent(Check, frozen=True):
    pass


def run_apart(steps: Steps, seconds: float) -> Iterator[Check]:
    reader, writer = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as errors:
        child = multiprocessing.get_context("fork").Process(
            target=_run, args=(steps, writer, folder, errors.fileno())
        )
        child.start()
        writer.close()
        silence: Check = IfSilent("doctor", False, "a check", "Run it again with a longer --timeout.")
        try:
            while reader.poll(seconds):
                if isinstance(check := reader.recv(), IfSilent):
                    silence = check
                else:
                    yield check
            yield Check(silence.step, False, f"{silence.detail} gave no answer in {seconds} s", silence.fix)
        except EOFError:
            child.join()
            if child.exitcode:
                complaint = " ".join(os.pread(errors.fileno(), 20_000, 0).decode(errors="replace").split())
                yield Check(silence.step, False, complaint[-600:], "Mend what this names.")
        finally:
            if child.is_alive() and child.pid:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.join()


def _run(steps: Steps, writer: Connection, folder: str, errors: int) -> None:
    os.setsid()
    os.dup2(errors, 2)
    tempfile.tempdir = folder  # the parent removes it, however this ends
    for check in steps():
        writer.send(check)
