"""Periodic policy. A verdict goes straight to the ad, where the job's task finds it as it would a user's."""

from functools import partial

import anyio

from gridmgr.core.jobs.roster import Roster
from gridmgr.core.jobs.task import WAKE, JobTask
from gridmgr.core.lanes import is_innocent
from gridmgr.core.queue.scribe import Scribe
from gridmgr.core.runtime import Runtime
from gridmgr.lifecycle import saves
from gridmgr.lifecycle.job import Goal, Hold, State, goal_of
from gridmgr.model.ads import Ad
from gridmgr.model.calls import Action, Verdict
from gridmgr.model.failures import Cause, Failure, Severity

# The least pause after a round, which keeps policy to about a hundredth of a processor.
PAUSE_PER_JOB = 0.0002
PAUSE_PER_VERDICT = 0.01
LONGEST_PAUSE = 1200
_EXPRESSIONS = (
    "PeriodicHold",
    "PeriodicRemove",
    "TimerRemove",
    "AllowedJobDuration",
    "AllowedExecuteDuration",
)
_ENDING = (State.GM_HOLD, State.GM_DONE_SAVE, State.GM_HAND_BACK, State.GM_END)
_CHUNK = 2000


def _has_policy(ad: Ad) -> bool:
    return any(map(ad.may_be_true, _EXPRESSIONS))


class Policy:
    def __init__(self, runtime: Runtime, roster: Roster, scribe: Scribe) -> None:
        self._runtime = runtime
        self._roster = roster
        self._scribe = scribe
        self._judging: set[JobTask] = set()

    async def run(self) -> None:
        """A round does not wait for its verdicts, so one user's slow expression delays nobody else's."""
        rest = 0.0
        while True:
            interval = self._runtime.settings.policy_interval
            await anyio.sleep(max(interval or 60, min(rest, LONGEST_PAUSE)))
            tasks = list(self._roster.tasks.values()) if interval else []
            judged = 0
            for start in range(0, len(tasks), _CHUNK):
                judged += sum(map(self.consider, tasks[start : start + _CHUNK]))
                await anyio.lowlevel.checkpoint()
            rest = len(tasks) * PAUSE_PER_JOB + judged * PAUSE_PER_VERDICT

    def consider(self, task: JobTask) -> bool:
        if task in self._judging or not (self._runtime.settings.system_policy or _has_policy(task.ad)):
            return False
        goal = _goal(task)
        if goal is None:
            return False
        self._judging.add(task)
        self._roster.owners.judge(task, partial(self._judged, task, goal))
        return True

    def _judged(self, task: JobTask, goal: Goal, verdict: object) -> None:
        ad, now = task.ad, self._runtime.now()
        if is_innocent(verdict):
            self._roster.owners.judge(task, partial(self._judged, task, goal))
            return
        match verdict if _goal(task) is goal else None:
            case Verdict(Action.REMOVE, reason):
                save = saves.remove(reason, now)
            case Verdict(Action.HOLD, reason, code, subcode) if goal is Goal.RUN:
                save = saves.hold(ad, Hold(Cause.POLICY, reason, code, subcode), now)
            case Failure(Severity.FINAL, cause, reason) if goal is Goal.RUN:
                save = saves.hold(ad, Hold(cause, reason), now)
            case _:
                self._judging.remove(task)
                return
        self._roster.tell(task, f"its policy fired: {reason}", WAKE)
        self._scribe.save(ad, save, lambda _: self._judging.remove(task))


def _goal(task: JobTask) -> Goal | None:
    """None unless the job is in a state that policy can change."""
    goal = goal_of(task.ad if task.queued else None)
    return goal if goal in (Goal.RUN, Goal.HOLD) and task.job.state not in _ENDING else None
