"""The pool, with the real top process and real workers."""

import os
import pwd
import signal
import socket
import stat
import sys
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from pathlib import Path

import anyio
import psutil
import pytest
from structlog.testing import capture_logs

from gridmgr.backends.condor.address import describe
from gridmgr.model.ads import Ad, quote
from gridmgr.model.calls import Ping, PollChanges
from gridmgr.model.failures import Cause, FailedError, Severity, WorkerLostError
from gridmgr.model.host import DAEMON, Identity
from gridmgr.model.remote import Resource
from gridmgr.model.settings import Settings
from gridmgr.process.frames import MAX_REPLY
from gridmgr.process.messages import Adopt
from gridmgr.process.pool import pool as pool_module
from gridmgr.process.pool.link import Link
from gridmgr.process.pool.pool import Pool
from gridmgr.process.pool.worker import MAX_LOG_LINES
from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.site import Site
from tests.lab.waiting import PATIENCE, wait_until
from tests.process.puppet import Count, Do

ALICE, BOB = Identity("alice"), Identity("bob")


class Daemon:
    def __init__(self, site, link, pool):
        self.site, self.link, self.pool = site, link, pool

    async def call(self, identity, call, deadline=PATIENCE, **options):
        async with self.pool.worker(identity) as worker:
            return await worker.call(call, deadline, **options)

    async def do(self, identity, function, *arguments, **options):
        return await self.call(identity, Do(function, arguments), **options)

    def workers(self):
        return processes.named(self.site.gridmgr_processes(), "gridmgr-worker")


@pytest.fixture
def daemon(cleanup, monkeypatch):
    monkeypatch.setattr(pool_module, "SURPLUS_IDLE", PATIENCE)
    monkeypatch.setattr("gridmgr.process.pool.worker.EXIT_WAIT", PATIENCE)  # for the news of how one died

    @asynccontextmanager
    async def start(config="", *, owner=None, **settings):
        site = Site(config=config, ces=0, owner=owner)
        cleanup.callback(site.destroy)
        site.configure_manager("gridmgr")
        site.start_gridmgr((sys.executable, "-m", "tests.process.puppet"), {"DAEMON_SECRET": "x"}, wait=False)
        with socket.socket(socket.AF_UNIX) as admin:
            wait_until(lambda: not admin.connect_ex(str(site.socket)), site.log, interval=0.05)
            control = cleanup.enter_context(socket.socket(fileno=socket.recv_fds(admin, 1, 1)[1][0]))
        link = Link(control)
        pool = Pool(link, Settings(schedd_name="", queue_log="", state_dir="", admin_socket="", **settings))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(link.run, pool.recycle)
            await tasks.start(pool.run)
            yield Daemon(site, link, pool)
            tasks.cancel_scope.cancel()

    return start


async def eventually(condition):
    return await anyio.to_thread.run_sync(lambda: wait_until(condition, interval=0.05))


def gone(*pids):
    return not processes.alive(processes.each(pids, psutil.Process))


async def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    await eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


async def failure_of(call):
    with pytest.raises(FailedError) as raised:
        await call
    return raised.value.failure


async def test_a_worker_has_its_owners_rights_and_nothing_of_the_daemons(daemon):
    async with daemon() as running:
        for identity, user in ((ALICE, "alice"), (Identity("bob", "proxy"), "bob"), (DAEMON, "condor")):
            account = pwd.getpwnam(user)
            seen = await running.do(identity, "look_around")
            assert seen["uids"] == [account.pw_uid] * 3
            assert seen["gids"] == [account.pw_gid] * 3
            assert set(seen["groups"]) == set(os.getgrouplist(user, account.pw_gid))
            assert int(seen["capabilities"], 16) == 0
            assert seen["descriptors"] == ["/dev/null", "/dev/null", "socket", "socket"]
            assert set(seen["environment"]) == {"PATH", "LANG", "CONDOR_CONFIG", "HOME", "USER", "LOGNAME"}
            assert seen["environment"]["HOME"] == account.pw_dir
            assert seen["core_limit"][0] == 0
            folder = os.stat(seen["folder"])
            assert (folder.st_uid, stat.S_IMODE(folder.st_mode)) == (account.pw_uid, 0o700)
        as_root = processes.select(running.site.gridmgr_processes(), lambda it: 0 in it.uids())
        assert [process.pid for process in as_root] == [running.site.gridmgr.pid]


async def test_accounts_that_cannot_have_a_worker_are_refused_with_the_cause(daemon):
    async with daemon() as running:
        root = await failure_of(running.do(Identity("root"), "pid"))
        assert root.severity == Severity.FINAL
        assert "root" in root.reason
        for name in ("nobody-at-all", "../alice", "a\0b", ""):
            assert "has no account" in (await failure_of(running.do(Identity(name), "pid"))).reason

        target = new_folder()
        (running.site.state_dir / "users" / str(pwd.getpwnam("bob").pw_uid)).symlink_to(target)
        assert "owner's folder" in (await failure_of(running.do(BOB, "pid"))).reason
        assert target.owner() == "root"
        assert await running.do(ALICE, "pid")


async def test_a_personal_daemon_acts_for_its_own_user_only(daemon):
    async with daemon(owner="alice") as running:
        for identity in (ALICE, DAEMON):
            assert (await running.do(identity, "look_around"))["uids"] == [pwd.getpwnam("alice").pw_uid] * 3
        assert (await failure_of(running.do(BOB, "pid"))).severity == Severity.FINAL


async def test_a_failed_call_costs_neither_the_worker_nor_its_reason(daemon):
    async with daemon() as running:
        first = await running.do(ALICE, "pid")
        failure = await failure_of(running.do(ALICE, "fail"))
        assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.INPUT)
        assert failure.reason.startswith("no such file: caf")
        with capture_logs() as lines:
            failure = await failure_of(running.do(ALICE, "divide_by_zero"))
            await running.do(ALICE, "log", "trouble")
        assert (failure.severity, failure.cause) == (Severity.RETRY, Cause.INTERNAL)
        assert "in divide_by_zero" in lines[0]["worker_exception"]
        assert (lines[1]["user"], lines[1]["what"], lines[1].get("job")) == ("alice", "trouble", None)
        assert (await running.do(ALICE, "odd_names"))[0] == "fine"
        assert await running.do(ALICE, "pid") == first


async def test_a_worker_that_dies_or_talks_nonsense_is_lost_and_replaced(daemon):
    troubles = [
        (Do("crash"), "signal 11"),
        (Do("exhaust_memory"), "exited with status 1"),
        (Count("seven"), "Expected `int`"),
        (Do("send_frame", (MAX_REPLY + 1, b"")), "over the limit"),
        (Do("send_frame", (3, b"\xc1\xc1\xc1")), "is refused"),
        (Do("send_frame", (10**5, b"\x82\xa4type\xa8Returned\xa5value".ljust(10**5, b"\x91"))), "is refused"),
    ]
    async with daemon() as running:
        for call, reason in troubles:
            before = await running.do(ALICE, "pid")
            with pytest.raises(WorkerLostError, match=reason) as lost:
                await running.call(ALICE, call)
            assert not lost.value.timed_out
            await eventually(lambda before=before: gone(before))

        idle = await running.do(ALICE, "pid")
        os.kill(idle, 9)
        await eventually(lambda: not psutil.pid_exists(idle))
        await running.link.reload()  # any answer comes after the news of the death
        assert await running.call(ALICE, Count(7)) == 7


async def test_a_worker_that_floods_the_log_is_cut_short_and_still_has_its_deadline(daemon):
    async with daemon() as running:
        for deadline in (1, 4, 16):  # on a busy host, a short one may pass before the first line
            with capture_logs() as lines, pytest.raises(WorkerLostError) as lost:
                await running.do(ALICE, "flood", deadline=deadline)
            assert lost.value.timed_out
            if len(lines) > 1:
                break
    assert 1 < len(lines) <= MAX_LOG_LINES + 1
    assert max(len(name) for line in lines for name in line) < 50


async def test_a_deadline_or_a_cancellation_kills_the_worker_and_its_helpers(daemon):
    note = new_folder("alice") / "pids"

    def noted():
        return note.exists() and [int(pid) for pid in note.read_text().split()]

    async with daemon() as running:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(running.do, ALICE, "hang_with_helper", str(note))
            pids = await eventually(noted)
            tasks.cancel_scope.cancel()
        await eventually(lambda: gone(*pids))

        for progress in (False, True):
            pids = await running.do(ALICE, "start_helper")
            with pytest.raises(WorkerLostError) as lost:
                await running.do(ALICE, "hang", deadline=0.2, progress=progress)
            assert lost.value.timed_out
            await eventually(lambda pids=pids: gone(*pids))


async def test_a_transfer_outlasts_its_deadline_while_a_helper_moves_data(daemon):
    async with daemon() as running:
        answer = None
        for deadline in (2, 6, 18):  # a busy host may stall the helper for longer than a short one
            with suppress(WorkerLostError):
                answer = await running.do(
                    ALICE, "copy_slowly", 2 * deadline, deadline=deadline, progress=True
                )
                break
        assert answer == "copied"
        with pytest.raises(WorkerLostError):
            await running.do(ALICE, "copy_slowly", 60, deadline=0.5)


@pytest.mark.parametrize("owner", [None, "alice"])
@pytest.mark.parametrize("victim", ["gridmgr", "gridmgr-core"])
async def test_no_worker_or_helper_outlives_a_killed_daemon(daemon, owner, victim):
    async with daemon(owner=owner) as running:
        await running.do(ALICE, "pid")
        pids = []
        async with siblings(running, ALICE) as workers:
            for worker in workers:
                pids += await worker.call(Do("start_helper"), PATIENCE)
                os.kill(pids[-2], 19)  # stopped, it cannot notice anything for itself
    top = psutil.Process(running.site.gridmgr.pid)
    (core,) = [child for child in top.children() if child.name() == "gridmgr-core"]
    (top if victim == "gridmgr" else core).kill()
    wait_until(lambda: gone(core.pid, *pids))


async def test_workers_are_reused_within_an_identity_only_and_retire(daemon, monkeypatch):
    monkeypatch.setattr(pool_module, "GROWN_TO_REUSE", 60 << 20)
    async with daemon() as running:
        identities = [DAEMON, Identity("alice", ""), Identity("alice", "one"), Identity("alice", "two")]
        pids = [await running.do(identity, "pid") for identity in identities]
        assert len(set(pids)) == len(identities)
        assert [await running.do(identity, "pid") for identity in identities] == pids

        async with AsyncExitStack() as borrowed:
            for _ in range(3):
                await borrowed.enter_async_context(running.pool.worker(identities[-1]))
        grown = await running.do(ALICE, "grow", 70 << 20)
        monkeypatch.setattr(pool_module, "SURPLUS_IDLE", 0.1)
        assert await running.do(ALICE, "pid") != grown
        await eventually(lambda: len(running.workers()) == len(identities))
        assert [await running.do(identity, "pid") for identity in identities[1:3]] == pids[1:3]

        monkeypatch.setattr(pool_module, "WARM_IDLE", 0)
        await running.do(ALICE, "pid")
        await eventually(lambda: not running.workers())


async def test_the_worker_with_a_credentials_sessions_lasts_from_one_poll_to_the_next(daemon, monkeypatch):
    monkeypatch.setattr(pool_module, "WARM_IDLE", 0)
    monkeypatch.setattr(pool_module, "SURPLUS_IDLE", 0)
    identity = Identity("alice", "one")
    async with daemon(job_probe_intervals={"": 1, "arc": 3600}) as running:
        warm = await running.do(identity, "pid")
        surplus = await running.do(ALICE, "pid")
        await eventually(lambda: gone(surplus))
        assert await running.do(identity, "pid") == warm


@asynccontextmanager
async def siblings(running, identity):
    """The worker that is idle, and the spare that it forks."""
    async with running.pool.worker(identity, spare=True) as elder, running.pool.worker(identity) as sibling:
        yield elder, sibling


async def test_a_spare_worker_has_its_siblings_session_and_rights_and_a_life_of_its_own(daemon, make_pool):
    ce = make_pool("ce", "SCHEDD_DEBUG = D_SECURITY")
    poll = PollChanges(describe(Ad.of({"GridResource": quote(ce.resource)})).resource, ["local"], "")
    identity = Identity("alice", "")
    async with daemon() as running:
        await running.call(identity, poll)
        async with siblings(running, identity) as (elder, sibling):
            await sibling.call(poll, PATIENCE)
            assert ce.log().count("post-map: current FQU is 'alice@") == 1
            looks = [await worker.call(Do("look_around"), PATIENCE) for worker in (elder, sibling)]
            assert looks[0] == looks[1]
            pids = await sibling.call(Do("start_helper"), PATIENCE)
            with pytest.raises(WorkerLostError, match="signal 11"):
                await elder.call(Do("crash"), PATIENCE)
            assert await sibling.call(Do("pid"), PATIENCE) == pids[0]
            with pytest.raises(WorkerLostError):
                await sibling.call(Do("hang"), 0.2)
        await eventually(lambda: gone(*pids))


async def test_a_security_session_lasts_as_long_as_the_stock_managers(daemon, make_pool):
    address = make_pool("ce").schedd_address()
    async with daemon() as running:
        for line, seconds in [
            ("", "1800"),  # a tool's would be over before each quiet poll
            ("SEC_TOOL_DEFAULT_SESSION_DURATION = 100", "1800"),
            ("SEC_DEFAULT_SESSION_DURATION = 200", "200"),
            ("SEC_CLIENT_SESSION_DURATION = 300", "300"),
            ("SEC_C_GAHP_WORKER_THREAD_DEFAULT_SESSION_DURATION = 400", "400"),
            ("SEC_C_GAHP_WORKER_THREAD_CLIENT_SESSION_DURATION = 500", "500"),
        ]:
            running.site.local.configure(line)
            assert await running.link.reload() is None
            assert await running.do(ALICE, "session_duration", address) == seconds, line


async def test_those_who_wait_for_a_stuck_fork_take_an_idle_worker_or_go_on_once_it_ends(daemon, monkeypatch):
    identity, scope, pids = Identity("alice", ""), anyio.CancelScope(), []

    async def borrow(spare):
        with scope if spare else nullcontext():
            async with running.pool.worker(identity, spare=spare) as worker:
                pids.append(await worker.call(Do("pid"), PATIENCE))
                await anyio.sleep_forever()

    monkeypatch.setattr("gridmgr.process.pool.worker.START_DEADLINE", 3600)
    async with daemon() as running, anyio.create_task_group() as tasks:
        async with running.pool.worker(identity) as other:
            returned = await other.call(Do("pid"), PATIENCE)
            await stop(stuck := await running.do(identity, "pid"))
            for spare in (True, False, False):
                tasks.start_soon(borrow, spare)
                await anyio.wait_all_tasks_blocked()
        await eventually(lambda: pids)
        assert pids == [returned]
        scope.cancel()
        await eventually(lambda: len(pids) == 2 and gone(stuck))
        tasks.cancel_scope.cancel()


async def test_a_spare_ends_if_its_borrower_is_cancelled_before_the_adoption(daemon):
    cancellations = []  # kept, so that the garbage collector closes nothing

    async def borrow():
        try:
            async with running.pool.worker(ALICE, spare=True):
                pytest.fail("the top process has not answered")
        except anyio.get_cancelled_exc_class() as cancellation:
            cancellations.append(cancellation)
            raise

    async with daemon() as running:
        elder, asked = await running.do(ALICE, "pid"), len(running.link._pending)
        await stop(top := running.site.gridmgr.pid)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(borrow)
            await eventually(lambda: len(running.link._pending) > asked)
            (spare,) = {worker.pid for worker in running.workers()} - {elder}
            tasks.cancel_scope.cancel()
        os.kill(top, signal.SIGCONT)
        await eventually(lambda: gone(spare))
        assert await running.do(ALICE, "pid") == elder


async def test_a_worker_that_serves_an_arc_ce_forks_no_spare(daemon):
    identity = Identity("alice", "")
    async with daemon() as running:
        await failure_of(running.call(identity, Ping(Resource("arc", "arc https://127.0.0.1:1/arex"))))
        async with siblings(running, identity) as workers:
            pids = [await worker.call(Do("pid"), PATIENCE) for worker in workers]
        assert [os.getsid(pid) for pid in pids] == pids


async def test_a_worker_cannot_pass_off_another_process_as_its_sibling(daemon):
    async with daemon() as running, running.pool.worker(ALICE) as worker:
        own, helper = await worker.call(Do("start_helper"), PATIENCE)
        others = [await running.do(BOB, function) for function in ("pid", "leave_orphan")]
        for pid in (0, 1, own, helper, *others, running.site.gridmgr.pid, os.getpid()):
            refusal = await running.link.ask(Adopt, worker._exit.serial, pid).answer()
            assert "not the sibling" in refusal


async def test_frozen_calls_of_one_user_hold_up_nobody_else(daemon):
    async with daemon(max_workers=10) as running:
        async with anyio.create_task_group() as frozen:
            for number in range(30):
                frozen.start_soon(running.do, Identity("alice", f"proxy{number % 5}"), "hang")
            await eventually(lambda: len(running.workers()) >= 8)
            with anyio.fail_after(PATIENCE / 2):
                for identity in (DAEMON, ALICE, Identity("bob", "")):
                    assert await running.do(identity, "pid")
            assert len(running.workers()) <= 8 + 3
            frozen.cancel_scope.cancel()
        assert await running.do(Identity("alice", "proxy0"), "pid")


async def test_many_identities_take_turns_in_a_small_pool(daemon):
    async with daemon(max_workers=8) as running:
        async with anyio.create_task_group() as tasks:
            for number in range(120):
                tasks.start_soon(running.do, Identity(f"vo{number % 20 + 1:02}", f"{number % 40}"), "pid")
        assert len(running.pool._idle_since) <= 8


async def test_a_reload_reaches_new_workers_unless_it_is_bad(daemon):
    async with daemon("GRIDMGR_REMOVE_GRACE = 11") as running:
        configure = running.site.local.configure
        assert await running.do(ALICE, "knobs") == [11, "11"]
        configure("gridmgr_remove_grace=12", "90-pool")
        assert await running.link.reload() is None
        assert await running.do(ALICE, "knobs") == [12, "12"]

        file = str(Path(running.site.local.dir, "config.d/95-test.conf"))
        for number, (line, complaint) in enumerate(
            [
                ("GRIDMANAGER_CHECKPROXY_INTERVAL = soon", f"CHECKPROXY_INTERVAL ({file}, line 2) is 'soon'"),
                ("this is no knob", file),
                ("GRIDMGR_STATE_DIR = /lab/elsewhere", "needs a restart"),
                ("GRIDMGR_CLAIM = Owner ==", "GRIDMGR_CLAIM"),
                ("GRIDMANAGER = /usr/sbin/condor_gridmanager", "two managers"),
            ]
        ):
            configure(f"GRIDMGR_REMOVE_GRACE = 13\n{line}")
            assert complaint in await running.link.reload()
            assert await running.do(Identity("alice", f"fresh{number}"), "knobs") == [12, "12"]
