"""A helper process, spoken to through pipes. Whatever it does, memory and waiting are bounded."""

import os
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.tether import Tether

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 16
_KEPT_ERRORS = 600
_LONGEST_EXIT = 60


def outage(reason: str) -> FailedError:
    refused = "Permission denied (" in reason
    return FailedError(Severity.OUTAGE, Cause.CREDENTIAL_REFUSED if refused else Cause.UNREACHABLE, reason)


class Child:
    """`what` begins the reason of an outage. After `patience` seconds of silence there is one."""

    def __init__(
        self, what: str, argv: Sequence[str], env: Mapping[str, str], cwd: Path, patience: float | None
    ) -> None:
        self.what = what
        self._patience = patience
        self._output = bytearray()
        self._errors = b""
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
            )
        except OSError as error:
            raise outage(f"{what}: {error}") from error
        self._tether = Tether()
        self._tether.tie(self._process.pid)
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        self._stderr = self._process.stderr
        os.set_blocking(self._stdin.fileno(), False)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def errors(self) -> str:
        return " ".join(self._errors.decode(errors="replace").split())

    def lost(self, detail: str = "") -> FailedError:
        return outage(f"{self.what}: {'; '.join(filter(None, (detail, self.errors))) or 'it exited'}")

    def write(self, data: bytes) -> int:
        """Where the process has stopped reading, the rest is dropped: its exit says why."""
        rest = memoryview(data)
        while rest and not self._stdin.closed:
            if len(self._output) > LONGEST_LINE:
                raise self.lost("it says too much")
            if self._wait(writing=True):
                try:
                    rest = rest[os.write(self._stdin.fileno(), rest) :]
                except BrokenPipeError:
                    self._stdin.close()
        return len(data)

    def read(self, size: int) -> bytes:
        while not self._output and not self._stdout.closed:
            self._wait()
        data = bytes(self._output[:size])
        del self._output[:size]
        return data

    def line(self) -> str | None:
        """None at the end of the output."""
        while (end := self._output.find(b"\n")) < 0:
            if self._stdout.closed:
                return None
            if len(self._output) > LONGEST_LINE:
                raise self.lost(f"it sent a line of over {LONGEST_LINE:,} bytes")
            self._wait()
        return self.read(end + 1).decode(errors="replace").rstrip("\r\n")

    def end_input(self) -> None:
        self._stdin.close()

    def exit_code(self) -> int:
        self.end_input()
        if any(not self.read(_CHUNK) for _ in range(16)):
            # Not until the end of its errors: an ssh master that the user's configuration keeps holds those.
            deadline = time.monotonic() + _LONGEST_EXIT
            while self.alive and time.monotonic() < deadline:
                self._wait(most=0.002 if self._stderr.closed else 0.1)
            self._wait(most=0)
            return self.close()
        raise self.lost("it says too much")

    def close(self, grace: float = 0) -> int:
        self.end_input()
        deadline = time.monotonic() + grace
        while self.alive and time.monotonic() < deadline:
            time.sleep(0.01)
        self._tether.cut()
        self._stdout.close()
        self._stderr.close()
        return self._process.wait()

    def _wait(self, *, writing: bool = False, most: float | None = None) -> bool:
        """Take in what has arrived. True if there is room to write."""
        poller = select.poll()
        streams = {stream.fileno(): stream for stream in (self._stdout, self._stderr) if not stream.closed}
        for descriptor in streams:
            poller.register(descriptor, select.POLLIN)
        if writing:
            poller.register(self._stdin, select.POLLOUT)
        timeout = self._patience if most is None else most
        ready = dict(poller.poll(None if timeout is None else timeout * 1000))
        if not ready and most is None:
            raise self.lost(f"no answer in {self._patience} seconds")
        for descriptor in ready.keys() & streams.keys():
            if not (data := os.read(descriptor, _CHUNK)):
                streams[descriptor].close()
            elif streams[descriptor] is self._stdout:
                self._output += data
            else:
                self._errors = (self._errors + data)[-_KEPT_ERRORS:]
        return bool(ready.keys() - streams.keys())
