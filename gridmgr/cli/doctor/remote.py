"""Checks a CE with the caller's own account and credential."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from gridmgr.backends.contract import Access
from gridmgr.backends.registry import backend_class
from gridmgr.cli.doctor.apart import IfSilent
from gridmgr.cli.resources import resource_of
from gridmgr.model.failures import FailedError
from gridmgr.model.inquiry import Check
from gridmgr.model.wording import relative
from gridmgr.workers.credentials.files import read_proxy, read_token

_READERS = {"proxy": read_proxy, "token": read_token}


def checks(text: str, proxy: str, token: str) -> Iterator[Check]:
    try:
        resource = resource_of(text)
    except FailedError as error:
        yield Check("resource", False, str(error), "Write it as the submit file's `grid_resource`.")
        return
    yield Check("resource", True, resource.name)
    folder = Path(tempfile.mkdtemp())
    for part, path in (("proxy", proxy), ("token", token)):
        if path:
            yield (check := _credential(part, path, folder / part))
            if not check.passed:
                return
    access = Access(folder / "proxy" if proxy else None, folder / "token" if token else None, folder)
    yield IfSilent("answer", False, "the CE", "It is frozen or overloaded, or a firewall drops its traffic.")
    with closing(backend_class(resource.kind)(resource, access)) as backend:
        yield from backend.examine()


def _credential(part: str, path: str, copy: Path) -> Check:
    """A back end gets a copy in the one layout that all libraries read, as it does in the daemon."""
    try:
        secret, _ = _READERS[part](path)
    except FailedError as error:
        return Check(part, False, str(error), f"Name a {part} file that you can read.")
    copy.touch(0o600)
    copy.write_bytes(secret.content)
    ends = relative(secret.expires, now := time.time()) if secret.expires else "never"
    if 0 < secret.expires <= now:
        return Check(part, False, f"the {part} of {secret.subject} expired {ends}", f"Get a new {part}.")
    return Check(part, True, f"{secret.subject}, which expires {ends}")
