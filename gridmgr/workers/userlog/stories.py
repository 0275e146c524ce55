"""What a log already says about each job, so that a record repeated after a crash is written once.

A job's story has one byte for each event that matters, from its last 000 on. After a 027 comes
a digest of the GridJobId, in printable characters, which no event's byte is.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2s

from gridmgr.model.records import LogEvent, Record
from gridmgr.workers.userlog.formats import Job

EVENT_END = re.compile(rb"\n(?:\.\.\.|</c>|\})\r?\n")
MAX_EVENT_BYTES = 4 << 20
MAX_INDEXED_JOBS = 200_000
_MAX_INDEXED_FILES = 64
_CHUNK = 1 << 20
_FINGERPRINT = 256

_SUBMITTED = 0
_RELEASED = 13
_MATTER = {_SUBMITTED, _RELEASED, *LogEvent}
_PARTNER = {
    LogEvent.HELD: _RELEASED,
    LogEvent.RESOURCE_DOWN: LogEvent.RESOURCE_UP,
    LogEvent.STATUS_UNKNOWN: LogEvent.STATUS_KNOWN,
}
_OPENER = {LogEvent.RESOURCE_UP: LogEvent.RESOURCE_DOWN, LogEvent.STATUS_KNOWN: LogEvent.STATUS_UNKNOWN}
# A text event without its last line was cut short, and another writer's event follows the cut.
_LAST_LINE: dict[int, bytes] = {
    LogEvent.EVICTED: b"Run Bytes Received By Job",
    LogEvent.TERMINATED: b"Total Bytes Received By Job",
    LogEvent.HELD: b" Subcode ",
}

_HEADER = re.compile(rb"^(\d{3}) \((\d{1,10})\.(\d{1,10})\.\d+\) ", re.MULTILINE)
_FIELD = re.compile(rb'\n(?:    <a n=|  )"(EventTypeNumber|Cluster|Proc)"(?:><i>|: )(\d{1,10})')
_GRID_JOB_ID = re.compile(rb'\n(?:    GridJobId: |    <a n="GridJobId">|  "GridJobId": )([^\r\n]*)')


def mark(event: bytes) -> tuple[Job, bytes] | None:
    """Whose event this is, and what it adds to the story."""
    if header := _HEADER.search(event):
        number, cluster, proc = map(int, header.groups())
        if _LAST_LINE.get(number, b"") not in event:
            return None
    else:
        fields = dict(_FIELD.findall(event))
        if len(fields) < 3:
            return None
        number, cluster, proc = (int(fields[name]) for name in (b"EventTypeNumber", b"Cluster", b"Proc"))
    if number not in _MATTER:
        return None
    added = bytes([number])
    if number == LogEvent.GRID_SUBMIT:
        found = _GRID_JOB_ID.search(event)
        added += blake2s(found[1].rstrip(b",") if found else b"", digest_size=6).hexdigest().encode()
    return (cluster, proc), added


def extend(story: bytes, later: bytes) -> bytes:
    return later if later.startswith(b"\0") else story + later


def tells(story: bytes, record: Record, added: bytes) -> bool:
    """Whether the story already has the record, which would add `added` to it."""
    event = record.event
    starts = story.count(LogEvent.EXECUTE)
    if event is LogEvent.EXECUTE:
        return starts >= max(1, record.start)
    if event is LogEvent.EVICTED:
        ended = story.rfind(LogEvent.EVICTED) > story.rfind(LogEvent.EXECUTE)
        return starts > record.start or ended
    if event in _PARTNER:
        return story.rfind(event) > story.rfind(_PARTNER[event])
    if event in _OPENER:
        return story.rfind(_OPENER[event]) <= story.rfind(event)
    return added in story


def read_stories(fd: int, jobs: set[Job]) -> dict[Job, bytes]:
    """The jobs' stories in one file. A later call reads only what has been appended."""
    status = os.fstat(fd)
    key = status.st_dev, status.st_ino
    index = _indexes.pop(key, None)
    if index is None or _fingerprint(fd, index.offset) != index.fingerprint:
        index = _Index()
    index.catch_up(fd, status.st_size)
    _indexes[key] = index
    while len(_indexes) > _MAX_INDEXED_FILES or (
        sum(len(other.stories) for other in _indexes.values()) > MAX_INDEXED_JOBS
    ):
        del _indexes[next(iter(_indexes))]
    stories = {job: index.stories.get(_packed(job), b"") for job in jobs}
    if forgotten := {job for job in jobs if _packed(job) < index.floor}:
        for _, events in _events(fd, 0, index.offset):
            for job, added in filter(None, map(mark, events)):
                if job in forgotten:
                    stories[job] = extend(stories[job], added)
    return stories


def count_events(fd: int) -> int:
    return sum(len(events) for _, events in _events(fd, 0, os.fstat(fd).st_size))


@dataclass(slots=True)
class _Index:
    stories: dict[int, bytes] = field(default_factory=dict)
    floor: int = 0  # older jobs were dropped, to bound memory
    offset: int = 0
    fingerprint: bytes = b""  # the bytes before the offset: a file that was replaced has others

    def catch_up(self, fd: int, size: int) -> None:
        for offset, events in _events(fd, self.offset, size):
            for job, added in filter(None, map(mark, events)):
                if (key := _packed(job)) >= self.floor:
                    self.stories[key] = extend(self.stories.get(key, b""), added)
            if len(self.stories) > MAX_INDEXED_JOBS:
                self.floor = sorted(self.stories)[-(MAX_INDEXED_JOBS * 3 // 4)]
                self.stories = {key: story for key, story in self.stories.items() if key >= self.floor}
            self.offset = offset
        self.fingerprint = _fingerprint(fd, self.offset)


_indexes: dict[tuple[int, int], _Index] = {}


def _packed(job: Job) -> int:
    return job[0] << 34 | job[1]


def _fingerprint(fd: int, offset: int) -> bytes:
    return os.pread(fd, min(offset, _FINGERPRINT), max(0, offset - _FINGERPRINT))


def _events(fd: int, offset: int, end: int) -> Iterator[tuple[int, list[bytes]]]:
    """Runs of whole events, each with the offset where the next event begins."""
    rest = b""
    while chunk := os.pread(fd, max(0, min(_CHUNK, end - offset)), offset):
        offset += len(chunk)
        *events, rest = EVENT_END.split(rest + chunk)
        if len(rest) > MAX_EVENT_BYTES:
            rest = rest[-_CHUNK:]
        yield offset - len(rest), events
