"""The operator's commands, and what a user may do with them, on real daemons."""

import json
import os
import pty
import re
import select
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from gridmgr.admin import peers, protocol
from tests.lab.asking import as_json, ask, explained, in_time
from tests.lab.pki import write_secret
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import PATIENCE, wait_until

LIMIT = 3
CONFIG = f"""
GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE = {LIMIT}
GRIDMGR_REMOVE_GRACE = 10
# Or gridmgr goes on counting a job for up to 5 s after it has left the queue.
SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY = 0
"""
ESCAPES = "\x1b[2J\x1b]0;owned\x07 \x9b31m \u202e [bold]x[/bold] :smile:"
BAD_REQUESTS = {
    b"status": "bad_request",
    b"\xff": "bad_request",
    b'{"command": "status"}': "bad_request",
    b'{"version": 2, "command": "status"}': "version",
    b'{"version": 1, "command": "explode"}': "bad_request",
    b'{"version": 1, "command": "jobs", "state": "held"}': "bad_request",
    b'{"version": 1, "command": "why", "job": "1.0 || true"}': "bad_request",
    b"[" * 10_000: "too_large",
}


@pytest.fixture(scope="module")
def own_site(lab):
    """Its CE has no slots, so jobs stay idle there."""
    with Site(config=CONFIG, slots=0) as site:
        yield site


@pytest.fixture
def site(own_site):
    yield own_site
    own_site.remove_all_jobs()
    wait_until(lambda: not ask(own_site, "status")["jobs"]["total"], "gridmgr has no jobs")
    wait_until(lambda: not ask(own_site, "orphans")["total"], "gridmgr has no orphans")


def wait_for_counts(site, **wanted):
    def counts():
        return ask(site, "status")["jobs"]

    wait_until(lambda: wanted.items() <= counts().items(), lambda: f"{wanted}, but {counts()}")


def idle_at_both_ends(site, count):
    jobs = site.submit_many(count)
    wait_for_counts(site, idle=count)
    wait_until(lambda: site.ce.count("JobStatus == 1") == count, "the CE releases the staged copies")
    return jobs


def refusal(site, *arguments, user=None):
    done = site.cli(*arguments, user=user, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_jobs_past_the_limit_are_counted_listed_and_told_their_place(site):
    jobs = site.submit_many(LIMIT + 2)
    wait_for_counts(site, idle=LIMIT, waiting=2)

    screen = site.cli("status").stdout
    assert re.search(rf"{site.ce.resource} +at limit +2 +3 +0 +0\n", screen)
    assert "Nothing needs attention." in screen
    waiting = as_json(site, "jobs", "--state", "WAITING", "-e", "CE@localhost", "-u", "alice")["jobs"]
    assert [row["job"] for row in waiting] == [job.id for job in jobs[LIMIT:]]
    page = ask(site, "jobs", after=jobs[0].id, limit=2)
    assert ([row["job"] for row in page["jobs"]], page["total"]) == ([jobs[1].id, jobs[2].id], 4)
    assert re.search(r"alice +at limit +3 +3 +2", site.cli("endpoints").stdout)
    answer = explained(site, jobs[-1], "limit")
    assert f"alice has 3 jobs at {site.ce.resource}, and the limit is 3" in answer["answer"]
    assert "number 2 of 2 in line" in answer["seen"][0]


def test_a_pause_outlasts_a_restart_and_a_drain_ends_with_its_last_job(site):
    sent = site.submit()
    sent.wait_until_staged()
    assert "which has 1 job." in site.cli("drain", "ce@local", "--reason", "new kernel").stdout
    assert re.search(r"action .*by=root", site.log())
    waiting = site.submit()
    site.restart_gridmgr()

    assert re.search(r"root paused .*: new kernel", explained(site, waiting, "paused")["answer"])
    wait_until(lambda: ask(site, "status")["endpoints"][0]["condition"] == "draining", "it is draining")
    sent.remove()
    assert "which has 0 jobs." in site.cli("drain", *site.ce.resource.split(), "--wait").stdout
    assert ask(site, "status")["endpoints"][0]["condition"] == "drained"
    assert not waiting.remote_ads()

    site.cli("resume", "ce@local")
    waiting.wait_until_staged()


def test_a_ce_can_be_paused_before_it_has_jobs_however_it_is_spelled(site):
    assert as_json(site, "pause", "ARC  Localhost:1")["endpoint"] == "arc https://localhost:1/arex/rest/1.0"
    assert "No endpoint has 'elsewhere'" in refusal(site, "pause", "elsewhere")
    assert as_json(site, "resume", "arc https://localhost:1/arex")["was_paused"]


def test_failures_with_one_cause_are_one_incident_which_can_be_released(site):
    site.cli("pause", site.ce.resource)
    files = {f"data.{proc}": "x" for proc in range(12)}
    jobs = site.submit_many(12, "transfer_input_files = data.$(Process)", files=files)
    for name in files:
        (jobs[0].folder / name).rename(jobs[0].folder / f"{name}.away")
    other = site.submit('+GridJobId = "x"')
    site.cli("resume", site.ce.resource)
    wait_for_counts(site, held=13)

    first, second = as_json(site, "incidents")["incidents"]
    assert (first["cause"], first["held"], first["endpoint"]) == ("input", 12, site.ce.resource)
    assert (second["cause"], second["job"]) == ("bad_job", other.id)
    assert jobs[0].ad()["GridmgrHoldCause"] == "input"
    assert (
        ask(site, "jobs", incident=first["incident"])["total"]
        == ask(site, "jobs", cause="input")["total"]
        == 12
    )
    assert "12 jobs held (input)" in site.cli("status").stdout
    assert "Put the input in place" in explained(site, jobs[5], "held")["advice"][0]
    assert as_json(site, "incidents", user="bob")["total"] == 0
    assert "There is no incident" in refusal(site, "release", first["incident"], user="bob")

    for name in files:
        (jobs[0].folder / f"{name}.away").rename(jobs[0].folder / name)
    assert site.cli("release", first["incident"], user="alice").stdout == "Released 12 jobs.\n"
    wait_for_counts(site, idle=LIMIT, held=1)
    assert jobs[0].ad()["ReleaseReason"].startswith("via gridmgr release (by user alice)")


def test_with_the_ce_frozen_why_answers_from_what_it_knows(site):
    job = site.submit()
    wait_for_counts(site, idle=1)
    with site.ce.frozen():
        answer = ask(site, "why", job=job.id)
    assert answer["answer"] == f"Job {job.id} is idle at {site.ce.resource}."
    assert answer["unseen"][0].startswith("What the CE says now. Asking failed: no answer")


def test_an_outage_is_explained_and_its_orphans_can_be_cancelled_or_forgotten(site):
    cancelled, forgotten = idle_at_both_ends(site, 2)
    copies = [job.ad()["GridJobId"] for job in (cancelled, forgotten)]
    site.ce.stop_schedd()
    try:
        probed = site.cli("probe", "ce@local", check=False)
        assert (probed.returncode, "fails: Error" in probed.stdout) == (1, True)
        waiting = site.submit()
        answer = explained(site, waiting, "ce_down")
        assert re.match(r"The last error: Error .* schedd ce@localhost", answer["seen"][0])
        assert answer["seen"][1].startswith("The next try is")
        assert [each["kind"] for each in ask(site, "status")["attention"]] == ["down"]
        assert [(row["cause"], row["retrying"]) for row in ask(site, "incidents")["incidents"]] == [
            ("unreachable", 3)
        ]

        site.local.run("condor_rm", str(cancelled.cluster), user="alice")
        answer = explained(site, cancelled, "removal_grace")
        assert re.search(r"it leaves the queue in \d+ s at the latest", answer["answer"])
        (removal,) = (text for text in answer["seen"] if text.startswith("It was removed"))
        for job in (cancelled, forgotten):
            job.wait_until_gone()
        answer = explained(site, cancelled, "orphan")
        assert "its copy may still be at" in answer["answer"]
        assert removal in answer["seen"]  # with the time of condor_rm, not that of its leaving
        explained(site, forgotten, "orphan")
        assert [row["remote_id"] for row in as_json(site, "orphans")["orphans"]] == copies
        assert site.cli("orphans", user="bob").stdout == "No orphans.\n"
        for action in ("cancel", "forget"):
            assert "no orphan that you may see" in refusal(site, "orphans", action, forgotten.id, user="bob")
        assert "has no jobs" in refusal(site, "probe", site.ce.resource, user="bob")
        assert copies[1] in site.cli("orphans", "forget", forgotten.id).stdout
        site.restart_gridmgr()
        wait_until(
            lambda: [row["job"] for row in ask(site, "orphans")["orphans"]] == [cancelled.id], "one is left"
        )
    finally:
        site.ce.start_schedd()
    site.cli("orphans", "cancel", cancelled.id, check=False)  # a probe may have got there first
    wait_until(lambda: not ask(site, "orphans")["total"], "the orphan is cancelled")
    assert [ad["JobStatus"] for ad in forgotten.remote_ads()] == [1]
    assert all(ad["JobStatus"] == 3 for ad in cancelled.remote_ads())
    assert "answers in" in site.cli("probe", "ce@local", user="alice").stdout


def test_credentials_are_listed_and_an_expired_one_is_what_its_jobs_wait_for(site, pki):
    path = new_folder("alice") / "proxy"
    long = pki.proxy("alice", 7200)
    site.cli("pause", site.ce.resource)
    write_secret(path, long.pem, "alice")
    job, other = site.submit_many(2, f'+x509userproxy = "{path}"\nhold = true')
    short = pki.proxy("alice", 4)  # only now, so that a slow submit does not meet an expired one
    write_secret(path, short.pem, "alice")
    site.local.run("condor_release", job.id, other.id, user="alice")
    (row,) = wait_until(lambda: [row for row in ask(site, "credentials")["credentials"] if row["jobs"] == 2])
    assert (row["user"], row["file"], row["expires"]) == ("alice", str(path), short.expires)
    assert "CN=alice" in row["subject"]
    wait_until(lambda: "expired" in str(ask(site, "status")["attention"]), "the proxy expires")
    site.cli("resume", site.ce.resource)
    assert f"renew {path}" in explained(site, job, "credential")["answer"]
    assert ask(site, "status")["endpoints"][0]["condition"] == "bad credential"
    assert as_json(site, "credentials", user="bob")["total"] == 0
    assert "alice" not in site.cli("status", "--json", user="bob").stdout

    write_secret(path, long.pem, "alice")
    job.wait_until_staged()
    wait_until(lambda: ask(site, "credentials")["credentials"][0]["expires"] == long.expires, "the renewal")
    assert re.search(r"alice .*CN=alice.* in 1 h \d+ min +2 ", site.cli("credentials").stdout)
    answers = [in_time(ask, site, command, job=job.id) for command in ("why", "preview")]
    said = json.dumps([*answers, ask(site, "endpoints")])
    assert long.key_pem.decode().splitlines()[1] not in said


def test_a_preview_shows_what_would_be_sent_and_sends_nothing(site):
    job = site.submit('hold = true\narguments = one two\n+remote_queue = "short"')
    wait_for_counts(site, held=1)

    lines = in_time(site.cli, "preview", job.id, user="alice").stdout.splitlines()
    assert lines[0] == f"# To {site.ce.resource}, with no proxy or token"
    assert {'queue = "short"', 'Args = "one two"'} <= set(lines)
    assert not site.ce.count() and not job.remote_history()


def test_a_user_sees_and_acts_on_only_their_own_jobs(site):
    mine, theirs = site.submit(user="bob"), site.submit()
    wait_for_counts(site, idle=2)

    assert [row["job"] for row in as_json(site, "jobs", user="bob")["jobs"]] == [mine.id]
    assert as_json(site, "jobs", "--user", "alice", user="bob")["total"] == 0
    assert as_json(site, "status", user="bob")["jobs"]["total"] == 1
    assert as_json(site, "status", user="condor")["jobs"]["total"] == 2
    assert [row["user"] for row in as_json(site, "endpoints", user="bob")["endpoints"]] == ["bob"]
    unknown = refusal(site, "why", "999.0", user="bob")
    for command in ("why", "preview"):
        assert refusal(site, command, theirs.id, user="bob") == unknown.replace("999.0", theirs.id)
    for arguments in (["pause", "ce@local"], ["drain", "ce@local"], ["resume", "ce@local"], ["reload"]):
        assert "Only root" in refusal(site, *arguments, user="bob")
    assert re.search(r"action refused .*by=bob", site.log())
    theirs.remove()
    theirs.wait_until_gone()
    assert refusal(site, "why", theirs.id, user="bob") == unknown.replace("999.0", theirs.id)


def test_control_characters_reach_the_terminal_as_text(site):
    here, there = idle_at_both_ends(site, 2)
    here.act("condor_hold", "-reason", ESCAPES)
    site.ce.run("condor_hold", "-reason", ESCAPES, there.remote_id())
    wait_for_counts(site, held=2)

    for arguments in (
        ["why", here.id],
        ["why", there.id],
        ["jobs"],
        ["incidents"],
        ["status"],
        ["jobs", "--json"],
    ):
        shown = site.cli(*arguments).stdout
        assert shown.replace("\n", "").isprintable()
        assert "[bold]x[/bold] :smile:" in shown
    assert r"\x1b[2J\x1b]0;owned\x07 \x9b31m \u202e" in site.cli("why", here.id).stdout


def test_reload_says_what_is_wrong_and_keeps_the_old_settings(site):
    site.local.configure("GRIDMGR_REMOVE_GRACE = soon")
    assert re.search(r"GRIDMGR_REMOVE_GRACE .* is 'soon'", refusal(site, "reload"))
    site.local.configure("")
    assert site.cli("reload").stdout == "The configuration is reloaded.\n"


def test_slow_silent_oversized_and_numerous_clients_are_cut_off_while_others_are_served(site):
    def connect(stack):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(PATIENCE)
        connection.connect(str(site.socket))
        return connection

    def error_of(connection):
        return json.loads(connection.makefile().readline())["error"]["code"]

    with ExitStack() as stack:
        os.seteuid(os.stat("/home/bob").st_uid)
        try:
            silent = [connect(stack) for _ in range(peers.USER_CONNECTIONS)]
            surplus = connect(stack)
        finally:
            os.seteuid(0)
        silent[0].sendall(b'{"version": 1, ')
        assert error_of(surplus) == "busy"
        oversized = connect(stack)
        oversized.sendall(b" " * (protocol.MAX_REQUEST + 1))
        assert error_of(oversized) == "too_large"
        assert ask(site, "status")["healthy"]
        for line, code in BAD_REQUESTS.items():
            (connection := connect(stack)).sendall(line + b"\n")
            assert error_of(connection) == code, line
        slow = connect(stack)
        with pytest.raises(ConnectionError):
            wait_until(lambda: not slow.send(b" "), "a client that keeps trickling is cut off")
        assert [connection.recv(1) for connection in silent] == [b""] * len(silent)
    assert as_json(site, "status", user="bob")["healthy"]


def test_top_draws_the_status_on_a_terminal(site):
    terminal, its_side = pty.openpty()
    streams = {"stdout": its_side, "stderr": its_side, "env": {**site.local.env, "TERM": "xterm"}}
    drawn = b""
    with subprocess.Popen(["gridmgr", "top", "-n", "0.2"], **streams) as top:
        while drawn.count(b"local@localhost") < 2 and select.select([terminal], [], [], PATIENCE)[0]:
            drawn += os.read(terminal, 65536)
        top.terminate()
    os.close(terminal)
    os.close(its_side)
    assert drawn.count(b"local@localhost") >= 2


def test_the_shell_completes_commands_and_job_ids(site):
    job = site.submit()
    wait_for_counts(site, idle=1)
    script = """eval "$(gridmgr completion bash)"
    try() {
        COMP_WORDS=(gridmgr "$@") COMP_CWORD=$# COMPREPLY=()
        _gridmgr_completion gridmgr; echo "${COMPREPLY[@]}"
    }
    try inc; try why ""
    """

    def offered():
        return site.local.run("bash", "-c", script).stdout

    wait_until(lambda: offered() == f"incidents\n{job.id}\n", offered)  # it gives a slow daemon up


def test_the_manual_has_every_request_and_field():
    manual = (Path(__file__).parents[2] / "docs/operation.md").read_text().partition("## The socket")[2]
    for request in protocol.REQUESTS:
        (row,) = re.findall(rf"^\|[^|]*`{request.__name__.lower()}`.*", manual, re.MULTILINE)
        assert set(re.findall(r"`(\w+)`", row.split("|", 2)[2])) == {*request.__struct_fields__} - {"version"}


def test_a_command_exits_with_3_if_the_daemon_does_not_answer(site):
    done = site.cli("status", check=False, env={"_CONDOR_GRIDMGR_ADMIN_SOCKET": f"{site.socket}.none"})
    assert (done.returncode, done.stdout) == (3, "")
    assert "does not answer" in done.stderr
