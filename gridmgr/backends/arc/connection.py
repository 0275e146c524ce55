"""HTTPS to one CE with one credential: trust, deadlines, size limits, and what each error means."""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import htcondor2
import httpx

from gridmgr.backends.certificates import GRID_CA_FOLDER
from gridmgr.backends.contract import Access
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, unreachable

CONNECTIONS = 8
CONNECT_SECONDS = 15.0
CALL_SECONDS = 120.0  # for a whole request; in a transfer, for each CHUNK
CHUNK = 256 << 10
LARGEST_REPLY = 16 << 20
CUT = "the connection was cut"  # httpx has no words for it
NO_CREDENTIALS = Failure(Severity.FINAL, Cause.CREDENTIAL, "ARC job has no credentials")

_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "gridmgr"}
_TIMEOUTS = {"timeout": {"connect": CONNECT_SECONDS}}
_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=30)
_TOKEN = re.compile(rb"[!-~]+")
_NO_ACCOUNT = "User can't be assigned configuration"  # ARC's words, with status 500, for a stranger


class Exchange(NamedTuple):
    response: httpx.Response
    progress: Callable[[], None]  # starts the deadline afresh


def words(response: httpx.Response) -> str:
    """ARC puts its explanation in the status line."""
    return f"HTTP {response.status_code} {response.reason_phrase[:500]}"


def version_of(path: Path) -> tuple[int, int]:
    """Changes when a kept credential is renewed."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


class Connection:
    """Redirects are never followed, so a credential goes only to the host that the job names."""

    def __init__(self, base_url: str, access: Access) -> None:
        self._base_url = base_url
        self._access = access
        self._tls: ssl.SSLContext | None = None
        # Each holds one connection: httpx's own pool costs more than the requests, by checking them all.
        self._idle: list[httpx.AsyncHTTPTransport] = []
        self._headers = dict(_HEADERS)
        self._proxy_version: tuple[int, int] | None = None
        self._lanes = asyncio.Semaphore(CONNECTIONS)  # waiting here does not count against a deadline
        self._credential = "token" if access.token else "proxy"

    async def prepare(self) -> None:
        """Take up a renewed credential. Called only while no request is under way."""
        proxy, token = self._access.proxy, self._access.token
        if not (proxy or token):
            raise NO_CREDENTIALS.as_error()
        presented = None if token else proxy
        try:
            version = version_of(presented) if presented else None
            if self._tls is None or version != self._proxy_version:
                await self.close()
                self._tls, self._proxy_version = _tls_context(presented), version
            if token:
                self._headers["Authorization"] = _bearer(token)
        except (OSError, ValueError) as error:
            reason = f"Cannot use the {self._credential}: {error}"
            raise FailedError(Severity.OUTAGE, Cause.CREDENTIAL, reason) from error

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    @asynccontextmanager
    async def exchange(
        self,
        call: str,
        method: str,
        path: str,
        body: Callable[[Callable[[], None]], dict[str, Any]] = lambda _: {},
    ) -> AsyncIterator[Exchange]:
        """One request, with its reply unread. `body(progress)` gives httpx's arguments for what is sent."""
        clock = asyncio.get_running_loop().time
        try:
            async with self._lane() as lane, asyncio.timeout(CALL_SECONDS) as deadline:

                def progress() -> None:
                    deadline.reschedule(clock() + CALL_SECONDS)

                sent = body(progress)
                sent = sent | {"headers": self._headers | sent.get("headers", {}), "extensions": _TIMEOUTS}
                request = httpx.Request(method, f"{self._base_url}/{path}", **sent)
                async with aclosing(await lane.handle_async_request(request)) as response:
                    response.extensions["reason_phrase"] = self._veiled(response.reason_phrase.encode())
                    await self._check(call, response)
                    yield Exchange(response, progress)
        except (TimeoutError, httpx.TimeoutException) as error:
            raise unreachable(f"{call} timed out") from error
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            detail = self._veiled(str(error).encode()).decode()[:500] or CUT
            if "_ALERT_" in detail and not self._access.token:
                raise self._refused(detail) from error
            raise unreachable(f"{call} failed: {detail}") from error

    async def request(self, call: str, method: str, path: str, **body: Any) -> tuple[httpx.Response, bytes]:
        async with self.exchange(call, method, path, lambda _: body) as (response, _):
            return response, self._veiled(await read(call, response))

    def _veiled(self, text: bytes) -> bytes:
        """A server may quote the token in an error, and every user can read a hold reason."""
        token = self._headers.get("Authorization", "").removeprefix("Bearer ")
        return text.replace(token.encode(), b"(the token)") if token else text

    @asynccontextmanager
    async def _lane(self) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        assert self._tls is not None
        async with self._lanes:
            lane = self._idle.pop() if self._idle else httpx.AsyncHTTPTransport(self._tls, limits=_LIMITS)
            try:
                yield lane
            finally:
                self._idle.append(lane)

    async def _check(self, call: str, response: httpx.Response) -> None:
        if response.status_code in (401, 403) or _NO_ACCOUNT in response.reason_phrase:
            plain = response.headers.get("Content-Type", "").startswith("text/plain")  # ARC 7 says why
            body = self._veiled(await read(call, response)) if plain else b""
            why = body[:500].decode(errors="replace").strip()
            raise self._refused(words(response) + (f": {why}" if why else ""))
        if response.status_code in (429, 502, 503, 504):
            raise unreachable(f"{call} failed: {words(response)}")
        if 300 <= response.status_code < 400:
            raise unreachable(f"{call} failed: {words(response)}, and redirects are not followed")

    def _refused(self, detail: str) -> FailedError:
        reason = f"The CE refused the {self._credential}: {detail}"
        return FailedError(Severity.OUTAGE, Cause.CREDENTIAL_REFUSED, reason)


async def read(call: str, response: httpx.Response) -> bytes:
    """The reply's bytes as they were sent: nothing is decompressed."""
    data = bytearray()
    async for chunk in response.aiter_raw():
        data += chunk
        if len(data) > LARGEST_REPLY:
            raise unreachable(f"{call} failed: the reply is over {LARGEST_REPLY} bytes")
    return bytes(data)


def _bearer(token: Path) -> str:
    text = token.read_bytes().strip()
    if not _TOKEN.fullmatch(text):
        raise ValueError("it is not one word of ASCII")  # httpx would put it in its own error
    return f"Bearer {text.decode()}"


def _tls_context(proxy: Path | None) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 its strict checks refuse several grid CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_default_verify_paths()
    context.load_verify_locations(capath=os.environ.get("X509_CERT_DIR") or GRID_CA_FOLDER)
    bundle, folder = (htcondor2.param.get(knob) or None for knob in ("GAHP_SSL_CAFILE", "GAHP_SSL_CADIR"))
    try:
        if bundle or folder:  # in addition: a site may have set them for its cloud jobs
            context.load_verify_locations(bundle, folder)
    except OSError as error:
        raise unreachable(f"Cannot read GAHP_SSL_CAFILE {bundle}: {error}") from error
    if proxy:
        context.load_cert_chain(proxy, password="")
    return context
