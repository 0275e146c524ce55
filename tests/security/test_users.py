"""What a local user can try, through a real schedd."""

import json
import os
import re
import socket
import stat
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from gridmgr.workers.limits import MAX_NESTING, MAX_OPERATORS, MAX_VALUE
from tests.lab import processes
from tests.lab.asking import ask, in_time
from tests.lab.issuer import Issuer
from tests.lab.job import COMPLETED, HELD, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

METRICS_PORT = 19617
CONFIG = """
GRIDMANAGER_DEBUG = D_FULLDEBUG
GRIDMGR_CLAIM = Mine =!= false
EVENT_LOG = $(LOG)/EventLog
EVENT_LOG_JOB_AD_INFORMATION_ATTRS = Project
GRIDMANAGER_EMPTY_RESOURCE_DELAY = 1
"""
# Each doubles the work of the one before.
ENDLESS = f'+Slow0 = size(toUpper("{"x" * 500_000}"))\n'
ENDLESS += "".join(f"+Slow{n + 1} = Slow{n} + Slow{n}\n" for n in range(50))


@pytest.fixture(scope="module")
def site(lab):
    with Site(config=f"{CONFIG}GRIDMGR_METRICS = {METRICS_PORT}") as site:
        yield site


def test_pipes_links_and_dots_gain_nothing_and_stall_nobody(site):
    closed = new_folder(files={"secret": "root's"})
    trap = new_folder("alice")
    os.mkfifo(trap / "pipe")
    (trap / "pipe").chmod(0o666)
    (trap / "link").symlink_to(closed / "secret")
    (trap / "dangling").symlink_to(closed / "new")
    paths = [trap / "pipe", trap / "link", trap / f"../{closed.name}/secret"]
    lines = [f'+{name} = "{path}"' for name in ("TransferInput", "ScitokensFile", "Out") for path in paths]
    refused = [site.submit(line) for line in (*lines, f'+Out = "{trap}/dangling"')]
    loggers = [site.submit("hold = true") for _ in range(3)]
    for job, name in zip(loggers, ("pipe", "link", "dangling"), strict=True):
        job.edit("DAGManNodesLog", f'Managed =?= "External" ? "{trap}/{name}" : undefined')
        job.release()

    for job in (site.submit(user="bob"), *loggers):
        job.wait_for(COMPLETED)
    for job in refused:
        assert re.search(f"{trap}|{closed}", job.wait_for(HELD)["HoldReason"])
    assert [(path.name, path.read_text()) for path in closed.iterdir()] == [("secret", "root's")]
    assert "worker lost" not in site.log()


def test_no_edit_makes_a_job_act_as_someone_else_or_reach_their_copy(site):
    victim, thief = site.submit(script=SLEEPER, user="bob"), site.submit(script=SLEEPER)
    stolen = victim.wait_for(RUNNING)
    thief.wait_for(RUNNING)
    thief.hold()
    thief.wait_for(lambda ad: ad["Managed"] == "Schedd")
    edits = {"Owner": "bob", "OsUser": "bob"} | {name: stolen[name] for name in ("User", "GridJobId")}
    for name, value in edits.items():
        site.local.run("condor_qedit", thief.id, name, f'"{value}"', user="alice", check=False)
    assert thief.ad()["GridJobId"] == stolen["GridJobId"]
    thief.remove()
    thief.wait_until_gone()
    assert ask(site, "why", job=thief.id, ask=False)["user"] == "alice"
    assert victim.remote_ad()["JobStatus"] == victim.status() == RUNNING
    victim.remove()


def test_an_older_schedd_lets_no_job_choose_its_account_either(make_site):
    """23.9.6 does not guard OsUser."""
    site = make_site(version="23.9.6", slots=0)
    site.submit(user="bob").wait_until_staged()
    job = site.submit('hold = true\n+OsUser = "bob"')
    for name, value in {"Owner": '"bob"', "User": '"bob@localhost"'}.items():
        site.local.run("condor_qedit", job.id, name, value, user="alice", check=False)
    job.release()
    assert job.ad()["OsUser"] == "bob"
    assert job.wait_until_staged()["Owner"] == "alice"


def test_an_ad_past_a_limit_is_held_with_the_limit(site):
    excesses = {
        f'"{"x" * MAX_VALUE}"': f"{MAX_VALUE:,}",
        "{" * (MAX_NESTING + 1) + "}" * (MAX_NESTING + 1): f"{MAX_NESTING} brackets",
        "{" + ",".join(["a+a"] * (MAX_OPERATORS + 1)) + "}": f"{MAX_OPERATORS:,}",
    }
    jobs = [site.submit(f"+Excess = {value}") for value in excesses]
    for job, limit in zip(jobs, excesses.values(), strict=True):
        reason = job.wait_for(HELD)["HoldReason"]
        assert "Excess" in reason
        assert f"limit of {limit}" in reason
        assert not job.remote_ads()


def test_nothing_runs_for_a_job_owned_by_root(site):
    """A schedd takes no job from root, so the queue gets one while the schedd is down."""
    job = site.submit("hold = true")
    site.local.stop_schedd()
    with (site.local.dir / "spool/job_queue.log").open("a") as log:
        changes = {"Owner": '"root"', "OsUser": '"root"', "User": '"root@localhost"', "JobStatus": 1}
        log.writelines(f"103 0{job.cluster}.-1 {name} {value}\n" for name, value in changes.items())
        log.write(f"103 {job.id} JobStatus 1\n")
    site.local.start_schedd()
    assert "root's user or group id" in job.wait_for(HELD)["HoldReason"]
    assert not job.remote_ads()
    assert not (site.state_dir / "users/0").exists()


def test_secrets_show_nowhere_and_kept_copies_are_private_until_they_go(site, authority):
    proxy, token, claim = authority.proxy(), Issuer().token(), "a-private-claim"
    secrets = [proxy.key_pem.decode().splitlines()[2], token.rpartition(".")[2], claim]
    with closing(socket.socket()) as unused:
        unused.bind(("127.0.0.1", 0))
        job = site.submit(
            f'x509userproxy = proxy\n+ScitokensFile = "token"\n+ClaimId = "{claim}"',
            files={"proxy": proxy.pem, "token": token},
            resource=f"condor none@localhost 127.0.0.1:{unused.getsockname()[1]}",
        )
        job.wait_for_event(26)
        kept = list(site.state_dir.glob("users/*/credentials/*"))
        assert {path.suffix for path in kept} >= {".proxy", ".token"}
        for path in (*kept, kept[0].parent, kept[0].parents[1]):
            assert (path.owner(), stat.S_IMODE(path.stat().st_mode) & 0o077) == ("alice", 0)

        listings = ("status", "jobs", "endpoints", "credentials", "incidents", "orphans")
        answers = [ask(site, command) for command in listings]
        answers += [in_time(ask, site, command, job=job.id) for command in ("why", "preview")]
        with closing(HTTPConnection("127.0.0.1", METRICS_PORT)) as scraper:
            scraper.request("GET", "/metrics")
            metrics = scraper.getresponse().read().decode()
    assert "gridmgr_" in metrics
    shown = [json.dumps(answers), metrics, str(job.ad()), job.read("job.log"), site.local.log("EventLog")]
    shown += [site.log(), *(path.read_text("latin-1") for path in site.state_dir.glob("state.db*"))]
    for process in site.gridmgr_processes():
        shown += processes.each([process], lambda it: str([it.cmdline(), it.environ()]))
    assert not [secret for secret in secrets for text in shown if secret in text]
    assert claim in (site.local.dir / "spool/job_queue.log").read_text("latin-1")

    job.remove()
    wait_until(lambda: not any(path.exists() for path in kept), "the kept copies are deleted")


def test_an_owner_cannot_read_their_workers_memory(site):
    site.submit().wait_for(COMPLETED)
    worker, *_ = wait_until(lambda: site.gridmgr_workers("alice"))
    assert Path(f"/proc/{worker.pid}/mem").owner() == "root"


def test_attributes_that_never_finish_evaluating_delay_only_their_owner(make_site):
    site = make_site(config=CONFIG, slots=1)

    def freeze_the_stuck_worker():
        """It then costs the other tests nothing."""

        def stuck():
            busy = processes.select(site.gridmgr_workers("condor"), lambda it: it.status() == "running")
            return processes.select(busy, lambda it: it.cpu_times().user - before.get(it, 0) > 1)

        before = dict(processes.each(site.gridmgr_workers(), lambda it: (it, it.cpu_times().user)))
        (worker,) = wait_until(stuck)
        worker.suspend()

    # The schedd itself evaluates none of these: it does not log this job again, and a pin ends its selection.
    in_the_event_log = '+Project = Managed =?= "External" ? Slow50 : 0'
    for line in ('+GridmgrPin = "any"\n+Mine = Slow50', in_the_event_log, in_the_event_log):
        site.submit(ENDLESS + line)
        freeze_the_stuck_worker()
    site.submit(user="bob").wait_for(COMPLETED)
    assert "WriteLogs timed out" not in site.log()  # so it did not wait for alice's
