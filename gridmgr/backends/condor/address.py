"""`condor SCHEDD POOL [CLUSTER.PROC]`: the form of GridResource and GridJobId."""

import re
from functools import lru_cache

from gridmgr.backends import evaluate
from gridmgr.model import ads
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job
from gridmgr.model.remote import Resource, Target

BATCH_SIZE = 250

JobId = tuple[int, int]

_NAME = r"[!#-\[\]-~]{1,400}"  # printable ASCII but for the quote and the backslash
_CE = rf"\s*condor\s+({_NAME})\s+({_NAME})"
_RESOURCE = re.compile(rf"{_CE}\s*", re.IGNORECASE)
_JOB_ID = re.compile(rf"{_CE}\s+0*([1-9][0-9]{{0,9}})\.([0-9]{{1,10}})\s*", re.IGNORECASE)


def describe(ad: Ad) -> Target:
    text = evaluate.text(ad, "GridJobId")
    if not text.strip():
        return _unsubmitted(evaluate.text(ad, "GridResource"))
    if not (found := _JOB_ID.fullmatch(text)) or max(int(found[3]), int(found[4])) >= 2**31:
        raise bad_job(f"GridJobId '{text[:200]}' is malformed: expected condor SCHEDD POOL CLUSTER.PROC")
    resource = _resource(found[1], found[2])
    return Target(resource, remote_id(resource.name, (int(found[3]), int(found[4]))))


def remote_id(resource: str, job: JobId) -> str:
    return f"{resource} {job[0]}.{job[1]}"


def job_id(grid_job_id: str) -> JobId:
    return ads.job_id(grid_job_id.rpartition(" ")[2])


def dotted(job: JobId) -> str:
    return f"{job[0]}.{job[1]}"


@lru_cache(maxsize=64)
def _unsubmitted(text: str) -> Target:
    if found := _RESOURCE.fullmatch(text):
        return Target(_resource(found[1], found[2]))
    fault = {1: "missing schedd name", 2: "missing pool name"}.get(len(text.split()), "is malformed")
    raise bad_job(f"GridResource {fault}: expected condor SCHEDD POOL, not '{text[:200]}'")


def _resource(schedd: str, pool: str) -> Resource:
    name = f"condor {schedd} {pool}"
    return Resource("condor", name, BATCH_SIZE, reports_changes=True, most_batches=12, forks=True)
