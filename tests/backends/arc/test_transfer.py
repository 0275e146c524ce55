"""Transfers with a CE that is hostile, slow or unreliable."""

import os
import threading
import tracemalloc
from contextlib import suppress

import pytest

from gridmgr.backends.arc import connection, transfer
from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.model.remote import Done
from tests.backends.arc.mock_ce import HANG_UP, Reply, as_json
from tests.backends.jobs import folder_of
from tests.failures import failure_of
from tests.lab.waiting import wait_until


@pytest.fixture
def job(mock, mock_job):
    mock.on("session/", Reply(b"from the CE"))
    return mock_job("j1", Out="/dev/null", Err="/dev/null", TransferOutput="result")


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["file", "dir"])
@pytest.mark.parametrize("name", ["..", ".", "../../escaped", "{tmp}/escaped", "a/b", "nul\0", "x" * 5000])
def test_a_listing_cannot_name_a_place_outside_its_folder(mock, client, job, tmp_path, kind, name):
    mock.on("session/result$", as_json({kind: [name.format(tmp=tmp_path)]}))
    before = files_under(tmp_path)
    (failure,) = client.stage_out([job])
    assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.OUTPUT)
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("listing", [{"file": "to-file"}, {"file": "to-nothing"}, {"dir": "to-folder"}])
def test_a_listing_cannot_write_through_a_link(mock, client, job, tmp_path, listing):
    (folder_of(job) / "result").mkdir()
    for name, target in {"to-file": "token", "to-nothing": "absent", "to-folder": "."}.items():
        (folder_of(job) / "result" / name).symlink_to(tmp_path / target)
    mock.on("session/result$", as_json(listing))
    mock.on("to-folder$", as_json({"file": "escaped"}))
    before = files_under(tmp_path)
    assert client.stage_out([job])[0].severity is Severity.FINAL
    assert files_under(tmp_path) == before


def test_a_stream_is_never_taken_for_a_listing(mock, client, mock_job):
    mock.on("session/", as_json({"file": "extra"}))
    job = mock_job("j1")
    assert client.stage_out([job]) == [Done()]
    assert (folder_of(job) / "out").read_text() == '{"file": "extra"}'


@pytest.mark.parametrize(
    ("listing", "words"),
    [({"dir": "deeper"}, "folders deep"), ({"file": list(map(str, range(50_001)))}, "50000 output files")],
)
def test_endless_folders_are_refused(mock, client, job, listing, words):
    mock.on("session/", as_json(listing))
    (failure,) = client.stage_out([job])
    assert failure.severity is Severity.FINAL
    assert words in failure.reason


@pytest.mark.parametrize("code", [301, 302, 307, 308])
def test_a_redirect_takes_no_credential_or_file_elsewhere(mock, make_mock, client, job, code):
    elsewhere = make_mock()
    mock.on("", Reply(code=code, headers=[("Location", f"https://{elsewhere.endpoint}/")]))
    for call in (client.submit, client.stage_in, client.stage_out):
        assert "redirects are not followed" in failure_of(lambda: call([job])).reason  # noqa: B023
    assert mock.requests[0].headers["Authorization"] == "Bearer s3cret"
    assert elsewhere.connections == 0


@pytest.mark.parametrize(
    "reply", [HANG_UP, Reply([b"half"], headers=[("Content-Length", 8)]), Reply(code=500)]
)
def test_a_broken_download_is_that_jobs_trouble_and_may_pass(mock, client, job, mock_job, reply):
    mock.on("j1/session", reply)
    failure, other = client.stage_out([job, mock_job("j2")])
    assert (failure.severity, failure.cause, other) == (Severity.RETRY, Cause.OUTPUT, Done())
    assert failure.reason.startswith("File stage-out failed: ")


@pytest.mark.parametrize("reply", [HANG_UP, Reply(code=500)])
def test_a_broken_upload_is_that_jobs_trouble_and_may_pass(mock, client, job, mock_job, reply):
    mock.on("j1/session", reply)
    failure, other = client.stage_in([job, mock_job("j2")])
    assert (failure.severity, failure.cause, other.status.word) == (Severity.RETRY, Cause.INPUT, "ACCEPTING")


def test_a_slow_download_finishes_and_a_stalled_one_does_not(mock, client, job, monkeypatch):
    monkeypatch.setattr(connection, "CALL_SECONDS", 1.5)
    over = threading.Event()

    def pieces(count, pause):
        for _ in range(count):
            yield bytes(transfer.CHUNK)
            over.wait(pause)

    def fetch(count, pause):
        mock.on("session/", Reply(pieces(count, pause)))
        with suppress(FailedError):  # the ping that follows a failure has the same short deadline
            return client.stage_out([job])

    # A busy host can turn one try into a stall. A deadline that ignored progress would end them all.
    wait_until(lambda: fetch(40, 0.05) == [Done()], "a slow download finishes")
    assert (folder_of(job) / "result").stat().st_size == 40 * transfer.CHUNK
    (failure,) = wait_until(lambda: fetch(2, None), "the CE answers the ping")
    assert failure.reason == "File stage-out failed: ARC_JOB_STAGE_OUT timed out"
    over.set()


def test_a_download_is_streamed(mock, client, job):
    mock.on("session/", Reply([bytes(2**20)] * 64))
    tracemalloc.start()
    try:
        assert client.stage_out([job]) == [Done()]
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()
    assert (folder_of(job) / "result").stat().st_size == 64 * 2**20


def test_a_pipe_in_place_of_a_file_does_not_block(client, job):
    os.mkfifo(folder_of(job) / "result")
    job.ad.set("TransferInput", '"result"')
    assert client.stage_in([job])[0].severity is Severity.FINAL
    assert client.stage_out([job])[0].severity is Severity.FINAL


@pytest.mark.parametrize(("jobs", "files", "connections"), [(1, 5, 1), (3, 5, 3), (1, 25, 3), (3, 100, 6)])
def test_a_jobs_uploads_overlap_only_if_they_are_many_and_connections_are_spare(
    mock, client, mock_job, jobs, files, connections
):
    mock.on("PUT", Reply())
    batch = [mock_job(f"j{number}", TransferInput="many") for number in range(jobs)]
    for job in batch:
        (folder_of(job) / "many").mkdir()
        for number in range(files):
            (folder_of(job) / f"many/{number}").touch()
    assert all(isinstance(result, Done) for result in client.stage_in(batch))
    assert (len(mock.seen("PUT .*many")), mock.connections) == (jobs * files, connections)
