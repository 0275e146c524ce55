"""What a back end does. It only translates: it never decides a job's fate, and never repeats a submit.

A method about many jobs returns one result for each, in order. One job's trouble is that job's
`Failure`; trouble with the whole call raises `FailedError`. A CE that cannot be reached, or that refuses
the credential, is an OUTAGE. The worker may be killed at any instant, and all but `stage_in` may find
themselves in a fresh process.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from gridmgr.model.ads import Ad
from gridmgr.model.failures import Failure
from gridmgr.model.inquiry import Check, Testimony
from gridmgr.model.remote import Accepted, Changes, Done, Handle, Missing, RemoteStatus, Resource, Target


class Job(NamedTuple):
    handle: Handle
    ad: Ad


class Access(NamedTuple):
    """What a worker has to work with. The kept copies are replaced in place when they are renewed."""

    proxy: Path | None
    token: Path | None
    folder: Path  # owner-only, and outlives the daemon: for a back end's own notes and sockets


class Backend(Protocol):
    """One CE, reached with one credential. A worker keeps it between calls."""

    def __init__(self, resource: Resource, access: Access) -> None: ...

    @staticmethod
    def describe(ad: Ad) -> Target:
        """Read GridResource and GridJobId, with no I/O. Raises FailedError that names the bad attribute.

        Where the two name different CEs, GridJobId wins: the copy is there.
        """

    def preview(self, job: Job) -> str:
        """What `submit` would send, with no secret in it. Contacts nobody."""

    def ping(self) -> None:
        """The cheapest request that shows the CE to be up and to accept the credential."""

    def submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        """Check each job's files, and make its copy.

        Unless the job has an `intent_id`, which is then its handle's id, the copy must be unable to
        start before `stage_in`.
        """

    def stage_in(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        """Send the input of the jobs whose ids are saved, and so let them start.

        It follows `submit` in the same worker. A job that was accepted and is left out must not start.
        """

    def recover(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        """Settle where each copy stands, after a restart or a lost reply. An intent id is searched for.

        Never UNSTAGED: such a copy is removed, in a way that cannot hit one that has just started, and
        is `Missing(never_started=True)`, now and whenever this is asked again.
        """

    def poll(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure | None]:
        """Each copy's status; None where its digest is the handle's."""

    def changes(self, submitters: Sequence[str], cursor: str) -> Changes:
        """Copies whose phase may have changed since `cursor`, which is empty at first.

        `submitters` are the tags' parts before `#`. Copies that have only just been staged may be left out.
        """

    def stage_out(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        """Put each completed job's output in place, only where its local ad allows. Safe to repeat."""

    def suspend(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        """Stop each copy for a local hold. Where a CE cannot hold jobs, cancel it: it is then Missing."""

    def resume(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        """Release held copies."""

    def cancel(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        """Stop each copy, in whatever phase, and leave nothing of it. One that is gone is Done."""

    def clean(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        """Let the CE forget completed copies. One that is gone is Done."""

    def refresh_proxy(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        """Forward each job's renewed proxy."""

    def renew_lease(self, handles: Sequence[Handle], expires: int) -> list[Done | Failure]:
        """Extend leases. Asked only for jobs that were accepted with one."""

    def testify(self, handle: Handle) -> Testimony:
        """All that the CE will say about one copy, for `gridmgr why`. It changes nothing there."""

    def examine(self) -> Iterator[Check]:
        """The way to the CE step by step, up to the first that fails, for `gridmgr doctor`."""

    def close(self) -> None:
        """End connections and helper processes."""
