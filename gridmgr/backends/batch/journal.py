"""A note of each submit, on disk before blahpd is asked. It is what tells a lost reply from no request."""

import os
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from gridmgr.backends.disk import write_whole
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Handle

_BEGUN = "since"


class Attempt(Struct, frozen=True, kw_only=True):
    sent_at: float  # no copy is older than this
    intent_at: int = 0
    name: str = ""  # of the batch script; empty for a submit that another manager may have made
    session: str = ""  # of the blahpd that was asked
    folder: str = ""  # blahp's Iwd
    login: str = ""  # the account and host that it was sent to
    searchable: bool = True
    blahp_id: str = ""
    no_copy: bool = False  # it has not been sent, or provably made none
    absent_since: float = 0  # when a search first found no copy


class Journal:
    def __init__(self, folder: Path, login: str) -> None:
        self._folder = folder
        self.login = login

    def begin(self) -> None:
        """From now on, an intent without a note was never sent."""
        if not (self._folder / _BEGUN).exists():
            self._store(_BEGUN, b"%d" % time.time(), durable=True)

    def read(self, sandbox: str) -> Attempt | None:
        try:
            return msgspec.json.decode((self._folder / f"{sandbox}.json").read_bytes(), type=Attempt)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            return Attempt(sent_at=0)

    def write(self, sandbox: str, attempt: Attempt, *, durable: bool = False) -> None:
        self._store(f"{sandbox}.json", msgspec.json.encode(attempt), durable)

    def forget(self, sandbox: str) -> None:
        (self._folder / f"{sandbox}.json").unlink(missing_ok=True)

    def elsewhere(self, sandbox: str) -> Failure | None:
        """If another login sent the copy, this one cannot tell that it is gone."""
        attempt = self.read(sandbox)
        if attempt is None or attempt.no_copy or attempt.login in ("", self.login):
            return None
        reason = f"The job was sent to {attempt.login}, and {self.login}, now in GridResource, cannot see it"
        return Failure(Severity.FINAL, Cause.OTHER_ACCOUNT, reason)

    def covers(self, handle: Handle) -> bool:
        try:
            return 0 < int((self._folder / _BEGUN).read_bytes()) <= handle.intent_at
        except (FileNotFoundError, ValueError):
            return False

    def _store(self, name: str, content: bytes, durable: bool) -> None:
        draft = self._folder / f".{os.getpid()}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._folder / name, content, draft, durable=durable)
        except OSError as error:
            raise FailedError(Severity.OUTAGE, Cause.INTERNAL, f"Cannot note a submit: {error}") from error
