"""The GAHP protocol, as blahpd speaks it."""

import re
import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from gridmgr.backends.batch.child import Child, outage
from gridmgr.backends.batch.host import Host
from gridmgr.model.failures import FailedError

K = TypeVar("K")
_Request = tuple[K, str, str]  # the caller's key, the request id and the line

# Each command is a tree of shell processes on a machine that others use too. It is also the most submits
# that a crash can leave in doubt.
WINDOW = 12
LONGEST_COMMAND = 1_000_000  # blahpd exits when its buffer passes 1 MiB
_MOST_STRAY_LINES = 1000  # login scripts may print
# The ClassAd library fills a table, with no lock, when an ad first lacks an attribute: threads that meet
# there crash blahpd. This is sent alone, and is refused for lack of `gridtype` before any script runs.
_WARM_UP = ("BLAH_JOB_SUBMIT", "[]")
# An old blahpd has no ping; and LSF's is a bhist, which fails for an account that has no jobs.
_NO_OUTAGE = re.compile(r"^Unknown command$|No matching job found")
_LONGEST_MESSAGE = 1000
_WORD = re.compile(r"(?:\\ |[^ ])++")


class Reply(NamedTuple):
    code: int
    message: str
    fields: list[str]


def escape(word: str) -> str:
    return word.replace("\\", "\\\\").replace(" ", "\\ ")


class Blahp:
    """One blahpd, started when needed and again after it has gone."""

    def __init__(self, host: Host, lrms: str) -> None:
        self._host = host
        self._lrms = lrms
        self._child: Child | None = None
        self._session = ""
        self._serial = 0

    def connect(self) -> str:
        """A word that is in the command line of this blahpd's parent, for as long as it runs."""
        self._connected()
        return self._session

    def ping(self) -> None:
        (reply,) = self.ask_all([("BLAH_PING", self._lrms)])
        if reply.code and not _NO_OUTAGE.search(reply.message):
            raise outage(f"{self._lrms} does not answer: {reply.message}")

    def statuses(self, blahp_ids: Sequence[str]) -> list[Reply]:
        if self._lrms == "condor":
            # Each blahpd keeps HTCondor's listing for 30 s, and another may have shown a newer one since.
            self.connect()
            self._host.delete_temporary("cache.*")
        return self.ask_all([("BLAH_JOB_STATUS", blahp_id) for blahp_id in blahp_ids])

    def ask_all(self, commands: Sequence[Sequence[str]]) -> list[Reply]:
        replies = dict(self.pipeline(enumerate(commands)))
        return [replies[place] for place in range(len(commands))]

    def pipeline(self, commands: Iterable[tuple[K, Sequence[str]]]) -> Iterator[tuple[K, Reply]]:
        """Replies as they come. A command is drawn from `commands` only when it is about to be sent."""
        child, finished = self._connected(), False
        try:
            yield from _Exchange(child, self._numbered(commands)).replies()
            finished = True
        finally:
            if not finished:
                self.close()

    def close(self) -> None:
        if self._child:
            self._child.close(grace=1)
            self._child = None

    def _numbered(self, commands: Iterable[tuple[K, Sequence[str]]]) -> Iterator[_Request[K]]:
        for key, (name, *arguments) in commands:
            self._serial += 1
            line = " ".join([name, str(self._serial), *map(escape, arguments)])
            yield key, str(self._serial), line

    def _connected(self) -> Child:
        if self._child and self._child.alive:
            return self._child
        self.close()
        self._session = secrets.token_hex(6)
        child = self._host.start_blahp(self._session)
        try:
            if not any("$GahpVersion" in _line(child) for _ in range(_MOST_STRAY_LINES)):
                raise child.lost("it is not a blahpd")
            child.write(b"ASYNC_MODE_ON\r\n")
            if not _line(child).startswith("S"):
                raise child.lost("it refuses ASYNC_MODE_ON")
            for _ in _Exchange(child, self._numbered([(None, _WARM_UP)])).replies():
                pass
        except FailedError:
            child.close()
            raise
        child.what = "Lost the GAHP"
        self._child = child
        return child


class _Exchange(Generic[K]):
    def __init__(self, child: Child, requests: Iterator[_Request[K]]) -> None:
        self._child = child
        self._requests = requests
        self._refused: deque[_Request[K]] = deque()
        self._running: dict[str, K] = {}
        self._window = WINDOW
        self._more = True
        self._notified = False

    def replies(self) -> Iterator[tuple[K, Reply]]:
        while True:
            yield from self._send()
            if self._running:
                yield from self._collect()
            elif self._refused:
                time.sleep(0.05)  # a thread gives up its place just after its result
            elif not self._more:
                return

    def _send(self) -> Iterator[tuple[K, Reply]]:
        """Fill the window before reading any acknowledgement: over ssh each would cost a round trip."""
        sent: list[_Request[K]] = []
        while len(self._running) + len(sent) < self._window:
            if (request := self._refused.popleft() if self._refused else next(self._requests, None)) is None:
                self._more = False
                break
            self._child.write(f"{request[2]}\r\n".encode())
            sent.append(request)
        for request in sent:
            status, *words = self._answer()
            if status == "S":
                self._running[request[1]] = request[0]
            elif status == "F" and "hread" in " ".join(words):  # blah_max_threaded_cmds is reached
                self._refused.append(request)
                self._window = max(len(self._running), 1)
            elif status in ("E", "F"):
                yield request[0], Reply(-1, _shortened(" ".join(words)), [])
            else:
                raise self._child.lost(f"it answers {status[:80]!r}")

    def _collect(self) -> Iterator[tuple[K, Reply]]:
        if not self._notified and (line := _line(self._child)) != "R":
            raise self._child.lost(f"it says {line[:80]!r} unasked")
        self._notified = False
        self._child.write(b"RESULTS\r\n")
        header = " ".join(self._answer())
        if not re.fullmatch(r"S [0-9]{1,3}", header):
            raise self._child.lost(f"it answers RESULTS with {header[:80]!r}")
        for _ in range(int(header[2:])):
            request, code, message, *fields = [*self._answer(), "", ""]
            request = request.partition(".")[0]  # a script that prints several lines gives N.0, N.1, ...
            if request in self._running:
                number = int(code) if re.fullmatch(r"-?[0-9]{1,9}", code) else -1
                yield self._running.pop(request), Reply(number, _shortened(message), fields[:-2])

    def _answer(self) -> list[str]:
        for _ in range(_MOST_STRAY_LINES):
            if (line := _line(self._child)) == "R":
                self._notified = True
            elif words := _WORD.findall(line):
                return [word.replace("\\ ", " ") for word in words]
        raise self._child.lost("it does not answer")


def _shortened(message: str) -> str:
    """A site's banner may come first, and the error last."""
    half = _LONGEST_MESSAGE // 2 - 3
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def _line(child: Child) -> str:
    if (line := child.line()) is None:
        child.exit_code()  # for its last words
        raise child.lost()
    return line
