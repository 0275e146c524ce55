from types import SimpleNamespace

import classad2
import htcondor2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmgr.backends.condor import CondorBackend
from gridmgr.backends.condor.address import job_id
from gridmgr.backends.condor.connection import Connection
from gridmgr.backends.contract import Access, Job
from gridmgr.model.ads import quote
from gridmgr.model.constraints import among
from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.model.remote import Done, Handle, Missing, Phase, Resource
from tests.backends.condor.client import SUBMITTER, Client, handles, job, runnable, short_id, tagged
from tests.lab.waiting import wait_until

ids = st.tuples(st.integers(1, 5), st.integers(0, 5))


@given(st.sets(ids), ids)
def test_a_constraint_matches_exactly_its_jobs(chosen, tried):
    ad = classad2.ClassAd({"ClusterId": tried[0], "ProcId": tried[1]})
    assert classad2.ExprTree(among(chosen)).eval(ad) == (tried in chosen)


def test_a_ce_that_answers_pings_but_no_query_is_an_outage(monkeypatch):
    def query(*_, **__):
        raise htcondor2.HTCondorException("Failed to fetch ads from schedd")

    monkeypatch.setattr(Connection, "schedd", SimpleNamespace(query=query))
    monkeypatch.setattr(Connection, "check", lambda _: "alice")
    backend = CondorBackend(Resource("condor", "condor ce pool", 1), Access(None, None, None))
    for request in (backend.poll, backend.recover, backend.resume, backend.clean):
        with pytest.raises(FailedError) as failed:
            request([Handle("1.0", "local#1.0#1", "condor ce pool 1.0")])
        assert failed.value.failure.severity is Severity.OUTAGE


def test_a_run_is_followed_to_its_end_and_cleaned(ce, alice):
    jobs = alice.forward([runnable("exit 3")])
    remote_id, cursor = jobs[0].handle.remote_id, ""

    def completion():
        nonlocal cursor
        changes = alice.changes([SUBMITTER], cursor)
        cursor = changes.cursor
        return [s for s in changes.seen if s.remote_id == remote_id and s.phase is Phase.COMPLETED]

    (status,) = wait_until(completion)
    assert (status.word, status.starts, status.attrs["ExitCode"]) == ("COMPLETED", 1, "3")
    wait_until(lambda: not completion(), "the cursor passes the completion")
    (status,) = alice.poll(handles(jobs))
    assert status.notes["last_host"].startswith("slot")
    assert alice.poll([replace(jobs[0].handle, digest=status.digest)]) == [None]
    assert alice.changes(["other"], "").seen == []
    assert alice.clean(handles(jobs)) == [Done()]
    wait_until(lambda: not ce.count(tagged(jobs[0])))
    assert alice.clean(handles(jobs)) == [Done()]
    (missing,) = alice.poll(handles(jobs))
    assert not missing.never_started and "completed" in missing.detail


def test_only_bounded_literals_of_the_chosen_attributes_come_back(ce):
    with Client(ce, knobs={"CONDORC_ATTRS_TO_COPY": "Sum, Big Odd,List"}) as client:
        (sent,) = client.forward([job()])
        client.wait_for([sent], Phase.IDLE)
        values = {"Sum": "RequestCpus + 1", "Big": quote("x" * 100_000), "List": "{1}", "JobRunCount": "1"}
        for name, raw in (values | {"chirpStage": '"a \\"b\\""', "NotChirp": "1"}).items():
            ce.schedd.edit([short_id(sent)], name, raw)
        ce.run("condor_qedit", short_id(sent), "Odd", b'"\xff"')
        (status,) = client.poll(handles([sent]))
    assert status.attrs == {
        "Sum": "2",
        "chirpStage": '"a \\"b\\""',
        "Odd": '"\\377"',
        "ExitBySignal": "false",
    }


def test_a_poll_never_holds_all_the_ads_in_memory(ce, alice):
    """Together they have 40 MB, and chirps can be had only from whole ads."""
    first = job()
    jobs = alice.forward([job(folder=first.ad.string("Iwd")) for _ in range(400)])
    ours = among(job_id(sent.handle.remote_id) for sent in jobs)
    for name, raw in {"Ballast": quote("x" * 100_000), "ChirpProc": "ProcId", "JobRunCount": "1"}.items():
        ce.schedd.edit(ours, name, raw)
    with Client(ce) as client:
        client.poll(handles(jobs[:1]))
        before = client.peak_megabytes()
        statuses = client.poll(handles(jobs))
        assert client.peak_megabytes() < before + 25
    assert [status.attrs["ChirpProc"] for status in statuses] == [str(proc) for proc in range(400)]
    assert alice.cancel(handles(jobs)) == [Done()] * len(jobs)


def test_a_release_waits_for_the_end_of_the_run_that_was_held(ce, alice):
    script = "trap '' TERM; touch started; while [ -e started ]; do sleep 0.2; done"
    jobs = alice.forward([runnable(script)])
    started = wait_until(lambda: next(ce.dir.glob("execute/**/started"), None))
    alice.suspend(handles(jobs))
    assert alice.resume(handles(jobs))[0].severity is Severity.BUSY
    started.unlink()
    wait_until(lambda: isinstance(alice.resume(handles(jobs))[0], Done))
    alice.wait_for(jobs, Phase.RUNNING)
    alice.cancel(handles(jobs))


def asked_once_staged(client, ask, make_jobs):
    """The jobs, and the answer about the first while the CE still has it on hold for its input.

    A CE that is slow to release a copy loses it, which is as good as a failed submit.
    """

    def attempt():
        jobs = client.forward(make_jobs())
        (status,) = ask(handles(jobs[:1]))
        return None if isinstance(status, Missing) and status.never_started else (jobs, status)

    return wait_until(attempt, "a copy that has its input is spared")


def test_holds_and_releases_go_both_ways(ce, alice):
    policy = {"remote_PeriodicHold": "true", "PeriodicHoldSubCode": "7"}
    jobs, ours = asked_once_staged(alice, alice.suspend, lambda: [job(), job(policy)])
    assert (ours.phase, ours.code) == (Phase.HELD, 1) and "by gridmanager" in ours.reason
    (theirs,) = alice.wait_for(jobs[1:], Phase.HELD)
    assert (theirs.code, theirs.subcode) == (3, 7) and "PeriodicHold" in theirs.reason
    assert alice.suspend(handles(jobs[1:])) == [theirs]
    assert alice.resume(handles(jobs[:1]))[0].status.starts == 0
    assert alice.poll(handles(jobs[:1]))[0].phase is Phase.IDLE


def test_a_release_waits_until_the_held_copy_has_stopped(ce, alice):
    jobs = alice.forward([job(), job()])
    alice.wait_for(jobs, Phase.IDLE)
    stopping, _ = (status.remote_id.split()[-1] for status in alice.suspend(handles(jobs)))
    ce.run("condor_qedit", stopping, "RemoteHost", '"slot1@localhost"')
    assert alice.resume(handles(jobs))[0].severity is Severity.BUSY
    assert [status.phase for status in alice.poll(handles(jobs))] == [Phase.HELD, Phase.IDLE]
    ce.run("condor_qedit", stopping, "RemoteHost", "undefined")
    ce.run("condor_qedit", stopping, "CurrentHosts", "1")  # as when its shadow has yet to be spawned
    assert alice.resume(handles(jobs))[0].severity is Severity.BUSY
    ce.run("condor_qedit", stopping, "CurrentHosts", "0")
    alice.resume(handles(jobs))
    assert [status.phase for status in alice.poll(handles(jobs))] == [Phase.IDLE, Phase.IDLE]


def test_a_removed_copy_is_missing_with_who_removed_it(ce, alice):
    jobs = alice.forward([job()])
    alice.wait_for(jobs, Phase.IDLE)
    ce.run("condor_rm", short_id(jobs[0]))
    wait_until(lambda: not ce.count(tagged(jobs[0])))
    unknown = replace(jobs[0].handle, remote_id=f"{ce.resource} 999999.0")
    removed, vanished = alice.recover([*handles(jobs), unknown])
    assert not removed.never_started and "condor_rm (by user" in removed.detail
    assert isinstance(vanished, Missing) and not vanished.never_started


def test_recovery_removes_an_unstaged_copy_and_spares_one_that_was_just_staged(ce, alice):
    unstaged = alice.accepted([job()])
    with Client(ce) as fresh:
        staged, status = asked_once_staged(alice, fresh.recover, lambda: [job()])
        assert status.phase is Phase.IDLE
        for _ in range(2):
            missing, status = fresh.recover(handles(unstaged + staged))
            assert missing.never_started and status.phase is Phase.IDLE
            wait_until(lambda: not ce.count(tagged(unstaged[0])))


def test_cancelling_by_tag_removes_every_copy(ce, alice):
    for count in (2, 60):
        jobs, other = [job() for _ in range(count)], alice.accepted([job()])
        alice.accepted(jobs)
        alice.forward(jobs)
        assert alice.cancel(handles(jobs)) == [Done()] * count
        assert not any(ce.count(f"{tagged(job)} && JobStatus != 3") for job in jobs)
        assert ce.count(f"{tagged(other[0])} && JobStatus != 3")


def test_a_cancel_finds_the_copy_whose_id_was_edited(ce, alice):
    edited, other = alice.forward([job(), job()])
    assert alice.cancel([replace(edited.handle, remote_id=other.handle.remote_id)]) == [Done()]
    assert [ce.count(f"{tagged(each)} && JobStatus != 3") for each in (edited, other)] == [0, 1]


def test_a_tag_stays_text_in_a_constraint(ce, alice):
    (other,) = alice.accepted([job()])
    for tag in ("é#1.0#\\", 'a#1.0#\\"}) || true || member(1, {"', "a#1.0#$(x) \\n"):
        (odd,) = alice.accepted([Job(Handle("1.0", tag, None), job().ad)])
        assert (
            alice.cancel([Handle("1.0", tag, None), Handle("1.0", "}) || true || ({", None)]) == [Done()] * 2
        )
        assert isinstance(alice.poll([odd.handle])[0], Missing)
    assert ce.count(f"{tagged(other)} && JobStatus == 5") == 1


def test_a_copy_with_our_tag_is_not_ours_if_someone_else_owns_it(ce, alice):
    ours = job()
    forgery = Job(ours.handle, runnable("echo forged", user="bob").ad)
    with Client(ce, "bob") as bob:
        (forgery,) = bob.forward([forgery])
        bob.wait_for([forgery])
    fooled = Job(forgery.handle, ours.ad)
    for ask in (alice.recover, alice.poll, alice.suspend):
        assert ask([fooled.handle])[0].cause is Cause.OTHER_ACCOUNT
    assert isinstance(alice.recover([ours.handle])[0], Missing)
    assert fooled.handle.remote_id not in [seen.remote_id for seen in alice.changes([SUBMITTER], "").seen]
    assert "didn't send expected files" in alice.stage_out([fooled])[0].reason
    assert alice.cancel([ours.handle, fooled.handle]) == [Done()] * 2
    assert ce.count(f"{tagged(ours)} && JobStatus == 4") == 1


def test_an_id_does_not_reach_our_own_copy_of_another_job(ce, alice):
    (other,) = alice.accepted([job()])
    wrong = replace(job().handle, remote_id=other.handle.remote_id)
    assert isinstance(alice.recover([wrong])[0], Missing)
    assert alice.cancel([wrong]) == [Done()]
    assert ce.count(f"{tagged(other)} && JobStatus == 5") == 1
