"""A handle on one submitted job."""

import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from tests.lab.waiting import PATIENCE, wait_until


class Status(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5


IDLE, RUNNING, REMOVED, COMPLETED, HELD = Status


@dataclass
class Job:
    pool: Any
    cluster: int
    proc: int
    folder: Path
    user: str
    ce: Any = None

    def __repr__(self):
        return f"<job {self.id} in {self.pool.name}>"

    @property
    def id(self):
        return f"{self.cluster}.{self.proc}"

    @property
    def constraint(self):
        return f"ClusterId == {self.cluster} && ProcId == {self.proc}"

    @property
    def remote_constraint(self):
        return f'regexp("^{self.pool.schedd_name}#{self.cluster}[.]{self.proc}#", SubmitterGlobalJobId)'

    def in_queue(self):
        return bool(self.pool.jobs(self.constraint, "ProcId"))

    def ad(self):
        """The job's ad, from the queue or else from the history."""

        def find():
            return self.pool.jobs(self.constraint) or self.pool.history(self.constraint)

        return wait_until(find, f"{self} is in the queue or the history", timeout=10)[0]

    def status(self):
        return self.ad()["JobStatus"]

    def remote_ads(self):
        """The job's copies that are in the CE's queue now."""
        return self.ce.jobs(self.remote_constraint)

    def remote_history(self):
        """The job's copies that have left the CE's queue, newest first."""
        return self.ce.history(self.remote_constraint)

    def remote_ad(self):
        """Wait for a copy at the CE, and return its ad from the queue or else from the history."""
        return wait_until(lambda: self.remote_ads() or self.remote_history(), f"{self} reaches the CE")[0]

    def remote_id(self):
        ad = self.remote_ad()
        return f"{ad['ClusterId']}.{ad['ProcId']}"

    def read(self, name):
        return (self.folder / name).read_text()

    def output(self):
        return self.read(f"out.{self.proc}")

    def events(self, log="job.log"):
        """The numbers of this job's events in its user log, in order."""
        header = rf"^(\d{{3}}) \(0*{self.cluster}\.0*{self.proc}\.\d+\) "
        return [int(number) for number in re.findall(header, self.read(log), re.MULTILINE)]

    def act(self, tool, *options):
        """Run condor_hold, condor_release or condor_rm on the job, as its owner."""
        self.pool.run(tool, *options, self.id, user=self.user)

    def hold(self):
        self.act("condor_hold")

    def release(self):
        self.act("condor_release")

    def remove(self, *options):
        self.act("condor_rm", *options)

    def edit(self, attribute, expression):
        self.pool.run("condor_qedit", self.id, attribute, expression, user=self.user)

    def summary(self):
        ad = self.ad()
        shown = ("JobStatus", "Managed", "GridJobId", "GridJobStatus", "HoldReason")
        return f"{self} has " + ", ".join(f"{name}={ad[name]!r}" for name in shown if name in ad)

    def wait_for(self, wanted, timeout=PATIENCE):
        """Wait for a status, or until a function of the ad is true, and return the ad.

        Waiting for RUNNING or COMPLETED fails at once if the job is held.
        """

        def reached():
            ad = self.ad()
            if wanted in (RUNNING, COMPLETED) and ad["JobStatus"] == HELD:
                raise AssertionError(f"held instead of {wanted!r}: {self.summary()}")
            return ad if (wanted(ad) if callable(wanted) else ad["JobStatus"] == wanted) else None

        return wait_until(reached, lambda: f"{wanted!r}, but {self.summary()}", timeout)

    def wait_for_event(self, number, timeout=PATIENCE):
        wait_until(lambda: number in self.events(), lambda: f"event {number}, but {self.summary()}", timeout)

    def wait_until_staged(self, timeout=PATIENCE):
        """Wait until a copy at the CE has its input, and return that copy's ad."""
        staged = f"{self.remote_constraint} && StageInFinish > 0"

        def find():
            return self.ce.jobs(staged) or self.ce.history(staged)

        return wait_until(find, lambda: f"staged at the CE, but {self.summary()}", timeout)[0]

    def wait_until_gone(self, timeout=PATIENCE):
        """Wait until the job has left the queue, and return its ad from the history."""
        wait_until(lambda: not self.in_queue(), lambda: f"out of the queue, but {self.summary()}", timeout)
        return self.ad()
