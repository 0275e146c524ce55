"""Jobs and back ends for the ARC tests."""

import itertools
import uuid

from msgspec.structs import replace

from gridmgr.backends.arc import ArcBackend
from gridmgr.backends.contract import Access, Job
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import Failure, Severity
from gridmgr.model.remote import Accepted, Done, Handle, Phase
from tests.lab.waiting import wait_until

NUMBERS = itertools.count(1)


def make_job(folder, script="echo ran", files=None, resource="arc localhost:8443", **attributes):
    """A job in a new folder under `folder`. Strings in `attributes` are values, not expressions."""
    number = next(NUMBERS)
    iwd = folder / f"job{number}"
    for name, content in {"job.sh": f"#!/bin/sh\n{script}\n", **(files or {})}.items():
        (iwd / name).parent.mkdir(parents=True, exist_ok=True)
        (iwd / name).write_bytes(content.encode() if isinstance(content, str) else content)
    values = {"GridResource": resource, "Iwd": str(iwd), "Cmd": "job.sh", "Out": "out", "Err": "err"}
    ad = Ad.of({name: literal(value) for name, value in (values | attributes).items()})
    return Job(Handle(f"{number}.0", f"ap@localhost#{number}.0#{uuid.uuid4().int % 10**10}", None), ad)


def literal(value):
    return quote(value) if isinstance(value, str) else str(value).lower()


def slot_requirement(**children):
    inside = "".join(f"<{tag}>{text}</{tag}>" for tag, text in children.items())
    return f"<SlotRequirement>{inside}</SlotRequirement>"


def open_backend(resource, folder, proxy=None, token=None):
    target = ArcBackend.describe(Ad.of({"GridResource": quote(resource)}))
    return ArcBackend(target.resource, Access(proxy, token, folder))


def with_id(job, remote_id):
    return job._replace(handle=replace(job.handle, remote_id=remote_id))


def submit(backend, *jobs):
    results = backend.submit(jobs)
    assert all(isinstance(result, Accepted) for result in results), results
    return [with_id(job, result.remote_id) for job, result in zip(jobs, results, strict=True)]


def start(backend, *jobs):
    jobs = submit(backend, *jobs)
    results = backend.stage_in(jobs)
    assert all(isinstance(result, Done) for result in results), results
    return jobs


def wait_for(backend, job, *phases):
    """The job's status, once it is in one of the phases or has ended."""

    def reached():
        (status,) = backend.poll([job.handle])
        return status if status.phase in (*phases, Phase.COMPLETED, Phase.FAILED) else None

    return wait_until(reached, lambda: f"{phases}, but {backend.poll([job.handle])}")


def finish(backend, job):
    status = wait_for(backend, job)
    assert status.phase is Phase.COMPLETED, status
    assert backend.stage_out([job]) == [Done()]
    return status


def wait_for_options(arc, job, wanted):
    """In what the CE made of the job's description: a file that it rewrites in place."""

    def lacking():
        lines = arc.control_file(job.handle.remote_id, "grami").read_text().replace("'", "").split("\n")
        return set(wanted.split()) - {line.removeprefix("joboption_") for line in lines}

    wait_until(lambda: not lacking(), lambda: f"the CE has the options {lacking()}")


def wait_until_preparing(arc, *jobs):
    """The state in which a copy rests until its input arrives."""
    ids = [job.handle.remote_id.split()[-1] for job in jobs]
    wait_until(
        lambda: set(map(arc.jobs().get, ids)) == {"PREPARING"},
        lambda: f"{ids} wait for input, but the CE has {arc.jobs()}",
        interval=0.05,
    )


def wait_until_dropped(arc, *jobs):
    def dropped():
        return not any(arc.session(job.handle.remote_id).exists() for job in jobs) and not (
            {job.handle.remote_id.split()[-1] for job in jobs} & arc.jobs().keys()
        )

    wait_until(dropped, lambda: f"the CE drops the jobs, but has {arc.jobs()}")


def settled(backend, *jobs):
    def answer():
        results = backend.recover([job.handle for job in jobs])
        busy = any(isinstance(result, Failure) and result.severity is Severity.BUSY for result in results)
        return None if busy else results

    return wait_until(answer, "recovery settles")
