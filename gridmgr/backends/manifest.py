"""Which files a job sends and fetches, and what they are called in its folder at the CE."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

from gridmgr.backends import sandbox
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Cause, FailedError, Severity, bad_job

MOST_ENTRIES = 50_000  # files and folders, for one job and one direction
DEEPEST = 32
STREAMS = (("Out", "TransferOut", "stdout"), ("Err", "TransferErr", "stderr"))


class Input(NamedTuple):
    name: str
    path: Path | None = None  # None for what does not come from a file here
    url: str = ""
    executable: bool = False


class Inputs(NamedTuple):
    files: list[Input]
    empty_folders: list[str]


class Output(NamedTuple):
    name: str
    path: Path | None  # None for what the CE uploads itself
    url: str = ""
    is_stream: bool = False


def input_error(detail: object) -> FailedError:
    return FailedError(Severity.FINAL, Cause.INPUT, f"File stage-in failed: {detail}")


def output_error(detail: object, severity: Severity = Severity.FINAL) -> FailedError:
    return FailedError(severity, Cause.OUTPUT, f"File stage-out failed: {detail}")


def needs_sync(descriptor: int) -> bool:
    """Whether a fetched file has content that a crash could lose, once the CE's copy is deleted."""
    status = os.fstat(descriptor)
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


def inputs(ad: Ad) -> Inputs:
    """Every input, with folders expanded. Each has been found readable."""
    files: dict[str, Input] = {}
    empty_folders = []
    try:
        for count, (entry, is_folder) in enumerate(_declared_inputs(ad)):
            if count >= MOST_ENTRIES:
                raise input_error(f"more than {MOST_ENTRIES} input files")
            if is_folder:
                empty_folders.append(entry.name)
                continue
            first = files.setdefault(entry.name, entry)
            if (first.path, first.url) != (entry.path, entry.url):
                raise input_error(f"{first.path or first.url} and {entry.path or entry.url} have one name")
    except (OSError, ValueError) as error:
        raise input_error(error) from error
    return Inputs(list(files.values()), empty_folders)


def outputs(ad: Ad, stream_prefix: str) -> list[Output]:
    """The streams come first: they are wanted most when another file is missing."""
    folder = sandbox.iwd(ad)
    found = {}
    for attribute, switch, stream in STREAMS:
        name = stream_prefix + stream
        if (target := sandbox.stream(ad, attribute)) and sandbox.flag(ad, switch, True):
            found[name] = _output(name, target, folder)._replace(is_stream=True)
    rules = sandbox.remaps(ad)
    for entry in sandbox.file_list(ad, "TransferOutput"):
        remote = PurePosixPath(entry)
        if remote.is_absolute() or ".." in remote.parts or not remote.parts:
            raise bad_job(f"TransferOutput names {entry[:200]!r}, which is not in the job's folder")
        plain = "." if entry.endswith("/") else remote.name  # `folder/` means what is in it
        target = sandbox.remapped(rules, str(remote)) or sandbox.remapped(rules, plain) or plain
        found.setdefault(str(remote), _output(str(remote), target, folder))
    return list(found.values())


def _output(name: str, target: str, folder: Path) -> Output:
    return Output(name, None, target) if sandbox.is_url(target) else Output(name, folder / target)


def _declared_inputs(ad: Ad) -> Iterator[tuple[Input, bool]]:
    folder = sandbox.iwd(ad)
    if sandbox.flag(ad, "TransferExecutable", True):
        program = sandbox.executable(ad)
        yield _file(program.name, program, program.stat())._replace(executable=True), False
    entries = sandbox.file_list(ad, "TransferInput")
    if (stdin := sandbox.stream(ad, "In")) and sandbox.flag(ad, "TransferIn", True):
        entries.append(stdin)
    for entry in entries:
        if not sandbox.is_url(entry):
            path = folder / entry
            whole = not entry.endswith("/") and path.name != ".."
            yield from _walk(PurePosixPath(path.name if whole else ""), path)
        elif (url := urlsplit(entry)).scheme == "file" or not (name := PurePosixPath(url.path).name):
            raise input_error(f"the CE cannot fetch {entry[:200]}")
        else:
            yield Input(name, url=entry), False


def _walk(name: PurePosixPath, path: Path) -> Iterator[tuple[Input, bool]]:
    """The files at or under `path`, and the folders that have nothing in them."""
    status = path.stat()
    if not stat.S_ISDIR(status.st_mode):
        yield _file(str(name) if name.parts else path.name, path, status), False
    elif len(name.parts) > DEEPEST:
        raise input_error(f"{path} is more than {DEEPEST} folders deep")
    elif children := sorted(path.iterdir()):
        for child in children:
            if child.is_symlink() and child.is_dir():
                raise input_error(f"{child} is a link to a folder")
            yield from _walk(name / child.name, child)
    elif name.parts:
        yield Input(str(name)), True


def _file(name: str, path: Path, status: os.stat_result) -> Input:
    if not stat.S_ISREG(status.st_mode):
        raise input_error(f"{path} is not a regular file")
    if "\n" in name or "\r" in name:  # CEs list files one name to a line
        raise input_error(f"{str(path)!r} has a line end in its name")
    path.open("rb").close()
    return Input(name, path, executable=bool(status.st_mode & stat.S_IXUSR))
