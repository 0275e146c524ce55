"""An owner's kept copies: for each identity, the best proxy and token that any of their jobs has shown.

Workers authenticate with these, so a copy at a CE can be cancelled after the job's own files are gone.
"""

import math
import os
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from gridmgr.backends.disk import lock_folder, write_whole
from gridmgr.model.remote import Credential
from gridmgr.workers.credentials.secret import Secret

Part = Literal["proxy", "token"]

IDENTITY = re.compile(r"[0-9a-f]{32}")
_OUR_FILE = re.compile(rf"({IDENTITY.pattern})\.(proxy|token|json)(\.new)?")


class Copy(Struct, frozen=True):
    subject: str
    source: str
    digest: str
    expires: int  # 0 for never

    @property
    def expired(self) -> bool:
        return 0 < self.expires <= time.time()

    def gives_way_to(self, source: str, secret: Secret) -> bool:
        """To one that lasts longer, or to what has replaced it at its source: it may have been revoked."""
        if secret.digest == self.digest:
            return False
        end = secret.expires or math.inf
        return end > (self.expires or math.inf) or (source == self.source and end > time.time())


class KeptCopies:
    """Lives for one call."""

    def __init__(self, owner_folder: Path) -> None:
        self._folder = owner_folder / "credentials"
        self._seen: dict[str, dict[Part, Copy]] = {}

    def path(self, identity: str, part: Part) -> Path:
        return self._folder / f"{identity}.{part}"

    def find(self, identity: str) -> dict[Part, Copy]:
        """What is kept, read from a note beside it so that nobody need parse a certificate again."""
        if not IDENTITY.fullmatch(identity):
            return {}
        try:
            noted = msgspec.json.decode(self._note(identity).read_bytes(), type=dict[Part, Copy])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}
        return noted if all(self.path(identity, part).exists() for part in noted) else {}

    def covers(self, credential: Credential) -> bool:
        """Whether what is kept lasts as long as the credential's own files."""
        if credential.identity not in self._seen:
            self._seen[credential.identity] = self.find(credential.identity)
        kept = self._seen[credential.identity]
        ends = {"proxy": credential.proxy_expires, "token": credential.token_expires}
        return bool(kept) and all(copy.expires >= ends[part] for part, copy in kept.items())

    def offer(self, identity: str, secrets: dict[Part, tuple[str, Secret]]) -> None:
        """Keep each secret, given with its source, unless a better one is kept."""
        if not _improved(self._seen.get(identity, {}), secrets):
            return
        with self._locked():
            kept = self.find(identity)
            if better := _improved(kept, secrets):
                for part in better:
                    source, secret = secrets[part]
                    _replace(self.path(identity, part), secret.content)
                    kept[part] = Copy(secret.subject, source, secret.digest, secret.expires)
                _replace(self._note(identity), msgspec.json.encode(kept))
        self._seen[identity] = kept

    def forget_all_but(self, identities: Collection[str]) -> None:
        with self._locked():
            for path in self._folder.iterdir():
                ours = _OUR_FILE.fullmatch(path.name)
                if ours and ours[1] not in identities:
                    path.unlink()

    def _note(self, identity: str) -> Path:
        return self._folder / f"{identity}.json"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = lock_folder(self._folder, wait=True)
        try:
            yield
        finally:
            os.close(descriptor)


def _improved(kept: dict[Part, Copy], secrets: dict[Part, tuple[str, Secret]]) -> list[Part]:
    return [part for part, offer in secrets.items() if part not in kept or kept[part].gives_way_to(*offer)]


def _replace(path: Path, content: bytes) -> None:
    write_whole(path, content, path.with_name(f"{path.name}.new"), durable=True)
