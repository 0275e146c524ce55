"""Which proxy a job's payload gets."""

import os
import time
from contextlib import suppress
from pathlib import Path

from gridmgr.backends import evaluate
from gridmgr.backends.certificates import proxy_expiry
from gridmgr.model.ads import Ad


def own_proxy(ad: Ad) -> Path:
    return Path(evaluate.text(ad, "Iwd"), evaluate.text(ad, "x509userproxy").strip())


def to_delegate(own: Path, kept: Path) -> Path:
    """The kept copy may be a sibling's that lasts longer, so it is the last resort."""
    with suppress(OSError, ValueError):
        if os.path.isfile(own) and proxy_expiry(own) > time.time():
            return own
    return kept
