"""For the same ad, the bytes are those that the stock gridmanager writes, but for the time."""

import re
from pathlib import Path

import pytest

from gridmgr.model.ads import quote
from gridmgr.model.records import LogEvent
from gridmgr.workers.userlog import locks
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until
from tests.workers.jobs import (
    configured,
    entry,
    letters,
    mailbox,
    numbers,
    raw_attributes,
    read_events,
    write,
)

SYNTAXES = {"text": 0, "xml": 1, "json": 2}
AWKWARD = "a <b> & \"c\" 'd' \\e é\t/"
COMMON = f"""
+LastRemoteStatusUpdate = 1
+Awkward = {quote(AWKWARD)}
+Fraction = 0.1 + 0.2
+Yes = ProcId == 0
+Listed = {{1}}
job_ad_information_attrs = Awkward, Fraction Yes,Listed,Absent,owner
dagman_log = nodes.log
+DAGManNodesMask = "0,1,4,5,9,12,27"
notification = error
email_attributes = Awkward, Yes
"""
GPUS = """
+ProvisionedResources = "Cpus Memory Disk GPUs"
+GPUsProvisioned = 2
+GPUsAverageUsage = 0.257
+GPUsMemoryUsage = 1234567890
+AssignedGPUs = "GPU-1,GPU-2"
+ActivationDuration = 7
"""
CASES = {
    "exits": ("#!/bin/sh\nexit 3\n", GPUS),
    "signalled": ("#!/bin/sh\nkill -9 $$\n", "batch_name = some"),
    "evicted": (SLEEPER, "+remote_requirements = NumJobStarts == 0"),
}
KNOBS = {
    "DEFAULT_USERLOG_FORMAT_OPTIONS": "utc, sub_second",
    "EVENT_LOG_JOB_AD_INFORMATION_ATTRS": "Owner",
    "MAIL_FROM": "condor@localhost",
    "CONDOR_ADMIN": "admin@localhost",
    "UID_DOMAIN": "localhost",
    "FULL_HOSTNAME": "localhost",
}
QUICKLY = {"GRIDMANAGER_RESOURCE_PROBE_INTERVAL": 1, "GRIDMANAGER_JOB_PROBE_INTERVAL_CONDOR": 1}


@pytest.fixture(scope="module")
def stock(lab):
    """Jobs that have been through every event, by case and syntax, and the folder of mail and event log."""
    folder = new_folder()
    config = KNOBS | QUICKLY | mailbox(folder) | {"EVENT_LOG": folder / "events"}
    with Site("tuned", config, ce_config="SHADOW_LAZY_QUEUE_UPDATE = false") as site:
        site.ce.stop_schedd()
        jobs = {
            (case, syntax): site.submit(f"{COMMON}{extra}\n+UserLogUseXML = {choice}", script=script)
            for case, (script, extra) in CASES.items()
            for syntax, choice in SYNTAXES.items()
        }

        def wait_for(chosen, *events):
            wait_until(lambda: all(set(events) <= set(numbers(job.folder / "job.log")) for job in chosen))

        wait_for(jobs.values(), 26, 29)
        site.ce.start_schedd()
        sleepers = [jobs["evicted", syntax] for syntax in SYNTAXES]
        wait_for(sleepers, 1)
        # One that is vacated before its start is counted would run again, between two of stock's polls.
        wait_until(lambda: all(job.remote_ad().get("NumJobStarts") for job in sleepers), "the starts count")
        site.ce.run("condor_vacate_job", "-fast", *(job.remote_id() for job in sleepers))
        wait_for(sleepers, 4)
        site.local.run("condor_hold", "-reason", AWKWARD, "-subcode", "7", *(job.id for job in sleepers))
        held = {job.id: job.wait_for(lambda ad: ad["Managed"] == "Schedd") for job in sleepers}
        for job in sleepers:
            job.remove("-reason", AWKWARD)
        ads = {job.id: raw_attributes(job.wait_until_gone()) for job in jobs.values()}
        for job in sleepers:
            ads[job.id] = raw_attributes(held[job.id]) | {"RemoveReason": ads[job.id]["RemoveReason"]}
        yield {key: (job, ads[job.id]) for key, job in jobs.items()}, folder


def timeless(text):
    stamps = r"(\d{4}-\d\d-\d\d|\d\d/\d\d)[ T]\d\d:\d\d:\d\d(\.\d{3})?"
    times_in_mail = r"(?<=at:)  .*|(?<=Real Time:).*|(?<=Run time:).*"
    return re.sub(f"{stamps}|{times_in_mail}", lambda found: re.sub(r"\w", "0", found[0]), text)


def the_managers(path, job, by_stock=False):
    """The job's events, each with its 028, less the schedd's."""
    log = path.read_text()
    if by_stock:  # it leaves out a fraction of zero
        log = re.sub(r"(EventTime\D+[\d:T-]{19})(?!\.)", r"\1.000", log)
    texts = re.findall(r".*?\n(?:\.\.\.|</c>|\})\n", log, re.DOTALL)
    pairs = zip(read_events(path), texts, strict=True)
    return [
        (int(event.type), timeless(text))
        for event, text in pairs
        if event.cluster == job.cluster and event.get("TriggerEventTypeNumber", event.type) in set(LogEvent)
    ]


def replay(job, ad, events, folder, **options):
    logs = {"UserLog": quote(f"{folder}/job.log"), "DAGManNodesLog": quote(f"{folder}/nodes.log")}
    with configured(KNOBS | mailbox(folder) | {"EVENT_LOG": folder / "events"}):
        assert write(entry(ad | logs, *(n for n, _ in events if n != 28)), **options) == [None]


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("case", CASES)
def test_the_user_log_and_the_nodes_log_read_as_stocks(stock, tmp_path, case, syntax):
    job, ad = stock[0][case, syntax]
    expected = the_managers(job.folder / "job.log", job, by_stock=True)
    assert {26, 25, 29, 30, 27, 28, *((1, 4, 12, 9) if case == "evicted" else (5,))} <= dict(expected).keys()
    replay(job, ad, expected, tmp_path)
    for name in ("job.log", "nodes.log"):
        ours, theirs = the_managers(tmp_path / name, job), the_managers(job.folder / name, job, by_stock=True)
        assert "".join(text for _, text in ours) == "".join(text for _, text in theirs)


@pytest.mark.parametrize("case", CASES)
def test_the_event_log_reads_as_stocks(stock, tmp_path, case):
    jobs, folder = stock
    job, ad = jobs[case, "xml"]
    expected = the_managers(folder / "events", job, by_stock=True)
    replay(job, ad, expected, tmp_path, event_log=True)
    assert the_managers(tmp_path / "events", job) == expected
    ours, theirs = ((f / "events").read_text().partition("...")[0] for f in (tmp_path, folder))
    assert len(ours) == len(theirs)
    assert re.sub(r"\d+", "0", ours).rstrip() == re.sub(r"\d+", "0", theirs).rstrip()


@pytest.mark.parametrize("case", ["exits", "signalled"])
def test_the_mail_reads_as_stocks(stock, tmp_path, case):
    jobs, folder = stock
    job, ad = jobs[case, "text"]
    (expected,) = (letter for letter in letters(folder) if f"Condor Job {job.id}\n" in letter)
    replay(job, ad, [(5, "")], tmp_path)
    (letter,) = letters(tmp_path)
    assert timeless(letter) == timeless(expected)


def test_a_recheck_knows_stocks_events(stock):
    for (case, _), (job, ad) in stock[0].items():
        before = job.read("job.log"), job.read("nodes.log")
        events = (27, 25, 30, 1, 4, 12, 9) if case == "evicted" else (27, 25, 30, 5)
        assert write(entry(ad, *events, recheck=True)) == [None]
        assert (job.read("job.log"), job.read("nodes.log")) == before


def test_the_schedd_waits_for_our_lock(make_pool):
    folder = new_folder("alice", {"é.log": ""})
    knobs = {"ENABLE_USERLOG_LOCKING": True, "LOCAL_DISK_LOCK_DIR": new_folder() / "locks"}
    knobs["LOCAL_DISK_LOCK_DIR"].parent.chmod(0o777)
    pool = make_pool("locking", knobs)
    (job,) = pool.submit(f"executable = /bin/true\nlog = {folder}/é.log\nqueue")
    wait_until(lambda: numbers(folder / "é.log") == [0])
    with configured(knobs), locks.lock_log(f"{folder}/é.log", -1):
        inode = locks.local_lock_path(f"{folder}/é.log").stat().st_ino
        removal = pool.spawn("condor_rm", job.id, group="tools", log="rm.out")
        wait_until(lambda: re.search(rf"-> POSIX .*:{inode} ", Path("/proc/locks").read_text()), "a waiter")
        assert numbers(folder / "é.log") == [0]
    wait_until(lambda: numbers(folder / "é.log") == [0, 9])
    assert removal.wait() == 0
