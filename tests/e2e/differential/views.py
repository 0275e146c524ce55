"""What a caller can see of a job, as flat tables in which two runs of the same job look the same."""

import hashlib
import re
from fnmatch import fnmatchcase
from pathlib import Path

from tests.workers.jobs import raw_attributes

DOCS = Path(__file__).parents[3] / "docs/compatibility.md"
# These differ from run to run, so only their presence counts.
MEASURED = re.compile(
    r"(Last)?RemoteWallClockTime|Remote(User|Sys)Cpu|Bytes(Sent|Recvd)|Disk(Usage|Provisioned)|ImageSize"
)
# These are there only if a starter or the negotiator got round to them in time.
SAMPLED = re.compile(r"CpusUsage|MemoryUsage|ResidentSetSize|ProportionalSetSizeKb|ScratchDirFileCount")
INCIDENTAL = re.compile(r"\w+_RAW|LastRejMatch\w+|AutoCluster\w+")
NOISE = {
    r"slurm/\d+/\d+": "slurm/<date>/<number>",
    r"127\.0\.0\.1_\d+": "127.0.0.1_<port>",
    r"_\d{10}": "_<time>",
    r"\b[0-9a-f]{12}\b": "<arc id>",
    r"\b\d{10}\b": "<time>",
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?": "<time>",
    r"/lab/([a-z]+)-\w{8}": r"<\1>",
    r"(localhost|127\.0\.0\.1):\d+": r"\1:<port>",
    r"<127\.0\.0\.1:[^ ]*>": "<address>",
    r"<ce>/spool/\d+/\d+/cluster\d+\.proc\d+\.subproc0": "<ce spool>",
    r"(condor ce@localhost \S+) \d+\.\d+": r"\1 <copy>",
}
# In events: times, what the table says was used or depends on it, and the same in event 028.
FIGURES = {
    r"Usr \d \S+ Sys \d [\d:]+": "<cpu>",
    r"^(\t +Cpus +:).{9}": r"\1",
    r"^(\t +(Disk|Memory) \S+ +:).*": r"\1",
    rf"^({SAMPLED.pattern}) = .*\n": "",
    r"^(Disk|DiskUsage|RequestDisk|RequestMemory) = .*": r"\1",
}


def steady(text):
    for pattern, replacement in NOISE.items():
        text = re.sub(pattern, replacement, text)
    return text


def ad_view(ad):
    """An attribute that is `undefined` evaluates as an absent one does."""
    return {
        name.lower(): "<measured>" if MEASURED.fullmatch(name) else steady(raw)
        for name, raw in raw_attributes(ad).items()
        if raw != "undefined" and not SAMPLED.fullmatch(name) and not INCIDENTAL.fullmatch(name)
    }


def copied_view(local, remote):
    """The measurements in which the job's ad departs from its copy's."""
    names = (name for name in remote if MEASURED.fullmatch(name) or SAMPLED.fullmatch(name))
    pairs = {name.lower(): (local.eval(name) if name in local else None, remote.eval(name)) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def folder_view(folder):
    def content(path):
        data = path.read_bytes()
        if path.name in ("proxy", "token"):  # a delegated proxy is new each time
            return f"{data.count(b'BEGIN CERTIFICATE')} certificates"
        text = steady(data.decode())
        return text if len(text) < 1000 else hashlib.sha256(text.encode()).hexdigest()

    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "job.log")
    return {
        str(path.relative_to(folder)): f"{path.stat().st_mode & 0o777:o} {content(path)}" for path in files
    }


def log_view(job, by_stock):
    """The order of the events, the words of each kind, and the rows of the table in 005."""
    view = {"order": []}
    for event in job.read("job.log").split("...\n"):
        # Now and then both the stock gridmanager and the schedd log a removal.
        repeated = by_stock and event.startswith("009") and "009" in view
        if re.match(rf"\d+ \(0*{job.cluster}\.0*{job.proc}\.", event) and not repeated:
            view["order"].append(int(event[:3]))
            for pattern, replacement in FIGURES.items():
                event = re.sub(pattern, replacement, event, flags=re.MULTILINE)
            text, title, table = steady(event).partition("\tPartitionable Resources")
            view[event[:3]] = view.get(event[:3], "") + text
            for row in (title + table).splitlines():
                label, _, cells = row.partition(":")
                view[label.strip().lower()] = cells
    return view


def permitted(kind):
    """The (place, name pattern) pairs that the table in the docs allows for a grid type."""
    table = DOCS.read_text().partition("## Differences from stock")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:] for line in table.splitlines() if line.startswith("| ")][1:]
    return [
        (place.strip(), name.lower())
        for kinds, places, names, *_ in rows
        if kinds.strip() == "all" or kind in kinds
        for place in places.split(",")
        for name in re.findall(r"`([^`]+)`", names)
    ]


def differences(kind, stock, ours):
    """Each argument has a view for each (job, place). Equal differences share a line."""
    allowed = permitted(kind)
    assert stock.keys() == ours.keys()
    found = {}
    for (job, place), theirs in stock.items():
        mine = ours[job, place]
        for name in theirs.keys() | mine.keys():
            excused = any(place.startswith(where) and fnmatchcase(name, what) for where, what in allowed)
            if theirs.get(name) != mine.get(name) and not excused:
                line = f"{place}: {name}: stock has {theirs.get(name)!r}, gridmgr {mine.get(name)!r}"
                found.setdefault(line, []).append(job)
    return sorted(f"{line}, in {jobs[0]} and {len(jobs) - 1} more" for line, jobs in found.items())
