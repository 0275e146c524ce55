"""Which proxy a CE gets, and how long it is valid."""

import time
from pathlib import Path

import htcondor2

from gridmgr.backends import evaluate
from gridmgr.backends.condor.inputs import expiry_of
from gridmgr.backends.proxies import own_proxy, to_delegate
from gridmgr.model.ads import Ad


def source(ad: Ad, kept: Path) -> tuple[str, int]:
    """With its expiry."""
    path = str(to_delegate(own_proxy(ad), kept))
    return path, expiry_of(path)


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
