"""Policy expressions and DAGMan, beside the stock gridmanager where the two are meant to agree."""

import os
import re

import pytest

from tests.lab.job import COMPLETED, HELD, REMOVED, RUNNING, Job
from tests.lab.pool import new_folder
from tests.lab.site import DESCRIPTION, SLEEPER, Site
from tests.lab.waiting import wait_until

SYSTEM = """
SYSTEM_PERIODIC_HOLD_NAMES = greed
SYSTEM_PERIODIC_HOLD_greed = JobStatus == 2 && Greed > 1
SYSTEM_PERIODIC_HOLD_greed_REASON = strcat("greed of ", Greed)
SYSTEM_PERIODIC_HOLD_greed_SUBCODE = Greed + 1
SYSTEM_PERIODIC_HOLD = JobStatus == 2 && Suspect
SYSTEM_PERIODIC_REMOVE = JobStatus == 2 && Unwanted || Picky && ExitCode =?= 3
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
DAGMAN_STARTUP_CYCLE_DETECT = false
GRIDMANAGER_JOB_PROBE_INTERVAL = 2
"""
FAILS = "#!/bin/sh\nexit 3\n"
# Each is true only once the job is its manager's, so that the schedd cannot be the one to act.
CASES = {
    "periodic_hold = JobStatus==2\nperiodic_remove = JobStatus == 2": (SLEEPER, HELD, 3),
    'periodic_hold = JobStatus == 2\nperiodic_hold_reason = "mine"\nperiodic_hold_subcode = 9': (
        SLEEPER,
        HELD,
        3,
    ),
    "periodic_hold = RemoteWallClockTime > 1 && JobStatus == 2": (SLEEPER, HELD, 3),
    "periodic_remove = JobStatus == 2 && CurrentTime > QDate": (SLEEPER, REMOVED, None),
    "allowed_job_duration = 1": (SLEEPER, HELD, 46),
    "allowed_execute_duration = 1": (SLEEPER, HELD, 47),
    "+Greed = 5\n+Suspect = true": (SLEEPER, HELD, 26),
    "+Suspect = true\n+Unwanted = true": (SLEEPER, HELD, 26),
    "+Unwanted = true": (SLEEPER, REMOVED, None),
    "+Suspect = true\n+Nonessential = true": (SLEEPER, REMOVED, None),
    "on_exit_hold = ExitCode =!= 0\non_exit_hold_subcode = 55\non_exit_remove = false": (FAILS, HELD, 3),
    "on_exit_hold = ExitCode == 0\nperiodic_hold = Absent > 1": (FAILS, COMPLETED, None),
}
OUTCOME = ("JobStatus", "HoldReasonCode", "HoldReasonSubCode", "HoldReason", "RemoveReason", "ExitCode")
DAG = """\
JOB flaky node.sub
JOB after node.sub
JOB broken node.sub
JOB never node.sub
VARS ALL_NODES node="$(JOB)" try="$(RETRY)"
RETRY flaky 2
PARENT flaky CHILD after
PARENT broken CHILD never
"""
# The ClassAd library limits the number of steps, but not what each costs.
ENDLESS = f'+N0 = int(regexp("(a+)+$", "{"a" * 18}b"))\n' + "".join(
    f"+N{n + 1} = N{n} + N{n}\n" for n in range(30)
)
IMPATIENT = """
from gridmgr.__main__ import main
from gridmgr.core.jobs import owners
owners.JUDGE_DEADLINE = 2
main()
"""
NODE = '#!/bin/sh\necho "$1 $2"\ncase "$1 $2" in "flaky 0" | broken*) exit 7; esac\n'


@pytest.fixture(scope="module")
def our_site(lab):
    with Site(os.environ.get("LAB_MANAGER", "gridmgr"), SYSTEM, slots=20) as site:
        yield site


@pytest.fixture
def site(our_site):
    yield our_site
    our_site.remove_all_jobs()


def outcome(job):
    ad = job.wait_for(lambda ad: ad["JobStatus"] > RUNNING)
    ad = ad if ad["JobStatus"] == HELD else job.wait_until_gone()
    wait_until(lambda: job.events()[-1] in (5, 9, 12), job.summary)
    facts = {name: ad[name] for name in OUTCOME if type(ad.get(name)) in (int, str)}
    return facts | {"events": [number for number in job.events() if number != 1]}


def submit_dag(site):
    lines = "arguments = $(node) $(try)\noutput = $(node).$(try).out"
    node = DESCRIPTION.format(resource=site.ce.resource, extra=lines, count=1)
    folder = new_folder("alice", {"work.dag": DAG, "node.sub": node, "job.sh": NODE})
    said = site.local.run("condor_submit_dag", "work.dag", user="alice", cwd=folder).stdout
    return Job(site.local, int(re.search(r"cluster (\d+)", said)[1]), 0, folder, "alice")


def dag_outcome(dag):
    return {
        "exit": dag.wait_until_gone()["ExitCode"],
        "done": sorted(re.findall(r"^DONE (\w+)", dag.read("work.dag.rescue001"), re.MULTILINE)),
        "ran": sorted(path.read_text() for path in dag.folder.glob("[abfn]*.out")),
        "complaints": re.findall(r"BAD EVENT.*", dag.read("work.dag.dagman.out")),
    }


def test_policies_and_a_dag_end_as_they_do_under_stock(site, make_site):
    sites = (make_site("tuned", SYSTEM, slots=20), site)
    dags = [submit_dag(each) for each in sites]
    jobs = [{lines: each.submit(lines, script=CASES[lines][0]) for lines in CASES} for each in sites]
    stock, ours = ({lines: outcome(job) for lines, job in each.items()} for each in jobs)
    for lines in CASES:
        if stock[lines]["events"][-2:] == [9, 9]:  # now and then both it and the schedd log a removal
            stock[lines]["events"].pop()
        assert ours[lines] == stock[lines], lines
    assert [(end["JobStatus"], end.get("HoldReasonCode")) for end in ours.values()] == [
        case[1:] for case in CASES.values()
    ]
    ran = ["after 0\n", "broken 0\n", "flaky 0\n", "flaky 1\n"]
    expected = {"exit": 1, "done": ["after", "flaky"], "ran": ran, "complaints": []}
    assert [dag_outcome(dag) for dag in dags] == [expected, expected]


def test_exit_policy_runs_a_job_again(site):
    tally = new_folder()
    tally.chmod(0o777)
    script = (
        f"#!/bin/sh\necho >>{tally}/$1\nrun=$(wc -l <{tally}/$1)\necho run $run\n[ $run -ge 3 ] || exit 9\n"
    )
    cases = {
        "on_exit_remove = ExitCode == 0": (3, 0),
        "max_retries = 5": (3, 0),
        "max_retries = 1": (2, 9),
        "max_retries = 5\nretry_until = 9": (1, 9),
    }
    jobs = [site.submit(f"{lines}\narguments = $(Cluster)", script=script) for lines in cases]
    for job, (runs, code) in zip(jobs, cases.values(), strict=True):
        job.wait_for(COMPLETED)
        ad = job.wait_until_gone()
        assert (job.output(), ad["ExitCode"], ad["NumJobCompletions"]) == (f"run {runs}\n", code, runs)
        assert job.events() == [0, *[27, 1, 4] * (runs - 1), 27, 1, 5]
        assert ad["NumJobStarts"] == runs
    wait_until(lambda: not site.ce.count(), "no copy is left at the CE")


def test_a_completed_job_stays_completed_whatever_its_periodic_expressions_say(site):
    policies = ("periodic_remove = JobStatus == 4", "periodic_remove = ExitCode =?= 3", "+Picky = true")
    jobs = [site.submit(policy, script=FAILS) for policy in policies]
    for job in jobs:
        assert outcome(job) == {"JobStatus": COMPLETED, "ExitCode": 3, "events": [0, 27, 5]}


def test_a_policy_edited_in_flight_applies_and_periodic_release_resumes_the_job(site):
    job = site.submit("periodic_release = HoldReasonCode == 3", script=SLEEPER)
    job.wait_for(RUNNING)
    job.edit("PeriodicHold", "JobStatus == 2 && NumSystemHolds == 0")
    job.wait_for(lambda ad: ad["JobStatus"] == RUNNING and ad["NumSystemHolds"] == 1)
    assert job.events() == [0, 27, 1, 12, 13, 1]
    assert len(job.remote_ads() + job.remote_history()) == 1


def test_an_endless_expression_holds_only_its_job(make_site):
    site = make_site(slots=3, run_gridmgr=False)
    site.start_gridmgr(("python", "-c", IMPATIENT, "run"))
    policy = 'periodic_hold = JobStatus == 2 && Managed == "External" && N30 > 0'
    culprit = site.submit(ENDLESS + policy, script=SLEEPER)
    neighbour = site.submit("periodic_hold = JobStatus == 2 && Tired", script=SLEEPER)
    culprit.wait_for(lambda ad: ad["JobStatus"] >= RUNNING)
    site.submit("on_exit_hold = ExitCode != 0", user="bob").wait_for(COMPLETED)
    assert "the periodic policy" in culprit.wait_for(HELD)["HoldReason"]
    neighbour.wait_for(RUNNING)
    neighbour.edit("Tired", "true")
    assert neighbour.wait_for(HELD)["HoldReasonCode"] == 3
