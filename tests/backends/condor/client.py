"""The back end in a process of its own that runs as a user, as it does in a worker."""

import itertools
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import structlog
from msgspec.structs import replace

from gridmgr.backends.condor import CondorBackend, confinement
from gridmgr.backends.contract import Access, Job
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError
from gridmgr.model.remote import Accepted, Done, Handle, Phase
from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until

SUBMITTER = "local@localhost"
NUMBERS = itertools.count(1)


def job(attrs=None, script="#!/bin/sh\necho hello\n", files=None, user="alice", folder=None):
    """A grid job as the local schedd has it. It stays idle unless Requirements says otherwise."""
    folder = folder or new_folder(user, {"job.sh": script, **(files or {})})
    cluster = next(NUMBERS)
    tag = f"{SUBMITTER}#{cluster}.0#1"
    plain = {"Cmd": f"{folder}/job.sh", "Iwd": str(folder), "GlobalJobId": tag, "Owner": user}
    plain |= {"In": "/dev/null", "Out": "out", "Err": "err", "ShouldTransferFiles": "YES"}
    given = {name: quote(text) for name, text in plain.items()}
    given |= {"ClusterId": str(cluster), "ProcId": "0", "JobUniverse": "9", "Requirements": "false"}
    given |= {"WhenToTransferOutput": '"ON_EXIT"', "RequestCpus": "1", "RequestMemory": "10"}
    given |= {"RequestDisk": "100", **(attrs or {})}
    ad = Ad.of({name: raw for name, raw in given.items() if raw is not None})
    return Job(Handle(f"{cluster}.0", tag, None), ad)


def runnable(script, attrs=None, **options):
    return job({"Requirements": "true", **(attrs or {})}, f"#!/bin/sh\n{script}\n", **options)


def handles(jobs):
    return [job.handle for job in jobs]


def short_id(job):
    return job.handle.remote_id.split()[-1]


def tagged(job):
    return f'SubmitterGlobalJobId == "{job.handle.tag}"'


class Client:
    """Has the back end's methods. `knobs` are for its own configuration."""

    def __init__(self, ce, user="alice", knobs=None, proxy=None, token=None, resource=None):
        config = {"SEC_FS_ENFORCE_CHANNEL_BINDING": "false", "SPOOL": "/nowhere", **(knobs or {})}
        env = {f"_condor_{name}": value for name, value in config.items()}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **processes.as_user(user, {**ce.env, **env, "CONDOR_CONFIG": "/dev/null"}),
        )
        target = CondorBackend.describe(Ad.of({"GridResource": quote(resource or ce.resource)}))
        self._send((target.resource, Access(proxy, token, new_folder(user))))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def __getattr__(self, method):
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _send(self, message):
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def _call(self, method, *arguments):
        self._send((method, arguments))
        result, error = pickle.load(self._process.stdout)
        if error:
            raise FailedError(error.severity, error.cause, error.reason)
        return result

    def peak_megabytes(self):
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000

    def accepted(self, jobs):
        """Submit, and return the jobs with their remote ids."""
        results = self.submit(jobs)
        assert all(isinstance(result, Accepted) for result in results), results
        return saved(jobs, results)

    def forward(self, jobs):
        jobs = self.accepted(jobs)
        results = self.stage_in(jobs)
        assert all(isinstance(result, Done) for result in results), results
        return jobs

    def wait_for(self, jobs, phase=Phase.COMPLETED):
        statuses = []

        def reached():
            statuses[:] = self.poll(handles(jobs))
            return all(status.phase is phase for status in statuses)

        wait_until(reached, lambda: f"{phase}, but {statuses}", timeout=60)
        return statuses


def saved(jobs, results):
    """Those jobs that were accepted, with their remote ids."""
    return [
        Job(replace(job.handle, remote_id=result.remote_id), job.ad)
        for job, result in zip(jobs, results, strict=True)
        if isinstance(result, Accepted)
    ]


def _serve():
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    backend = CondorBackend(*pickle.load(sys.stdin.buffer))
    every_method = confinement.METHODS

    def confine_by(*names):
        confinement.METHODS = [method for method in every_method if method.__name__.strip("_") in names]

    backend.confine_by = confine_by
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(backend, method)(*arguments), None
        except FailedError as error:
            reply = None, error.failure
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
