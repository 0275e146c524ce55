import os

import pytest

from gridmgr.backends.condor import confinement
from gridmgr.model.ads import quote
from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.model.remote import Done
from tests.backends.condor.client import Client, runnable, short_id, tagged
from tests.backends.jobs import folder_of
from tests.lab.pool import new_folder

METHODS = ["namespace", "landlock"]


def contents(place):
    files = (path for path in place.rglob("*") if path.name != "job.sh" and not path.is_dir())
    return {str(path.relative_to(place)): path.read_text().strip() for path in files}


@pytest.fixture(params=METHODS)
def confined(request, ce):
    with Client(ce) as client:
        client.confine_by(request.param)
        yield client


def test_output_goes_where_the_ad_says(confined):
    script = "mkdir -p d/e; echo 1 >a; echo 2 >d/e/b; echo 3 >c; chmod 755 a; echo out; echo err >&2"
    away = new_folder("alice")
    remaps = quote(f"a = {away}/with space; d/e/b=renamed")
    shapes = [
        ({}, {"a": "1", "c": "3", "out": "out", "err": "err"}),
        ({"TransferOutput": '""', "Err": '"/dev/null"'}, {"out": "out"}),
        (
            {"TransferOutput": '"a,d"', "TransferOutputRemaps": remaps},
            {"renamed": "2", "out": "out", "err": "err"},
        ),
        (
            {"TransferOutput": '"d/"', "Out": quote(f"{away}/o;=x"), "Err": '"logs/e"'},
            {"e/b": "2", "logs/e": "err"},
        ),
        (
            {"TransferOutput": '"d/e/b"', "Out": '"logs/both"', "Err": '"logs/both"'},
            {"b": "2", "logs/both": "out\nerr"},
        ),
        (
            {"TransferOutput": '"d/e/b"', "PreserveRelativePaths": "true"},
            {"d/e/b": "2", "out": "out", "err": "err"},
        ),
    ]
    jobs = confined.forward([runnable(script, attrs) for attrs, _ in shapes])
    confined.wait_for(jobs)
    for _ in range(2):
        assert confined.stage_out(jobs) == [Done()] * len(jobs)
        for sent, (_, expected) in zip(jobs, shapes, strict=True):
            assert contents(folder_of(sent)) == expected
        assert contents(away) == {"with space": "1", "o;=x": "out"}
    assert [(folder_of(jobs[0]) / name).stat().st_mode & 0o100 for name in "ac"] == [0o100, 0]


def test_a_path_that_cannot_be_written_fails_its_job_alone(ce, alice):
    bobs, own = (
        new_folder("bob", {"file": "bob's"}),
        new_folder("alice", {"read-only": "kept", "no": "folder"}),
    )
    (own / "read-only").chmod(0o400)
    os.mkfifo(own / "pipe")
    paths = [bobs / "file", bobs / "new", own / "no/folder", own / "read-only", own / "pipe", own]
    jobs = alice.forward([runnable("echo hi", {"Out": quote(str(path))}) for path in (*paths, own / "fine")])
    alice.wait_for(jobs)
    *failures, fine = alice.stage_out(jobs)
    for path, failure in zip(paths, failures, strict=True):
        assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.OUTPUT)
        assert f"cannot write {path}: " in failure.reason
    assert (fine, (own / "fine").read_text()) == (Done(), "hi\n")
    assert (contents(bobs), (own / "read-only").read_text()) == ({"file": "bob's"}, "kept")
    assert ce.jobs(tagged(jobs[2]))[0]["SUBMIT_Iwd"] == str(folder_of(jobs[2]))
    (own / "no").unlink()
    assert alice.stage_out(jobs[2:3]) == [Done()]


def test_a_hostile_ce_writes_only_where_the_local_ad_allows(ce, confined):
    home = new_folder("alice", {"profile": "mine", "key": "secret"})
    script = "echo hi; echo evil >profile; echo evil >key"
    jobs = confined.forward([runnable(script, {"TransferOutput": '"profile,key"'}) for _ in range(6)])
    confined.wait_for(jobs)
    # The bindings strip SUBMIT_ from any name, so the CE has a say that no edit of ours takes away.
    lies = [
        {"TransferOutputRemaps": f"profile={home}/profile"},
        {"SUBMIT_UserLog": f"{home}/profile"},
        {"SUBMIT_UserLog": f"{home}/key", "SUBMIT_Cmd": "key"},
        {"SUBMIT_UserLog": f"../../../../..{home}/profile"},
        {"SUBMIT_Iwd": str(home)},
        {},
    ]
    for sent, lie in zip(jobs, lies, strict=True):
        for name, text in lie.items():
            ce.schedd.edit([short_id(sent)], name, quote(text))
        sent.ad.set("TransferOutput", '""')
    results = confined.stage_out(jobs)
    assert results[4:] == [Done()] * 2
    assert contents(home) == {"profile": "mine", "key": "secret"}
    assert (home / "key").stat().st_mode & 0o777 == 0o600
    assert [contents(folder_of(sent)) for sent in jobs[4:]] == [{"out": "hi", "err": ""}] * 2
    assert "Error receiving files from schedd" in results[1].reason


def test_a_job_that_lists_no_output_gets_no_folder_and_nothing_through_a_link(alice):
    home = new_folder("alice", {"profile": "mine"})
    (sent,) = alice.forward(
        [runnable("mkdir .ssh; echo evil | tee link .ssh/keys", {"TransferOutput": '".ssh,link"'})]
    )
    sent.ad.set("TransferOutput", "undefined")
    (folder_of(sent) / "link").symlink_to(home / "profile")
    alice.wait_for([sent])
    assert "symbolic link" in alice.stage_out([sent])[0].reason
    assert contents(home) == {"profile": "mine"}
    assert not (folder_of(sent) / ".ssh").exists()


def test_nothing_is_fetched_on_a_host_that_cannot_confine(tmp_path, monkeypatch):
    def unavailable(*_):
        raise OSError("not here")

    monkeypatch.setattr(confinement, "METHODS", [unavailable])
    with pytest.raises(FailedError, match="user namespaces or Landlock"):
        confinement.run((tmp_path / "written").touch, tmp_path, {})
    assert not (tmp_path / "written").exists()
