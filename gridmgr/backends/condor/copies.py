"""Finds our copies at the CE. One is ours only if our account there owns it, and it has the job's tag."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import classad2
import htcondor2

from gridmgr.backends.condor import address
from gridmgr.backends.condor.address import JobId
from gridmgr.backends.condor.connection import Connection, RefusedError
from gridmgr.model.constraints import among, one_of, string
from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.model.remote import Handle

TAG = "SubmitterGlobalJobId"
_NAMING = ["ClusterId", "ProcId", "JobStatus", TAG]
_MOST_TAGS = 50  # a longer list costs the CE more than sending all our ids does


class Copy(NamedTuple):
    id: JobId
    attrs: dict[str, Any]  # plain values, by name in lower case

    @property
    def status(self) -> int:
        return self.number("JobStatus")

    def number(self, name: str) -> int:
        value = self.attrs.get(name.lower())
        return value if isinstance(value, int) else 0

    def text(self, name: str) -> str:
        value = self.attrs.get(name.lower())
        return value if isinstance(value, str) else ""


def read(ad: Any, names: Iterable[str] | None = None) -> Copy:
    attrs = {name.lower(): _plain(ad, name) for name in (ad if names is None else names)}
    cluster, proc = attrs.get("clusterid"), attrs.get("procid")
    return Copy((cluster, proc) if type(cluster) is type(proc) is int else (0, 0), attrs)


def _plain(ad: Any, name: str) -> Any:
    try:
        value = ad[name]
        if isinstance(value, classad2.ExprTree):
            value = value.eval(ad)
    except UnicodeDecodeError:
        return repr(ad.lookup(name)).strip('"')  # with escapes for the bytes
    return value if type(value) in (bool, int, float, str) else None


class Copies:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def ads(self, constraint: str, projection: Sequence[str], limit: int = -1) -> list[Any]:
        ours = self._ours(constraint)
        names = list(projection)
        try:
            return list(self._connection.ask("querying", lambda ce: ce.query(ours, names, limit=limit)))
        except RefusedError as error:  # no job's fault: an overloaded schedd still answers a ping
            raise FailedError(Severity.OUTAGE, Cause.REFUSED, str(error)) from None

    def where(self, constraint: str, projection: Sequence[str] = ()) -> list[Copy]:
        return [read(ad) for ad in self.ads(constraint, [*_NAMING, *projection])]

    def of(self, handles: Sequence[Handle], projection: Sequence[str] = ()) -> list[list[Copy]]:
        """Each handle's copies in the queue: at most one, if the handle has an id."""
        return _match(handles, self.where(_naming(handles), projection)) if handles else []

    def departed(self, handles: Sequence[Handle], projection: Sequence[str]) -> list[list[Copy]]:
        """The same from the CE's history, if it keeps one and lets us read it."""
        if not handles:
            return []
        ours, wanted = self._ours(_naming(handles)), [*_NAMING, *projection]
        try:
            ads = self._connection.ask("querying", lambda schedd: schedd.history(ours, wanted, len(handles)))
        except RefusedError:
            ads = []
        return _match(handles, map(read, ads))

    def other_owners(self, handles: Sequence[Handle]) -> dict[Handle, str]:
        """Who owns those copies that are not ours. Only ids count, since anyone can forge a tag."""
        if not (named := [handle for handle in handles if handle.remote_id]):
            return {}
        theirs = f"Owner =!= {string(self._connection.owner)} && JobStatus != 3 && ({_naming(named)})"
        ads = self._connection.ask("querying", lambda schedd: schedd.query(theirs, [*_NAMING, "Owner"]))
        found = zip(named, _match(named, map(read, ads)), strict=True)
        return {handle: copies[0].text("Owner") for handle, copies in found if copies}

    def act(self, action: Any, jobs: Sequence[JobId] | str, reason: str) -> int:
        """Act on jobs that are known to be ours, or on those of ours that match. Returns how many obeyed."""
        if not jobs:
            return 0
        spec = self._ours(jobs) if isinstance(jobs, str) else list(map(address.dotted, jobs))
        # The bindings drop a reason that comes without a code.
        totals = self._connection.ask("acting on jobs at", lambda ce: ce.act(action, spec, (reason, 0)))
        return int(totals["TotalSuccess"])

    def edit(self, jobs: Sequence[JobId], name: str, raw: str) -> None:
        if jobs:
            ids = list(map(address.dotted, jobs))
            dirty = htcondor2.TransactionFlag.SetDirty  # or a running job's shadow keeps the old value
            self._connection.ask(f"setting {name} at", lambda schedd: schedd.edit(ids, name, raw, dirty))

    def _ours(self, constraint: str) -> str:
        return f"Owner =?= {string(self._connection.owner)} && ({constraint})"


def _naming(handles: Sequence[Handle]) -> str:
    """Matches at least the handles' copies."""
    ids = among(address.job_id(handle.remote_id) for handle in handles if handle.remote_id)
    tags = [handle.tag for handle in handles if not handle.remote_id]
    if len(tags) > _MOST_TAGS:
        return f"{ids} || " + one_of("SubmitterId", (tag.partition("#")[0] for tag in tags))
    return f"{ids} || {one_of(TAG, tags)}" if tags else ids


def _match(handles: Sequence[Handle], found: Iterable[Copy]) -> list[list[Copy]]:
    tagged = defaultdict(list)
    for copy in found:
        tagged[copy.text(TAG)].append(copy)
    return [
        [copy for copy in tagged[tag] if not remote_id or copy.id == address.job_id(remote_id)]
        for tag, remote_id in ((handle.tag, handle.remote_id) for handle in handles)
    ]
