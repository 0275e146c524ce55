"""Input far past each stated limit is refused with the limit, under a cap on memory and processor time."""

import base64
import itertools
import os
import re
import resource
import signal
import tarfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from gridmgr.admin import peers, protocol
from gridmgr.admin.terms import RefusedError
from gridmgr.backends import manifest
from gridmgr.backends.batch.child import LONGEST_LINE, Child
from gridmgr.backends.batch.download import _Receiver
from gridmgr.model.ads import Ad, quote
from gridmgr.workers.userlog.stories import read_stories
from tests.backends.arc.conftest import client, make_mock, mock, mock_job, trusted  # noqa: F401
from tests.backends.arc.mock_ce import Reply, as_json
from tests.failures import failure_of
from tests.workers.owner import Owner

MEMORY = 200 << 20
SECONDS = 10  # of the processor's, so a busy machine does not count


@contextmanager
def capped():
    def overrun(*_):
        pytest.fail(f"over {SECONDS} s of processor time")

    before = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, overrun)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + MEMORY, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def test_the_cap_holds():
    with capped(), pytest.raises(MemoryError):
        bytearray(4 * MEMORY)


@pytest.mark.parametrize(
    ("piece", "times", "attributes", "limit"),
    [
        ("x", 10_000_000, 1, "1,000,000"),
        ('"x"', 300_000, 8, "4,000,000"),
        ("(", 900_000, 1, "100 brackets"),
        ("!", 900_000, 1, "10,000"),
        ("a+", 400_000, 1, "10,000"),
    ],
)
def test_ads(tmp_path, piece, times, attributes, limit):
    owner = Owner(tmp_path)
    with capped():
        refusal = owner.inspect(**{f"Big{number}": piece * times for number in range(attributes)})
    assert f"limit of {limit}" in refusal.reason


def test_credential_files(tmp_path):
    owner = Owner(tmp_path)
    os.truncate(huge := owner.save(""), 1 << 36)
    parts = b'{"alg": "none"}', b'{"iss": "x", "other": ' + b"[" * 70_000, b"signature"
    nested = b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in parts)
    with capped():
        for part in ("proxy", "token"):
            assert "limit of 100,000 bytes" in owner.check(**{part: huge}).reason
            assert "not a regular file" in owner.check(**{part: "/dev/zero"}).reason
        assert "damaged" in owner.read("token", nested).reason


def test_input_folders(tmp_path):
    Path(tmp_path, *["deep"] * 200).mkdir(parents=True)
    for listed, limit in (("deep", "32 folders"), ("a://b/c," * 100_000, "50000 input files")):
        ad = Ad.of(
            {"Iwd": quote(str(tmp_path)), "TransferExecutable": "false", "TransferInput": quote(listed)}
        )
        with capped():
            assert limit in failure_of(lambda ad=ad: manifest.inputs(ad)).reason


def test_replies_of_an_arc_ce(mock, client, mock_job):  # noqa: F811
    for body, complaint in (
        (itertools.repeat(b" " * (1 << 20)), "over 16777216 bytes"),
        (b'{"other": ' + b"[" * 10_000_000, "not understood"),
    ):
        mock.on("action=status", Reply(body))
        with capped():
            assert complaint in failure_of(client.ping).reason

    mock.on("session/folder", as_json({"file": [f"f{number}" for number in range(500_000)]}))
    job = mock_job("j1", Out=os.devnull, Err=os.devnull, TransferOutput="folder/")
    with capped():
        assert "50000" in client.stage_out([job])[0].reason


def test_output_of_a_login_node(tmp_path):
    def child(*command):
        return Child("test", command, os.environ, tmp_path, None)

    with child("cat", "/dev/zero") as endless, capped():
        assert f"{LONGEST_LINE:,}" in failure_of(endless.line).reason

    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    (tmp_path / "header").write_bytes(header.tobuf(tarfile.GNU_FORMAT))
    with (
        child("cat", "header", "/dev/zero") as archive,
        capped(),
        pytest.raises(ValueError, match="oversized"),
    ):
        _Receiver({}, 10).receive(archive)


def test_a_user_log_with_no_event_in_it(tmp_path):
    with (tmp_path / "log").open("wb+") as log:
        log.truncate(MEMORY + (20 << 20))
        with capped():
            assert read_stories(log.fileno(), {(1, 0)}) == {(1, 0): b""}


def test_a_nested_admin_request():
    with capped(), pytest.raises(RefusedError, match="200 opening brackets"):
        protocol.parse(b'{"version": 1, "other": ' + b"[" * protocol.MAX_REQUEST)


def test_a_users_rate_of_admin_requests(monkeypatch):
    def served(uid, now):
        monkeypatch.setattr(peers.anyio, "current_time", lambda: now)
        for count in range(1000):
            try:
                with quotas.connection(uid):
                    pass
            except RefusedError as error:
                assert "10 requests a second" in str(error)
                return count
        return "all"

    quotas = peers.Quotas()
    assert served(60001, 0) == pytest.approx(100, abs=1)
    assert served(60001, 1) == pytest.approx(10, abs=1)
    assert served(60002, 1) == pytest.approx(100, abs=1)
    assert served(0, 1) == "all"


def test_the_manual_names_tests_that_exist():
    tests = Path(__file__).parents[1]
    named = re.findall(r"`([\w/]+\.py)`", (tests.parent / "docs/security.md").read_text())
    assert named
    assert [name for name in named if not (tests / name).exists()] == []
