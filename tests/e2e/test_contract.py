"""What every grid type promises, through the whole daemon and against its real server."""

import shlex
from contextlib import contextmanager

import psutil
import pytest

from tests.backends.batch.driver import words
from tests.lab import processes
from tests.lab.asking import ask
from tests.lab.job import COMPLETED, HELD, IDLE, REMOVED, RUNNING
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

CONFIG = "GRIDMANAGER_JOB_PROBE_INTERVAL = 2\nGRIDMANAGER_RESOURCE_PROBE_INTERVAL = 2\n"
TEXTS = ["two  spaces", "it's", '"quoted"', "$USER", "`id`", "a;b|c&d<e>", "*", "back\\slash", "é☃", "&amp;"]
NAMES = ["a b", "it's", "$HOME", "a&b", "é☃", "100%25", "#x"]
REPORT = """#!/bin/bash
printf '%s\\n' "$@" {variables}
for name in {names}; do cat -- "$name" >"$name.out"; done
"""
COPY = (
    "#!/bin/sh\nmkdir made; cat - data tree/deep/leaf >made/all; cp data result; echo errors >&2; echo done\n"
)


class Condor:
    stays_idle = "+remote_requirements = false"
    keeps_held_copies = True

    def __init__(self, request, site):
        self.ce = site.ce
        self.lines = f"grid_resource = {site.ce.resource}"

    def copies(self):
        return {ad["GlobalJobId"] for ad in self.ce.jobs("true", "GlobalJobId")}

    def remove(self, remote_id):
        self.ce.run("condor_rm", remote_id.split()[-1])

    @contextmanager
    def stopped(self):
        self.ce.stop_schedd()
        try:
            yield
        finally:
            self.ce.start_schedd()


class Arc:
    stays_idle = ""  # this CE has no queue
    keeps_held_copies = False

    def __init__(self, request, site):
        ce = request.getfixturevalue("arc")
        self.lines = f"grid_resource = {ce.resource}\nscitokens_file = {ce.token_file()}"
        self.copies, self.remove, self.stopped = lambda: set(ce.jobs()), ce.remove, ce.stopped


class Slurm:
    stays_idle = "batch_queue = closed"
    keeps_held_copies = False
    server = "slurm"

    def __init__(self, request, site):
        self.cluster, self.front = request.getfixturevalue("slurm"), request.getfixturevalue(self.server)
        self.lines = f"grid_resource = {self.front.resource}"
        self.remove, self.stopped = self.cluster.remove, self.front.stopped

    def copies(self):
        return set(self.cluster.run("squeue", "-aho", "%i").split())


class SlurmOverSsh(Slurm):
    server = "sshd"

    def copies(self):
        return super().copies() | set(self.front.sandbox_root.iterdir())


class Place:
    """A site, and one server for its jobs."""

    def __init__(self, site, server):
        self.site, self.server = site, server
        self.others = server.copies()

    def submit(self, extra="", count=1, **options):
        return self.site.submit_many(count, f"{self.server.lines}\n{extra}", resource="unused", **options)

    def gated(self, gate, count, extra=""):
        return gate.submit(self.site, count, f"{self.server.lines}\n{extra}", resource="unused")

    def wait_until_nothing_is_left(self):
        def left():
            return self.server.copies() - self.others

        wait_until(lambda: not left(), lambda: f"nothing is left, but there is {left()}", interval=0.5)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(Condor, id="condor"),
        pytest.param(Arc, id="arc", marks=pytest.mark.arc),
        pytest.param(Slurm, id="slurm", marks=pytest.mark.slurm),
        pytest.param(SlurmOverSsh, id="ssh", marks=pytest.mark.slurm),
    ],
)
def place(request, lab):
    with Site(config=CONFIG, ces=int(request.param is Condor)) as site:
        yield Place(site, request.param(request, site))


def submit_list(texts):
    """A value for `arguments` or `environment`."""
    return '"' + words(*texts).replace('"', '""') + '"'


@pytest.fixture(scope="module")
def finished(place):
    """Jobs that need no meddling, run side by side."""
    files = {"data": bytes(range(256)) * 4000, "tree/deep/leaf": "leaf", "typed": "typed"}
    transfers = """
        input = typed
        transfer_input_files = data, tree
        transfer_output_files = made, result
        transfer_output_remaps = "result = renamed"
    """
    awkward = f"""
        arguments = {submit_list(TEXTS)}
        environment = {submit_list(f"V{number}={text}" for number, text in enumerate(TEXTS))}
        transfer_input_files = {", ".join(NAMES)}
        transfer_output_files = {", ".join(f"{name}.out" for name in NAMES)}
    """
    variables = " ".join(f'"$V{number}"' for number in range(len(TEXTS)))
    report = REPORT.format(variables=variables, names=shlex.join(NAMES))
    tally = new_folder(files={"runs": ""}) / "runs"
    tally.chmod(0o666)
    retried = f"#!/bin/sh\necho ran >>{tally}\ncat {tally}\nexit 9\n"
    jobs = {
        "retried": place.submit("max_retries = 1", script=retried)[0],
        "files": place.submit(transfers, script=COPY, files=files)[0],
        "failing": place.submit(script="#!/bin/sh\necho last words\nexit 3\n")[0],
        "awkward": place.submit(awkward, script=report, files={name: name for name in NAMES})[0],
    }
    for job in jobs.values():
        job.wait_for(lambda ad: ad["JobStatus"] in (COMPLETED, HELD))
    return jobs


def test_files_make_the_round_trip_and_nothing_is_left(place, finished):
    job = finished["files"]
    job.wait_for(COMPLETED)
    data = (job.folder / "data").read_bytes()
    assert (job.folder / "made/all").read_bytes() == b"typed" + data + b"leaf"
    assert (job.folder / "renamed").read_bytes() == data
    assert (job.output(), job.read("err.0")) == ("done\n", "errors\n")
    ad = job.wait_until_gone()
    assert (ad["JobStatus"], ad["ExitCode"], ad["NumJobStarts"]) == (COMPLETED, 0, 1)
    assert len(ad["GridJobId"].split()) > len(ad["GridResource"].split()[:2])
    assert job.events() == [0, 27, 1, 5]
    place.wait_until_nothing_is_left()


def test_a_non_zero_exit_completes_with_its_code_and_output(finished):
    job = finished["failing"]
    ad = job.wait_for(COMPLETED)
    assert (ad["ExitCode"], ad["ExitBySignal"], job.output()) == (3, False, "last words\n")
    job.wait_for_event(5)
    assert "(return value 3)" in job.read("job.log")


def test_max_retries_runs_a_failing_job_again(finished):
    job = finished["retried"]
    ad = job.wait_until_gone()
    assert (ad["JobStatus"], ad["ExitCode"], job.output()) == (COMPLETED, 9, "ran\nran\n")
    assert (ad["NumJobStarts"], ad["NumJobCompletions"], job.events()) == (2, 2, [0, 27, 1, 4, 27, 1, 5])


def test_awkward_arguments_environment_and_file_names_arrive_unchanged(finished):
    job = finished["awkward"]
    job.wait_for(COMPLETED)
    assert job.output().splitlines() == TEXTS + TEXTS
    assert [job.read(f"{name}.out") for name in NAMES] == NAMES


def test_a_hold_stops_the_payload_and_a_release_runs_it_again(place, gate):
    (job,) = place.gated(gate, 1)
    first = job.wait_for(RUNNING)["GridJobId"]
    gate.wait_for_start(job)
    job.hold()
    job.wait_for(lambda ad: ad["Managed"] == "Schedd")
    if not place.server.keeps_held_copies:
        place.wait_until_nothing_is_left()
    job.release()
    wait_until(lambda: gate.starts() == [job.id] * 2, lambda: f"a second start, but {job.summary()}")
    gate.open()
    ad = job.wait_until_gone()
    assert (ad["JobStatus"], ad["GridJobId"] == first) == (COMPLETED, place.server.keeps_held_copies)
    assert [event for event in job.events() if event in (5, 12, 13)] == [12, 13, 5]
    place.wait_until_nothing_is_left()


def test_a_periodic_hold_stops_the_payload(place, gate):
    (job,) = place.gated(gate, 1, "periodic_hold = Enough =?= true")

    def payloads():
        return processes.select(psutil.process_iter(), lambda each: each.cmdline()[-2:] == ["ran", job.id])

    wait_until(payloads, "the payload waits at the gate")
    job.edit("Enough", "true")
    held = job.wait_for(lambda ad: ad["Managed"] == "Schedd")
    assert (held["JobStatus"], held["HoldReasonCode"], job.events().count(12)) == (HELD, 3, 1)
    wait_until(lambda: not payloads(), "the payload is stopped")
    job.remove()
    job.wait_until_gone()
    place.wait_until_nothing_is_left()


def test_a_job_that_is_removed_in_an_outage_leaves_and_its_copy_is_cancelled_later(place, gate, cleanup):
    site = place.site
    site.local.configure("GRIDMGR_REMOVE_GRACE = 1")
    cleanup.callback(site.restart_gridmgr)
    cleanup.callback(site.local.configure, "")
    site.restart_gridmgr()

    def orphans():
        return [row["job"] for row in ask(site, "orphans")["orphans"]]

    (job,) = place.gated(gate, 1)
    job.wait_for(RUNNING)
    gate.wait_for_start(job)
    with place.server.stopped():
        job.remove()
        assert job.wait_until_gone()["JobStatus"] == REMOVED
        wait_until(lambda: job.id in orphans(), "its copy is listed")
    place.wait_until_nothing_is_left()
    wait_until(lambda: not orphans(), "the orphan is forgotten")


def test_removal_in_each_state_ends_the_job_and_its_copy(place):
    running, held, forced = place.submit(count=3, script=SLEEPER)
    (idle,) = place.submit(place.server.stays_idle, script=SLEEPER)
    (never_sent,) = place.submit("hold = true")
    for job in (running, held, forced):
        job.wait_for(RUNNING)
    idle.wait_for(lambda ad: ad.get("GridJobStatus") and isinstance(ad["GridJobStatus"], str))
    held.hold()
    held.wait_for(lambda ad: ad["Managed"] == "Schedd")
    on_their_way = place.submit(count=6, script=SLEEPER)
    place.site.local.run("condor_rm", "alice", user="alice")
    place.site.local.run("condor_rm", "-forcex", forced.id, check=False)
    for job in (running, held, forced, idle, never_sent, *on_their_way):
        assert job.wait_until_gone()["JobStatus"] == REMOVED
        assert job is forced or job.events().count(9) == 1
    assert running.ad()["GridJobId"]
    place.wait_until_nothing_is_left()


def test_an_outage_holds_nothing(place, gate):
    before = place.gated(gate, 2)
    gate.wait_for_start(*before)
    for job in before:
        job.wait_for(RUNNING)
    with place.server.stopped():
        during = place.gated(gate, 2)
        for job in before + during:
            job.wait_for_event(26)
        assert [job.status() for job in before + during] == [RUNNING, RUNNING, IDLE, IDLE]
    gate.open()
    for job in before + during:
        ad = job.wait_until_gone()
        assert (ad["JobStatus"], ad["ExitCode"], ad.get("NumHolds", 0)) == (COMPLETED, 0, 0)
        assert 0 < job.events().count(26) == job.events().count(25)
    assert {job.id for job in during} <= {name for name in gate.starts() if gate.starts().count(name) == 1}
    place.wait_until_nothing_is_left()


def test_a_kill_around_the_submit_neither_loses_nor_repeats_a_job(place, gate):
    site, jobs = place.site, []
    gate.open()
    for milestone in ("submitting", "accepted as"):
        before = site.log().count(milestone)
        jobs += place.gated(gate, 4)
        wait_until(lambda: site.log().count(milestone) > before, milestone, interval=0.002)  # noqa: B023
        site.kill_gridmgr()
        site.start_gridmgr()
    for job in jobs:
        job.wait_for(COMPLETED)
        job.wait_for_event(5)
        assert job.events() == [0, 27, 1, 5]
    assert gate.starts() == sorted(job.id for job in jobs)
    place.wait_until_nothing_is_left()


def test_a_job_that_vanishes_is_held_and_runs_again_only_when_released(place, gate):
    seen, unseen = place.gated(gate, 2)
    ids = [job.wait_for(RUNNING)["GridJobId"] for job in (seen, unseen)]
    gate.wait_for_start(seen, unseen)
    place.server.remove(ids[0])
    seen.wait_for(lambda ad: ad["Managed"] == "Schedd")  # a hold that is cut short takes two releases
    place.site.kill_gridmgr()
    place.server.remove(ids[1])
    place.site.start_gridmgr()
    for job in (seen, unseen):
        reason = job.wait_for(lambda ad: ad["Managed"] == "Schedd")["HoldReason"]
        assert reason.startswith(("Job disappeared", "Job removed from batch queue", "ARC job failed"))
    assert gate.starts() == [seen.id, unseen.id]
    gate.open()
    seen.release()
    seen.wait_for(COMPLETED)
    assert (gate.starts(), unseen.status()) == ([seen.id, seen.id, unseen.id], HELD)
    unseen.remove()
    place.wait_until_nothing_is_left()
