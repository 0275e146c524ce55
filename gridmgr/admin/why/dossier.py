"""Gathers all that is known about one job: here, in its story, and at its CE now."""

import re

import anyio
from msgspec import Struct

from gridmgr.admin import census
from gridmgr.admin.desk import Desk, no_such_job
from gridmgr.admin.endpoints import is_down
from gridmgr.admin.peers import Peer
from gridmgr.admin.preview import route_of
from gridmgr.admin.terms import JOB_ID
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.roster import is_orphan
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.store.stories import Line, source_key
from gridmgr.model.ads import Ad, JobStatus, pack_all, quote
from gridmgr.model.calls import ReadHistory, Testify
from gridmgr.model.failures import Cause, FailedError
from gridmgr.model.host import DAEMON, Identity
from gridmgr.model.inquiry import MAX_ATTEMPTS, Testimony
from gridmgr.model.remote import Handle

PATIENCE = 3.5  # for all that has to be asked
HISTORY_PATIENCE = 1.5


class Dossier(Struct):
    job: str
    user: str
    now: float
    story: list[Line]
    ad: Ad  # empty if the job has left no trace but its story
    queued: bool
    task: JobTask | None  # an orphan's too
    source: str = ""
    endpoint: Endpoint | None = None
    resource: str = ""
    copy: str = ""  # the last one's GridJobId
    testimony: Testimony | None = None
    unseen: list[str] = []

    @property
    def status(self) -> int:
        return self.ad.integer("JobStatus")

    def text(self, attribute: str) -> str:
        return (self.ad.string(attribute) or "")[: census.MAX_REASON]


async def gather(desk: Desk, peer: Peer, asked: str, *, ask: bool) -> Dossier:
    deadline = anyio.current_time() + PATIENCE
    dossier = _find(desk, peer, asked) or _find_routed(desk, peer, asked)
    if dossier is None:
        raise no_such_job(asked)
    if not dossier.queued:
        await _read_history(desk, dossier)
    task = dossier.task
    dossier.endpoint = desk.roster.endpoints.find(task) if task else None
    if dossier.endpoint:
        dossier.resource = dossier.endpoint.link.resource.name
    elif dossier.ad.has("GridResource"):
        dossier.resource = census.resource_of(desk, dossier.ad)
    dossier.copy = _last_copy(dossier)
    if dossier.copy and not ask:
        dossier.unseen.append("The CE was not asked.")
    elif dossier.copy:
        await _ask_ce(desk, dossier, deadline)
    return dossier


def _find(desk: Desk, peer: Peer, job: str) -> Dossier | None:
    mirror, story = desk.core.mirror, desk.roster.stories.of(job)
    task, ad = desk.roster.tasks.get(job), mirror.get(job)
    if ad is None:
        task = next((each for each in desk.roster.departed if each.id == job and is_orphan(each)), None)
    user = task.user if task else mirror.account(ad) if ad else story[-1].user if story else None
    if user is None or not peer.sees(user):
        return None
    story = [line for line in story if line.user == user]  # a wiped queue gives out its ids again
    return Dossier(job, user, desk.now(), story, ad or (task.ad if task else Ad()), ad is not None, task)


def _find_routed(desk: Desk, peer: Peer, source: str) -> Dossier | None:
    for line in reversed(desk.roster.stories.of(source_key(source))):
        if re.fullmatch(JOB_ID, line.reason) and (dossier := _find(desk, peer, line.reason)):
            dossier.source = source
            return dossier
    return None


async def _read_history(desk: Desk, dossier: Dossier) -> None:
    if dossier.ad.own:
        return
    try:
        packed = await desk.call(DAEMON, ReadHistory(dossier.job), HISTORY_PATIENCE)
    except FailedError as error:
        dossier.unseen.append(f"The local history ({error}): try `condor_history -long {dossier.job}`.")
        return
    if packed and desk.core.mirror.account(ad := packed.unpack()) == dossier.user:
        dossier.ad = ad
    else:
        dossier.unseen.append("The job's last ad, which is not in the local schedd's history.")


def _last_copy(dossier: Dossier) -> str:
    if dossier.task and dossier.task.job.remote_id:
        return dossier.task.job.remote_id
    if dossier.task and dossier.status in (JobStatus.IDLE, JobStatus.RUNNING):
        return ""
    earlier = (line.notes["copy"] for line in reversed(dossier.story) if "copy" in line.notes)
    return dossier.text("GridJobId") or next(earlier, "")


async def _ask_ce(desk: Desk, dossier: Dossier, deadline: float) -> None:
    task, endpoint = dossier.task, dossier.endpoint
    if endpoint and is_down(endpoint):
        dossier.unseen.append("What the CE says now: it cannot be used, so it was not asked.")
        return
    try:
        if task and task.job.route and task.job.remote_id:
            route, handle = task.job.route, task.handle()
        elif dossier.ad.own:
            ad = pack_all([dossier.ad])[0].overlay({"GridJobId": quote(dossier.copy)})
            route = await route_of(desk, dossier.user, ad, deadline - anyio.current_time())
            handle = Handle(dossier.job, route.tag, route.target.remote_id)
        else:
            dossier.unseen.append(
                "What the CE says now: without the job's ad there is no credential to ask with."
            )
            return
        if route.problem and not route.credential.identity:
            raise route.problem.as_error()
        identity, call = (
            Identity(dossier.user, route.credential.identity),
            Testify(route.target.resource, handle),
        )
        dossier.testimony = await desk.call(identity, call, deadline - anyio.current_time())
        del dossier.testimony.attempts[:-MAX_ATTEMPTS]
    except FailedError as error:
        if error.failure.cause is not Cause.BAD_JOB:  # then the ad names no copy to ask about
            dossier.unseen.append(f"What the CE says now. Asking failed: {str(error)[: census.MAX_REASON]}")
