"""User logs, the event log and mail, as their readers see them."""

import os

import pytest

from tests.lab import processes
from tests.lab.job import COMPLETED, HELD, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import PATIENCE, wait_until
from tests.workers.jobs import letters, mailbox, numbers, read_events

LIFE = [0, 27, 1, 5]


@pytest.fixture(scope="module")
def outbox(lab):
    """The folder of the event log and of the mail."""
    return new_folder("condor")


@pytest.fixture(scope="module")
def logging_site(outbox):
    knobs = {"EVENT_LOG": outbox / "events", "EVENT_LOG_FORMAT_OPTIONS": "JSON"}
    knobs |= {"DEFAULT_USERLOG_FORMAT_OPTIONS": "UTC SUB_SECOND", "ENABLE_USERLOG_LOCKING": True}
    with Site(os.environ.get("LAB_MANAGER", "gridmgr"), knobs | mailbox(outbox)) as site:
        yield site


@pytest.fixture
def site(logging_site):
    yield logging_site
    logging_site.remove_all_jobs()


def in_event_log(outbox, job):
    events = read_events(outbox / "events")
    return [int(event.type) for event in events if (event.cluster, event.proc) == (job.cluster, job.proc)]


def finish(jobs, gate):
    for job in jobs:
        job.wait_for(RUNNING)
    gate.open()
    return [job.wait_until_gone() for job in jobs]


def test_condor_wait_and_the_bindings_read_every_form(site, gate, outbox):
    jobs = [
        site.submit(f"+UserLogUseXML = {form}", script=f"#!/bin/sh\n{gate.wait}\nexit 3") for form in range(3)
    ]
    command = ("condor_wait", "-wait", str(PATIENCE))
    waits = [site.local.spawn(*command, job.folder / "job.log", group="waits", log="waits") for job in jobs]
    finish(jobs, gate)
    assert [wait.wait() for wait in waits] == [0, 0, 0]
    for job, start in zip(jobs, ("000 (", "<c>", "{"), strict=True):
        events = read_events(job.folder / "job.log")
        assert job.read("job.log").startswith(start)
        assert [int(event.type) for event in events] == in_event_log(outbox, job) == LIFE
        assert (events[1]["GridJobId"], events[3]["ReturnValue"]) == (job.ad()["GridJobId"], 3)


def test_a_job_with_no_log_reaches_the_event_log_and_sends_its_mail(site, gate, outbox):
    job = site.submit("log =\nnotification = complete\nnotify_user = bob@localhost", script=gate.script)
    finish([job], gate)
    assert in_event_log(outbox, job) == LIFE
    (letter,) = wait_until(lambda: letters(outbox))
    assert f"Condor Job {job.id}\nTo: bob@localhost\n" in letter
    assert "exited normally with status 0" in letter


def test_a_hold_a_release_and_a_removal_are_each_logged_once(site, outbox):
    job = site.submit(script=SLEEPER)
    job.wait_for(RUNNING)
    job.hold()
    job.wait_for(lambda ad: ad["JobStatus"] == HELD and ad["Managed"] == "Schedd")
    job.release()
    job.wait_for(RUNNING)
    job.remove("-reason", "enough")
    job.wait_until_gone()
    job.wait_for_event(9)
    assert job.events() == in_event_log(outbox, job) == [0, 27, 1, 12, 13, 1, 9]
    assert read_events(job.folder / "job.log")[-1]["Reason"] == "enough (by user alice)"


def test_a_restart_between_two_polls_is_logged_as_an_eviction_and_a_start(site, gate):
    job = site.submit(script=gate.script)
    job.wait_for(RUNNING)
    wait_until(gate.starts, "the payload starts")
    with processes.suspended(site.processes()):
        site.ce.run("condor_vacate_job", "-fast", job.remote_id())
        wait_until(lambda: len(gate.starts()) == 2, "the CE starts it again")
    wait_until(lambda: job.events() == [0, 27, 1, 4, 1], lambda: f"both while it runs, but {job.events()}")
    finish([job], gate)
    assert job.events() == [0, 27, 1, 4, 1, 5]


def test_a_log_that_cannot_be_written_stalls_nobody_and_gives_no_rights(site, gate):
    precious = new_folder("condor", {"precious": "kept"}) / "precious"
    spoilers = (os.mkfifo, os.mkdir, lambda path: path.symlink_to(precious))
    spoiled = [site.submit(script=gate.script) for _ in spoilers]
    healthy = site.submit(script=gate.script)
    for job, spoil in zip(spoiled, spoilers, strict=True):
        job.wait_for(RUNNING)
        (job.folder / "job.log").unlink()
        spoil(job.folder / "job.log")
    assert [ad["JobStatus"] for ad in finish([*spoiled, healthy], gate)] == [COMPLETED] * 4
    assert numbers(healthy.folder / "job.log") == LIFE
    assert precious.read_text() == "kept"


def test_each_event_is_written_once_across_kills(site, outbox):
    jobs = site.submit_many(24)
    for number in (27, 1, 5):
        wait_until(lambda number=number: f"\n{number:03} (" in jobs[0].read("job.log"), interval=0.002)
        site.kill_gridmgr()
        site.start_gridmgr(wait=False)
    wait_until(lambda: not site.local.count(), lambda: [job.summary() for job in jobs])
    assert [job.events() for job in jobs] == [in_event_log(outbox, job) for job in jobs] == [LIFE] * 24
