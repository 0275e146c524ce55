"""One worker, as the core sees it. Whatever it sends is untrusted."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from typing import Annotated, Any, Self, get_args

import anyio
import msgspec
import structlog

from gridmgr.model.calls import Call, Reply
from gridmgr.model.failures import FailedError, WorkerLostError
from gridmgr.model.host import Identity
from gridmgr.process.frames import LENGTH, MAX_REPLY, Divide, Logged, Raised, decode_from_worker, frame
from gridmgr.process.logs import PRIORITIES
from gridmgr.process.messages import Adopt, Kill, Measure, Spawn
from gridmgr.process.pool.link import Link, Pending

START_DEADLINE = 60  # looking an account up may need the network
EXIT_WAIT = 2
MAX_LOG_LINES = 1000  # for one call
MAX_REASON = 4000

_CHUNK = 1 << 18
_NOTHING = msgspec.msgpack.Decoder(None)
_PID = msgspec.msgpack.Decoder(Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)])
_Lines = tuple[socket.socket, socket.socket]

log = structlog.get_logger()


class _BrokenError(Exception):
    pass


@contextmanager
def _new_lines() -> Iterator[tuple[_Lines, list[int]]]:
    """Our ends of a worker's socket and standard error, which stay open unless this fails, and its own."""
    calls, channel = socket.socketpair()
    printed, errors = socket.socketpair()
    with channel, errors, ExitStack() as ours:
        ours.enter_context(calls)
        ours.enter_context(printed)
        calls.setblocking(False)
        errors.setblocking(False)  # it is read only between calls
        yield (calls, printed), [channel.fileno(), errors.fileno()]
        ours.pop_all()


class WorkerProcess:
    def __init__(self, link: Link, identity: Identity, lines: _Lines, ending: Pending) -> None:
        self.identity = identity
        self.growth = 0
        self._link = link
        self._closed = False
        self._buffer = bytearray()
        self._socket, self._errors = lines
        self._exit = ending

    @classmethod
    def spawn(cls, link: Link, identity: Identity) -> Self:
        with _new_lines() as (lines, theirs):
            return cls(link, identity, lines, link.ask(Spawn, identity.user, descriptors=theirs))

    @property
    def alive(self) -> bool:
        return not self._closed and not self._exit.answered.is_set()

    async def start(self) -> None:
        await self._exchange(self.identity, _NOTHING, START_DEADLINE)

    async def divide(self) -> "WorkerProcess":
        """A sibling with this worker's security sessions. It is not alive if none could be forked."""
        with _new_lines() as (lines, theirs):
            pid = await self._exchange(Divide(), _PID, START_DEADLINE, descriptors=theirs)
            adoption = self._link.ask(Adopt, self._exit.serial, pid)
            await self._link.ask(Measure, adoption.serial).answer()  # a refusal comes before this answer
            return WorkerProcess(self._link, self.identity, lines, adoption)

    async def call(self, call: Call[Reply], deadline: float, *, progress: bool = False) -> Reply:
        reply: Reply = await self._exchange(call, _reply_decoder(type(call)), deadline, progress=progress)
        return reply

    def kill(self) -> None:
        if not self._exit.answered.is_set():
            self._link.tell(Kill(self._exit.serial))
        self._close()

    async def retire(self) -> None:
        """Let it end its connections and helpers first."""
        self._close()
        await self._exited()
        self.kill()

    def _close(self) -> None:
        self._closed = True
        self._socket.close()
        self._errors.close()

    async def _exited(self) -> str:
        with anyio.move_on_after(EXIT_WAIT):
            return await self._exit.answer()
        return "does not exit"

    async def _exchange(
        self,
        message: object,
        decoder: msgspec.msgpack.Decoder[Any],
        deadline: float,
        *,
        progress: bool = False,
        descriptors: Sequence[int] = (),
    ) -> Any:
        name = type(message).__name__
        if self._closed:
            raise WorkerLostError(f"The worker was gone before {name}")
        request = frame(message)
        try:
            with anyio.fail_after(deadline):
                await self._send(request)
            if descriptors:
                socket.send_fds(self._socket, [b"."], descriptors)
            reply = decoder.decode(await self._outcome(deadline, progress=progress))
            if printed := self._printed():
                log.debug("a worker printed", user=self.identity.user, call=name, text=printed)
            return reply
        except FailedError:
            raise
        except TimeoutError:
            lack = "no progress" if progress else "no answer"
            raise await self._lost(f"{name} timed out: {lack} in {deadline:g} s", timed_out=True) from None
        except (EOFError, OSError):
            raise await self._lost(f"The worker {await self._exited()} during {name}") from None
        except (_BrokenError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise await self._lost(f"The worker's reply to {name} is refused: {str(error)[:200]}") from None
        except BaseException:
            self.kill()
            raise

    async def _lost(self, reason: str, *, timed_out: bool = False) -> WorkerLostError:
        """Once it is dead, so that it cannot act while the core finds out what it did."""
        printed = self._printed()
        self.kill()
        details = {"printed": printed} if printed else {}
        log.warning("worker lost", user=self.identity.user or "(daemon)", reason=reason, **details)
        await self._exited()
        return WorkerLostError(reason, timed_out=timed_out)

    def _printed(self) -> str:
        with suppress(OSError):
            return self._errors.recv(_CHUNK, socket.MSG_DONTWAIT)[-4000:].decode(errors="replace")
        return ""

    async def _send(self, data: bytearray) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self._socket.send(rest, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                await anyio.wait_writable(self._socket)

    async def _outcome(self, deadline: float, *, progress: bool) -> msgspec.Raw:
        watch = _Deadline(self._link, self._exit.serial, deadline, progress=progress)
        lines = 0
        while True:
            message = decode_from_worker(await self._next_frame(watch))
            if isinstance(message, Logged):
                if (lines := lines + 1) <= MAX_LOG_LINES:
                    self._relay(message)
                continue
            if self._buffer:
                raise _BrokenError("more follows it")
            self.growth = message.growth
            if isinstance(message, Raised):
                failure = message.failure
                raise FailedError(failure.severity, failure.cause, failure.reason[:MAX_REASON])
            return message.value

    async def _next_frame(self, watch: "_Deadline") -> bytearray:
        await self._fill(LENGTH.size, watch)
        (size,) = LENGTH.unpack_from(self._buffer)
        if size > MAX_REPLY:
            raise _BrokenError(f"it has {size:,} bytes, over the limit of {MAX_REPLY:,}")
        await self._fill(end := LENGTH.size + size, watch)
        data = self._buffer[LENGTH.size : end]
        del self._buffer[:end]
        return data

    async def _fill(self, size: int, watch: "_Deadline") -> None:
        while len(self._buffer) < size:
            await watch.wait_readable(self._socket)
            with suppress(BlockingIOError):
                if not (chunk := self._socket.recv(_CHUNK)):
                    raise EOFError
                self._buffer += chunk

    def _relay(self, message: Logged) -> None:
        """The worker's fields get a prefix: it may speak only for itself."""
        fields = [(name[:40], text) for name, text in islice(message.fields.items(), 20)]
        named = {f"worker_{name}": text for name, text in fields if name.isidentifier() and name != "event"}
        write = getattr(log, message.level if message.level in PRIORITIES else "error")
        user = self.identity.user or "(daemon)"
        write("a worker reports", user=user, what=message.fields.get("event", ""), **named)


class _Deadline:
    """With `progress`, it is put off whenever the worker's I/O counters have moved."""

    def __init__(self, link: Link, worker: int, seconds: float, *, progress: bool) -> None:
        self._link, self._worker, self._seconds = link, worker, seconds
        self._end = anyio.current_time() + seconds
        self._step = seconds / 5 if progress else seconds
        self._next_look = anyio.current_time() + self._step
        self._progress = progress
        self._moved = ""

    async def wait_readable(self, channel: socket.socket) -> None:
        while True:
            with anyio.CancelScope(deadline=self._next_look):
                await anyio.wait_readable(channel)
                return
            if self._progress:
                moved = await self._link.ask(Measure, self._worker).answer()
                if moved != self._moved:
                    self._moved, self._end = moved, anyio.current_time() + self._seconds
            if anyio.current_time() >= self._end:
                raise TimeoutError
            self._next_look = min(self._end, anyio.current_time() + self._step)


@cache
def _reply_decoder(call: type[Call[Any]]) -> msgspec.msgpack.Decoder[Any]:
    (reply,) = get_args(call.__orig_bases__[0])  # type: ignore[attr-defined]
    return msgspec.msgpack.Decoder(reply)
