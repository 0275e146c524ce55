"""Sort a call's records by the file that they go to, and write each file once."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

from gridmgr.model.ads import NOT_UTF8, Ad, words
from gridmgr.model.calls import LogEntry, WriteLogs
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.records import LogEvent, Record
from gridmgr.workers import knobs
from gridmgr.workers.context import Context
from gridmgr.workers.expressions import integer, string
from gridmgr.workers.userlog.event_log import EventLog
from gridmgr.workers.userlog.events import describe, information
from gridmgr.workers.userlog.files import append, mend, open_log, readable
from gridmgr.workers.userlog.formats import Format, Job, Syntax, parse_options
from gridmgr.workers.userlog.locks import lock_log
from gridmgr.workers.userlog.mail import send_mail, wants_mail
from gridmgr.workers.userlog.stories import extend, mark, read_stories, tells


class _Target(NamedTuple):
    path: str
    format: Format
    attributes: list[str]  # for event 028
    mask: set[int] | None = None


class _Piece(NamedTuple):
    """One record, ready for one file."""

    position: int  # of its entry in the call
    job: Job
    record: Record
    recheck: bool
    event: bytes
    information: bytes


def write_logs(call: WriteLogs, context: Context) -> list[Failure | None]:
    batch = _Batch(len(call.entries))
    if not call.event_log:
        batch.write_user_logs(call.entries)
    elif path := knobs.text("EVENT_LOG"):
        batch.write_event_log(call.entries, EventLog(path, time.time()))
    return batch.failures


class _Batch:
    def __init__(self, size: int) -> None:
        self.failures: list[Failure | None] = [None] * size
        self._files: dict[str, list[_Piece]] = defaultdict(list)
        self._unannounced: dict[int, Ad] = {}  # ended jobs that want mail, by position

    def write_user_logs(self, entries: list[LogEntry]) -> None:
        options = parse_options(knobs.text("DEFAULT_USERLOG_FORMAT_OPTIONS"), {"ISO_DATE"})
        now = time.time()
        formats = [Format(syntax, options, now) for syntax in (*Syntax, Syntax.JSON)]
        for position, entry in enumerate(entries):
            ad = entry.ad.unpack()
            for target in _targets(ad, formats):
                self._add(position, entry, ad, target)
            if any(record.event is LogEvent.TERMINATED for record in entry.records) and wants_mail(ad):
                self._unannounced[position] = ad
        self._write_files(knobs.flag("ENABLE_USERLOG_LOCKING"), knobs.flag("ENABLE_USERLOG_FSYNC"), None)
        if self._unannounced:
            problems = send_mail(list(self._unannounced.values()))
            for position, problem in zip(self._unannounced, problems, strict=True):
                if problem:
                    self._fail(position, f"Cannot send mail: {problem}")

    def write_event_log(self, entries: list[LogEntry], log: EventLog) -> None:
        target = _Target(log.path, log.format, words(knobs.text("EVENT_LOG_JOB_AD_INFORMATION_ATTRS")))
        for position, entry in enumerate(entries):
            self._add(position, entry, entry.ad.unpack(), target)
        self._write_files(knobs.flag("EVENT_LOG_LOCKING"), knobs.flag("EVENT_LOG_FSYNC"), log)

    def _add(self, position: int, entry: LogEntry, ad: Ad, target: _Target) -> None:
        if target.path == os.devnull:
            return
        if NOT_UTF8 in target.path:
            self._fail(position, f"Cannot write the log {target.path!r}: its name is not UTF-8")
            return
        job = ad.integer("ClusterId"), ad.integer("ProcId")
        form = target.format
        for record in entry.records:
            if target.mask is None or record.event in target.mask:
                event = describe(record.event, ad)
                extra = b""
                if target.attributes:
                    extra = form.render(information(event, job, ad, target.attributes, form), job)
                piece = _Piece(position, job, record, entry.recheck, form.render(event, job), extra)
                self._files[target.path].append(piece)

    def _write_files(self, locking: bool, fsync: bool, event_log: EventLog | None) -> None:
        for path, pieces in self._files.items():
            try:
                with open_log(path) as fd, lock_log(path, fd) if locking else nullcontext():
                    data = b"".join([p.event + p.information for p in self._lacking(fd, pieces, event_log)])
                    append(fd, data)
                    if fsync:
                        os.fdatasync(fd)
            except OSError as error:
                for piece in pieces:
                    self._fail(piece.position, f"Cannot write the log {path[:1024]}: {error.strerror}")
            if event_log:
                event_log.rotate_if_full()

    def _lacking(self, fd: int, pieces: list[_Piece], event_log: EventLog | None) -> list[_Piece]:
        if event_log:
            event_log.begin(fd)
        if not readable(fd):
            return pieces
        mend(fd)
        jobs = {piece.job for piece in pieces if piece.recheck}
        if not jobs:
            return pieces
        stories = read_stories(fd, jobs)
        if event_log:
            event_log.prepend_rotated(fd, stories)
        lacking = []
        for piece in pieces:
            if piece.job in jobs and (marked := mark(piece.event)):
                if piece.recheck and tells(stories[piece.job], piece.record, marked[1]):
                    if piece.record.event is LogEvent.TERMINATED:
                        self._unannounced.pop(piece.position, None)
                    continue
                stories[piece.job] = extend(stories[piece.job], marked[1])
            lacking.append(piece)
        return lacking

    def _fail(self, position: int, reason: str) -> None:
        self.failures[position] = self.failures[position] or Failure(Severity.RETRY, Cause.OUTPUT, reason)


def _targets(ad: Ad, formats: list[Format]) -> Iterator[_Target]:
    """`formats` has one for each value of UserLogUseXML."""
    choice = (integer(ad, "UserLogUseXML") or 0) & 3
    attributes = words(listing) if (listing := string(ad, "JobAdInformationAttrs")) else []
    if path := string(ad, "UserLog"):
        yield _Target(_in_iwd(ad, path), formats[choice], attributes)
    if path := string(ad, "DAGManNodesLog"):
        numbers = words(string(ad, "DAGManNodesMask"))
        if mask := {int(number) for number in numbers if number.isdecimal() and len(number) < 10}:
            yield _Target(_in_iwd(ad, path), formats[choice & ~Syntax.XML.value], [], mask)
        else:  # HTCondor knows DAGMan's log only by its mask
            yield _Target(_in_iwd(ad, path), formats[choice], attributes)


def _in_iwd(ad: Ad, path: str) -> str:
    return path if path.startswith("/") else os.path.join(string(ad, "Iwd"), path)
