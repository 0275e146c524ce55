"""Finding and ending the lab's processes, any of which may exit at any moment."""

import os
import pwd
from contextlib import contextmanager, suppress

import psutil

from tests.lab.waiting import wait_until

MARK = "LAB_PROCESS_GROUP"


def as_user(user, env):
    """Arguments for `subprocess` that run a command as `user`; None is root."""
    account = pwd.getpwnam(user or "root")
    return {
        "user": account.pw_uid,
        "group": account.pw_gid,
        "extra_groups": os.getgrouplist(account.pw_name, account.pw_gid),
        "env": {**env, "HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name},
    }


def each(processes, action):
    """The results of `action` for those processes that still exist."""
    results = []
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            results.append(action(process))
    return results


def select(processes, test):
    return [process for process in each(processes, lambda p: p if test(p) else None) if process]


def named(processes, name):
    return select(processes, lambda process: process.name() == name)


def alive(processes):
    return select(processes, lambda p: p.is_running() and p.status() != psutil.STATUS_ZOMBIE)


@contextmanager
def suspended(processes):
    each(processes, psutil.Process.suspend)
    try:
        yield
    finally:
        each(processes, psutil.Process.resume)


def marked(mark):
    """Processes started with this value of MARK in their environment, and all their descendants."""
    everyone = each(psutil.pids(), psutil.Process)
    parents = each(everyone, lambda process: (process, process.ppid()))
    found = select(everyone, lambda process: process.environ().get(MARK) == mark)
    for parent in found:  # grows as it goes
        found += [child for child, ppid in parents if ppid == parent.pid and child not in found]
    return alive(found)


def kill_all(find):
    """SIGKILL what `find()` returns, until it returns nothing. None of them sees another die."""
    processes = []

    def none_left():
        # One that is exiting has lost its mark, but may still hold its locks and sockets.
        processes[:] = dict.fromkeys([*alive(processes), *find()])
        each(processes, psutil.Process.suspend)
        each(processes, psutil.Process.kill)
        return not processes

    wait_until(none_left, "the processes end", interval=0.02)
