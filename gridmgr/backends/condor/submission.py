"""Sends jobs as the procs of one cluster, and then their input in one transfer."""

import re
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import htcondor2

from gridmgr.backends.condor import address, delegation
from gridmgr.backends.condor.connection import Connection, RefusedError, words
from gridmgr.backends.condor.copies import TAG, Copies
from gridmgr.backends.condor.description import Description, shape
from gridmgr.backends.condor.inputs import Inputs
from gridmgr.backends.condor.status import UNSTAGED, WITHDRAWN, idle
from gridmgr.backends.condor.translate import Translator
from gridmgr.backends.contract import Job
from gridmgr.model.ads import Ad
from gridmgr.model.constraints import one_of
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, unreachable
from gridmgr.model.remote import Accepted, Done

_NO_PROC = re.compile(r"expected next ProcId to be (\d+), but Schedd says -([234])")
_LIMITS = {"2": "MAX_JOBS_SUBMITTED", "3": "MAX_JOBS_PER_OWNER", "4": "MAX_JOBS_PER_SUBMISSION"}
_FAILED_PROC = re.compile(r"for target job \d+\.(\d+)")


class _Proc(NamedTuple):
    tag: str
    copy: Ad
    lease: int


class _Cluster(NamedTuple):
    result: Any  # the bindings can spool only with this in hand, and only all of its procs
    procs: Sequence[_Proc]


class Submission:
    def __init__(self, connection: Connection, copies: Copies) -> None:
        self._connection = connection
        self._copies = copies
        self._unstaged: list[_Cluster] = []

    def submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        self._unstaged = []
        translator, inputs = Translator(int(time.time())), Inputs()
        results: dict[str, Accepted | Failure] = {}
        clusters = defaultdict(list)
        for job in jobs:
            try:
                copy = translator.translate(job)
                inputs.spell_out_folders(copy)
                inputs.check(copy)
                clusters[shape(copy)].append(_Proc(job.handle.tag, copy, translator.lease(job.ad)))
            except FailedError as error:
                results[job.handle.tag] = error.failure
        for procs in clusters.values():
            results.update(zip((proc.tag for proc in procs), self._send(procs), strict=True))
        return [results[job.handle.tag] for job in jobs]

    def stage_in(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        clusters, self._unstaged = self._unstaged, []
        saved = {job.handle.tag: job.handle.remote_id for job in jobs}
        inputs = Inputs()
        results: dict[str, Done | Failure] = {}
        for cluster in clusters:
            staged = self._stage(cluster, saved, inputs)
            results.update(zip((proc.tag for proc in cluster.procs), staged, strict=True))
        lost = self._send_again("the worker that submitted it has been replaced")
        return [results.get(job.handle.tag, lost) for job in jobs]

    def _send(self, procs: Sequence[_Proc], *, reconnected: bool = False) -> Sequence[Accepted | Failure]:
        try:
            description = Description([proc.copy for proc in procs])
        except FailedError as error:
            return self._find_culprit(procs, error.failure)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = description.submit(self._connection.schedd)
        except (htcondor2.HTCondorException, ValueError) as error:
            return self._refused(procs, words(error), reconnected)
        try:
            self._finish(result.cluster(), description)
        except RefusedError as error:
            self._withdraw(f"ClusterId == {result.cluster()}")
            return self._find_culprit(procs, error.failure)
        cluster = _Cluster(result, procs)
        self._unstaged.append(cluster)
        return list(map(Accepted, self._remote_ids(cluster), (proc.lease for proc in procs)))

    def _finish(self, cluster: int, description: Description) -> None:
        edits = defaultdict(list)
        for proc, name, raw in description.afterwards:
            edits[name, raw].append((cluster, proc))
        for (name, raw), ids in edits.items():
            self._copies.edit(ids, name, raw)

    def _refused(self, procs: Sequence[_Proc], why: str, reconnected: bool) -> Sequence[Accepted | Failure]:
        if limit := _NO_PROC.search(why):
            return self._fill(procs, int(limit[1]), _LIMITS[limit[2]])
        if "MAX_JOBS_SUBMITTED" in why:
            return self._fill(procs, 0, "MAX_JOBS_SUBMITTED")
        self._connection.check()
        name = self._connection.name
        if why.startswith("Failed to connect"):  # nothing was sent
            if not reconnected:
                return self._send(procs, reconnected=True)
            raise unreachable(f"Error connecting to schedd {name}: {why}")
        reason = f"Error submitting job to schedd {name}: {why}"
        if why.startswith("Failed to create new cluster"):  # no job's fault: our account is disabled, say
            raise FailedError(Severity.OUTAGE, Cause.REFUSED, reason)
        certain = "SCHEDD:" in why or why.startswith("Failed to create job ad")
        if not certain:  # perhaps only the reply was lost
            self._withdraw(one_of(TAG, (proc.tag for proc in procs)))
        severity = Severity.FINAL if certain else Severity.RETRY
        return self._find_culprit(procs, Failure(severity, Cause.REFUSED, reason))

    def _find_culprit(self, procs: Sequence[_Proc], failure: Failure) -> Sequence[Accepted | Failure]:
        half = len(procs) // 2
        return [*self._send(procs[:half]), *self._send(procs[half:])] if half else [failure]

    def _fill(self, procs: Sequence[_Proc], room: int, limit: str) -> Sequence[Accepted | Failure]:
        room = min(room, len(procs) - 1)
        taken = self._send(procs[:room]) if room else []
        if room and limit == "MAX_JOBS_PER_SUBMISSION":
            return [*taken, *self._send(procs[room:])]
        reason = f"Number of submitted jobs would exceed {limit} at schedd {self._connection.name}"
        return [*taken, *[Failure(Severity.BUSY, Cause.REFUSED, reason)] * (len(procs) - room)]

    def _stage(
        self, cluster: _Cluster, saved: dict[str, str | None], inputs: Inputs
    ) -> Sequence[Done | Failure]:
        ids = self._remote_ids(cluster)
        faults = _faults(cluster.procs, inputs)
        if not faults and ids == [saved.get(proc.tag) for proc in cluster.procs]:
            try:
                self._connection.schedd.spool(cluster.result)
                return [_staged(*pair, inputs) for pair in zip(ids, cluster.procs, strict=True)]
            except htcondor2.HTCondorException as error:
                faults = _faults(cluster.procs, Inputs()) or self._blame(cluster, words(error))
        self._withdraw(f"ClusterId == {cluster.result.cluster()}")
        innocent = self._send_again("another job of its batch could not be sent")
        return [faults.get(number, innocent) for number in range(len(ids))]

    def _blame(self, cluster: _Cluster, why: str) -> dict[int, Failure]:
        self._connection.check()
        reason = f"File stage-in failed: Error sending files to schedd {self._connection.name}: {why}"
        named = _FAILED_PROC.search(why)
        suspects = [int(named[1])] if named else range(len(cluster.procs))
        return dict.fromkeys(suspects, Failure(Severity.RETRY, Cause.INPUT, reason))

    def _send_again(self, why: str) -> Failure:
        return Failure(
            Severity.BUSY, Cause.INPUT, f"Input was not sent to schedd {self._connection.name}: {why}"
        )

    def _withdraw(self, constraint: str) -> None:
        with suppress(RefusedError):  # recovery removes whatever this leaves
            self._copies.act(htcondor2.JobAction.Remove, f"{constraint} && {UNSTAGED}", WITHDRAWN)

    def _remote_ids(self, cluster: _Cluster) -> list[str]:
        resource, number = self._connection.resource, cluster.result.cluster()
        return [address.remote_id(resource, (number, proc)) for proc in range(len(cluster.procs))]


def _faults(procs: Sequence[_Proc], inputs: Inputs) -> dict[int, Failure]:
    faults = {}
    for number, proc in enumerate(procs):
        try:
            inputs.check(proc.copy)
        except FailedError as error:
            faults[number] = error.failure
    return faults


def _staged(remote_id: str, proc: _Proc, inputs: Inputs) -> Done:
    attrs = {}
    if expiry := inputs.proxy_expiry(proc.copy):
        attrs["DelegatedProxyExpiration"] = str(delegation.expiry(proc.copy, expiry))
    return Done(attrs, idle(remote_id, proc.copy.integer("NumJobStarts")))
