"""All that an HTCondor CE will say about one copy: its ad, its runs, and why it has not started."""

import re
from typing import Any

import htcondor2

from gridmgr.backends.condor import address, matching, routes
from gridmgr.backends.condor.connection import Connection, RefusedError, words
from gridmgr.backends.condor.copies import Copies, Copy, read
from gridmgr.model.ads import GRID_UNIVERSE, JobStatus
from gridmgr.model.constraints import among
from gridmgr.model.inquiry import MAX_ATTEMPTS, Attempt, Barrier, Ending, Obstacle, Removal, Testimony
from gridmgr.model.remote import Handle

_LONGEST_TEXT = 1000
_RUN = ("RemoteHost", "JobCurrentStartDate", "VacateReason", "VacateReasonCode", "ExitBySignal", "ExitCode")
_FACTS = (
    *_RUN,
    *("QDate", "JobUniverse", "EnteredCurrentStatus", "RemoveReason", "HoldReason", "NumShadowStarts"),
    *("LastRemoteHost", "JobLastStartDate", "LastRemoteWallClockTime", "RoutedToJobId", "RoutedFromJobId"),
    *("RouteName", "GridResource", "GridJobStatus", "LastRejMatchReason"),
)
# By VacateReasonCode. Those under 1000 are holds.
_ENDINGS = {
    **dict.fromkeys((1011, 1014, 1015, 1018, 1019), Ending.PREEMPTED),
    1005: Ending.EXITED,
    1008: Ending.LOST_CONTACT,
    1023: Ending.REMOVED,
    1025: Ending.EXITED,
}


class Witness:
    def __init__(self, connection: Connection, copies: Copies) -> None:
        self._connection = connection
        self._copies = copies

    def testify(self, handle: Handle) -> Testimony:
        found = self._copies.of([handle], _FACTS)[0] or self._copies.departed([handle], _FACTS)[0]
        host = self._connection.name.rpartition("@")[2]
        number = address.dotted(address.job_id(handle.remote_id)) if handle.remote_id else handle.tag
        testimony = Testimony(logs=f"On {host}, where it is job {number}: SchedLog and ShadowLog.")
        if not found:
            testimony.seen.append(f"The CE has no job {number} of ours in its queue or its history.")
            return testimony
        copy = found[0]
        testimony.word = JobStatus(copy.status).name if copy.status in list(JobStatus) else "RUNNING"
        since = f"At the CE it is job {number}, and {testimony.word.lower()}"
        testimony.seen.append(
            f"{since}: {_text(copy, 'HoldReason')}" if testimony.word == "HELD" else f"{since}."
        )
        if copy.status == JobStatus.REMOVED:
            testimony.removal = Removal(copy.number("EnteredCurrentStatus"), _text(copy, "RemoveReason"))
        runner = self._routed(copy, testimony) or copy
        testimony.host = _text(runner, "RemoteHost") if testimony.word == "RUNNING" else ""
        testimony.attempts = self._attempts(runner, testimony)
        if hosts := [attempt.host for attempt in testimony.attempts if attempt.ended and attempt.host]:
            testimony.logs += f" On {hosts[-1].rpartition('@')[2]}: StartLog and StarterLog."
        if copy.status == runner.status == JobStatus.IDLE:
            testimony.obstacle = self._obstacle(runner, testimony)
        return testimony

    def _routed(self, copy: Copy, testimony: Testimony) -> Copy | None:
        """The job that the CE's JobRouter made of the copy, if that is in the same queue."""
        if not re.fullmatch(r"[0-9]{1,10}\.[0-9]{1,10}", target := copy.text("RoutedToJobId")):
            return None
        for routed in self._copies.where(among([address.job_id(target)]), _FACTS):
            if routed.text("RoutedFromJobId") == address.dotted(copy.id):
                testimony.seen.append(f"The CE's route {_text(routed, 'RouteName')} made it job {target}.")
                return routed
        testimony.unseen.append(f"Job {target}, which the CE's JobRouter made of it in another queue.")
        return None

    def _attempts(self, copy: Copy, testimony: Testimony) -> list[Attempt]:
        running = copy.status not in (JobStatus.IDLE, JobStatus.HELD, JobStatus.REMOVED, JobStatus.COMPLETED)
        ended = copy.number("NumShadowStarts") - running
        current = [Attempt(_text(copy, "RemoteHost"), copy.number("JobCurrentStartDate"))] if running else []
        if copy.status == JobStatus.COMPLETED and ended == 1:
            start, end = copy.number("JobCurrentStartDate"), copy.number("EnteredCurrentStatus")
            return [Attempt(_text(copy, "LastRemoteHost"), start, end, Ending.EXITED)]
        earlier = self._epochs(copy, min(ended, MAX_ATTEMPTS)) if ended > 0 else []
        if len(earlier) < min(ended, MAX_ATTEMPTS):
            testimony.unseen.append(
                f"{ended - len(earlier)} of its {ended} ended runs, which are not in the CE's epoch history."
            )
            if not earlier:
                return []  # gridmgr's own polls then tell more
        return [*earlier, *(attempt for attempt in current if attempt.started)]

    def _epochs(self, copy: Copy, most: int) -> list[Attempt]:
        constraint = f"{among([copy.id])} && QDate == {copy.number('QDate')}"
        older = f"EpochWriteDate < {copy.number('QDate')}"
        wanted = [*_RUN, "EpochWriteDate"]
        try:
            ads = self._connection.ask(
                "querying", lambda ce: ce.jobEpochHistory(constraint, wanted, most, older, ad_type="EPOCH")
            )
        except RefusedError:
            return []
        return sorted((_attempt(read(ad)) for ad in ads[:most]), key=lambda attempt: attempt.started)

    def _obstacle(self, copy: Copy, testimony: Testimony) -> Obstacle | None:
        if copy.number("JobUniverse") == GRID_UNIVERSE:
            where = f"it is passed on to {_text(copy, 'GridResource')}, and has not started there"
            return Obstacle(Barrier.QUEUED, where)
        if copy.text("RoutedToJobId"):
            return Obstacle(Barrier.QUEUED, "its JobRouter has passed it on, and it has not started there")
        if not (ads := self._copies.ads(among([copy.id]), [])):
            return None
        if rejected := _text(copy, "LastRejMatchReason"):
            testimony.seen.append(f"The CE's negotiator last said: {rejected.strip()}.")
        slots = self._slots(ads[0], testimony)
        routing = None if copy.text("RoutedFromJobId") else self._routing(ads[0], testimony)
        if routing and not (slots and routing.barrier is Barrier.NO_ROUTE):
            return routing
        return None if slots is None else matching.analyse(ads[0], slots, testimony)

    def _slots(self, job: Any, testimony: Testimony) -> list[Any] | None:
        query = htcondor2.AdType.Slot, 'SlotType =!= "Dynamic"', matching.projection(job)
        try:
            return list(self._connection.ask_collector(lambda collector: collector.query(*query)))
        except htcondor2.HTCondorException as error:
            testimony.unseen.append(f"The CE's slots: {words(error)}")
            return None

    def _routing(self, job: Any, testimony: Testimony) -> Obstacle | None:
        try:
            return routes.analyse(job, htcondor2.RemoteParam(self._connection.location), testimony)
        except htcondor2.HTCondorException:
            testimony.unseen.append("The CE's routes, if it has any: it does not show its configuration.")
            return None


def _text(copy: Copy, name: str) -> str:
    return copy.text(name)[:_LONGEST_TEXT]


def _attempt(epoch: Copy) -> Attempt:
    code, cause = epoch.number("VacateReasonCode"), _text(epoch, "VacateReason")
    if code:
        ending = _ENDINGS.get(code, Ending.VACATED if code >= 1000 else Ending.HELD)
    else:
        ending = Ending.EXITED if "exitcode" in epoch.attrs else Ending.UNKNOWN
    times = epoch.number("JobCurrentStartDate"), epoch.number("EpochWriteDate")
    return Attempt(_text(epoch, "RemoteHost"), *times, ending, cause)
