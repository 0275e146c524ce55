"""Which proxy a CE gets, and how long it is valid."""

import os
import time
from contextlib import suppress
from pathlib import Path

import htcondor2

from gridmgr.backends import evaluate
from gridmgr.backends.condor.inputs import expiry_of
from gridmgr.model.ads import Ad
from gridmgr.model.failures import FailedError


def source(ad: Ad, kept: Path) -> tuple[str, int]:
    """With its expiry. The kept copy may be a sibling's that lasts longer, so it is the last resort."""
    own = os.path.join(evaluate.text(ad, "Iwd"), evaluate.text(ad, "x509userproxy").strip())
    with suppress(FailedError):
        if os.path.isfile(own) and (ends := expiry_of(own)) > time.time():
            return own, ends
    return str(kept), expiry_of(str(kept))


def lifetime(ad: Ad) -> int:
    """In seconds; 0 for as long as the job's own proxy."""
    if not htcondor2.param.get("DELEGATE_JOB_GSI_CREDENTIALS", True):
        return 0
    wanted = evaluate.value(ad, "DelegateJobGSICredentialsLifetime")
    if isinstance(wanted, int) and wanted >= 0:
        return wanted
    return int(htcondor2.param.get("DELEGATE_JOB_GSI_CREDENTIALS_LIFETIME", 86400))


def expiry(ad: Ad, proxy_expiry: int) -> int:
    seconds = lifetime(ad)
    return min(proxy_expiry, int(time.time()) + seconds) if seconds else proxy_expiry
