"""Sends many jobs' files to a login node as one tar stream."""

import os
import posixpath
import shlex
import stat
import tarfile
from collections.abc import Sequence
from typing import IO, NamedTuple, cast

from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.sandboxes import together
from gridmgr.backends.manifest import Input, input_error
from gridmgr.model.failures import Cause, Failure, Severity


class Delivery(NamedTuple):
    base: str
    folder: str  # relative to `base`
    files: list[Input]
    folders: list[str]  # to make, where no file brings them about


def send(host: Host, deliveries: Sequence[Delivery]) -> list[Failure | None]:
    return together(deliveries, lambda group: _send(host, group, ""))


def replace(host: Host, deliveries: Sequence[Delivery]) -> list[Failure | None]:
    """Running payloads read these files, so each appears whole or not at all."""
    return together(deliveries, lambda group: _send(host, group, ".gridmgr-new"))


def _send(host: Host, deliveries: list[Delivery], draft: str) -> Failure | None:
    base = shlex.quote(deliveries[0].base)
    folders = [posixpath.join(each.folder, name) for each in deliveries for name in ("", *each.folders)]
    files = {f"{each.folder}/{source.name}": source for each in deliveries for source in each.files}
    script = f"""umask 077; mkdir -p {base} && cd {base} &&
        printf '%s\\0' {shlex.join(folders)} | xargs -0 mkdir -p -- && tar -xmf - || exit"""
    if draft:
        script += f'\nfor file in {shlex.join(files)}; do mv -f "$file{draft}" "$file" || exit; done'
    with host.start(script, patience=None) as child:  # ssh's own probes notice a dead link
        try:
            with tarfile.open(fileobj=cast(IO[bytes], child), mode="w|", bufsize=1 << 16) as archive:
                for name, source in files.items():
                    _add(archive, name + draft, source)
        except OSError as error:
            return input_error(error).failure
        if host.finish(child):
            return Failure(Severity.RETRY, Cause.INPUT, f"File stage-in failed: {child.errors}")
    return None


def _add(archive: tarfile.TarFile, name: str, source: Input) -> None:
    assert source.path
    with open(os.open(source.path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(f"{source.path} is not a regular file")
        member = tarfile.TarInfo(name)
        member.size, member.mode = status.st_size, 0o700 if source.executable else 0o600
        try:
            archive.addfile(member, file)
        except OSError as error:
            raise OSError(f"{source.path}: {error}") from error
