"""The global event log, which the schedd and others rotate too. Each file begins with a header event."""

import os
import re
import time
from contextlib import suppress
from itertools import pairwise

from gridmgr.workers import knobs
from gridmgr.workers.userlog.events import generic
from gridmgr.workers.userlog.files import append, open_log, overwrite
from gridmgr.workers.userlog.formats import Format, Job, Syntax, parse_options
from gridmgr.workers.userlog.locks import lock_file
from gridmgr.workers.userlog.stories import count_events, extend, read_stories

_NO_JOB = (-1, -1)
_INFO_WIDTH = 256  # padded, so that the figures can grow in place
_HEADER = re.compile(
    rb"Global JobLog: ctime=\d+ id=\S+ sequence=(?P<sequence>\d+) "
    rb"(?P<figures>size=\d+ events=(?P<events>\d+))"
    rb"(?P<rest> offset=(?P<offset>\d+) event_off=(?P<event_off>\d+) .*?(?:>|&gt;)) +"
)


class EventLog:
    def __init__(self, path: str, now: float) -> None:
        self.path = path
        options = parse_options(knobs.text("EVENT_LOG_FORMAT_OPTIONS"), set())
        syntax = Syntax.JSON if "JSON" in options else Syntax.XML if "XML" in options else Syntax.TEXT
        self.format = Format(Syntax.XML if knobs.flag("EVENT_LOG_USE_XML") else syntax, options, now)
        self._max_size = knobs.number("EVENT_LOG_MAX_SIZE", -1)
        if self._max_size < 0:
            self._max_size = knobs.number("MAX_EVENT_LOG", 1_000_000)
        self._rotations = knobs.number("EVENT_LOG_MAX_ROTATIONS", 1) if self._max_size else 0

    def begin(self, fd: int, sequence: int = 1, offset: int = 0, event_off: int = 0) -> None:
        """Give an empty file its header."""
        if os.fstat(fd).st_size:
            return
        moment = "{}.{}".format(*divmod(time.time_ns() // 1000, 10**6))
        info = (
            f"Global JobLog: ctime={int(time.time())}"
            f" id={os.getuid()}.{os.getpid()}.{moment}.{sequence}.{moment}"
            f" sequence={sequence} size=0 events=0 offset={offset} event_off={event_off}"
            f" max_rotation={self._rotations} creator_name=<>"
        )
        append(fd, self.format.render(generic(info.ljust(_INFO_WIDTH)), _NO_JOB))

    def rotate_if_full(self) -> None:
        if not self._full():
            return
        # Better a long file than lost events, should the rotation fail.
        with (
            suppress(OSError),
            lock_file(knobs.text("EVENT_LOG_ROTATION_LOCK") or f"{self.path}.lock") as held,
        ):
            if held and self._full():
                self._rotate()

    def prepend_rotated(self, current: int, stories: dict[Job, bytes]) -> None:
        """Complete the stories that began before the file `current` did."""
        seen = {os.fstat(current).st_ino}
        for path in self._rotated():  # newest first: a rotation meanwhile shows a file twice, and hides none
            unfinished = {job for job, story in stories.items() if not story.startswith(b"\0")}
            if not unfinished:
                break
            with suppress(FileNotFoundError), open_log(path, os.O_RDONLY) as fd:
                if (inode := os.fstat(fd).st_ino) not in seen:
                    seen.add(inode)
                    for job, earlier in read_stories(fd, unfinished).items():
                        stories[job] = extend(earlier, stories[job])

    def _full(self) -> bool:
        with suppress(OSError):
            return self._rotations > 0 and os.path.getsize(self.path) > self._max_size
        return False

    def _rotated(self) -> list[str]:
        if self._rotations == 1:
            return [f"{self.path}.old"]
        return [f"{self.path}.{age}" for age in range(1, self._rotations + 1)]

    def _rotate(self) -> None:
        with open_log(self.path) as fd:
            successor = _close_header(fd)
        names = [self.path, *self._rotated()]
        for newer, older in reversed(list(pairwise(names))):
            with suppress(FileNotFoundError):
                os.rename(newer, older)
        with open_log(self.path) as fd:
            self.begin(fd, *successor)


def _close_header(fd: int) -> tuple[int, int, int]:
    """Record the file's final figures. Returns the next file's sequence number, offset and event offset."""
    size = os.fstat(fd).st_size
    header = _HEADER.search(os.pread(fd, 1024, 0))
    if header is None:
        return 1, size, 0
    events = count_events(fd) - 1 if knobs.flag("EVENT_LOG_COUNT_EVENTS") else int(header["events"])
    room = header.end() - header.start("figures")
    figures = b"size=%d events=%d%s" % (size, events, header["rest"])
    if len(figures) <= room:
        overwrite(fd, header.start("figures"), figures.ljust(room))
    return int(header["sequence"]) + 1, int(header["offset"]) + size, int(header["event_off"]) + events
