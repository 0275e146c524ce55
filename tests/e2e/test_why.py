"""`gridmgr why`, on situations that real HTCondor daemons are made to produce."""

import re
from functools import partial
from types import SimpleNamespace

import pytest

from gridmgr.model.wording import moment
from tests.lab.asking import as_json, ask, explained, in_time
from tests.lab.job import COMPLETED, HELD, RUNNING
from tests.lab.pool import Pool
from tests.lab.processes import select
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

RUN_LIMIT = 6
SMALL = f"""
POLLING_INTERVAL = 1
WANT_SUSPEND = false
PREEMPT = TARGET.Limited =?= true && time() - JobStart >= {RUN_LIMIT}
START = TARGET.Project =!= "banned"
"""
POLICY = "RequestCpus == 8 && JobStatus == 2"
LARGE = f"""
SLOT_TYPE_1 = cpus=8
SLOT_TYPE_1_PARTITIONABLE = true
NUM_SLOTS_TYPE_1 = 1
SYSTEM_PERIODIC_REMOVE = {POLICY}
"""
ROUTER = """
DAEMON_LIST = $(DAEMON_LIST) JOB_ROUTER
JOB_ROUTER_POLLING_PERIOD = 1
JOB_ROUTER_ROUTE_NAMES = {name}
JOB_ROUTER_ROUTE_{name} @=end
  {route}
@end
"""
CE_ROUTE = "UNIVERSE VANILLA\nREQUIREMENTS JobUniverse == 5 && RequestCpus <= 2"
ELSEWHERE = "+remote_requirements = TARGET.Name =!= MY.LastRemoteHost"


@pytest.fixture(scope="module")
def world(lab):
    """Three CEs: eight slots of one core; one partitionable slot of eight; and only a JobRouter."""
    small, large = Pool("small", SMALL, slots=8), Pool("large", LARGE, slots=8)
    routing = Pool("routing", ROUTER.format(name="narrow", route=CE_ROUTE))
    route = (
        f'GridResource = "{small.resource}"\nREQUIREMENTS WantRouting =?= true\nSET remote_requirements true'
    )
    config = ROUTER.format(name="out", route=route) + "GRIDMANAGER_JOB_PROBE_INTERVAL = 3"
    with small, large, routing, Site(config=config, ces=[small]) as site:
        yield SimpleNamespace(site=site, small=small, large=large, routing=routing)


@pytest.fixture
def site(world):
    yield world.site
    world.site.local.run("condor_rm", "-all", check=False)


def on_a_slot(job):
    """The ad of its running copy. A schedd shows a job as running before it names the slot."""
    job.wait_for(RUNNING)
    placed = f"{job.remote_constraint} && RemoteHost =!= undefined"
    return wait_until(lambda: job.ce.jobs(placed), f"{job} has a slot")[0]


def test_a_healthy_job_gets_one_sentence(site):
    running, finished = site.submit(script=SLEEPER), site.submit()
    host = on_a_slot(running)["RemoteHost"]
    finished.wait_until_gone()

    for job, sentence in (
        (running, rf"is running at {site.ce.resource}, on {host}, for \d+ s so far"),
        (finished, r"completed at [-\d :]+UTC, with exit code 0"),
    ):
        said = in_time(site.cli, "why", job.id, user="alice").stdout
        assert re.fullmatch(rf"Job {job.id} {sentence}\.\n", said)


def test_a_removal_is_told_from_an_eviction_with_its_side_author_time_and_reason(world, site):
    by_ce_policy = site.submit("request_cpus = 8", script=SLEEPER, ce=world.large)
    by_own_policy = site.submit("periodic_remove = JobStatus == 2", script=SLEEPER)
    by_ce_admin, by_owner = site.submit_many(2, script=SLEEPER)
    for job in (by_ce_admin, by_owner):
        job.wait_for(RUNNING)
    site.ce.run("condor_rm", by_ce_admin.remote_id(), "-reason", "the rack is on fire")
    by_owner.edit("LeaveJobInQueue", "true")  # so that the time of its removal can be read
    by_owner.remove()
    removed_at = moment(by_owner.ad()["EnteredCurrentStatus"])
    explained(site, by_owner, "removed", lambda answer: "its LeaveJobInQueue is true" in answer["answer"])
    by_owner.edit("LeaveJobInQueue", "false")

    by_ce_policy.wait_for(HELD)
    at = moment(wait_until(by_ce_policy.remote_history)[0]["EnteredCurrentStatus"])
    answer = explained(site, by_ce_policy, "removed_at_ce")
    assert (
        f"removed at the CE, not evicted, at {at} by the schedd's SYSTEM_PERIODIC_REMOVE" in answer["answer"]
    )
    assert POLICY in answer["answer"]

    by_ce_admin.wait_for(HELD)
    answer = explained(site, by_ce_admin, "removed_at_ce")
    remover = re.search(r"by user \w+", by_ce_admin.remote_ad()["RemoveReason"])[0]
    assert remover in answer["answer"]
    assert "the rack is on fire" in answer["seen"][0]
    assert any("SchedLog" in text and by_ce_admin.remote_id() in text for text in answer["unseen"])

    by_owner.wait_until_gone()
    by_own_policy.wait_until_gone()
    site.restart_gridmgr()
    answer = in_time(as_json, site, "why", by_owner.id, user="alice")
    assert (
        answer["answer"]
        == f"Job {by_owner.id} was removed on this side, not evicted, at {removed_at} by user alice."
    )
    assert any(line["text"].startswith("the CE says RUNNING") for line in answer["timeline"])
    answer = explained(site, by_own_policy, "removed")
    assert "on this side" in answer["answer"]
    assert "by the job's own PeriodicRemove expression `JobStatus == 2`" in answer["answer"]


def test_a_job_that_is_held_while_it_runs_is_not_said_to_wait_for_another_run(site):
    job = site.submit(script=SLEEPER)
    on_a_slot(job)
    job.hold()

    def has_ended(answer):
        return any(run["host"] and run["ended"] for run in answer["attempts"])

    answer = explained(site, job, "held", has_ended)
    assert any(text.startswith("It last ran on slot") for text in answer["seen"]), answer


def payload_starter(ce, ad):
    slot = ad["RemoteHost"].partition("@")[0]
    starters = select(ce.processes(), lambda each: each.name() == "condor_starter" and slot in each.cmdline())
    return next(iter(select(starters, lambda each: "flock" in [c.name() for c in each.children()])), None)


def test_restarts_and_moves_are_told_run_by_run(site, gate):
    limited = site.submit("+Limited = true", script=SLEEPER)
    vacated, cut_off = gate.submit(site, 2, ELSEWHERE)
    gate.wait_for_start(vacated, cut_off)
    first = {}
    for job in (vacated, cut_off):
        first[job.id] = on_a_slot(job)
        wait_until(partial(payload_starter, site.ce, first[job.id]), "the payload runs")
    site.ce.run("condor_vacate_job", vacated.remote_id())
    payload_starter(site.ce, first[cut_off.id]).kill()

    for job, how in ((vacated, "was vacated (Job vacated by schedd)"), (cut_off, "lost contact with the CE")):
        answer = explained(site, job, "moved")
        before, after = answer["attempts"]
        hosts = first[job.id]["RemoteHost"], job.remote_ad()["RemoteHost"]
        assert (before["host"], after["host"]) == hosts
        assert (
            before["started"] == first[job.id]["JobCurrentStartDate"] <= before["ended"] <= after["started"]
        )
        assert (
            f"moved from {hosts[0]} to {hosts[1]}: at {moment(before['ended'])} it {how}" in answer["answer"]
        )
        assert f"lost {before['ended'] - before['started']} s of run time" in answer["answer"]

    answer = explained(site, limited, "periodic_restarts", lambda answer: len(answer["attempts"]) > 3)
    epochs = site.ce.schedd.jobEpochHistory(limited.remote_constraint, [])[::-1][:3]
    told = [(run["host"], run["started"], run["ended"], run["ending"]) for run in answer["attempts"][:3]]
    assert told == [
        (ad["RemoteHost"], ad["JobCurrentStartDate"], ad["EpochWriteDate"], "preempted") for ad in epochs
    ]
    assert int(re.search(r"after about (\d+) s", answer["answer"])[1]) >= RUN_LIMIT
    assert "each time it was preempted (PREEMPT expression evaluated to True)" in answer["answer"]
    assert "limit of about" in answer["inferred"][0]


def test_an_idle_job_is_told_which_clause_no_slot_meets(site):
    cases = {
        "request_cpus = 8": "it asks for 8 cores; the largest of 8 slots has 1.",
        "request_memory = 9000": "it asks for 9,000 MB of memory; the largest of 8 slots has 4,096.",
        '+remote_requirements = TARGET.Memory > 0 && TARGET.OpSys == "VMS"': (
            'it requires `TARGET.OpSys == "VMS"`, which none of 8 slots meets; OpSys is "LINUX".'
        ),
        "+remote_requirements = TARGET.SlotID == 1 && TARGET.SlotID > 4": (
            "it requires `TARGET.SlotID > 4`, which none of 1 slot that would otherwise do meets"
        ),
        '+Project = "banned"': 'needs `TARGET.Project isnt "banned"`; the job has Project = "banned".',
    }
    jobs = [site.submit(extra) for extra in cases]
    wait_until(
        lambda: len(site.ce.run("condor_status", "-af", "Name").stdout.split()) == 8, "all slots are up"
    )

    answers = [explained(site, job, "no_match") for job in jobs]
    for answer, expected in zip(answers, cases.values(), strict=True):
        assert expected in answer["answer"]
    assert "request_cpus = 1" in answers[0]["advice"][0]


def test_busy_slots_and_cut_up_slots_are_told_apart(world, site):
    def submit(cores):
        return site.submit(f"request_cpus = {cores}", script=SLEEPER, ce=world.large)

    submit(5).wait_for(RUNNING)
    waiting = submit(4)
    answer = explained(site, waiting, "slots_fragmented")
    assert (
        "4 cores, which 1 partitionable slot could give, but other jobs leave only 3 free" in answer["answer"]
    )
    assert "request_cpus = 3 would fit now" in answer["advice"][0]

    submit(3).wait_for(RUNNING)
    assert "every slot that could take it is busy" in explained(site, waiting, "slots_busy")["answer"]


def test_a_job_that_no_route_takes_is_told_from_one_that_is_routed(world, site):
    wide, narrow = site.submit_many(2, "request_cpus = $CHOICE(Process, 4, 2)", ce=world.routing)

    answer = explained(site, wide, "no_route")
    assert "route narrow needs `RequestCpus <= 2`, and the job has RequestCpus = 4" in answer["answer"]
    # The job that the route makes has the copy's tag too, and the CE lists the two in either order.
    marked = f"{narrow.remote_constraint} && RoutedToJobId =!= undefined"
    (copy,) = wait_until(lambda: world.routing.jobs(marked), "the JobRouter passes it on")
    answer = explained(site, narrow, "no_match")
    assert "no slots at all" in answer["answer"]
    assert f"The CE's route narrow made it job {copy['RoutedToJobId']}." in answer["seen"]


def test_a_routed_job_is_found_by_its_source_even_after_both_have_left(site):
    description = "executable = job.sh\n+WantRouting = true\nshould_transfer_files = YES\nqueue\n"
    (source,) = site.local.submit(description, files={"job.sh": "#!/bin/sh\nexit 7\n"})
    routed = source.wait_for(lambda ad: ad.get("RoutedToJobId"))["RoutedToJobId"]
    source.wait_for(COMPLETED)
    wait_until(lambda: not site.local.count("RoutedFromJobId =!= undefined"), "the routed job leaves")

    answer = in_time(ask, site, "why", job=source.id)
    assert (answer["job"], answer["source"]) == (routed, source.id)
    assert answer["answer"].startswith(f"Job {routed}, routed from {source.id}, completed")
    assert "exit code 7" in answer["answer"]
