"""GRIDMGR_CLAIM moves jobs in flight between the stock gridmanager and gridmgr."""

import threading
from contextlib import contextmanager

import psutil

from tests.e2e.differential.stock import stock_log
from tests.lab import knobs, processes
from tests.lab.job import COMPLETED, HELD, IDLE, RUNNING
from tests.lab.waiting import wait_until

OWNED = 'GridmgrPin =?= "owned"'
WAITING = "+remote_requirements = MY.Go =?= true"


def claim(site, expression):
    """The operator's steps."""
    site.local.reconfig({"GRIDMGR_CLAIM": expression})
    site.reload_gridmgr()


def stock_managers(site):
    return processes.select(site.schedd_helpers(), lambda helper: helper.name().startswith("condor_gridman"))


def wait_for_managers(site, *values):
    """One for each selection value. A manager that is starting a gahp shows twice for a moment."""

    def found():
        commands = processes.each(stock_managers(site), psutil.Process.cmdline)
        return sorted(words[words.index("-A") + 1] for words in commands if words)

    wait_until(lambda: found() == list(values), lambda: f"managers for {values}, but {found()}")


def wait_until_stock_has(site, jobs, times=1):
    """Returns how often a stock gridmanager has taken each."""

    def counts():
        return [stock_log(site).count(f"Found job {job.id} --- inserting") for job in jobs]

    wait_until(lambda: min(counts()) >= times, "the stock gridmanager takes the jobs")
    return counts()


@contextmanager
def never_owned_while_running(site, managers):
    """Fails if gridmgr owns a job before those stock gridmanagers have exited."""
    overlaps, done = [], threading.Event()

    def watch():
        with open(site.local.dir / "spool/job_queue.log") as queue:
            queue.read()
            while not done.wait(0.005):
                if 'GridmgrPin "owned"' in queue.read() and (alive := processes.alive(managers)):
                    overlaps.extend(alive)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert not overlaps


def test_jobs_pass_to_gridmgr_and_back_and_start_once_while_others_stay_with_stock(make_site, gate):
    site = make_site("gridmgr", knobs.TUNED + "GRIDMGR_CLAIM = false", slots=6, run_gridmgr=False)
    site.local.reconfig("GRIDMANAGER_SELECTION_EXPR = Team", "45-site")
    site.start_gridmgr()

    def submit(name, extra="", team="red"):
        return site.submit(
            f'arguments = {name}\n+Name = "{name}"\n+Team = "{team}"\n{extra}', script=gate.script
        )

    names = ["returned", "idle", "held", "kept", "stays", "blue"]
    returned, idle, held, kept, stays, blue = jobs = [
        submit("returned"),
        submit("idle", WAITING),
        submit("held", WAITING),
        submit("kept"),
        submit("stays"),
        submit("blue", team="blue"),
    ]
    for job in jobs:
        job.wait_for(
            lambda ad, job=job: ad.get("GridJobStatus") == ("IDLE" if job in (idle, held) else "RUNNING")
        )
    wait_for_managers(site, "blue", "red")

    with never_owned_while_running(site, stock_managers(site)):
        claim(site, 'Name =!= "stays" && Team =?= "red"')
        wait_until(lambda: site.local.count(OWNED) == 4, "gridmgr takes the jobs")
    ours = submit("ours")
    held.hold()
    ours.wait_for(RUNNING)
    held.wait_for(lambda ad: ad["Managed"] == "Schedd")
    # Or more often: the schedd may start new managers before gridmgr has taken its jobs.
    wait_until_stock_has(site, [stays, blue], times=2)
    wait_for_managers(site, "blue", "red")
    assert [job.status() for job in (returned, idle, kept)] == [RUNNING, IDLE, RUNNING]

    claim(site, 'Name =?= "kept"')
    wait_until(lambda: site.local.count("GridmgrPin =!= undefined") == 1, "gridmgr hands the others back")
    held.release()
    for job in (idle, held):
        site.ce.run("condor_qedit", job.remote_id(), "Go", "true")
    gate.open()
    for job, name in zip([*jobs, ours], [*names, "ours"], strict=True):
        ended = job.wait_until_gone()
        assert (ended["JobStatus"], job.output()) == (COMPLETED, f"ran {name}\n")
        assert (ended.get("GridmgrPin") == "owned") == (job is kept)
    for job in (returned, kept, stays, blue, ours):
        assert job.events() == [0, 27, 1, 5]
    # Stock logs no start for a job that begins and ends between two of its polls.
    assert [event for event in idle.events() if event != 1] == [0, 27, 5]
    assert [event for event in held.events() if event != 1] == [0, 27, 12, 13, 5]
    assert gate.starts() == sorted([*names, "ours"])
    assert wait_until_stock_has(site, [kept, ours]) == [1, 1]
    wait_until(lambda: not site.ce.count(), "nothing is left at the CE")


def test_jobs_outlast_a_slip_in_the_claim_and_then_pass_to_stock_with_gridmgr_dead(make_site, gate):
    site = make_site("gridmgr", knobs.TUNED, slots=3)
    (first,) = gate.submit(site)
    first.wait_for(RUNNING)
    site.local.reconfig("GRIDMGR_CLAIM = Owner ==")
    site.local.configure("")  # so that the reload succeeds, and gridmgr asks the schedd at once
    site.reload_gridmgr()
    wait_until(lambda: "cannot parse" in site.cli("status").stdout, site.log)
    (second,) = gate.submit(site)
    second.wait_for(RUNNING)
    assert site.local.count(OWNED) == 2

    in_transit = gate.submit(site, 3)
    wait_until(lambda: site.ce.count() > 2, interval=0.01)
    site.kill_gridmgr()
    site.configure_manager("tuned")
    site.local.reconfig()
    gate.open()
    for job in (first, second):
        assert job.wait_until_gone()["JobStatus"] == COMPLETED
        assert (job.output(), job.events()) == (f"ran {job.id}\n", [0, 27, 1, 5])
    # The CE removes a batch whose input was cut short.
    for job in in_transit:
        if job.wait_for(lambda ad: ad["JobStatus"] in (COMPLETED, HELD))["JobStatus"] == COMPLETED:
            job.wait_for_event(5)
            assert (job.output(), gate.starts().count(job.id)) == (f"ran {job.id}\n", 1)
        else:
            assert job.id not in gate.starts()
    assert [gate.starts().count(job.id) for job in (first, second)] == [1, 1]
    wait_until(lambda: not processes.named(site.schedd_helpers(), "sleep"), "no stand-in is left")


def test_cloud_jobs_go_to_stock_even_when_everything_is_claimed(make_site):
    site = make_site("gridmgr", knobs.TUNED + "GRIDMGR_CLAIM = true", ces=0)

    # With no address, the stock gridmanager contacts nobody. It crashes on ec2's, so that has its own user.
    def submit(kind, user):
        return site.submit(f'+GridResource = "{kind} "', resource="condor none none", user=user)

    ec2, gce, azure = submit("ec2", "bob"), submit("gce", "alice"), submit("azure", "alice")
    assert "missing GCE service URL" in gce.wait_for(HELD)["HoldReason"]
    assert "missing Azure subscription" in azure.wait_for(HELD)["HoldReason"]
    wait_until(lambda: f"Found job {ec2.id} " in stock_log(site), "the stock gridmanager takes the job")
    assert not site.local.count("GridmgrPin =!= undefined")
