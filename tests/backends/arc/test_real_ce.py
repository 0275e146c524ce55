"""The ARC back end against a real ARC CE."""

import random
import shlex
import shutil
import subprocess
import time

import psutil
import pytest
from cryptography import x509
from msgspec.structs import replace

from gridmgr.backends.arc import blackout, connection
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Accepted, Done, Missing, Phase
from tests.backends.arc.jobs import (
    finish,
    make_job,
    settled,
    slot_requirement,
    start,
    submit,
    wait_for,
    wait_for_options,
    wait_until_dropped,
    wait_until_preparing,
    with_id,
)
from tests.backends.arc.mock_ce import Reply
from tests.backends.jobs import folder_of
from tests.failures import failure_of
from tests.lab.arc import Arc6Ce
from tests.lab.pki import CA_FOLDER, HOUR, Authority, write_secret
from tests.lab.processes import select
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.arc

SLEEP = "exec sleep 3600"


def test_files_and_folders_go_there_and_back(arc, backend, tmp_path):
    big = random.Random(1).randbytes(3_000_000)
    files = {"big": big, "nil": "", "stdin": "typed\n", "tree/a/b": "deep", "flat/c": "spread"}
    script = """cat; echo oops >&2; mkdir -p result/hollow sub; cp -r tree result; cp big c nil result
        echo one >sub/one; echo two >two; test -d tree/empty"""
    job = make_job(
        tmp_path,
        script,
        files,
        In="stdin",
        TransferInput="big, nil, tree, flat/",
        TransferOutput="result, sub/one, two",
        TransferOutputRemaps=f"two = {tmp_path}/moved",
    )
    (folder_of(job) / "tree/empty").mkdir()
    (job,) = start(backend, job)
    status = finish(backend, job)
    assert (status.word, status.attrs["ExitCode"], status.attrs["ExitBySignal"]) == ("FINISHED", "0", "false")
    expected = {"out": "typed\n", "err": "oops\n", "result/tree/a/b": "deep", "result/c": "spread"}
    expected |= {"result/nil": "", "one": "one\n", tmp_path / "moved": "two\n"}
    assert {name: (folder_of(job) / name).read_text() for name in expected} == expected
    assert (folder_of(job) / "result/big").read_bytes() == big
    assert (folder_of(job) / "result/hollow").is_dir()
    assert backend.clean([job.handle]) == [Done()]
    wait_until_dropped(arc, job)
    assert backend.poll([job.handle])[0].never_started is False
    assert backend.clean([job.handle]) == backend.cancel([job.handle]) == [Done()]


def test_awkward_text_arrives_unchanged(backend, tmp_path):
    plain = ["two words", "", " ", "it's", '"q"', "<a>&amp;]]>", "é☃", "*", ";", "-n"]
    code = [*plain, "$HOME $(id)", "`id", "a\\b\\\\"]
    top = ["a b", "@list", "link:x", "c:d"]
    names = ["a b", "é☃", "50%25", "x?y=z#w", "q\"'<&>", "a;b", "c:d", "p+q", "back\\slash", "$d `e"]
    script = '#!/bin/sh\nprintf "%s\\n" "$@" "$ODD"; cat; mkdir back; cp in/* back\n'
    script += f'cat {shlex.join(top)} >"c d"; tr "\\0" "|" </proc/$$/environ >environ'

    def make(words, program, stdin, variables):
        return make_job(
            tmp_path,
            files={f"in/{name}": name for name in names}
            | dict.fromkeys(top, "top")
            | {program: script, stdin: "typed"},
            Cmd=program,
            In=stdin,
            Arguments=" ".join("'" + word.replace("'", "''") + "'" for word in words),
            Environment="'ODD=<a> & ''b'' \"c\" $HOME `id é' "
            + " ".join(f"'{entry}'" for entry in variables),
            TransferInput=", ".join(["in", *top]),
            TransferOutput="back, c d, environ",
        )

    odd = ["A-B=1", "SLASH=a\\nb\\c", "EMPTY="]
    cases = [
        (plain, "run", "stdin", odd[2:]),
        (code, "run", "stdin", odd),
        (plain, "it's $a=b", "$b `c", odd),
    ]
    for job, (words, *_, variables) in zip(
        start(backend, *(make(*case) for case in cases)), cases, strict=True
    ):
        finish(backend, job)
        assert (folder_of(job) / "out").read_text().split("\n") == [
            *words,
            "<a> & 'b' \"c\" $HOME `id é",
            "typed",
        ]
        assert {path.name: path.read_text() for path in (folder_of(job) / "back").iterdir()} == {
            n: n for n in names
        }
        assert (folder_of(job) / "c d").read_text() == "top" * len(top)
        assert set(variables) <= set((folder_of(job) / "environ").read_text().split("|"))


def test_the_ce_moves_urls_itself_and_a_failed_upload_is_no_completion(arc, connect, mock, tmp_path):
    backend = connect(proxy=arc.proxy_file())
    mock.on("/data", Reply(b"fetched"))
    mock.on("PUT .*/taken", Reply(code=201))
    mock.on("/denied", Reply(code=403, reason="Forbidden"))
    url = f"https://localhost:{mock.server_port}"

    def make(target):
        files = {"TransferOutput": "made", "TransferOutputRemaps": f"made = {url}/{target}"}
        return make_job(tmp_path, "tee made <data; exit 3", TransferInput=f"{url}/data", **files)

    taken, denied = start(backend, make("taken"), make("denied"))
    assert finish(backend, taken).attrs["ExitCode"] == "3"
    assert (folder_of(taken) / "out").read_text() == "fetched"
    assert [request.body for request in mock.seen("PUT .*/taken")] == [b"fetched"]
    status = wait_for(backend, denied)
    assert status.phase is Phase.FAILED
    assert "Failed in data staging" in status.reason


def test_a_non_zero_exit_completes_and_a_failure_of_the_ce_does_not(backend, tmp_path):
    exits, broken = start(
        backend,
        make_job(tmp_path, "echo partial; sleep 2; exit 3"),
        make_job(tmp_path, ArcRte="ENV/ABSENT"),
    )
    attrs = finish(backend, exits).attrs
    assert attrs["ExitCode"] == "3"
    assert 2 <= int(attrs["RemoteWallClockTime"]) < 100
    assert (folder_of(exits) / "out").read_text() == "partial\n"
    status = wait_for(backend, broken)
    assert status.phase is Phase.FAILED
    assert status.reason.startswith("ARC job failed: ")
    assert backend.recover([broken.handle])[0].phase is Phase.FAILED


def test_the_ce_reads_resources_and_runtime_environments(arc, backend, tmp_path):
    job = make_job(
        tmp_path,
        'echo "$LAB_RTE $EXTRA"',
        RequestCpus=2,
        RequestMemory=300,
        BatchQueue="long",
        ArcRte="ENV/LAB x y",
        ArcResources="<WallTime>600</WallTime><SlotRequirement><ExclusiveExecution>true</ExclusiveExecution>"
        "</SlotRequirement>",
        ArcApplication="<Environment><Name>EXTRA</Name><Value>raw</Value></Environment>"
        "<ng-adl:Priority>77</ng-adl:Priority>",
        ArcDataStaging="<ClientDataPush>true</ClientDataPush>",
    )
    (job,) = start(backend, job)
    wanted = "count=2 countpernode=2 memory=300 queue=long walltime=600 exclusivenode=true priority=77"
    wait_for_options(arc, job, wanted)
    finish(backend, job)
    assert (folder_of(job) / "out").read_text() == "on x y raw\n"


@pytest.mark.parametrize(
    ("cpus", "own", "wanted"),
    [
        (8, {"NumberOfSlots": 4}, "count=4 countpernode=4"),
        (1, {"ExclusiveExecution": "true"}, "count=1 exclusivenode=true"),
    ],
)
def test_the_ce_takes_slots_that_the_user_half_describes(arc, backend, tmp_path, cpus, own, wanted):
    (job,) = submit(backend, make_job(tmp_path, RequestCpus=cpus, ArcResources=slot_requirement(**own)))
    wait_for_options(arc, job, wanted)
    backend.cancel([job.handle])


def test_one_request_serves_a_batch_and_a_bad_job_fails_alone(arc, backend, tmp_path):
    jobs = [make_job(tmp_path) for _ in range(6)]
    jobs[1].ad.set("BatchQueue", '"absent"')
    jobs[2].ad.set("TransferInput", '"absent"')
    jobs[3].ad.set("ArcResources", '"</Resources>"')
    before = arc.requests()
    results = backend.submit(jobs)
    assert [type(result) for result in results] == [Accepted, Failure, Failure, Failure, Accepted, Accepted]
    assert {result.severity for result in results[1:4]} == {Severity.FINAL}
    assert "absent" in results[1].reason
    assert results[2].reason.startswith("File stage-in failed: ")
    accepted = [with_id(jobs[n], results[n].remote_id) for n in (0, 4, 5)]
    wait_until_preparing(arc, *accepted)
    handles = [job.handle for job in accepted]
    seen = backend.poll(handles)
    assert [status.phase for status in seen] == [Phase.IDLE] * 3
    assert backend.cancel(handles) == [Done()] * 3
    assert arc.requests() - before == 4


def test_a_copy_with_no_input_waits_for_stage_in(arc, backend, tmp_path):
    bare = {"Cmd": "/bin/echo", "TransferExecutable": False, "Arguments": "hello"}
    waits, runs = submit(backend, make_job(tmp_path, **bare), make_job(tmp_path, **bare))
    backend.stage_in([runs])
    finish(backend, runs)
    assert (folder_of(runs) / "out").read_text() == "hello\n"
    wait_until_preparing(arc, waits)
    backend.cancel([waits.handle])


def test_recovery_drops_only_half_staged_copies_and_says_so_again(arc, connect, tmp_path):
    backend = connect()
    inputs = {"files": {"a \\b": "a"}, "TransferInput": "a \\b"}
    bare, half, whole = submit(backend, *(make_job(tmp_path, SLEEP, **inputs) for _ in range(3)))
    half.ad.set("TransferInput", '""')
    backend.stage_in([half, whole])
    results = settled(connect(), bare, half, whole)
    assert [result.never_started for result in results[:2]] == [True, True]
    assert results[2].phase in (Phase.IDLE, Phase.RUNNING)
    wait_until_dropped(arc, bare, half)
    assert settled(connect(), bare, half) == results[:2]
    assert wait_for(backend, whole, Phase.RUNNING).phase is Phase.RUNNING
    assert settled(backend, whole)[0].phase is Phase.RUNNING

    shutil.rmtree(tmp_path / "arc-never-started")
    arc.remove(whole.handle.remote_id)
    assert [(type(r), r.never_started) for r in settled(backend, bare, whole)] == [(Missing, False)] * 2


def test_a_copy_whose_id_was_lost_is_cancelled_by_its_tag(arc, backend, tmp_path):
    jobs = [make_job(tmp_path) for _ in range(3)]
    recorded, other = submit(backend, *jobs[:2])
    wait_until(arc.control_file(recorded.handle.remote_id, "xml").exists, "ARC has a record of the job")
    (fresh,) = submit(backend, jobs[2])
    wait_until_preparing(arc, recorded, other, fresh)  # ARC does not list a job that is between two states
    assert backend.cancel([jobs[0].handle, jobs[2].handle]) == [Done()] * 2
    wait_until_dropped(arc, recorded, fresh)
    assert backend.poll([other.handle])[0].phase is Phase.IDLE
    backend.cancel([other.handle])


def test_copies_that_the_ce_makes_after_their_submit_was_given_up_are_cancelled(
    arc, backend, tmp_path, monkeypatch
):
    jobs, others = [make_job(tmp_path) for _ in range(50)], arc.jobs().keys()
    backend.ping()
    with arc.frozen(), monkeypatch.context() as patch:
        patch.setattr(connection, "CALL_SECONDS", 1)
        assert failure_of(lambda: backend.submit(jobs)).reason == "ARC_JOB_NEW timed out"
    assert backend.cancel([job.handle for job in jobs]) == [Done()] * 50
    wait_until(lambda: arc.jobs().keys() <= others, lambda: f"nothing is left, but there is {arc.jobs()}")


def test_cancel_and_suspend_leave_nothing_in_any_phase(arc, backend, tmp_path):
    running, held, ended = start(
        backend, *(make_job(tmp_path, s) for s in ("exec sleep 3601", SLEEP, "true"))
    )
    for job in (running, held, ended):
        wait_for(backend, job, Phase.RUNNING)
    wait_for(backend, ended)
    status = wait_for(backend, running, Phase.RUNNING)
    assert backend.poll([replace(running.handle, digest=status.digest)]) == [None]
    (unstaged,) = submit(backend, make_job(tmp_path))
    (starting,) = start(backend, make_job(tmp_path, "exec sleep 3601"))
    assert backend.cancel([job.handle for job in (starting, unstaged, running, ended)]) == [Done()] * 4
    assert backend.suspend([held.handle]) == [Missing(held.handle.remote_id)]
    wait_until_dropped(arc, running, held, ended, unstaged, starting)
    wait_until(
        lambda: not select(psutil.process_iter(), lambda p: p.cmdline() == ["sleep", "3601"]),
        "the payloads end",
    )


@pytest.mark.parametrize("with_token", [False, True])
def test_a_proxy_is_delegated_once_and_renewed(arc, connect, tmp_path, with_token):
    proxy = arc.proxy_file(lifetime=2 * HOUR)
    credentials = {"proxy": proxy, "token": arc.token_file() if with_token else None}
    backend = connect(**credentials)
    before = arc.requests()
    jobs = [submit(backend, make_job(tmp_path, x509userproxy=str(proxy)))[0] for _ in range(2)]
    assert arc.requests() - before == 4
    shorter = arc.proxy_file(lifetime=HOUR)
    (sibling,) = submit(backend, make_job(tmp_path, x509userproxy=str(shorter)))

    def hours_left(job):
        delegated = arc.delegation(job.handle.remote_id)
        check = ["openssl", "verify", "-allow_proxy_certs", "-CApath", CA_FOLDER, "-untrusted", delegated]
        subprocess.run([*check, delegated], check=True)
        own, *chain = x509.load_pem_x509_certificates(delegated.read_bytes())
        assert len(chain) == 2
        return round((own.not_valid_after_utc.timestamp() - time.time()) / HOUR)

    assert [hours_left(job) for job in jobs] == [2, 2]
    wait_until_preparing(arc, *jobs, sibling)
    write_secret(proxy, arc.authority.proxy("alice", 9 * HOUR).pem)
    before, renewer = arc.requests(), connect(**credentials)
    assert [renewer.refresh_proxy([job]) for job in jobs] == [[Done()]] * 2
    assert arc.requests() - before == 4
    assert [hours_left(job) for job in jobs] == [9, 9]
    jobs += submit(backend, make_job(tmp_path))
    assert (hours_left(jobs[2]), hours_left(sibling)) == (9, 1)
    write_secret(shorter, arc.authority.proxy("alice", 3 * HOUR).pem)
    assert renewer.refresh_proxy([sibling]) == [Done()]
    assert [hours_left(job) for job in (*jobs, sibling)] == [9, 9, 9, 3]
    backend.cancel([job.handle for job in (*jobs, sibling)])


def test_a_refused_credential_is_an_outage_that_names_it_until_it_is_renewed(arc, connect, tmp_path):
    token, proxy = arc.token_file(lifetime=-HOUR), arc.proxy_file(lifetime=-HOUR)
    foreign = write_secret(tmp_path / "foreign", Authority("Other CA").proxy().pem)
    by_token, by_proxy = connect(token=token, proxy=arc.proxy_file()), connect(proxy=proxy)
    strangers = [connect(proxy=arc.proxy_file("vo01")), connect(proxy=foreign)]
    for backend, kind in zip([by_token, by_proxy, *strangers], ["token", *["proxy"] * 3], strict=True):
        failure = failure_of(backend.ping)
        while isinstance(arc, Arc6Ce) and failure.reason.endswith(connection.CUT):  # its alert was lost
            failure = failure_of(backend.ping)
        assert (failure.severity, failure.cause) == (Severity.OUTAGE, Cause.CREDENTIAL_REFUSED), failure
        assert kind in failure.reason
    write_secret(token, arc.issuer.token())
    write_secret(proxy, arc.authority.proxy().pem)
    by_token.ping()
    by_proxy.ping()


def test_an_examination_stops_at_the_step_that_fails(arc, connect, monkeypatch):
    def last(backend):
        *passed, final = backend.examine()
        assert all(check.passed for check in passed)
        return final.step, final.passed

    assert last(connect()) == ("authorisation", True)
    assert last(connect(proxy=arc.proxy_file("vo01"))) == ("authorisation", False)
    expired = connect(proxy=arc.proxy_file(lifetime=-HOUR))
    assert {last(expired) for _ in range(20)} == {("authentication", False)}  # with ARC 6, each is a race
    assert last(connect(f"{arc.resource}/elsewhere")) == ("interface", False)
    assert last(connect(token=None)) == ("credential", False)
    monkeypatch.setenv("X509_CERT_DIR", str(arc.dir))
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
    monkeypatch.setenv("SSL_CERT_DIR", str(arc.dir))
    assert last(connect()) == ("trust", False)


def test_another_identity_cannot_see_or_cancel_a_copy(arc, connect, tmp_path):
    ours, theirs = connect(), connect(token=arc.token_file("bob"))
    original = make_job(tmp_path)
    (job,) = submit(ours, original)
    assert theirs.poll([job.handle])[0].maybe_hidden
    assert theirs.suspend([job.handle])[0].maybe_hidden
    theirs.cancel([job.handle, original.handle])
    ours.stage_in([job])
    finish(ours, job)


@pytest.mark.parametrize("path", ["", "/arex", "/arex/", "/arex/rest/1.0", "/arex/rest/{newest}"])
def test_each_form_of_url_reaches_the_ce(arc, connect, tmp_path, path):
    resource = f"arc https://{arc.endpoint}{path.format(newest=arc.newest_interface)}"
    backend = connect(resource)
    (job,) = submit(backend, make_job(tmp_path, resource=resource))
    assert job.handle.remote_id.rpartition(" ")[0] == resource
    assert backend.cancel([job.handle]) == [Done()]


def test_a_ce_without_its_session_folder_is_an_outage_for_a_while(arc, connect, tmp_path, monkeypatch):
    credential = {"token": arc.token_file(subject="blackout")}
    backend, other_worker = connect(**credential), connect(**credential)
    jobs = submit(backend, *(make_job(tmp_path) for _ in range(7)))
    wait_until_preparing(arc, *jobs)
    handles = [job.handle for job in jobs]
    arc.remove(*(handle.remote_id for handle in handles[:3]))
    assert [type(result) for result in backend.poll(handles[:3])] == [Missing] * 3

    kept, sessions = handles[3:], arc.dir / "session"
    away = sessions.rename(arc.dir / "away")
    try:
        for call in (lambda: backend.poll(kept), lambda: other_worker.recover(kept), other_worker.ping):
            assert failure_of(call).severity is Severity.OUTAGE
        with monkeypatch.context() as patch:
            patch.setattr(blackout.time, "time", lambda now=time.time(): now + blackout.DOUBT_SECONDS + 1)  # noqa: B008
            assert [type(result) for result in backend.poll(kept)] == [Missing] * 4
    finally:
        away.rename(sessions)
    other_worker.ping()
    assert [status.phase for status in backend.poll(kept)] == [Phase.IDLE] * 4
    backend.cancel(kept)


def test_a_missing_output_is_named_and_the_rest_arrives(backend, tmp_path):
    job = make_job(tmp_path, "echo out; echo err >&2; echo b >b", Err="out", TransferOutput="a, b")
    (job,) = start(backend, job)
    wait_for(backend, job)
    for _ in range(2):
        (failure,) = backend.stage_out([job])
        assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.OUTPUT)
        assert failure.reason.startswith("File stage-out failed: a: ")
        assert [(folder_of(job) / name).read_text() for name in ("out", "b")] == ["out\nerr\n", "b\n"]


def test_a_frozen_or_dead_ce_is_an_outage_and_its_jobs_go_on(arc, backend, tmp_path, monkeypatch):
    (job,) = start(backend, make_job(tmp_path, "while [ ! -e go ]; do sleep 0.2; done; echo ran"))
    wait_for(backend, job, Phase.RUNNING)
    with arc.frozen(), monkeypatch.context() as patch:
        patch.setattr(connection, "CALL_SECONDS", 0.5)
        failure = failure_of(lambda: backend.poll([job.handle]))
        assert failure == Failure(Severity.OUTAGE, Cause.UNREACHABLE, "ARC_JOB_STATUS timed out")
    with arc.stopped():
        for call in (backend.ping, lambda: backend.stage_out([job]), lambda: backend.cancel([job.handle])):
            assert failure_of(call).severity is Severity.OUTAGE
    (arc.session(job.handle.remote_id) / "go").touch()
    finish(backend, job)
    assert (folder_of(job) / "out").read_text() == "ran\n"
