"""The batch back end in a process of alice's, as a worker has it, with jobs to give it."""

import gc
import itertools
import multiprocessing
import os
import pwd
import time
import traceback

import htcondor2
import psutil

from gridmgr.backends.batch import BatchBackend, search
from gridmgr.backends.contract import Access, Job
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError, Failure, Severity
from gridmgr.model.remote import Accepted, Handle, Phase, RemoteStatus, Resource
from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until

CLUSTERS = itertools.count(1)


def words(*items):
    """HTCondor's syntax for arguments and environments."""
    return " ".join("'" + item.replace("'", "''") + "'" for item in items)


def make_job(resource, script="#!/bin/sh\necho ran\n", files=None, raw=None, **strings):
    """A job whose intent has just been saved. `raw` has the attributes that are not strings."""
    cluster, now = next(CLUSTERS), int(time.time())
    folder = new_folder("alice", {"job.sh": script, **(files or {})})
    tag = f"lab@localhost#{cluster}.0#{now}"
    texts = {"GridResource": resource, "GlobalJobId": tag, "Iwd": str(folder), "Cmd": "job.sh"}
    texts |= {"Out": "out", "Err": "err"} | strings
    attrs = {name: '"' + text.replace('"', '\\"') + '"' for name, text in texts.items()}
    ad = Ad.of({"ClusterId": str(cluster), "ProcId": "0", **attrs, **(raw or {})})
    return Job(Handle(f"{cluster}.0", tag, BatchBackend.describe(ad).intent_id, intent_at=now), ad)


def with_id(job, remote_id):
    job.ad.set("GridJobId", quote(remote_id))
    return job._replace(handle=Handle(job.handle.job, job.handle.tag, remote_id, 0, job.handle.intent_at))


def _serve(pipe, resource, folder, knobs, env):
    gc.freeze()  # or the collector closes, at any moment, files that earlier tests left
    account = pwd.getpwnam("alice")
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.environ.update(env)
    search.SETTLE = 0.5
    for name, value in knobs.items():
        htcondor2.param[name] = value
    backend = BatchBackend(Resource("batch", resource), Access(None, None, folder))
    while True:
        method, arguments = pipe.recv()
        try:
            pipe.send((getattr(backend, method)(*arguments), None))
        except FailedError as error:
            pipe.send((None, error.failure))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Driver:
    """Has the back end's methods. A new process, after `kill`, keeps the owner's folder."""

    def __init__(self, resource, knobs=None, env=None):
        self.resource = resource
        self.folder = new_folder("alice", prefix="owner")
        self._settings = (
            {"BATCH_GAHP": "/usr/bin/blahpd", "BLAHPD_LOCATION": "/usr", **(knobs or {})},
            env or {},
        )
        self._start()

    def _start(self):
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, self.resource, self.folder, *self._settings)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()

    def __getattr__(self, method):
        def call(*arguments):
            self.begin(method, *arguments)
            return self.end()

        return call

    def begin(self, method, *arguments):
        self._pipe.send((method, arguments))

    def end(self):
        result, error = self._pipe.recv()
        if isinstance(error, Failure):
            raise FailedError(error.severity, error.cause, error.reason)
        assert error is None, error
        return result

    def helpers(self):
        return processes.alive(psutil.Process(self._process.pid).children(recursive=True))

    def descriptors(self):
        return psutil.Process(self._process.pid).num_fds()

    def kill(self, helpers_too=False, restart=True):
        helpers = self.helpers() if helpers_too else []
        self._process.kill()
        self._process.join()
        processes.each(helpers, psutil.Process.kill)
        if restart:
            self._start()

    def job(self, *arguments, **options):
        return make_job(self.resource, *arguments, **options)

    def started(self, *jobs):
        """Submit the jobs, and return them with their ids."""
        results = self.submit(jobs)
        assert all(isinstance(result, Accepted) for result in results), results
        return [with_id(job, result.remote_id) for job, result in zip(jobs, results, strict=True)]

    def wait_for(self, jobs, phase=Phase.COMPLETED):
        seen = []

        def reached():
            seen[:] = self.recover([job.handle for job in jobs])
            return all(isinstance(status, RemoteStatus) and status.phase is phase for status in seen)

        wait_until(reached, lambda: f"{phase}, but {seen}", interval=0.4)
        return seen

    def run(self, *jobs):
        """Take the jobs from submit to clean-up, and return their last statuses."""
        jobs = self.started(*jobs)
        statuses = self.wait_for(jobs)
        results = self.stage_out(jobs) + self.clean([job.handle for job in jobs])
        assert not any(isinstance(result, Failure) for result in results), results
        return statuses

    def settled(self, method, *handles):
        """Ask until no answer is BUSY."""
        results = {}

        def ask():
            waiting = [handle for handle in handles if is_busy(results.get(handle, ...))]
            results.update(zip(waiting, getattr(self, method)(waiting), strict=True))
            return not any(map(is_busy, results.values()))

        wait_until(ask, lambda: f"{method} settles, but {results}", interval=0.5)
        return [results[handle] for handle in handles]


def is_busy(result):
    return result is ... or (isinstance(result, Failure) and result.severity is Severity.BUSY)
