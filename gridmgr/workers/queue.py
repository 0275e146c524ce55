"""The calls to the local schedd and the collector, made as the daemon's own user."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import classad2
import htcondor2

from gridmgr.model.ads import JobStatus, PackedAd, job_id, unquote
from gridmgr.model.calls import (
    Advertise,
    DropRemoved,
    Edit,
    EditQueue,
    ReadHistory,
    ReadSelection,
    ReleaseHeld,
    Reschedule,
    Selection,
)
from gridmgr.model.constraints import among
from gridmgr.model.failures import unreachable
from gridmgr.settings.snippet import is_stand_in
from gridmgr.workers.context import Context

_REFUSAL = "Unable to commit transaction:"


class _UnexplainedError(Exception):
    """An edit failed, and the schedd did not say why: it may have restarted, and lost earlier edits."""


@cache
def _location() -> Any:
    return htcondor2.Collector().locate(htcondor2.DaemonType.Schedd)


@contextmanager
def _schedd() -> Iterator[Any]:
    try:
        if _location() is None:
            raise htcondor2.HTCondorException("it is not running")
        yield htcondor2.Schedd(_location())
    except (htcondor2.HTCondorException, _UnexplainedError) as error:
        _location.cache_clear()
        raise unreachable(f"Cannot use the local schedd: {error}") from None


def edit_queue(call: EditQueue, context: Context) -> dict[str, str]:
    with _schedd() as schedd:
        try:
            return _Editor(schedd, careful=False).apply(call.edits)
        except _UnexplainedError:
            return _Editor(schedd, careful=True).apply(call.edits)


class _Editor:
    """A careful editor makes every edit durable, and takes a silent refusal by a live schedd as a refusal."""

    def __init__(self, schedd: Any, *, careful: bool) -> None:
        self._schedd = schedd
        self._careful = careful
        self._refused: dict[str, str] = {}
        self._unflushed: Edit | None = None

    def apply(self, edits: list[Edit]) -> dict[str, str]:
        for position, edit in enumerate(edits, 1):
            jobs = [job for job in edit.jobs if job not in self._refused] if self._refused else edit.jobs
            if not _parses(edit.raw):
                # The schedd would store it, and fail to read its own log at its next start.
                self._refused |= dict.fromkeys(jobs, f"the value of {edit.name} is not an expression")
            elif jobs and edit.name == "JobStatus":
                self._set_status(jobs, int(edit.raw))
            elif jobs:
                self._set(jobs, edit, durable=self._careful or position == len(edits))
        if self._unflushed:
            self._careful = True
            self._set(self._unflushed.jobs, self._unflushed, durable=True)
        return self._refused

    def _set(self, jobs: list[str], edit: Edit, *, durable: bool) -> None:
        flags = htcondor2.TransactionFlag.Default if durable else htcondor2.TransactionFlag.NonDurable
        try:
            self._schedd.edit(jobs, edit.name, edit.raw, flags)
        except htcondor2.HTCondorException as error:
            why = str(error).partition(_REFUSAL)[2].strip()
            if not why and not self._careful:
                raise _UnexplainedError(error) from None
            if not why:
                self._schedd.query("true", ["ProcId"], limit=1)
            if len(jobs) > 1:
                self._set(jobs[: len(jobs) // 2], edit, durable=durable)
                self._set(jobs[len(jobs) // 2 :], edit, durable=durable)
            elif why or not self._tries_again(jobs, edit):
                self._refused[jobs[0]] = f"the schedd refused {edit.name}: {why or 'it gave no reason'}"
        else:
            self._unflushed = None if durable else Edit(jobs, edit.name, edit.raw)

    def _tries_again(self, jobs: list[str], edit: Edit) -> bool:
        try:
            self._schedd.edit(jobs, edit.name, edit.raw)
        except htcondor2.HTCondorException:
            self._schedd.query("true", ["ProcId"], limit=1)
            return False
        return True

    def _set_status(self, jobs: list[str], status: int) -> None:
        """By constraint, since a write by id could undo a user's hold or removal."""
        final = {JobStatus.REMOVED, JobStatus.COMPLETED, status}
        if status != JobStatus.REMOVED:
            final.add(JobStatus.HELD)
        constraint = " && ".join(
            [among(map(job_id, jobs)), *(f"JobStatus != {int(other)}" for other in final)]
        )
        try:
            self._schedd.edit(constraint, "JobStatus", str(status))
        except htcondor2.HTCondorException as error:
            # No match raises the same error as a lost connection.
            if self._schedd.query(constraint, ["ProcId"], limit=1):
                raise _UnexplainedError(error) from None
        else:
            self._unflushed = None


def _parses(raw: str) -> bool:
    if "\n" in raw or "\r" in raw or "\0" in raw:
        return False
    if (raw.isascii() and raw.isdecimal()) or unquote(raw) is not None:
        return True
    try:
        classad2.ExprTree(raw)
    except classad2.ClassAdException:
        return "A" in _parse_old(raw)
    return True


def _parse_old(raw: str) -> Any:
    try:
        return classad2.parseOne(f"A = {raw}\n", classad2.ParserType.Old)
    except (classad2.ClassAdException, ValueError):
        return {}


def drop_removed(call: DropRemoved, context: Context) -> None:
    with _schedd() as schedd:
        if call.jobs:
            # An empty reason leaves RemoveReason as it is.
            schedd.act(htcondor2.JobAction.RemoveX, call.jobs, ("", 0))


def release_held(call: ReleaseHeld, context: Context) -> int:
    with _schedd() as schedd:
        reason = call.reason, 0  # the bindings drop one that has no code
        return int(schedd.act(htcondor2.JobAction.Release, call.jobs, reason)["TotalSuccess"])


def read_history(call: ReadHistory, context: Context) -> PackedAd | None:
    cluster, proc = job_id(call.job)
    with _schedd() as schedd:
        ads = schedd.history(f"ClusterId == {cluster} && ProcId == {proc}", [], match=1)
    return PackedAd("", ads[0].printOld().strip("\n") + "\n") if ads else None


def reschedule(call: Reschedule, context: Context) -> None:
    with _schedd() as schedd:
        schedd.reschedule()


def read_selection(call: ReadSelection, context: Context) -> Selection:
    with _schedd():
        knobs = htcondor2.RemoteParam(_location())
        values = (knobs.get(name, "") for name in ("GRIDMANAGER_SELECTION_EXPR", "GRIDMANAGER"))
        expression, program = ("" if value == "Not defined" else value for value in values)
    parses = _parses(f"string({' '.join(expression.splitlines())})")  # wrapped as the schedd wraps it
    return Selection(expression, program, garbled=is_stand_in(program) and not parses)


def advertise(call: Advertise, context: Context) -> None:
    try:
        address = _location()["MyAddress"] if _location() else ""
        for command, ads in (("UPDATE_GRID_AD", call.update), ("INVALIDATE_GRID_ADS", call.invalidate)):
            texts = ["".join(f"{name} = {raw}\n" for name, raw in ad.items()) for ad in ads]
            parsed = [classad2.parseOne(text, classad2.ParserType.Old) for text in texts]
            for ad in parsed:
                ad["ScheddIpAddr"] = address
            if parsed:
                htcondor2.Collector().advertise(parsed, command)
    except htcondor2.HTCondorException as error:
        raise unreachable(f"Cannot send Grid ads: {error}") from None
