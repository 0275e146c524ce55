"""Counts and durations since the core started, kept cheaply whether or not metrics are on."""

from bisect import bisect_left
from collections import Counter, defaultdict

from gridmgr.lifecycle.job import Job, State
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Cause

BOUNDS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)


class Durations:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += max(seconds, 0)


class Tally:
    def __init__(self) -> None:
        self.errors: Counter[Cause] = Counter()
        self.holds: Counter[Cause] = Counter()
        self.steps: defaultdict[State, Durations] = defaultdict(Durations)
        self.forwarding = Durations()

    def moved(self, before: Job, job: Job, ad: Ad, seconds: float) -> None:
        """The job has left a state, after so many seconds in it."""
        self.steps[before.state].add(seconds)
        if job.hold and job.state is State.GM_HOLD:
            self.holds[job.hold.cause] += 1
        if job.staged_at > before.staged_at and before.state is State.GM_STAGE_IN:
            self.forwarding.add(job.staged_at - ad.integer("EnteredCurrentStatus", int(job.staged_at)))
