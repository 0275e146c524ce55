"""Jobs' proxies and tokens: whom they stand for, and the copies that workers authenticate with."""

import hashlib
from functools import lru_cache
from pathlib import Path

from gridmgr.model.calls import CheckCredentials, ForgetCredentials
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Credential
from gridmgr.workers.context import Context
from gridmgr.workers.credentials.files import read_proxy, read_token, stamp_of
from gridmgr.workers.credentials.kept import KeptCopies, Part
from gridmgr.workers.credentials.secret import Secret


def check_credentials(call: CheckCredentials, context: Context) -> list[Credential | Failure]:
    collector = Collector(context.folder)
    return [collector.check(known) for known in call.credentials]


def forget_credentials(call: ForgetCredentials, context: Context) -> None:
    KeptCopies(context.folder).forget_all_but(set(call.keep))


class Collector:
    """Lives for one call, in which it reads each pair of files once."""

    def __init__(self, owner_folder: Path) -> None:
        self._folder = owner_folder
        self._kept = KeptCopies(owner_folder)
        self._taken: dict[tuple[str, str], Credential | Failure] = {}

    def check(self, known: Credential) -> Credential | Failure:
        """The same as `take`, but files that have not changed are not opened."""
        stamps = [stamp_of(path) for path in (known.token_file, known.proxy_file) if path]
        if known.stamp and known.stamp == _joint(stamps) and self._kept.covers(known):
            return known
        return self.take(known.proxy_file, known.token_file)

    def take(self, proxy_file: str, token_file: str) -> Credential | Failure:
        """Read a job's files, of which either or both may be unnamed, and keep a copy."""
        files = proxy_file, token_file
        if files not in self._taken:
            try:
                self._taken[files] = self._take(*files)
            except FailedError as error:
                self._taken[files] = error.failure
        return self._taken[files]

    def _take(self, proxy_file: str, token_file: str) -> Credential:
        secrets: dict[Part, tuple[str, Secret]] = {}
        token = proxy = None
        stamps = []
        if token_file:
            token, stamp = read_token(token_file)
            secrets["token"] = token_file, token
            stamps.append(stamp)
        if proxy_file:
            proxy, stamp = read_proxy(proxy_file)
            secrets["proxy"] = proxy_file, proxy
            stamps.append(stamp)
        if not secrets:
            return Credential()
        identity, subject = _names(token, proxy)
        try:
            self._kept.offer(identity, secrets)
        except OSError as error:
            reason = f"Cannot keep a copy of the job's credential in {self._folder}: {error.strerror}"
            raise FailedError(Severity.BUSY, Cause.CREDENTIAL, reason) from None
        expiry = proxy.expires if proxy else 0, token.expires if token else 0
        person = proxy.person if proxy else ""
        return Credential(identity, subject, proxy_file, token_file, *expiry, _joint(stamps), person)


def _joint(stamps: list[int]) -> int:
    return hash(tuple(stamps)) if all(stamps) else 0


@lru_cache(maxsize=8)
def _names(token: Secret | None, proxy: Secret | None) -> tuple[str, str]:
    """Whom they stand for: as a digest, and for people."""
    parts = [(part, secret) for part, secret in (("token", token), ("proxy", proxy)) if secret]
    holders = ascii([(part, secret.holder) for part, secret in parts])
    subject = " and ".join(f"{part} {secret.subject}" for part, secret in parts)
    return hashlib.sha256(holders.encode()).hexdigest()[:32], subject
