"""A job's files as ARC needs them."""

import re
import shlex
from pathlib import PurePosixPath

from gridmgr.backends import manifest, sandbox
from gridmgr.backends.manifest import Input, Inputs, Output
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job

# ARC starts a job once it has every input. A job with none gets this empty one, and so waits for it.
GATE = ".gridmgr_start"
LAUNCHER = ".gridmgr_run"
STREAMS = (("Out", "_arc_stdout"), ("Err", "_arc_stderr"))

# ARC pastes a job's command line into a shell script, where these would be code. It has no escape for them.
# Where the CE's /bin/sh is dash, its `echo` also rewrites backslashes.
_CODE_IN_ARGUMENT = re.compile(r"[$`\n\\]")
_SAFE_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=[^\n\\]*")
_CODE_IN_NAME = re.compile(r"[^\w./+@,:=-]")


def command(ad: Ad) -> list[str]:
    program = sandbox.executable(ad)
    path = program.name if sandbox.flag(ad, "TransferExecutable", True) else str(program)
    return [path, *sandbox.arguments(ad)]


def stdin(ad: Ad) -> str:
    return PurePosixPath(sandbox.stream(ad, "In")).name


def environment(ad: Ad) -> tuple[dict[str, str], list[str]]:
    """The variables that ARC passes on unchanged, and NAME=value for those that the launcher must set."""
    safe, others = {}, []
    for name, value in sandbox.environment(ad).items():
        if _SAFE_VARIABLE.fullmatch(entry := f"{name}={value}"):
            safe[name] = value
        else:
            others.append(entry)
    return safe, others


def launcher(ad: Ad) -> bytes:
    """A script to run in place of a command line that ARC would change; empty for any other."""
    (program, *arguments), source, (_, variables) = command(ad), stdin(ad), environment(ad)
    if not (
        variables or _CODE_IN_NAME.search(program + source) or _CODE_IN_ARGUMENT.search("".join(arguments))
    ):
        return b""
    words = [program if program.startswith("/") else f"./{program}", *arguments]
    if variables:  # env would take a program with "=" in its name for one more
        words = ["/usr/bin/env", "--", *variables, *["/usr/bin/nice", "-n0"] * ("=" in program), *words]
    line = shlex.join(words)
    if "\0" in line:
        raise bad_job("ARC takes only UTF-8 text, and the job's command line is not")
    redirect = f" <{shlex.quote(source)}" if source else ""
    return f"#!/bin/sh\nexec {line}{redirect}\n".encode()


def inputs(ad: Ad) -> Inputs:
    found = manifest.inputs(ad)
    if launcher(ad):
        found.files.append(Input(LAUNCHER, executable=True))
    if all(entry.url for entry in found.files):
        found.files.append(Input(GATE))
    return found


def outputs(ad: Ad) -> list[Output]:
    found = manifest.outputs(ad, "_arc_")
    if name := next((output.name for output in found if output.name.startswith("@")), None):
        raise bad_job(f"TransferOutput names {name[:200]!r}, which ARC would read as a list of files")
    return found
