"""Checks promises 1 to 5 against what really happened: at each effect, and once more at the end."""

import re
import traceback
from enum import Enum, auto

from gridmgr.model.attributes import DISCARD, HOLD_CAUSE, LOGGED, PIN
from gridmgr.model.calls import Action
from gridmgr.model.failures import Cause
from gridmgr.model.records import LogEvent
from gridmgr.model.remote import Phase
from gridmgr.workers.expressions import string
from tests.sim.ces import ACTIVE
from tests.sim.schedd import COMPLETED, HELD, IDLE, RELEASED_EVENT, REMOVED, RUNNING

MAX_KILLS = 30
E = LogEvent
# An event may not come while the last of its pair is the one given here.
_REPEATS = {
    E.EXECUTE: (E.EXECUTE, E.EVICTED, E.HELD),
    E.EVICTED: (E.EVICTED, E.EXECUTE),
    E.HELD: (E.HELD, RELEASED_EVENT),
    E.TERMINATED: (E.TERMINATED,),
    E.RESOURCE_DOWN: (E.RESOURCE_DOWN, E.RESOURCE_UP),
    E.RESOURCE_UP: (E.RESOURCE_UP, E.RESOURCE_DOWN),
    E.STATUS_UNKNOWN: (E.STATUS_UNKNOWN, E.STATUS_KNOWN),
    E.STATUS_KNOWN: (E.STATUS_KNOWN, E.STATUS_UNKNOWN),
}
_OPENERS = {E.EVICTED: E.EXECUTE, E.RESOURCE_UP: E.RESOURCE_DOWN, E.STATUS_KNOWN: E.STATUS_UNKNOWN}
_PAIRS = ((E.RESOURCE_DOWN, E.RESOURCE_UP), (E.STATUS_UNKNOWN, E.STATUS_KNOWN))


class Excuse(Enum):
    """The limits of the promises, as docs/promises.md lists them. A Cause excuses a hold."""

    ORPHAN = auto()  # it ended while it had a copy
    BRIEF_HOLD = auto()  # it was released before the running daemon had written its 012
    LATE_HOLD_EVENT = auto()  # it was released while its 012 was being written
    HELD_BETWEEN_MANAGERS = auto()
    CRASH_IN_HAND_BACK = auto()
    CRASH_IN_EVICTION = auto()  # between a 004 and its save, at a CE that counts no starts
    NEVER_LISTED = auto()  # forced out before gridmgr had recorded the stock manager's copy
    EDITED_IN_FLIGHT = auto()
    RELEASED_THERE = auto()
    FORCED = auto()


_MAY_REPEAT = {
    E.EXECUTE: Excuse.BRIEF_HOLD,
    E.EVICTED: Excuse.CRASH_IN_EVICTION,
    E.HELD: Excuse.LATE_HOLD_EVENT,
}
_MAY_RUN_ON = {
    Excuse.HELD_BETWEEN_MANAGERS,
    Excuse.RELEASED_THERE,
    Cause.BAD_JOB,
    Cause.WORKER,
    Cause.INTERNAL,
}


class PlantedError(Exception):
    """An exception that the simulator raised on purpose."""


def events(job):
    return list(re.sub(rb"<.*?>", b"", job.log))


def _last(job, *numbers):
    return next((number for number in reversed(job.log) if number in numbers), None)


class Promises:
    def __init__(self, world):
        self.faults = set()  # the names of those that have struck
        self.disturbed = False  # one of them was on this side of the CE
        self.expected = (PlantedError,)
        self._world = world

    def _require(self, job, kept, what):
        if not kept:
            self._world.fail(job.id, what)

    # 1. Containment

    def raised(self, job, message, error):
        self._world.note(job, f"gridmgr: {message}: {error!r}")
        if not isinstance(error, self.expected):
            self._world.fail(job, f"{message}: {''.join(traceback.format_exception(error))}")

    def core_failed(self, error):
        self._world.note(None, f"the core ends: {error!r}")
        if not (isinstance(error, ExceptionGroup) and error.split(self.expected)[1] is None):
            self._world.fail(None, f"the core failed: {''.join(traceback.format_exception(error))}")

    def kills_worker(self, job):
        job.kills += self._world.schedd.status(job.id) in (IDLE, RUNNING)
        self._require(job, job.kills < MAX_KILLS, "it kills workers without end")

    def asking(self, job, ce, method, identity):
        self._require(job, identity.user == job.user, f"its {method} runs as {identity.user}")
        if method == "submit" and Excuse.EDITED_IN_FLIGHT not in job.excuses:
            self._require(job, ce is job.ce, f"it goes to {ce}, though its GridResource was edited")
        if method in ("submit", "stage_in", "stage_out", "resume"):
            self._require(job, job.id not in self._world.stock.jobs, f"two managers, in {method}")

    # 2. At most once

    def launching(self, copy):
        job = copy.job
        earlier = [other for other in job.copies if other.staged]
        self._require(job, not any(other.phase in ACTIVE for other in earlier), "two copies can run at once")
        if ran := [other for other in earlier if other.starts]:
            asked = ran[-1].requeued or job.releases > ran[-1].releases
            self._require(job, asked, "its payload runs again, unasked")

    def resuming(self, copy):
        self._require(copy.job, copy.job.releases > copy.releases, "its copy is released, unasked")

    def judged(self, job, verdict, at_exit):
        if verdict.action is Action.REQUEUE:
            job.output.requeued = True
        elif verdict.action is Action.HOLD:
            job.excuses.add(Cause.EXIT_POLICY if at_exit else Cause.POLICY)
        elif verdict.action is Action.REMOVE:
            job.excuses.add(Action.REMOVE)

    # 3. Nothing lost, nothing left

    def cancelling(self, copy):
        job = copy.job
        wanted = self._world.schedd.status(job.id) in (IDLE, RUNNING) and job.releases == copy.releases
        self._require(job, not (wanted and copy.starts and not copy.requeued), "its work is thrown away")

    def editing(self, job, name, raw):
        ad = self._world.ad(job)
        self._require(job, name == PIN or job.id not in self._world.stock.jobs, f"two managers, at {name}")
        if raw == '"ScheddDone"':
            self.leaving(job)
        task = self._world.core and self._world.core.roster.tasks.get(job.id)
        if raw == '"Schedd"' and task and task.job.yielding and ad.integer("JobStatus") == HELD:
            job.excuses.add(Excuse.HELD_BETWEEN_MANAGERS)
        if name != "JobStatus":
            return
        before = ad.integer("JobStatus")
        allowed = before in (IDLE, RUNNING) or (before, int(raw)) == (HELD, REMOVED)
        self._require(job, allowed, "a hold or an ending is overwritten")
        if int(raw) == COMPLETED:
            self._require(job, job.output is job.copies[-1], "it completes without its output")
            self._require(job, ad.raw("ExitCode") == str(job.copies[-1].exit_code), "its ExitCode is wrong")
        elif int(raw) == REMOVED:
            self._require(job, Action.REMOVE in job.excuses, "it is removed, unasked")
        elif int(raw) == HELD:
            self._holding(job, ad)

    def logging(self, job, number, detail):
        if number == E.ABORTED:
            self.leaving(job)
        unlogged = number == RELEASED_EVENT and _last(job, E.HELD, number) != E.HELD
        # A daemon that starts later ends the run with a 004, unless its copy was spent already.
        unlogged = unlogged and (self._world.core or self._world.ad(job).has(DISCARD))
        late = number == E.HELD and self._world.schedd.status(job.id) in (IDLE, RUNNING)
        if unlogged or late:
            job.excuses.add(Excuse.BRIEF_HOLD)
        if (
            number == E.HELD
            and job.id in self._world.schedd.jobs
            and job.copies
            and not self._world.schedd.is_managed(job.id)
        ):
            job.excuses.add(Excuse.HELD_BETWEEN_MANAGERS)
        if number in _REPEATS and _MAY_REPEAT.get(number) not in job.excuses:
            last = _last(job, *_REPEATS[number])
            self._require(job, last != number, f"event {number:03} is written twice")
            self._require(job, last or number not in _OPENERS, f"event {number:03} has no partner")
        if late:
            job.excuses.add(Excuse.LATE_HOLD_EVENT)
        if number == E.GRID_SUBMIT:
            self._require(job, detail.encode() not in job.log, "event 027 is written twice")
            self._require(
                job, any(detail == f"<{copy.id}>" for copy in job.copies), "event 027 names no copy"
            )
        elif number == E.EXECUTE:
            starts = sum(copy.starts for copy in job.copies)
            self._require(job, job.releases or job.log.count(number) < starts, "event 001 tells of no start")
        elif number == E.TERMINATED:
            self._require(job, job.output is not None, "event 005 comes before the output")

    def leaving(self, job):
        if any(copy.phase is not None for copy in job.copies) or self._world.is_submitting():
            job.excuses.add(Excuse.ORPHAN)

    def crashing(self, job):
        """The daemon stops while the job has a task."""
        if self._world.ad(job).string("Managed") == "Schedd":
            job.excuses.add(Excuse.CRASH_IN_HAND_BACK)
        unsaved = _last(job, E.EXECUTE, E.EVICTED) == E.EVICTED and self._world.ad(job).integer(LOGGED) % 2
        if unsaved and not job.ce.counts_starts and job.copies[-1].phase is not None:
            job.excuses.add(Excuse.CRASH_IN_EVICTION)

    def forcing(self, job):
        job.excuses.add(Excuse.FORCED)
        stocks = job.copies and job.copies[-1].id in self._world.stock.submitted
        if stocks and not any(f"#{job.id}#" in key for key in self._world.disk.copies()):
            job.excuses.add(Excuse.NEVER_LISTED)

    def handed_back(self, job):
        """The job is held, and gridmgr has let go of it."""
        ad = self._world.ad(job)
        logged = _last(job, E.HELD, RELEASED_EVENT) == E.HELD
        self._require(job, logged or Excuse.CRASH_IN_HAND_BACK in job.excuses, "its hold has no event 012")
        self._require(
            job, ad.string("HoldReason") or Excuse.BRIEF_HOLD in job.excuses, "its hold has no reason"
        )
        if ad.raw("HoldReasonCode") == "1" and not job.defect and not job.excuses & _MAY_RUN_ON:
            self._require(
                job, all(copy.phase not in ACTIVE for copy in job.copies), "it runs on, though held"
            )

    def leftovers(self, job):
        """Its copies at the CE. Without the database, those of a job that left the queue early may stay."""
        forgotten = "break_database" in self.faults and self.disturbed
        if (forgotten and Excuse.ORPHAN in job.excuses) or Excuse.NEVER_LISTED in job.excuses:
            return []
        return [copy for copy in job.copies if copy.phase is not None]

    def ended(self, job):
        ad = self._world.ad(job)
        if ad.integer("JobStatus") == REMOVED:
            self._require(job, ad.string("RemoveReason"), "its RemoveReason is lost")
            aborts = job.log.count(E.ABORTED)
            told = aborts == 1 or (not aborts and E.TERMINATED in job.log)
            excused = Excuse.FORCED in job.excuses or (
                not aborts and Excuse.CRASH_IN_HAND_BACK in job.excuses
            )
            self._require(job, told or excused, f"it has {aborts} events 009")
            return
        self._require(job, job.log.count(E.TERMINATED) == 1, "it has no event 005")
        logged = _last(job, E.EXECUTE, E.EVICTED, E.HELD) != E.EVICTED
        self._require(job, logged or Excuse.CRASH_IN_EVICTION in job.excuses, "its last start is not logged")
        self._require(job, E.EXECUTE in job.log, "it has no event 001")
        self._require(job, f"<{job.output.id}>".encode() in job.log, "its last copy has no event 027")
        self._require(job, string(ad, "GridJobId") == job.output.id, "its GridJobId is not its copy's")
        if not job.releases:
            runs = sum(copy.starts if copy.ce.counts_starts else bool(copy.starts) for copy in job.copies)
            self._require(job, job.log.count(E.EXECUTE) >= runs, "a start has no event 001")
            completions = 1 + sum(copy.requeued for copy in job.copies)
            self._require(job, ad.integer("NumJobCompletions") == completions, "NumJobCompletions is wrong")
        for opener, closer in _PAIRS:
            self._require(job, _last(job, opener, closer) != opener, f"event {opener:03} has no partner")

    # 4. A removal always ends

    def has_ended(self, job):
        ad = self._world.schedd.jobs.get(job.id)
        if ad is None:
            return True
        free = ad.string("Managed") == "ScheddDone" or not (
            ad.raw("Managed") == '"External"' or ad.has("GridJobId")
        )
        return ad.integer("JobStatus") in (REMOVED, COMPLETED) and ad.is_true("LeaveJobInQueue") and free

    def overdue(self, job):
        """Its grace is over, and nothing on this side has been in the way."""
        gone = self.has_ended(job) or self._world.ad(job).string("Managed") == "ScheddDone"
        self._require(job, gone, "its removal waits for the CE past its grace")

    # 5. Outages hold nothing

    def _holding(self, job, ad):
        cause = ad.string(HOLD_CAUSE)
        # After a lost reply, a copy that was cancelled for a hold looks like one that vanished.
        in_doubt = cause == Cause.VANISHED and job.releases and any(copy.cancelled for copy in job.copies)
        held_there = cause == Cause.REMOTE_HOLD and job.releases and job.copies[-1].phase is Phase.HELD
        excused = cause in job.excuses or (in_doubt and self.disturbed) or held_there
        self._require(job, excused, f"it is held for no fault of its own: {cause}: {ad.raw('HoldReason')}")
