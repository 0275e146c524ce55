"""Answers that several back ends make in the same way."""

from collections.abc import Sequence

from gridmgr.model.failures import Failure
from gridmgr.model.remote import Done, Handle, Missing, RemoteStatus

Seen = RemoteStatus | Missing | Failure


def only_news(handles: Sequence[Handle], statuses: Sequence[Seen]) -> list[Seen | None]:
    """For `poll`."""
    return [
        None if isinstance(seen, RemoteStatus) and seen.digest == handle.digest else seen
        for handle, seen in zip(handles, statuses, strict=True)
    ]


def missing_once_cancelled(handles: Sequence[Handle], cancels: Sequence[Done | Failure]) -> list[Seen]:
    """For `suspend`, at a CE that cannot hold jobs."""
    return [
        result if isinstance(result, Failure) else Missing(handle.remote_id or "")
        for handle, result in zip(handles, cancels, strict=True)
    ]
