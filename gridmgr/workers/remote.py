"""Serves the calls that contact a CE, by handing each to the back end for its grid type."""

from collections import OrderedDict
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any

from gridmgr.backends.contract import Access, Backend, Job
from gridmgr.backends.registry import backend_class
from gridmgr.model import calls
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Parcel, Resource
from gridmgr.workers.context import Context
from gridmgr.workers.credentials.kept import Copy, KeptCopies, Part

MAX_BACKENDS = 32
_MAX_REFUSAL = 600  # leaves room in a reason to say whose credential it was

_backends: OrderedDict[tuple[Resource, Access], Backend] = OrderedDict()  # the least recently used first


def serve_remote(call: calls.RemoteCall[Any], context: Context) -> Any:
    identity = context.identity.credential or ""
    copies = KeptCopies(context.folder)
    kept = copies.find(identity)
    # A batch system knows a user by their account: a proxy only travels with the job.
    if identity and call.resource.kind != "batch":
        _require_usable(kept, identity)
        if isinstance(call, calls.Submit) and "proxy" in kept and kept["proxy"].expired:
            # The token still serves the jobs that are at the CE. New ones wait for a proxy to take along.
            waiting = Failure(Severity.BUSY, Cause.CREDENTIAL, _expiry_reason("proxy", kept["proxy"]))
            return [waiting] * len(call.parcels)
    access = Access(
        proxy=copies.path(identity, "proxy") if "proxy" in kept else None,
        token=copies.path(identity, "token") if "token" in kept else None,
        folder=context.folder,
    )
    try:
        return _perform(call, _backend(call.resource, access))
    except FailedError as error:
        if error.failure.cause is not Cause.CREDENTIAL_REFUSED or not kept:
            raise
        part = _presented(kept)
        reason = f"{str(error)[:_MAX_REFUSAL]} (the {part} of {kept[part].subject}, from {kept[part].source})"
        raise FailedError(error.failure.severity, Cause.CREDENTIAL_REFUSED, reason) from None


def can_fork() -> bool:
    return all(resource.forks for resource, _ in _backends)


def close_backends() -> None:
    with ExitStack() as closing:
        while _backends:
            closing.callback(_backends.popitem()[1].close)


def _require_usable(kept: dict[Part, Copy], identity: str) -> None:
    if not kept:
        reason = f"The job's credential is gone, and no copy of it is kept (identity {identity})"
        raise FailedError(Severity.FINAL, Cause.CREDENTIAL, reason)
    part = _presented(kept)
    if kept[part].expired:
        raise FailedError(Severity.OUTAGE, Cause.CREDENTIAL, _expiry_reason(part, kept[part]))


def _presented(kept: dict[Part, Copy]) -> Part:
    """Never the proxy in place of a bad token: the CE may take it for another user."""
    return "token" if "token" in kept else "proxy"


def _expiry_reason(part: Part, copy: Copy) -> str:
    when = datetime.fromtimestamp(copy.expires, UTC)
    return f"The {part} of {copy.subject} expired at {when:%Y-%m-%d %H:%M:%S} UTC: renew {copy.source}"


def _backend(resource: Resource, access: Access) -> Backend:
    key = resource, access
    if key not in _backends:
        if len(_backends) >= MAX_BACKENDS:
            _backends.popitem(last=False)[1].close()
        _backends[key] = backend_class(resource.kind)(resource, access)
    _backends.move_to_end(key)
    return _backends[key]


def _perform(call: calls.RemoteCall[Any], backend: Backend) -> Any:
    match call:
        case calls.Ping():
            return backend.ping()
        case calls.Submit():
            return backend.submit(_jobs(call.parcels))
        case calls.StageIn():
            return backend.stage_in(_jobs(call.parcels))
        case calls.Recover():
            return backend.recover(call.handles)
        case calls.Poll():
            return backend.poll(call.handles)
        case calls.PollChanges():
            return backend.changes(call.submitters, call.cursor)
        case calls.StageOut():
            return backend.stage_out(_jobs(call.parcels))
        case calls.Suspend():
            return backend.suspend(call.handles)
        case calls.Resume():
            return backend.resume(call.handles)
        case calls.Cancel():
            return backend.cancel(call.handles)
        case calls.Clean():
            return backend.clean(call.handles)
        case calls.RefreshProxy():
            return backend.refresh_proxy(_jobs(call.parcels))
        case calls.RenewLease():
            return backend.renew_lease(call.handles, call.expires)
        case calls.Preview():
            return backend.preview(_jobs([call.parcel])[0])
        case calls.Testify():
            return backend.testify(call.handle)
    raise TypeError(f"no back end serves {type(call).__name__}")


def _jobs(parcels: Sequence[Parcel]) -> list[Job]:
    return [Job(parcel.handle, parcel.ad.unpack()) for parcel in parcels]
