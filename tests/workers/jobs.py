"""Job ads and knobs for tests that call the workers' handlers directly."""

from contextlib import contextmanager

import htcondor2

from gridmgr.model.ads import Ad, pack_all, quote
from gridmgr.model.calls import LogEntry, WriteLogs
from gridmgr.model.records import LogEvent, Record
from gridmgr.workers.userlog import write_logs


def packed(attributes):
    return pack_all([Ad.of({name: str(raw) for name, raw in attributes.items()})])[0]


def raw_attributes(classad):
    """A real ad's attributes, as the schedd stores them."""
    return dict(line.split(" = ", 1) for line in classad.printOld().split("\n") if line)


@contextmanager
def configured(knobs):
    before = {name: str(htcondor2.param.get(name, "")) for name in knobs}
    htcondor2.param.update({name: str(value) for name, value in knobs.items()})
    try:
        yield
    finally:
        htcondor2.param.update(before)


def entry(attributes, *events, recheck=False):
    """Each event is a number, or a number and a start."""
    pairs = [event if isinstance(event, tuple) else (event, 1) for event in events]
    return LogEntry(packed(attributes), tuple(Record(LogEvent(n), start) for n, start in pairs), recheck)


def write(*entries, event_log=False):
    return write_logs(WriteLogs(list(entries), event_log), None)


def read_events(path):
    """What HTCondor's own reader finds in a log."""
    with htcondor2.JobEventLog(str(path)) as log:
        return list(log.events(stop_after=0))


def mailbox(folder):
    """Knobs for a sendmail that keeps each letter as a file in `folder`."""
    program = folder / "sendmail"
    program.write_text(f"#!/bin/sh\ncat >{folder}/$$.part && mv {folder}/$$.part {folder}/$$.letter\n")
    program.chmod(0o755)
    folder.chmod(0o777)
    return {"SENDMAIL": program}


def letters(folder):
    """Those about jobs: a schedd also reports its starts."""
    return [text for path in folder.glob("*.letter") if "Condor Job" in (text := path.read_text())]


def numbers(path):
    return [int(event.type) for event in read_events(path)]


def logging_job(folder, proc=0, **attributes):
    """A job at its CE, whose user log is job.log in `folder`."""
    return {
        "ClusterId": 7,
        "ProcId": proc,
        "Owner": '"alice"',
        "Iwd": quote(str(folder)),
        "UserLog": '"job.log"',
        "GridResource": '"condor ce pool"',
        "GridJobId": f'"condor ce pool 1.{proc}"',
        "ExitBySignal": "false",
        "ExitCode": 0,
        **attributes,
    }
