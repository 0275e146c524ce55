"""Fetches many jobs' output from a login node as one tar stream.

The other end is not trusted. Its names only pick among the outputs that the jobs' own ads declare.
"""

import os
import posixpath
import shlex
import stat
import tarfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, cast

from gridmgr.backends.batch.child import Child
from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.sandboxes import together
from gridmgr.backends.manifest import DEEPEST, MOST_ENTRIES, Output, needs_sync, output_error
from gridmgr.model.failures import Failure, Severity

_CHUNK = 1 << 16
_LARGEST_HEADER = 1 << 18  # tarfile reads a whole extended header into memory
_TAR_FAILED = 2  # 1 means that a file changed while it was read


class Collection(NamedTuple):
    base: str
    folder: str  # relative to `base`
    outputs: list[Output]


def fetch(host: Host, collections: Sequence[Collection]) -> list[Failure | None]:
    """Every output that exists arrives, even if another is missing."""
    return together(collections, lambda group: _fetch(host, group))


def _fetch(host: Host, collections: list[Collection]) -> Failure | None:
    wanted: dict[str, list[Output]] = {}
    for each in collections:
        for output in each.outputs:
            wanted.setdefault("./" + posixpath.normpath(f"{each.folder}/{output.name}"), []).append(output)
    if not wanted:
        return None
    script = f"""cd {shlex.quote(collections[0].base)} && printf '%s\\0' {shlex.join(wanted)} |
        tar --create --file=- --format=gnu --dereference --hard-dereference --null --files-from=-"""
    receiver = _Receiver(wanted, MOST_ENTRIES * len(collections))
    with host.start(script, patience=None) as child:  # ssh's own probes notice a dead link
        child.end_input()
        try:
            receiver.receive(child)
        except tarfile.TarError as error:
            host.finish(child)
            return _failure(child.errors or error, Severity.RETRY)
        except (ValueError, RecursionError) as error:
            return _failure(error)
        code = host.finish(child)
    if receiver.errors:
        return _failure(receiver.errors[0])
    if missing := next(
        (outputs[0].name for name, outputs in wanted.items() if name not in receiver.seen), None
    ):
        return _failure(f"{missing}: {child.errors or 'it was not sent'}", Severity.RETRY)
    return _failure(child.errors, Severity.RETRY) if code >= _TAR_FAILED else None


def _failure(detail: object, severity: Severity = Severity.FINAL) -> Failure:
    return output_error(detail, severity).failure


class _Metered:
    def __init__(self, child: Child) -> None:
        self._child = child
        self.allowance = _LARGEST_HEADER

    def read(self, size: int) -> bytes:
        data = self._child.read(size)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise ValueError("the archive has an oversized header")
        return data


class _Receiver:
    def __init__(self, wanted: dict[str, list[Output]], most: int) -> None:
        self._wanted = wanted
        self._most = most
        self._folders: set[Path] = set()  # made or checked here
        self.seen: set[str] = set()
        self.errors: list[str] = []

    def receive(self, child: Child) -> None:
        stream = _Metered(child)
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", bufsize=_CHUNK) as archive:
            for count, member in enumerate(iter(archive.next, None)):
                archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
                if count >= self._most:
                    raise ValueError(f"more than {MOST_ENTRIES} output files")
                if member.issparse() or len(member.name) > 4096 or member.pax_headers:
                    raise ValueError(f"{member.name[:200]!r} is not a plain entry")
                stream.allowance = _LARGEST_HEADER + (member.size if member.isreg() else 0)
                try:
                    self._save(archive, member)
                except OSError as error:
                    self.errors = self.errors or [str(error)]

    def _save(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        targets = self._targets(member)
        if member.isdir():
            for path, declared in targets.items():
                if path.is_symlink() and not declared:
                    raise OSError(f"{path} is a link")
                path.mkdir(exist_ok=True)
                self._folders.add(path)
        elif member.isreg() and (source := archive.extractfile(member)):
            _write(source, targets, 0o777 if member.mode & stat.S_IXUSR else 0o666)
        else:
            raise OSError(f"{member.name[:200]!r} is neither a file nor a folder")

    def _targets(self, member: tarfile.TarInfo) -> dict[Path, bool]:
        """Where an entry goes, and whether the ad names that very path."""
        parts = member.name.split("/")
        targets: dict[Path, bool] = {}
        for cut in range(len(parts), max(len(parts) - DEEPEST - 1, 0), -1):
            name, below = "/".join(parts[:cut]), parts[cut:]
            if {"", ".", ".."}.intersection(below):
                break
            for output in self._wanted.get(name, ()):
                assert output.path
                path = output.path.joinpath(*below)
                if output.is_stream and (below or member.isdir()):
                    raise OSError(f"{output.name} is a folder")
                if not below:
                    self.seen.add(name)
                elif path.parent not in self._folders:
                    raise OSError(f"{path.parent} is not a folder of the job's output")
                targets.setdefault(path, not below)
        if not targets:
            raise ValueError(f"the host sent {member.name[:200]!r}, which is not among the job's output")
        return targets


def _write(source: IO[bytes], targets: dict[Path, bool], mode: int) -> None:
    """In place, as HTCondor does: a file keeps its mode and links. The host's own names follow no link."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK
    with ExitStack() as stack:
        files = [
            stack.enter_context(open(os.open(path, flags | (0 if declared else os.O_NOFOLLOW), mode), "wb"))
            for path, declared in targets.items()
        ]
        while chunk := source.read(_CHUNK):
            for file in files:
                file.write(chunk)
        for file in files:
            file.flush()
            if needs_sync(file.fileno()):
                os.fsync(file.fileno())
