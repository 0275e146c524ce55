"""Which logs get an event, in what form, and what a log that cannot be written costs."""

import fcntl
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmgr.model.ads import quote
from gridmgr.model.records import LogEvent
from gridmgr.workers.userlog import locks
from tests.workers.jobs import configured, entry, logging_job, numbers, read_events, write

EVERY_EVENT = [int(event) for event in LogEvent]
SYNTAXES = pytest.mark.parametrize("syntax", [0, 1, 2], ids=["text", "xml", "json"])
FORGERIES = ["...", "005 (007.000.000) 01/01 00:00:00 Job terminated.", "</c>", "}", "\\", "\\000", '"', "&"]
FORGERIES += ["/Expr(1)/", "\r", "\x85", "\u2028", "é", " ", "x" * 500, "$(HOME)", "%s"]
TEXTS = st.lists(st.sampled_from(FORGERIES) | st.text(max_size=4), max_size=6).map("".join)
VALUES = ["undefined", "error", "-1", "1e400", "0.5", "9" * 30, "true", '"x"', "{1}", "1 +", 'real("NaN")']
READ = ["ExitCode", "ExitBySignal", "ExitSignal", "RemoteUserCpu", "HoldReason", "HoldReasonCode"]
READ += ["GridJobId", "RequestCpus", "CpusUsage", "MemoryUsage", "DiskProvisioned", "ProvisionedResources"]


@SYNTAXES
@pytest.mark.parametrize("options", ["", "LEGACY", "iso_date utc,Sub_Second"])
def test_htcondor_reads_every_event_in_every_form(tmp_path, syntax, options):
    job = logging_job(tmp_path, UserLogUseXML=syntax, HoldReason='"why"', HoldReasonCode=3, ExitCode=4)
    with configured({"DEFAULT_USERLOG_FORMAT_OPTIONS": options}):
        assert write(entry(job, *EVERY_EVENT)) == [None]
    events = {int(event.type): event for event in read_events(tmp_path / "job.log")}
    assert list(events) == EVERY_EVENT
    assert {(event.cluster, event.proc) for event in events.values()} == {(7, 0)}
    assert events[27]["GridJobId"] == "condor ce pool 1.0"
    assert (events[12]["HoldReason"], events[12]["HoldReasonCode"]) == ("why", 3)
    assert (events[5]["TerminatedNormally"], events[5]["ReturnValue"]) == (True, 4)


@pytest.mark.parametrize(
    ("options", "stamp"),
    [
        ("", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"),
        ("legacy", r"\d\d/\d\d \d\d:\d\d:\d\d"),
        ("!ISO_DATE, UTC", r"\d\d/\d\d \d\d:\d\d:\d\dZ"),
        ("sub_second", r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}"),
    ],
)
def test_format_options_shape_the_time(tmp_path, options, stamp):
    with configured({"DEFAULT_USERLOG_FORMAT_OPTIONS": options}):
        write(entry(logging_job(tmp_path), 1))
    assert re.match(rf"001 \(007\.000\.000\) {stamp} Job executing", (tmp_path / "job.log").read_text())


def test_the_nodes_log_is_masked_text_without_information_events(tmp_path):
    nodes = {"DAGManNodesLog": '"nodes.log"', "DAGManNodesMask": '"0,1, 5,27"'}
    job = logging_job(tmp_path, UserLogUseXML="true", JobAdInformationAttrs='"Owner"', **nodes)
    write(entry(job, 27, 26, 25, 1, 5))
    assert numbers(tmp_path / "job.log") == [27, 28, 26, 28, 25, 28, 1, 28, 5, 28]
    assert numbers(tmp_path / "nodes.log") == [27, 1, 5]
    assert (tmp_path / "nodes.log").read_text().startswith("027 (")


def test_an_information_event_has_values_but_no_secret_and_no_other_jobs_id(tmp_path):
    asked = '"Twice, ClaimId TransferKey,Cluster,Absent"'
    extra = {"Twice": "ProcId * 2", "ClaimId": '"secret"', "TransferKey": '"secret"', "Cluster": 99}
    write(entry(logging_job(tmp_path, 3, JobAdInformationAttrs=asked, **extra), 1))
    information = read_events(tmp_path / "job.log")[1]
    assert (information["Twice"], information["TriggerEventTypeNumber"], information["Cluster"]) == (6, 1, 7)
    assert "secret" not in (tmp_path / "job.log").read_text()


@SYNTAXES
@settings(max_examples=60)
@given(text=TEXTS)
def test_no_text_can_forge_or_hide_an_event(tmp_path_factory, syntax, text):
    folder = tmp_path_factory.mktemp("log")
    texts = dict.fromkeys(("HoldReason", "RemoveReason", "GridResource", "GridJobId", "Note"), quote(text))
    job = logging_job(folder, UserLogUseXML=syntax, JobAdInformationAttrs='"Note"', **texts)
    for _ in range(2):
        assert write(entry(job, 27, 1, 12, 9, recheck=True)) == [None]
    assert numbers(folder / "job.log") == [27, 28, 1, 28, 12, 28, 9, 28]


@SYNTAXES
@pytest.mark.parametrize("text", ["C:\\new\\000", 'a "b" <c> & d', "é ✓ $(HOME) %s", "/Expr(1)/"])
def test_a_reason_is_read_back_unchanged(tmp_path, syntax, text):
    write(entry(logging_job(tmp_path, UserLogUseXML=syntax, HoldReason=quote(text)), 12))
    assert read_events(tmp_path / "job.log")[0]["HoldReason"] == text


@SYNTAXES
@settings(max_examples=40)
@given(odd=st.dictionaries(st.sampled_from(READ), st.sampled_from(VALUES)))
def test_attributes_of_any_type_still_give_readable_events(tmp_path_factory, syntax, odd):
    folder = tmp_path_factory.mktemp("log")
    job = logging_job(folder, UserLogUseXML=syntax, JobAdInformationAttrs=quote(",".join(READ)), **odd)
    assert write(entry(job, 27, 12, 5)) == [None]
    assert numbers(folder / "job.log") == [27, 28, 12, 28, 5, 28]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (os.mkfifo, "Not a regular file"),
        (os.mkdir, "Not a regular file"),
        (lambda path: path.symlink_to("/dev/zero"), "Not a regular file"),
        (lambda path: path.symlink_to(path), "Too many levels of symbolic links"),
    ],
    ids=["fifo", "folder", "device", "loop"],
)
def test_a_log_that_is_no_file_fails_alone(tmp_path, spoil, cause):
    spoil(tmp_path / "bad")
    bad = logging_job(tmp_path, 1, UserLog='"bad"', DAGManNodesLog='"nodes.log"')
    failure, success = write(entry(bad, 1), entry(logging_job(tmp_path), 1))
    assert (failure.reason, success) == (f"Cannot write the log {tmp_path}/bad: {cause}", None)
    assert numbers(tmp_path / "job.log") == numbers(tmp_path / "nodes.log") == [1]


def test_links_are_followed_and_missing_folders_are_made(tmp_path):
    (tmp_path / "job.log").symlink_to("real.log")
    assert write(entry(logging_job(tmp_path, DAGManNodesLog='"a/b/nodes.log"'), 1)) == [None]
    assert numbers(tmp_path / "real.log") == numbers(tmp_path / "a/b/nodes.log") == [1]


def test_the_null_device_is_no_log_and_no_failure(tmp_path):
    assert write(entry(logging_job(tmp_path, UserLog='"/dev/null"'), 1)) == [None]


def test_a_lock_that_is_never_freed_only_delays_the_event(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0.05)
    hog = f"import fcntl; f = open('job.log', 'w'); fcntl.lockf(f, {fcntl.LOCK_EX}); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hog], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with configured({"ENABLE_USERLOG_LOCKING": True, "CREATE_LOCKS_ON_LOCAL_DISK": False}):
            assert write(entry(logging_job(tmp_path), 1)) == [None]
        holder.communicate(b"\n")
    assert numbers(tmp_path / "job.log") == [1]
