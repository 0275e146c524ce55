import os
import socket

import pytest

from gridmgr.model.ads import quote
from gridmgr.model.failures import Cause, Severity
from gridmgr.model.remote import Accepted, Done, Phase
from tests.backends.condor.client import Client, handles, job, runnable, saved, short_id, tagged
from tests.backends.jobs import folder_of
from tests.failures import outage_of
from tests.lab.pool import new_folder


def test_jobs_that_differ_in_everything_share_a_cluster_in_order(alice):
    jobs = alice.forward(
        [
            runnable(
                f"echo {number}; cat - in{number} d/e/f g",
                {"TransferInput": quote(f"in{number}, d,top/"), "In": '"stdin"'},
                files={"stdin": "s", f"in{number}": "i", "d/e/f": "f", "top/g": "g"},
            )
            for number in range(3)
        ]
    )
    cluster = short_id(jobs[0]).partition(".")[0]
    assert list(map(short_id, jobs)) == [f"{cluster}.{proc}" for proc in range(3)]
    alice.wait_for(jobs)
    assert alice.stage_out(jobs) == [Done()] * 3
    assert [(folder_of(job) / "out").read_text() for job in jobs] == [f"{n}\nsifg" for n in range(3)]


def test_file_names_may_have_spaces_and_dollars(alice):
    files = {"my data/a $(b)": "1", "top/c d": "2", "my $(job).sh": "#!/bin/sh\ncat 'a $(b)' 'c d'"}
    jobs = alice.forward(
        [runnable("", {"TransferInput": '"my data/a $(b), top/"', "Cmd": '"my $(job).sh"'}, files=files)]
    )
    alice.wait_for(jobs)
    assert alice.stage_out(jobs) == [Done()]
    assert (folder_of(jobs[0]) / "out").read_text() == "12"


def test_a_file_that_cannot_be_sent_fails_its_job_alone(alice):
    place = new_folder("alice", {"job.sh": "", "d/fine": "", "odd/a,b": ""})
    os.mkfifo(place / "pipe")
    os.mkfifo(place / "d/pipe")
    (place / "link").symlink_to("odd")
    secret = new_folder("bob", {"secret": "x"}) / "secret"
    bad = {
        name: {"TransferInput": quote(name)} for name in ("gone", "pipe", "d", "link", "odd/", str(secret))
    }
    bad |= {"no.sh": {"Cmd": '"no.sh"'}, "no.in": {"In": '"no.in"'}, "job.sh": {"x509userproxy": '"job.sh"'}}
    jobs = [job(attrs, folder=place) for attrs in ({}, *bad.values(), {})]
    results = alice.submit(jobs)
    for name, failure in zip(bad, results[1:-1], strict=True):
        assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.INPUT)
        assert str(place / name) in failure.reason
    assert [result.status.phase for result in alice.stage_in(saved(jobs, results))] == [Phase.IDLE] * 2


@pytest.mark.parametrize(
    ("name", "raw", "words"),
    [("Rude", "true", "no rude jobs"), ("Odd", "1 +", "Odd")],
)
def test_only_the_job_that_the_ce_refuses_fails(ce, alice, name, raw, words):
    jobs = [job({"Rude": "false", "Odd": "1"} | ({name: raw} if number == 3 else {})) for number in range(6)]
    results = alice.submit(jobs)
    refused = results.pop(3)
    assert all(isinstance(result, Accepted) for result in results)
    assert refused.severity is Severity.FINAL and words in refused.reason
    assert [ce.count(tagged(job)) for job in jobs] == [1, 1, 1, 0, 1, 1]


@pytest.mark.parametrize("mishap", ["file deleted", "left out", "removed at the CE"])
def test_the_others_of_a_spoiled_batch_are_proved_never_to_have_started(ce, alice, mishap):
    jobs = alice.accepted([job() for _ in range(3)])
    if mishap == "file deleted":
        (folder_of(jobs[1]) / "job.sh").unlink()
    elif mishap == "removed at the CE":
        ce.run("condor_rm", short_id(jobs[1]))
    results = alice.stage_in(jobs[::2] if mishap == "left out" else jobs)
    assert Severity.FINAL not in (results[0].severity, results[-1].severity)
    if mishap == "file deleted":
        assert results[1].severity is Severity.FINAL and "job.sh" in results[1].reason
    assert [missing.never_started for missing in alice.recover(handles(jobs))] == [True] * 3


def test_a_full_ce_takes_what_it_can_and_is_busy_for_the_rest(make_pool):
    ce = make_pool("full", {"MAX_JOBS_PER_SUBMISSION": 2, "MAX_JOBS_PER_OWNER": 5, "MAX_JOBS_SUBMITTED": 8})
    for user, room, limit in (("alice", 5, "PER_OWNER"), ("alice", 0, "PER_OWNER"), ("bob", 3, "SUBMITTED")):
        with Client(ce, user) as client:
            jobs = [job(user=user) for _ in range(7)]
            results = client.submit(jobs)
            assert len(client.stage_in(saved(jobs, results))) == room
            assert all(late.severity is Severity.BUSY and limit in late.reason for late in results[room:])
    with Client(ce, "vo01") as client:
        assert client.submit([job(user="vo01")])[0].severity is Severity.BUSY


def test_a_ce_is_an_outage_while_it_is_down_or_refuses_us_and_is_found_again(make_pool):
    ce = make_pool("fickle", {"DENY_WRITE": "bob@*"})
    with Client(ce, "bob") as bob:
        refusal = outage_of(bob.submit, [job(user="bob")])
        assert refusal.cause is Cause.CREDENTIAL_REFUSED and "bob@" in refusal.reason
    with Client(ce, resource=f"condor nobody@localhost {ce.address}") as lost:
        assert outage_of(lost.ping).reason.startswith("Error locating schedd nobody@localhost")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with Client(ce, resource=f"condor a 127.0.0.1:{closed.getsockname()[1]}") as lost:
            assert outage_of(lost.ping).cause is Cause.UNREACHABLE
    with Client(ce) as alice:
        jobs = alice.forward([job()])
        alice.wait_for(jobs, Phase.IDLE)
        ce.restart_schedd()
        alice.forward([job()])
        ce.stop_schedd()
        assert outage_of(alice.submit, [job()]).cause is Cause.UNREACHABLE
        assert outage_of(alice.poll, handles(jobs)).cause is Cause.UNREACHABLE
        ce.start_schedd()
        assert alice.poll(handles(jobs))[0].phase is Phase.IDLE
