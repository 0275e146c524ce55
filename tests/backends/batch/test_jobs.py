"""What reaches a job on real Slurm, and what comes back."""

import json
import random
from pathlib import Path

import pytest

from gridmgr.model.failures import Cause, Severity
from gridmgr.model.remote import Accepted, Done, Missing, Phase
from tests.backends.batch.driver import words
from tests.backends.jobs import folder_of
from tests.lab import slurm as lab_slurm
from tests.lab.pki import write_secret
from tests.lab.pool import RELEASES
from tests.lab.site import SLEEPER
from tests.lab.sshd import shell
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm

REPORT = """#!/usr/bin/python3
import json, os, sys
print(json.dumps({"arguments": sys.argv[1:], "environment": dict(os.environ)}))
"""
AWKWARD = [
    *("", " ", "two  spaces ", "it's", '"quoted"', "$HOME", "$(id)", "`id`", "$$(Memory)", "$ENV(PATH)"),
    *(
        "back\\",
        "\\\\n",
        "\\'",
        "'\\",
        '\\"x',
        "*",
        "~",
        "#x",
        "a;b|c&d>e<f",
        "{a,b}",
        "(x)",
        "!!",
        "é☃",
        "-n",
    ),
]
HOMES = {"H0": "$HOME", "H1": "$HOME/a b:${HOME}x `id`", "H2": "$HOMES $$HOME ${HOME:-x} $USER"}
NAMES = ["a b", "it's", 'q"q', "$HOME", "`id`", "*", "a&b", "back\\slash", "é☃", "-rf", "(x)", "a=b", "#x"]


def random_texts(count):
    generator = random.Random(6)
    return ["".join(generator.choices(" \t'\"\\$`()&;|<>{}*?[]!#~=a", k=6)) for _ in range(count)]


def check_text(driver, account="alice"):
    texts = AWKWARD + random_texts(150)
    variables = {f"V{number}": text for number, text in enumerate(texts) if text != "$HOME"}
    given = {"HOME": "/else", **variables, **HOMES}
    environment = words(*(f"{name}={text}" for name, text in given.items()))
    job = driver.job(REPORT, Arguments=words(*texts), Environment=environment)
    jobs = driver.started(job)
    driver.wait_for(jobs)
    driver.stage_out(jobs)
    driver.clean([jobs[0].handle])
    seen = json.loads((folder_of(job) / "out").read_text())
    assert seen["arguments"] == texts
    assert {name: seen["environment"].get(name) for name in variables} == variables
    home = f"/home/{account}"
    assert [seen["environment"][name] for name in HOMES] == [home, f"{home}/a b:{home}x `id`", HOMES["H2"]]


def test_arguments_and_environment_arrive_unchanged_but_for_home(backend, sshd, request):
    check_text(backend, sshd.account if request.node.callspec.id == "remote" else "alice")


def test_a_login_node_with_an_older_blahp_works(sshd, make_driver, cleanup):
    old = RELEASES["23.9.6"]
    if not old.exists():
        pytest.skip("needs HTCondor 23.9.6: `make test LAB_DEBIAN=1` has it")
    cleanup.callback(shell, sshd.account, "rm -r older")
    links = f"ln -sf {old}/bin/blahpd older/bin; ln -sf {old}/libexec/blahp older/libexec"
    shell(sshd.account, f"cp -r bosco/glite older; {links}")
    driver = make_driver(f"{sshd.resource} --rgahp-glite ~/older")
    check_text(driver, sshd.account)
    script = "#!/bin/sh\ncp 'a b' made; exit 3\n"
    job = driver.job(script, {"a b": "input"}, TransferInput="a b", TransferOutput="made")
    assert driver.run(job)[0].attrs["ExitCode"] == "3"
    assert (folder_of(job) / "made").read_text() == "input"


def test_the_condor_batch_system_gets_them_unchanged_too(make_pool, make_driver):
    pool = make_pool("batch", slots=1)
    check_text(make_driver("batch condor", env={"CONDOR_CONFIG": str(pool.config_file)}))


def test_the_condor_batch_systems_status_is_never_an_old_one(make_pool, make_driver, sshd, configure_blahp):
    """Workers take turns to poll, so an old answer would show a running job as evicted."""
    pool = make_pool("batch", "START = Wanted =?= true", slots=2)
    configure_blahp(f"export CONDOR_CONFIG={pool.config_file}")
    for count, resource in enumerate(("batch condor", sshd.resource.replace("slurm", "condor")), 1):
        driver = make_driver(resource)
        (job,) = driver.started(driver.job(SLEEPER))
        assert driver.poll([job.handle])[0].phase is Phase.IDLE
        pool.run("condor_qedit", str(count), "Wanted", "true")
        wait_until(lambda: pool.count(f"ClusterId == {count} && JobStatus == 2"), "the job runs")  # noqa: B023
        assert driver.poll([job.handle])[0].phase is Phase.RUNNING
        assert driver.cancel([job.handle]) == [Done()]
        wait_until(lambda: not pool.count(), "the job leaves the pool")
        assert driver.cancel([job.handle]) == [Done()]
        assert not sshd.sandbox(job.handle.remote_id)


@pytest.mark.parametrize("in_workdir", ["no", "yes"])
def test_awkward_names_folders_and_exit_codes_wherever_blahp_runs_the_job(
    backend, sshd, configure_blahp, in_workdir
):
    configure_blahp(f"blah_run_in_workdir={in_workdir}")
    script = '#!/bin/bash\nfor name in *; do cp -- "$name" "$name.out"; done; cat; echo errors >&2; env\n'
    job = backend.job(
        files={"my $job.sh": script, "std in": "typed\n", **{name: name for name in NAMES}},
        Cmd="my $job.sh",
        In="std in",
        Out="std `out`",
        Err="std 'err'",
        TransferInput=", ".join(NAMES),
        TransferOutput=", ".join(f"{name}.out" for name in NAMES),
        TransferOutputRemaps="a b.out = moved $here",
    )
    script = """#!/bin/sh -e
mkdir made made/deep sub; cat tree/a/b flat same >made/deep/c; echo d >sub/d; echo changed >tree/a/b; exit 3
"""
    inputs = {"tree/a/b": "1", "loose/flat": "2", "same": "3"}
    folders = backend.job(
        script, inputs, TransferInput="tree,loose/,loose/../same", TransferOutput="made,sub/d,tree"
    )
    shared = backend.job("#!/bin/sh\necho first; echo second >&2; echo third\n", Out="both", Err="both")
    statuses = backend.run(job, folders, shared)
    assert [status.attrs["ExitCode"] for status in statuses] == ["0", "3", "0"]
    assert not any(sshd.sandbox(status.remote_id) for status in statuses)

    folder = folder_of(job)
    assert {name: (folder / f"{name}.out").read_text() for name in NAMES[1:]} == {n: n for n in NAMES[1:]}
    assert (folder / "moved $here").read_text() == "a b"
    assert (folder / "std `out`").read_text().startswith("typed\n")
    assert "bl_name" not in (folder / "std `out`").read_text()
    assert (folder / "std 'err'").read_text() == "errors\n"
    expected = {"made/deep/c": "123", "d": "d\n", "tree/a/b": "changed\n", "same": "3"}
    assert {name: (folder_of(folders) / name).read_text() for name in expected} == expected
    assert (folder_of(shared) / "both").read_text() == "first\nsecond\nthird\n"
    assert {path.name for path in folder_of(shared).iterdir()} == {"job.sh", "both"}


def test_the_payload_sees_none_of_the_daemons_variables(slurm, make_driver):
    private = ("CONDOR_INHERIT", "CONDOR_CONFIG", "_condor_LOG", "NOTIFY_SOCKET", "BEARER_TOKEN_FILE")
    driver = make_driver(slurm.resource, env=dict.fromkeys(private, "x"))
    job = driver.job(REPORT)
    driver.run(job)
    seen = json.loads((folder_of(job) / "out").read_text())["environment"]
    assert not seen.keys() & set(private)
    assert seen["HOME"] == "/home/alice"


def test_requests_and_ce_requirements_reach_slurm(local, slurm, cleanup):
    original = lab_slurm.SITE_SCRIPT.read_text()
    cleanup.callback(lab_slurm.SITE_SCRIPT.write_text, original)
    lab_slurm.SITE_SCRIPT.write_text('echo "#SBATCH --comment=${Colour//\\"}-$Size"\n')
    numbers = {"Size": "3 + 4", "BatchRuntime": "60 * 90", "RequestMemory": "Size * 100"}
    numbers |= {"remote_NodeNumber": "2", "remote_SMPGranularity": "2"}
    texts = {"BatchQueue": "main", "remote_queue": "closed", "BatchProject": "physics", "Colour": "red"}
    listed, nested = local.started(
        local.job(
            raw=numbers, CERequirements="Colour, Size Absent", BatchExtraSubmitArgs="--nice=5", **texts
        ),
        local.job(raw=numbers | {"CERequirements": '[Colour = "blue"; Size = RequestMemory]'}, **texts),
    )
    shown = slurm.show(listed.handle.remote_id)
    expected = {"Partition": "closed", "Account": "physics", "TimeLimit": "01:30:00", "NumTasks": "2"}
    expected |= {"MinMemoryNode": "700M", "Comment": "red-7", "Nice": "5"}
    assert {name: shown[name] for name in expected} == expected
    assert slurm.show(nested.handle.remote_id)["Comment"] == "blue-700"
    assert local.settled("cancel", listed.handle, nested.handle) == [Done(), Done()]


def test_one_bad_job_fails_alone(backend):
    jobs = [
        backend.job(TransferInput="absent"),
        backend.job(BatchQueue="nowhere"),
        backend.job(TransferInput="https://localhost/file"),
        backend.job(Arguments="x" * 1_100_000),
        backend.job(),
    ]
    missing, refused, url, huge, good = backend.submit(jobs)
    assert {failure.severity for failure in (missing, refused, url, huge)} == {Severity.FINAL}
    assert (missing.cause, "absent" in missing.reason) == (Cause.INPUT, True)
    assert refused.reason.startswith("submission command failed (exit code = 1)")
    assert "invalid partition" in refused.reason
    assert "URL" in url.reason
    assert "limit" in huge.reason
    assert isinstance(good, Accepted)
    assert backend.settled("cancel", *(job.handle for job in jobs)) == [Done()] * 5


def test_cancelling_leaves_nothing_in_any_state(backend, slurm, sshd):
    idle, running, done = jobs = backend.started(
        backend.job(BatchQueue="closed"), backend.job(SLEEPER), backend.job()
    )
    for job, phase in ((idle, Phase.IDLE), (running, Phase.RUNNING), (done, Phase.COMPLETED)):
        backend.wait_for([job], phase)
    handles = [job.handle for job in jobs]
    assert backend.settled("cancel", *handles) == backend.cancel(handles) == [Done()] * 3
    assert [slurm.state(handle.remote_id) for handle in handles] == ["CANCELLED", "CANCELLED", "COMPLETED"]
    assert not any(sshd.sandbox(handle.remote_id) for handle in handles)
    assert not [path for job in jobs for path in folder_of(job).glob("*localhost*")]


def test_a_job_that_slurm_ends_is_not_reported_as_a_success(local, slurm):
    cancelled, killed = local.started(local.job(SLEEPER), local.job("#!/bin/sh\nkill -KILL $PPID\n"))
    local.wait_for([cancelled], Phase.RUNNING)
    slurm.remove(cancelled.handle.remote_id)
    assert local.wait_for([cancelled], Phase.FAILED)[0].reason == "Job removed from batch queue manually"
    (status,) = local.wait_for([killed])
    assert (status.attrs["ExitBySignal"], status.attrs["ExitSignal"]) == ("true", "9")


def test_jobs_that_slurm_has_forgotten_keep_their_exit_or_count_as_vanished(local, remote, slurm):
    pairs = [
        (driver, driver.started(driver.job("#!/bin/sh\nexit 7\n"), driver.job(BatchQueue="closed")))
        for driver in (local, remote)
    ]
    for driver, (ended, idle) in pairs:
        driver.wait_for([ended])
        slurm.remove(idle.handle.remote_id)
    slurm.forget_jobs()
    for driver, jobs in pairs:
        ended, idle = driver.recover([job.handle for job in jobs])
        assert (ended.phase, ended.attrs["ExitCode"]) == (Phase.COMPLETED, "7")
        assert isinstance(idle, Missing)
        assert not idle.never_started


def test_a_poll_is_one_request_however_many_jobs_and_blahpd_keeps_no_descriptor(local, slurm):
    (blahpd,) = (helper for helper in local.helpers() if helper.name() == "blahpd")
    descriptors = blahpd.num_fds()
    jobs = local.started(*(local.job(BatchQueue="closed") for _ in range(15)))
    handles = [job.handle for job in jobs]

    def queries():
        """Slurm counts a request after it has answered it."""
        return sum(
            count for kind, count in slurm.requests().items() if "JOB" in kind and "SUBMIT" not in kind
        )

    before = queries()
    statuses = local.poll(handles)
    assert wait_until(lambda: queries() - before, "Slurm counts the poll") == 1
    known = [type(h)(h.job, h.tag, h.remote_id, s.digest) for h, s in zip(handles, statuses, strict=True)]
    assert local.poll(known) == [None] * 15
    wait_until(lambda: blahpd.num_fds() <= descriptors, "blahpd closes what it opened")
    slurm.cancel_all()


def test_a_renewed_proxy_reaches_the_running_job_and_the_users_file_survives(backend, authority):
    first, second = (authority.proxy("alice", lifetime) for lifetime in (3600, 7200))
    script = """#!/bin/sh
cp "$X509_USER_PROXY" first
touch /tmp/started.$1
while cmp -s "$X509_USER_PROXY" first || [ ! -e /tmp/refreshed.$1 ]; do sleep 0.1; done
cat "$X509_USER_PROXY"
"""
    token = str(random.SystemRandom().getrandbits(64))
    (job,) = backend.started(backend.job(script, {"proxy": first.pem}, x509userproxy="proxy", Args=token))
    assert backend.stage_in([job])[0].attrs == {"DelegatedProxyExpiration": str(first.expires)}
    wait_until(Path(f"/tmp/started.{token}").exists, "the job runs")
    proxy = folder_of(job) / "proxy"
    write_secret(proxy, second.pem, "alice")
    assert backend.refresh_proxy([job]) == [Done({"DelegatedProxyExpiration": str(second.expires)})]
    Path(f"/tmp/refreshed.{token}").touch()  # or the job could end in the middle of the refresh
    backend.wait_for([job])
    backend.stage_out([job])
    backend.clean([job.handle])
    assert (folder_of(job) / "out").read_bytes() == proxy.read_bytes()
    assert {path.name for path in folder_of(job).iterdir()} == {"job.sh", "proxy", "out", "err"}
