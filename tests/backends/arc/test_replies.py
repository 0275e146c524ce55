"""Replies that the lab's CE does not give: those of other versions of ARC, and broken or lost ones."""

import gc
import itertools
import json
import threading
from contextlib import closing

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmgr.backends.arc import adl, connection
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Accepted, Done, Missing, Phase
from tests.backends.arc.jobs import open_backend
from tests.backends.arc.mock_ce import HANG_UP, Reply, as_json, for_each, item, record
from tests.failures import failure_of
from tests.lab.pki import Authority, write_secret
from tests.lab.waiting import wait_until


@pytest.fixture
def status_of(mock, client, mock_job):
    """Polls one job, as a caller does that remembers the last status."""
    handle = mock_job("j1").handle

    def poll(state, info=None, **files):
        nonlocal handle
        mock.on("action=status", for_each(state=state))
        mock.on("action=info", info or record(state))
        for name, text in files.items():
            mock.on(f"diagnose/{name}$", Reply(text.encode()))
        (status,) = client.recover([handle])
        handle = replace(handle, digest=status.digest)
        return status

    return poll


PROVISIONAL = for_each(info_document={"ComputingActivity": {"State": "arcrest:RUNNING"}})


@pytest.mark.parametrize("wrap", [lambda one: {"job": one}, lambda one: {"job": [one]}, lambda one: [one]])
def test_a_reply_about_one_job_may_be_an_object_or_a_list(mock, client, mock_job, wrap):
    mock.on("action=new", as_json(wrap(item("j1", 201))))
    mock.on("action=status", as_json(wrap(item("j1", state="QUEUING"))))
    assert client.submit([mock_job()]) == [Accepted(f"{mock.resource} j1")]
    assert client.poll([mock_job("j1").handle])[0].word == "QUEUING"


def test_an_empty_reply_stands_for_an_empty_list(mock, client, mock_job):
    mock.on("jobs", Reply())
    client.ping()
    assert client.cancel([mock_job().handle]) == [Done()]


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b"<html>"),
        as_json({"job": [item("j1", 201)]}),
        as_json({"job": [item("j1", 201), item("j1", 201)]}),
        as_json({"job": [item("j1", 201), item("", 201)]}),
        as_json({"job": [item("j1", 201), item("../delegations", 201)]}),
        Reply(b"[" * 100_000),
    ],
)
def test_a_bad_reply_to_a_submit_fails_only_that_call(mock, client, mock_job, reply):
    mock.on("action=new", reply)
    assert failure_of(lambda: client.submit([mock_job(), mock_job()])).severity is Severity.RETRY
    mock.on("action=new", as_json({"job": item("j2", 201)}))
    assert client.submit([mock_job()]) == [Accepted(f"{mock.resource} j2")]


def test_a_submit_whose_reply_is_lost_is_not_repeated_and_its_copy_is_found(mock, client, mock_job):
    job = mock_job()
    mock.on("action=new", HANG_UP)
    assert failure_of(lambda: client.submit([job])).severity is Severity.OUTAGE
    (sent,) = mock.seen("action=new")
    mock.on("GET jobs.state=", as_json({"job": [{"id": "lost"}, {"id": "other"}]}))
    mock.on("action=info", PROVISIONAL)
    mock.on("lost/diagnose/description", Reply(sent.body))
    mock.on("other/diagnose/description", Reply(adl.describe(mock_job())))
    mock.on("action=(kill|clean)", for_each(202))
    assert client.cancel([job.handle]) == [Done()]
    assert [request.ids for request in mock.seen("action=(kill|clean)")] == [["lost"], ["lost"]]
    assert client.cancel([mock_job().handle]) == [Done()]
    assert len(mock.seen("action=info|diagnose")) == 3


@pytest.mark.parametrize(
    ("reply", "severity"),
    [
        (Reply(code=500, reason="No more jobs allowed"), Severity.BUSY),
        (as_json([item("", 500, reason="New job submission is not allowed")]), Severity.BUSY),
        (as_json([item("", 500, reason="Failed to create session directory")]), Severity.BUSY),
        (as_json([item("", 500, reason="Failed to find valid session directory")]), Severity.BUSY),
        (as_json([item("", 500, reason="Failed to store job description")]), Severity.BUSY),
        (as_json([item("", 500, reason="Failed to create grami file")]), Severity.RETRY),
        (as_json([item("", 500, reason="Failed to pass external plugin: timeout")]), Severity.RETRY),
        (as_json([item("", 500, reason="")]), Severity.RETRY),
        (as_json([item("", 500, reason="Requested queue No more jobs allowed")]), Severity.FINAL),
        (Reply(code=500, reason="Missing payload"), Severity.RETRY),
        (as_json([item("", 500, reason="Job description is too big")]), Severity.FINAL),
    ],
)
def test_a_refusal_is_as_final_as_its_words(mock, client, mock_job, reply, severity):
    mock.on("action=new", reply)
    (failure,) = client.submit([mock_job()])
    assert failure.severity is severity
    assert (json.loads(reply.body)[0]["reason"] if reply.body else reply.reason) in failure.reason


@pytest.mark.parametrize(
    "reply",
    [
        *(Reply(code=code) for code in (404, 429, 500, 503)),
        Reply(b"not JSON"),
        Reply(itertools.repeat(b" " * 2**20)),
        Reply([b"{"], headers=[("Content-Length", 100)]),
        HANG_UP,
    ],
)
def test_a_bad_endless_or_lost_reply_to_a_poll_holds_nothing(mock, client, mock_job, reply):
    mock.on("action=status", reply)
    assert failure_of(lambda: client.poll([mock_job("j1").handle])).severity is Severity.OUTAGE


def test_a_reply_that_trickles_has_a_deadline(mock, client, monkeypatch):
    over = threading.Event()
    mock.on("action=status", Reply(b" " for _ in iter(lambda: over.wait(0.01), True)))
    monkeypatch.setattr(connection, "CALL_SECONDS", 0.2)
    assert failure_of(client.ping) == Failure(Severity.OUTAGE, Cause.UNREACHABLE, "ARC_PING timed out")
    over.set()


def test_a_job_is_missing_only_if_the_ce_says_so_twice(mock, client, mock_job):
    first = [item("gone", 404), item("flaky", 404), item("stranger", state="RUNNING")]
    replies = iter([first, [item("gone", 404), item("flaky", state="QUEUING")]])
    mock.on("action=status", lambda _: as_json(next(replies)))
    gone, flaky, left_out = client.poll([mock_job(name).handle for name in ("gone", "flaky", "left-out")])
    assert (type(gone), gone.never_started) == (Missing, False)
    assert flaky.phase is Phase.IDLE
    assert left_out.severity is Severity.RETRY


def test_many_jobs_are_polled_in_few_requests_on_one_connection(mock, client, mock_job):
    handle = mock_job().handle
    handles = [replace(handle, remote_id=f"{mock.resource} {number:0128}") for number in range(2500)]
    assert [status.remote_id for status in client.poll(handles)] == [each.remote_id for each in handles]
    client.ping()
    assert (len(mock.requests), mock.connections) == (4, 1)
    assert max(len(request.body) for request in mock.requests) < 2**20  # ARC ignores the rest


def test_memory_and_descriptors_stay_flat_through_many_requests_and_failures(mock, client, mock_job):
    job = mock_job("j1")
    mock.on("session/", Reply(b"text"))
    mock.on("action=clean", HANG_UP)

    def work():
        for _ in range(20):
            assert (client.stage_out([job]), client.poll([job.handle])[0].word) == ([Done()], "QUEUING")
            failure_of(lambda: client.clean([job.handle]))
        mock.requests.clear()

    def footprint():
        gc.collect()
        return len(gc.get_objects()), psutil.Process().num_fds()

    work()
    objects, descriptors = footprint()
    work()
    # The mock's threads end in their own time. A request makes hundreds of objects.
    wait_until(lambda: footprint()[0] < objects + 200, lambda: f"{objects} objects, but {footprint()}")
    wait_until(lambda: footprint()[1] <= descriptors, lambda: f"{descriptors} descriptors, but {footprint()}")


def test_run_times_are_in_seconds(status_of):
    info = record("FINISHED", ExitCode="0", UsedTotalWallTime="120", UsedTotalCPUTime="90")
    attrs = status_of("FINISHED", info).attrs
    assert (attrs["RemoteWallClockTime"], attrs["RemoteUserCpu"]) == ("120", "90")


@pytest.mark.parametrize(
    ("state", "fields", "reason"),
    [
        ("FAILED", {"Error": "LRMS error: (-1) Node fail"}, "ARC job failed: LRMS error: (-1) Node fail"),
        ("FAILED", {"ExitCode": "0", "Error": ["Upload", "denied"]}, "ARC job failed: Upload; denied"),
        ("KILLED", {"ExitCode": "143", "Error": "Job is canceled"}, "ARC job failed: Job is canceled"),
        ("FAILED", {}, "ARC job failed for unknown reason"),
        ("WIPED", {"ExitCode": "0"}, "ARC job failed: the CE has deleted its files"),
    ],
)
def test_a_job_that_the_ce_ended_fails_at_once_with_its_words(status_of, state, fields, reason):
    status = status_of(state, record(state, **fields))
    assert status.phase is Phase.FAILED
    assert status.reason.startswith(reason)


@pytest.mark.parametrize("info", [record("RUNNING"), PROVISIONAL, Reply(b'{"job":{"reason":"a "b" c"}}')])
def test_a_stale_or_broken_record_does_not_delay_the_end(status_of, info):
    status = status_of("FAILED", info, diag="WallTime=60.2s\nProcessors=2\nUserTime=7.5s\nexitcode=3\n")
    assert status.phase is Phase.COMPLETED
    assert [status.attrs[name] for name in ("ExitCode", "RemoteWallClockTime")] == ["3", "120"]
    errors = "LRMS error: (3) Job failed\nFailed in data staging\n"
    assert status_of("FAILED", info, failed=errors).phase is Phase.FAILED
    assert status_of("FAILED", info, diag="", failed="No space\n").reason == "ARC job failed: No space"


def test_a_job_between_two_states_is_not_taken_for_wiped(status_of):
    live = for_each(info_document={"ComputingActivity": {"State": "arcrest:WIPED"}})
    assert status_of("WIPED", live).phase is Phase.IDLE
    assert status_of("WIPED", live, status="PREPARING").phase is Phase.IDLE
    assert status_of("WIPED", live, status="DELETED").phase is Phase.FAILED


def test_a_copy_with_no_id_is_cancelled_though_one_listing_misses_it(mock, client, mock_job):
    job = mock_job()
    listings = iter([[], [item("j1")]])
    mock.on(r"GET jobs\?state", lambda _: as_json({"job": next(listings)}))
    mock.on("action=info", record("PREPARING", Name=adl.job_name(job.handle.tag)))
    mock.on("action=(kill|clean)", for_each(202))
    assert client.cancel([job.handle]) == [Done()]
    assert [request.ids for request in mock.seen("action=kill")] == [["j1"]]


def test_the_search_for_copies_goes_on_while_the_ce_is_making_them(mock, client, mock_job):
    jobs = {f"j{number}": mock_job() for number in range(4)}
    never_made, made = mock_job(), (list(jobs)[:count] for count in itertools.count())

    def named(job):
        activity = {"Name": adl.job_name(jobs[job].handle.tag), "SubmissionTime": "2026-01-01T00:00:00Z"}
        return item(job, info_document={"ComputingActivity": activity})

    mock.on(r"GET jobs\?state", lambda _: as_json([item(job) for job in next(made)]))
    mock.on("action=info", lambda request: as_json([named(job) for job in request.ids]))
    mock.on("action=(kill|clean)", for_each(202))
    assert client.cancel([job.handle for job in (*jobs.values(), never_made)]) == [Done()] * 5
    assert [request.ids for request in mock.seen("action=kill")] == [list(jobs)]
    assert len(mock.seen("GET jobs")) == 6


def test_only_a_real_requeue_looks_like_an_eviction(status_of):
    seen = [status_of(state, PROVISIONAL) for state in ("RUNNING", "FINISHING")]
    seen += map(status_of, ["QUEUING", "RUNNING", "OTHER", "SUBMITTING", "KILLING", "QUEUING"])
    assert [status.phase for status in seen] == [Phase.IDLE] * 3 + [Phase.RUNNING] * 4 + [Phase.IDLE]


def test_a_refused_kill_counts_only_for_a_job_that_is_alive(mock, client, mock_job):
    mock.on("action=kill", for_each(505, reason="Job could not be canceled"))
    mock.on("action=status", as_json([item("alive", state="RUNNING"), item("over", state="FAILED")]))
    mock.on("action=clean", for_each(202))
    alive, over = client.cancel([mock_job("alive").handle, mock_job("over").handle])
    assert (alive.reason, over) == ("ARC_JOB_KILL failed: Job could not be canceled", Done())
    assert [request.ids for request in mock.seen("action=clean")] == [["over"]]


def test_a_token_that_may_not_submit_is_no_outage(mock, client, mock_job):
    text = [("Content-Type", "text/plain")]
    mock.on("action=new", Reply(b"Token scopes do not match", 403, "Operation is not allowed", text))
    failure = failure_of(lambda: client.submit([mock_job()]))
    assert (failure.severity, failure.cause) == (Severity.BUSY, Cause.CREDENTIAL_REFUSED)
    assert (
        failure.reason
        == "The CE refused the token: HTTP 403 Operation is not allowed: Token scopes do not match"
    )


@pytest.mark.parametrize(
    "reply",
    [
        Reply(code=500, reason="Failed generating delegation request"),
        Reply(b"no request", 201, headers=[("Location", "/d1")]),
        Reply(b"", 201, headers=[("Location", "/..")]),
    ],
)
def test_a_failed_delegation_has_bounded_tries_and_submits_nothing(
    mock, mock_job, authority, tmp_path, reply
):
    mock.on("POST delegations", reply)
    proxy = write_secret(tmp_path / "proxy", authority.proxy().pem)
    with closing(open_backend(mock.resource, tmp_path, proxy=proxy)) as backend:
        (failure,) = backend.submit([mock_job()])
    assert failure.severity is Severity.RETRY
    assert failure.reason.startswith("Proxy delegation failed: ")
    assert len(mock.requests) == 1


def test_a_ce_with_a_strange_certificate_gets_no_credential(make_mock, authority, tmp_path):
    token = write_secret(tmp_path / "token", "s3cret")
    for host in (Authority("Other CA").host(), authority.certify("another.example")):
        stranger = make_mock(write_secret(tmp_path / "host", host.pem))
        with closing(open_backend(stranger.resource, tmp_path, token=token)) as backend:
            assert "CERTIFICATE_VERIFY_FAILED" in failure_of(backend.ping).reason
        assert not stranger.requests


def test_gahp_ssl_cadir_adds_to_the_grid_ca_folder(mock, make_mock, tmp_path, monkeypatch):
    other, token = Authority("Other CA"), write_secret(tmp_path / "token", "s3cret")
    folder = other.write_ca_folder(tmp_path / "other").parent
    monkeypatch.setattr(connection.htcondor2, "param", {"GAHP_SSL_CADIR": str(folder)})
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):  # a lab's own store may have the first CA
        monkeypatch.setenv(variable, "/dev/null")
    for ce in (mock, make_mock(write_secret(tmp_path / "host", other.host().pem))):
        with closing(open_backend(ce.resource, tmp_path, token=token)) as backend:
            backend.ping()
        assert len(ce.requests) == 1


def test_a_malformed_token_is_neither_sent_nor_shown(mock, client, tmp_path):
    write_secret(tmp_path / "token", "s3cret\r\nX-Other: header")
    failure = failure_of(client.ping)
    assert failure.cause is Cause.CREDENTIAL
    assert "s3cret" not in failure.reason
    assert not mock.requests


WORDS = st.sampled_from(
    ["FAILED", "FINISHED", "RUNNING", "arcrest:FAILED", "3", "-1", "9" * 30, "2026-01-01"]
)
VALUES = st.recursive(WORDS | st.text(max_size=5) | st.integers() | st.none(), st.lists, max_leaves=3)
RECORDED = (
    "State Error ExitCode ExecutionNode SubmissionTime StartTime ComputingManagerEndTime RequestedSlots"
)


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(WORDS | VALUES, st.dictionaries(st.sampled_from(RECORDED.split()), WORDS | VALUES), st.binary())
def test_any_record_gives_a_status_with_plain_values(mock, client, mock_job, state, activity, noise):
    mock.on("action=status", for_each(state=state))
    mock.on("action=info", for_each(info_document={"ComputingActivity": activity}))
    mock.on("diagnose/(diag|failed)$", Reply(noise))
    try:
        (status,) = client.recover([mock_job("j1").handle])
    except FailedError as error:
        assert not isinstance(state, str)
        assert error.failure.severity is Severity.OUTAGE
    else:
        assert all(raw == "false" or raw.lstrip("-").isdecimal() for raw in status.attrs.values())


def test_a_token_that_the_ce_quotes_is_not_shown(mock, client, mock_job):
    mock.on("action=new", as_json([item("", 500, reason="bad Bearer s3cret")]))
    reasons = [client.submit([mock_job()])[0].reason]
    in_body = Reply(b"bad s3cret", 401, headers=[("Content-Type", "text/plain")])
    for reply in (in_body, Reply(code=401, reason="bad s3cret"), Reply(headers=[("bad s3cret", "")])):
        mock.on("action=status", reply)
        reasons.append(failure_of(client.ping).reason)
    assert all("(the token)" in reason and "s3cret" not in reason for reason in reasons), reasons
