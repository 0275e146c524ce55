"""Leases: JobLeaseExpiration is the one that a job has given its copy, TimerRemove the one it was given."""

from collections.abc import Callable
from functools import partial

from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Request
from gridmgr.core.runtime import Runtime
from gridmgr.core.upkeep.agenda import Agenda
from gridmgr.core.upkeep.requests import Upkeep
from gridmgr.lifecycle.job import Goal, Job, State
from gridmgr.model.ads import Ad
from gridmgr.model.calls import RenewLease
from gridmgr.model.remote import Done, Handle, Resource

EXPIRATION = "JobLeaseExpiration"
USUAL_DURATION = 2400  # HTCondor's default; it stands in for an expression, which the core cannot evaluate
LONGEST_DURATION = 365 * 86400
LOOK_AGAIN = 10


class SentLeases(Upkeep):
    """A lease that runs out makes the CE remove the copy. The job then learns of it as of any other loss."""

    def _due(self, task: JobTask) -> float | None:
        if (expires := task.ad.integer(EXPIRATION)) <= 0:
            return None
        # Once a third is used; a little sooner if that puts it in step with others, to share their writes.
        duration = _duration(task.ad)
        due = expires - duration * 2 // 3
        return max(due - due % max(duration // 6, 1), self._runtime.now() + 0.001)

    def _ask(self, endpoint: Endpoint, request: Request[JobTask]) -> None:
        duration = _duration(request.subject.ad)
        if (key := f"leases of {duration} s") not in endpoint.upkeep:
            call = partial(self._call, duration)
            endpoint.upkeep[key] = endpoint.handle_lane("a lease renewal", call, endpoint.control)
        endpoint.upkeep[key].add(request)

    def _call(self, duration: int, resource: Resource, handles: list[Handle]) -> RenewLease:
        return RenewLease(resource, handles, int(self._runtime.now()) + duration)

    def _record(self, task: JobTask, done: Done) -> dict[str, str]:
        return {EXPIRATION: done.attrs.get(EXPIRATION) or str(int(self._runtime.now()) + _duration(task.ad))}


def _duration(ad: Ad) -> int:
    duration = ad.integer("JobLeaseDuration")
    return min(duration, LONGEST_DURATION) if duration > 0 else USUAL_DURATION


class ReceivedLeases:
    """Has a job's policy judged at the moment that its lease ends, whatever PERIODIC_EXPR_INTERVAL is."""

    def __init__(self, runtime: Runtime, roster: Roster, judge: Callable[[JobTask], object]) -> None:
        self._now = runtime.now
        self._judge = judge
        self._agenda = Agenda(runtime, self._attend)
        roster.observers.append(self._moved)

    async def run(self) -> None:
        await self._agenda.run()

    def _moved(self, task: JobTask, before: Job) -> None:
        if task.job.state is State.GM_END:
            self._agenda.drop(task)
        elif before.state is State.GM_INIT and (ends := task.ad.integer("TimerRemove", -1)) >= 0:
            self._agenda.set(task, ends)

    def _attend(self, task: JobTask) -> None:
        ends, now = task.ad.integer("TimerRemove", -1), self._now()
        if ends < 0 or task.job.goal not in (Goal.RUN, Goal.HOLD):
            return
        if ends <= now:
            self._judge(task)
        self._agenda.set(task, ends if ends > now else now + LOOK_AGAIN)
