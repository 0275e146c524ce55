"""Which back end serves which grid type. Each is imported only by a process that meets such a job."""

from functools import cache
from pkgutil import resolve_name

from gridmgr.backends.contract import Backend

_CLASSES = {
    "condor": "gridmgr.backends.condor:CondorBackend",
    "arc": "gridmgr.backends.arc:ArcBackend",
    "batch": "gridmgr.backends.batch:BatchBackend",
}
BATCH_PREFIXES = ("pbs", "lsf", "sge", "nqs", "naregi", "blah", "slurm")
_KINDS = {kind: kind for kind in _CLASSES} | dict.fromkeys(BATCH_PREFIXES, "batch")

KINDS = tuple(_CLASSES)


def kind_of(text: str) -> str | None:
    """The grid type that a GridResource or GridJobId begins with; None if no back end serves it."""
    words = text.split(maxsplit=1)
    return _KINDS.get(words[0].lower()) if words else None


@cache
def backend_class(kind: str) -> type[Backend]:
    found: type[Backend] = resolve_name(_CLASSES[kind])
    return found
