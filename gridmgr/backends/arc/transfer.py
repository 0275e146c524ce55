"""Streaming a job's files to and from its session folder at the CE."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from msgspec import Struct

from gridmgr.backends.arc import manifest, rest
from gridmgr.backends.arc.connection import CHUNK, Connection, Exchange, read, words
from gridmgr.backends.arc.manifest import GATE
from gridmgr.backends.arc.tasks import all_of
from gridmgr.backends.manifest import DEEPEST, MOST_ENTRIES, Input, input_error, needs_sync, output_error
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Cause, FailedError, Severity

_IN = "ARC_JOB_STAGE_IN"
_OUT = "ARC_JOB_STAGE_OUT"
# When two uploads of one job end together, ARC makes one sleep for a second. Only many files repay that.
FILES_PER_CONNECTION = 10


class _Listing(Struct):
    file: str | list[str] = ""
    dir: str | list[str] = ""


class Session:
    """One job's folder at the CE, for one transfer."""

    def __init__(self, connection: Connection, job: str) -> None:
        self._connection = connection
        self._job = job
        self._entries = 0

    async def send(self, ad: Ad, spare_connections: int) -> None:
        files, empty_folders = manifest.inputs(ad)
        at_once = 1 + min(spare_connections, (len(files) + len(empty_folders)) // FILES_PER_CONNECTION)
        await all_of(self._make_folder, empty_folders, at_once)  # first, since the last file starts the job

        async def put(source: Input) -> None:
            await self._put(source, manifest.launcher(ad) if source.name == manifest.LAUNCHER else b"")

        await all_of(put, [source for source in files if not source.url], at_once)

    async def fetch(self, ad: Ad) -> None:
        """Every output that exists arrives, even if another is missing."""
        streams: set[Path] = set()
        first_error = None
        for output in manifest.outputs(ad):
            if output.path is None:
                continue
            try:
                if output.is_stream:  # where both go to one file, neither is lost
                    flags = os.O_APPEND if output.path in streams else os.O_TRUNC
                    streams.add(output.path)
                    await self._get(output.name, output.path, flags, depth=None)
                else:
                    await self._get(output.name, output.path, os.O_TRUNC, depth=0)
            except FailedError as error:
                if error.failure.severity is not Severity.FINAL:
                    raise
                first_error = first_error or error
        if first_error:
            raise first_error

    def _url(self, name: str) -> str:
        return f"jobs/{self._job}/session/{quote(name)}"

    async def _make_folder(self, name: str) -> None:
        """ARC makes a folder only on the way to a file."""
        await self._put(Input(f"{name}/{GATE}"))
        await self._connection.request(_IN, "DELETE", self._url(f"{name}/{GATE}"))

    async def _put(self, source: Input, content: bytes = b"") -> None:
        """`content` is for an input that has no local file."""
        with ExitStack() as stack:

            def body(progress: Callable[[], None]) -> dict[str, Any]:
                file = stack.enter_context(source.path.open("rb") if source.path else BytesIO(content))
                size = file.seek(0, os.SEEK_END)
                # Only from the length does ARC know that the file is whole.
                return {"content": _chunks(file, size, progress), "headers": {"Content-Length": str(size)}}

            try:
                async with self._connection.exchange(_IN, "PUT", self._url(source.name), body) as (reply, _):
                    await read(_IN, reply)
            except (OSError, UnicodeError) as error:
                raise input_error(f"{source.path}: {error}") from error
        if not reply.is_success:
            reason = f"File stage-in failed: {source.name}: {words(reply)}"
            raise FailedError(Severity.RETRY, Cause.INPUT, reason)

    async def _get(self, name: str, path: Path, flags: int, depth: int | None) -> None:
        """Fetch a file or, unless `depth` is None, a folder."""
        try:
            async with self._connection.exchange(_OUT, "GET", self._url(name)) as exchange:
                reply = exchange.response
                if reply.status_code != 200:
                    await read(_OUT, reply)
                    severity = Severity.FINAL if reply.status_code == 404 else Severity.RETRY
                    raise output_error(f"{name}: {words(reply)}", severity)
                if depth is None or not _is_listing(reply):
                    await _save(exchange, path, flags)
                    return
                listing = rest.decode(await read(_OUT, reply), _Listing)
            children = self._children(listing, depth)
            _make_local_folder(path, may_be_link=depth == 0)
        except (OSError, ValueError) as error:
            raise output_error(f"{name}: {error}", Severity.FINAL) from error

        async def get_child(child: tuple[str, int | None]) -> None:
            # The CE chose this name, so a link that happens to have it is not followed.
            await self._get(f"{name}/{child[0]}", path / child[0], os.O_TRUNC | os.O_NOFOLLOW, child[1])

        await all_of(get_child, children)

    def _children(self, listing: _Listing, depth: int) -> list[tuple[str, int | None]]:
        children: dict[str, int | None] = dict.fromkeys(rest.listed(listing.file))
        children |= dict.fromkeys(rest.listed(listing.dir), depth + 1)
        self._entries += len(children)
        if self._entries > MOST_ENTRIES:
            raise ValueError(f"more than {MOST_ENTRIES} output files")
        if depth >= DEEPEST:
            raise ValueError(f"more than {DEEPEST} folders deep")
        for child in children:
            if child in ("", ".", "..") or "/" in child or "\0" in child:
                raise ValueError(f"the CE lists {child[:200]!r}, which is not a file name")
        return list(children.items())


def _make_local_folder(path: Path, may_be_link: bool) -> None:
    if path.is_symlink() and not may_be_link:
        raise ValueError(f"{path} is a link")
    path.mkdir(exist_ok=True)


def _is_listing(reply: httpx.Response) -> bool:
    """ARC serves every file as application/octet-stream."""
    return bool(reply.headers.get("Content-Type", "").startswith("application/json"))


async def _chunks(file: BufferedIOBase, size: int, progress: Callable[[], None]) -> AsyncIterator[bytes]:
    file.seek(0)
    while size:
        if not (chunk := file.read(min(CHUNK, size))):
            raise OSError("it shrank while it was being sent")
        size -= len(chunk)
        yield chunk
        progress()


async def _save(exchange: Exchange, path: Path, flags: int) -> None:
    """In place, as HTCondor does: the file keeps its mode and links, and may be /dev/null."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | flags, 0o666)
    with os.fdopen(descriptor, "wb") as file:
        async for chunk in exchange.response.aiter_raw(CHUNK):
            file.write(chunk)
            exchange.progress()
        file.flush()
        if needs_sync(descriptor):
            await asyncio.to_thread(os.fsync, descriptor)
