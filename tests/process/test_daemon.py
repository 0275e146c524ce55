"""`gridmgr run` beside a real schedd."""

import os
import shutil
import signal

import psutil
import pytest

from gridmgr.model.host import SELECTED
from gridmgr.process.root.accounts import daemon_account
from gridmgr.process.root.stock import retire_stock
from gridmgr.process.root.supervisor import RESTARTS
from tests.lab import processes
from tests.lab.job import COMPLETED, HELD
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import PATIENCE, wait_until

SECOND_SCHEDD = """
SECOND = $(SCHEDD)
SECOND_ARGS = -local-name second
SECOND_LOG = $(LOG)/SecondLog
SECOND.SCHEDD_NAME = second@localhost
SECOND.SPOOL = $(LOCAL_DIR)/second
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
SECOND.SCHEDD_ADDRESS_FILE = $(SPOOL)/.schedd_address
SECOND.GRIDMGR_STATE_DIR = $(LOCAL_DIR)/gridmgr-second
SECOND.GRIDMGR_ADMIN_SOCKET = $(RUN)/second.sock
DAEMON_LIST = $(DAEMON_LIST) SECOND
DC_DAEMON_LIST = +SECOND
"""


def refusal(site, **options):
    done = site.cli("run", check=False, **options)
    assert done.returncode == os.EX_CONFIG, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.fixture
def unstarted(cleanup):
    site = Site(ces=0)
    cleanup.callback(site.destroy)
    site.configure_manager("gridmgr")
    return site


def test_a_second_daemon_is_refused_whatever_its_paths(site):
    elsewhere = new_folder()
    paths = {
        "_CONDOR_GRIDMGR_STATE_DIR": f"{elsewhere}/state",
        "_CONDOR_GRIDMGR_ADMIN_SOCKET": f"{elsewhere}/s",
    }
    for env in ({}, paths):
        assert "Another gridmgr already serves schedd local@localhost" in refusal(site, env=env)
    spool = {"_CONDOR_SPOOL": str(elsewhere)}
    assert "already uses GRIDMGR_STATE_DIR" in refusal(site, env=spool)
    assert "already listens" in refusal(
        site, env={**spool, "_CONDOR_GRIDMGR_STATE_DIR": f"{elsewhere}/state"}
    )
    site.cli("status")


def test_root_refuses_configuration_that_others_can_change(unstarted):
    folder = unstarted.local.dir / "config.d"
    included = new_folder("alice", {"more": "A = 1\n"}) / "more"
    for path, spoil in [
        (folder / "90-pool.conf", lambda path: shutil.chown(path, "alice")),
        (folder, lambda path: path.chmod(0o1777)),
        (unstarted.local.dir, lambda path: (shutil.chown(path, group="bob"), path.chmod(0o775))),
    ]:
        before = path.stat()
        spoil(path)
        assert f"can change {path}." in refusal(unstarted)
        os.chown(path, before.st_uid, before.st_gid)
        path.chmod(before.st_mode)
    unstarted.local.configure(f"include : {included}")
    assert f"can change {included}." in refusal(unstarted)


def test_root_refuses_code_that_others_can_change(unstarted):
    folder = new_folder()
    shutil.copytree("gridmgr", folder / "gridmgr")
    module = folder / "gridmgr/backends/arc/rest.py"
    module.chmod(0o666)
    assert f"every user can change {module}." in refusal(unstarted, env={"PYTHONPATH": str(folder)})
    assert "Refusing to run as root" in refusal(unstarted, env={"PYTHONPATH": str(new_folder("alice"))})


def test_code_or_state_that_workers_could_not_reach_is_refused(unstarted):
    private = new_folder()
    private.chmod(0o700)
    shutil.copytree("gridmgr", private / "gridmgr")
    for env in ({"PYTHONPATH": str(private)}, {"_CONDOR_GRIDMGR_STATE_DIR": f"{private}/state"}):
        assert f"{private} is closed to them" in refusal(unstarted, env=env)


def test_it_does_not_start_with_a_bad_knob_or_where_jobs_could_have_two_managers(make_site):
    site = make_site("stock", ces=0)
    assert "gridmgr condor-config" in refusal(site)
    site.configure_manager("gridmgr")  # which the schedd has not read
    assert "two managers" in refusal(site)
    site.local.reconfig("GRIDMANAGER_SELECTION_EXPR = GridResource")
    assert "two managers" in refusal(site)
    site.local.configure("GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE = 10, ce.example")
    assert "95-test.conf, line 1" in refusal(site)


def test_a_dead_core_is_restarted_until_its_budget_is_spent(unstarted):
    unstarted.start_gridmgr(wait=False)
    top, seen = psutil.Process(unstarted.gridmgr.pid), []
    for _ in range(RESTARTS + 1):
        (core,) = wait_until(
            lambda: set(processes.named(top.children(), "gridmgr-core")) - set(seen), interval=0.02
        )
        core.kill()
        seen.append(core)
    assert unstarted.gridmgr.wait(PATIENCE) == os.EX_SOFTWARE
    assert unstarted.log().count("restarting the core") == RESTARTS
    wait_until(lambda: not unstarted.gridmgr_processes())


def test_a_personal_pool_forwards_a_job_with_default_paths_and_stops_cleanly(make_site):
    site = make_site(slots=1, owner="alice", run_gridmgr=False)
    site.local.configure("", "40-paths")
    site.local.configure({"GRIDMGR_LOG": site.local.dir / "log/own.log"})
    site.socket = site.local.dir / "spool.gridmgr/admin.sock"
    site.start_gridmgr()
    job = site.submit()
    job.wait_for(COMPLETED)
    assert job.output() == "ran 0\n"
    assert f"job={job.id} " in site.local.log("own.log")
    assert {process.username() for process in site.gridmgr_processes()} == {"alice"}
    assert site.stop_gridmgr() == 0
    wait_until(lambda: not site.gridmgr_processes())
    assert not site.socket.exists()


def test_one_service_serves_several_schedds(make_site, cleanup):
    other = make_site(ces=0, run_gridmgr=False)
    config = f"{SECOND_SCHEDD}\nGRIDMGR_EXTRA_SCHEDDS = second, {other.local.config_file} misspelt"
    site = Site(config=config, ces=0)
    cleanup.callback(site.destroy)
    (site.local.dir / "second").mkdir()
    shutil.chown(site.local.dir / "second", "condor")
    site.start()
    wait_until(lambda: "second@" in site.local.run("condor_status", "-schedd").stdout)
    wait_until(lambda: "second@localhost" in site.cli("--schedd", "second", "status", check=False).stdout)
    wait_until(lambda: "No schedd has the local name misspelt" in site.log())

    bad = '+GridResource = "nonsense"'
    jobs = [one.submit(bad, resource="condor a b") for one in (site, other)]
    site.submit(bad, resource="condor a b", flags=("-name", "second@localhost"))
    for job in jobs:
        assert "GridResource" in job.wait_for(HELD)["HoldReason"]
    query = ("condor_q", "-name", "second@localhost", "-allusers", "-af", "HoldReason")
    wait_until(lambda: "GridResource" in site.local.run(*query).stdout)

    site.reload_gridmgr()
    wait_until(lambda: site.log().count("info reloaded") == 3)
    assert site.stop_gridmgr() == 0
    wait_until(lambda: not site.gridmgr_processes())


def test_unclaimed_jobs_get_stock_gridmanagers_which_can_be_retired(make_site, make_pool):
    ce = make_pool("ce")  # with no slots, so that no manager runs out of jobs
    sites = [make_site(ces=[ce], run_gridmgr=False) for _ in range(2)]
    for site in sites:
        site.local.configure("GRIDMANAGER_SELECTION_EXPR = Group", "10-site")
        site.local.reconfig("GRIDMGR_CLAIM = Trial")
        site.submit_many(1, '+Group = "a"')
    site, other = sites
    site.submit(user="bob")
    site.submit("+Trial = true")

    def managers(site):
        # Not all its offspring: a manager's own child looks like it until it has become a gahp.
        found = processes.named(site.local.daemon().children(), "condor_gridmanager")
        return {line[line.index("-A") + 1]: it for it in found if "-A" in (line := it.cmdline())}

    wait_until(lambda: managers(site).keys() == {"a", "stock"} and managers(other))
    assert SELECTED not in managers(site)
    (stand_in,) = wait_until(lambda: processes.named(site.schedd_helpers(), "sleep"))
    assert 0 not in (*stand_in.uids(), *stand_in.gids())
    wait_until(lambda: stand_in.status() == psutil.STATUS_SLEEPING, "it has loaded its libraries")
    assert (stand_in.num_fds(), stand_in.environ().keys()) == (3, {"PATH"})
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP):
        stand_in.send_signal(number)

    queue_log, daemon = str(site.local.dir / "spool/job_queue.log"), daemon_account()
    selection = site.local.run("condor_config_val", "-schedd", "GRIDMANAGER_SELECTION_EXPR").stdout.strip()
    alices, bobs, others = managers(site)["a"], managers(site)["stock"], managers(other)["a"]
    assert retire_stock(queue_log, daemon, selection, None) == 0
    assert len(processes.alive([alices, bobs])) == 2
    family = [alices, *alices.children(recursive=True)]
    assert retire_stock(queue_log, daemon, selection, "alice") == 0
    assert processes.alive([*family, bobs]) == [bobs]
    assert retire_stock(queue_log, daemon, "Another", None) == 0
    assert processes.alive([bobs, others, stand_in]) == [others, stand_in]


def test_no_stock_gridmanager_starts_while_the_schedd_cannot_parse_the_selection(make_site):
    site = make_site(config="GRIDMGR_CLAIM = Owner ==", ces=0, run_gridmgr=False)
    site.submit(resource="condor a b")
    wait_until(lambda: [process.name() for process in site.schedd_helpers()] == ["sleep"])
