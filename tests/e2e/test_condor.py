"""Jobs that go to an HTCondor CE: their files, their holds, and what two users can do to each other."""

import shutil

from tests.lab.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER
from tests.lab.waiting import wait_until

WORKER = """#!/bin/sh
cat - plain folder/deep/inner loose 'with space' > joined
mkdir -p made/deep; echo nested > made/deep/file; echo moved > moved; echo stray > stray
echo "$1 $2 $GREETING"; echo complaint >&2
exit 3
"""


def test_files_and_attributes_go_there_and_back(site):
    away = new_folder("alice")
    files = {"stdin": "0", "plain": "1", "folder/deep/inner": "2", "contents/loose": "3", "with space": "4"}
    job = site.submit(
        f"""
        arguments = "'two words' $(DOLLAR)(HOME)"
        environment = GREETING=local
        +remote_Environment = "GREETING=remote"
        input = stdin
        error = {away}/errors
        transfer_input_files = plain, folder, contents/, with space
        transfer_output_files = joined, made, moved
        transfer_output_remaps = "moved = new/folder/renamed"
        +Formula = RequestMemory * 2
        """,
        script=WORKER,
        files=files,
    )
    ad = job.wait_until_gone()
    assert (ad["JobStatus"], ad["ExitCode"], ad["NumJobStarts"]) == (COMPLETED, 3, 1)
    assert job.events() == [0, 27, 1, 5]
    assert job.output() == "two words $(HOME) remote\n"
    assert (away / "errors").read_text() == "complaint\n"
    outputs = [job.read(name) for name in ("joined", "made/deep/file", "new/folder/renamed")]
    assert outputs == ["01234", "nested\n", "moved\n"]
    assert not [*job.folder.glob("stray"), *job.folder.glob(".*")]
    wait_until(lambda: not job.remote_ads(), "the CE forgets the job")
    (copy,) = job.remote_history()
    assert (copy["JobStatus"], str(copy.lookup("Formula"))) == (COMPLETED, "RequestMemory * 2")


def test_a_proxy_travels_with_the_job(site, authority):
    script = '#!/bin/sh\nopenssl x509 -noout -subject -in "$X509_USER_PROXY"\n'
    with_proxy = site.submit("x509userproxy = proxy", script=script, files={"proxy": authority.proxy().pem})
    assert with_proxy.wait_for(COMPLETED)["DelegatedProxyExpiration"] > with_proxy.ad()["QDate"]
    assert "alice" in with_proxy.output()


def test_a_bad_file_holds_only_its_job_until_it_is_put_right(site):
    inputs = {f"in.{proc}": "x" for proc in range(7)}
    jobs = site.submit_many(
        7,
        f'hold = true\ntransfer_input_files = in.$(Process)\n+Large = "{"x" * 600_000}"',
        files=inputs,
    )
    folder, no_input, no_output = jobs[0].folder, jobs[2], jobs[4]
    (folder / "in.2").unlink()
    (folder / "out.4").unlink(missing_ok=True)
    (folder / "out.4").mkdir()
    site.local.run("condor_release", str(no_input.cluster), user="alice")

    for job, name in ((no_input, "in.2"), (no_output, "out.4")):
        assert str(folder / name) in job.wait_for(lambda ad: ad.get("NumSystemHolds"))["HoldReason"]
    for job in set(range(7)) - {2, 4}:
        assert jobs[job].wait_for(COMPLETED)["NumSystemHolds"] == 0

    shutil.copy(folder / "in.0", folder / "in.2")
    shutil.chown(folder / "in.2", "alice")
    (folder / "out.4").rmdir()
    for job in (no_input, no_output):
        job.release()
    for job in jobs:
        assert job.wait_for(COMPLETED)["NumJobStarts"] == 1
        assert job.output() == f"ran {job.proc}\n"


def test_hold_release_and_remove_reach_the_ce(site):
    job = site.submit(script=SLEEPER)
    job.wait_for(lambda ad: "JobCurrentStartExecutingDate" in ad)
    job.hold()
    wait_until(lambda: job.remote_ad()["JobStatus"] == HELD, "the copy is held")
    job.wait_for(lambda ad: ad["Managed"] == "Schedd")
    job.release()
    job.wait_for(lambda ad: ad["JobStatus"] == RUNNING and ad["JobRunCount"] == 2)
    job.remove()
    assert job.wait_until_gone()["JobStatus"] == REMOVED
    wait_until(lambda: not job.remote_ads(), "the copy is removed")
    assert len(job.remote_history()) == 1
    assert [event for event in job.events() if event != 4] == [0, 27, 1, 12, 13, 1, 9]


def test_what_happens_at_the_ce_shows_here(site):
    held = site.submit(
        """
        +remote_PeriodicHold = JobStatus == 2 && NumHolds =?= undefined
        +remote_PeriodicHoldReason = "too much memory"
        +remote_PeriodicHoldSubCode = 42
        """,
        script=SLEEPER,
    )
    evicted = site.submit(script=SLEEPER)
    idle = site.submit("+remote_requirements = false")
    ad = held.wait_for(HELD)
    assert (ad["HoldReason"], ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == ("too much memory", 3, 42)
    held.wait_for_event(12)
    held.release()
    held.wait_for(RUNNING)

    evicted.wait_for(lambda ad: "JobCurrentStartExecutingDate" in ad)
    site.ce.run("condor_vacate_job", "-fast", evicted.remote_id())
    wait_until(lambda: evicted.events() == [0, 27, 1, 4, 1], lambda: f"a restart, but {evicted.events()}")
    assert idle.wait_for(lambda ad: ad.get("GridJobStatus") == "IDLE")["JobStatus"] == IDLE


def test_two_users_reach_the_ce_as_themselves_and_not_each_others_files(site):
    secret = new_folder("bob", {"secret": "bob's"}) / "secret"
    attempts = [
        f'+TransferInput = "{secret}"',
        f'+In = "{secret}"',
        f'+Cmd = "{secret}"',
        f'+Out = "{secret}"',
        f'+TransferOutputRemaps = "out.0={secret}"',
        f'+TransferOutputRemaps = "out.0={secret}.new"',
    ]
    thieves = [site.submit(attempt) for attempt in attempts]
    logger = site.submit("hold = true")
    logger.edit("UserLog", f'"{secret}"')
    logger.release()
    honest = [site.submit(user=user) for user in ("alice", "bob")]

    for job in thieves:
        assert str(secret) in job.wait_for(HELD)["HoldReason"]
    logger.wait_for(COMPLETED)
    for job in honest:
        job.wait_for(COMPLETED)
        assert job.remote_ad()["Owner"] == (job.folder / "out.0").owner() == job.user
    assert [(path, path.read_text()) for path in secret.parent.iterdir()] == [(secret, "bob's")]
