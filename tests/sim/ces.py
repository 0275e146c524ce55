"""A CE in the style of each back end, and that back end, in one."""

from dataclasses import dataclass
from zlib import crc32

from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Accepted, Changes, Done, Missing, Phase, RemoteStatus, Resource

ACTIVE = (Phase.IDLE, Phase.RUNNING)
ON_REQUEST, OUT_OF_MEMORY = 1, 34
_FULL = Failure(Severity.BUSY, Cause.REFUSED, "the CE is full")


@dataclass(eq=False)
class Copy:
    id: str
    job: object
    ce: object
    earlier_starts: int
    exit_code: int
    phase: Phase | None = Phase.UNSTAGED  # None once it is gone
    starts: int = 0
    hold_code: int = 0
    changed: int = 0
    staged: bool = False
    cancelled: bool = False
    requeued: bool = False  # its exit policy asked for another run
    releases: int = 0  # of its job, when it was made


class CondorCE:
    """A copy cannot start before its input is staged. The CE holds copies, and reports their changes."""

    kind = "condor"
    can_hold = counts_starts = reports_changes = True

    def __init__(self, world, name, batch_size=100):
        self.resource = Resource(self.kind, f"{self.kind} {name}", batch_size, self.reports_changes)
        self.up = True
        self.hung = self.full = False
        self.wait_time, self.run_time = 1, 2
        self.copies = {}
        self._world = world
        self._changes = 0

    def __repr__(self):
        return f"<{self.resource.name}>"

    def intent_id(self, job):
        return None

    # What happens there.

    def move(self, copy, phase, hold_code=0):
        self._changes += 1
        copy.phase, copy.hold_code, copy.changed = phase, hold_code, self._changes
        copy.starts += phase is Phase.RUNNING
        world = self._world
        world.note(copy.job.id, f"CE: {copy.id} is {phase or 'gone'}")
        if phase in ACTIVE:
            delay = world.random.random() * 2 * (self.run_time if phase is Phase.RUNNING else self.wait_time)
            world.loop.call_later(delay, self._go_on, copy, copy.changed)

    def _go_on(self, copy, changed):
        if copy.changed == changed:
            self.move(copy, Phase.RUNNING if copy.phase is Phase.IDLE else Phase.COMPLETED)

    def status(self, copy):
        if copy.phase is None:
            return Missing(copy.id, never_started=not copy.staged)
        starts = copy.earlier_starts + copy.starts if self.counts_starts else None
        attrs = {"NumJobStarts": str(starts)} if starts else {}
        if copy.starts:
            attrs["ImageSize"] = "100"
        if copy.phase is Phase.COMPLETED:
            attrs |= {"ExitBySignal": "false", "ExitCode": str(copy.exit_code)}
        reason = "the CE stopped it" if copy.phase in (Phase.HELD, Phase.FAILED) else ""
        digest = crc32(f"{copy.id} {copy.phase} {starts} {copy.hold_code}".encode()) + 1
        return RemoteStatus(
            copy.id, copy.phase, copy.phase.name, digest, attrs, starts, reason, copy.hold_code
        )

    # The back end: each method is about one job, and `job` is the world's record of it.

    def submit(self, job, handle, ad):
        if self.full:
            return _FULL
        copy_id = f"{handle.remote_id or self.resource.name} 7.{len(self.copies)}"
        exit_code = 0 if any(copy.starts for copy in job.copies) else job.first_exit_code
        copy = Copy(copy_id, job, self, ad.integer("NumJobStarts"), exit_code, releases=job.releases)
        self.copies[copy_id] = copy
        job.copies.append(copy)
        self._accept(copy)
        return Accepted(copy_id)

    def _accept(self, copy):
        self.move(copy, Phase.UNSTAGED)

    def _launch(self, copy):
        self._world.promises.launching(copy)
        copy.staged = True
        self.move(copy, Phase.IDLE)

    def stage_in(self, job, handle, ad):
        copy = self.copies[handle.remote_id]
        if copy.phase is not Phase.UNSTAGED:
            return Failure(Severity.RETRY, Cause.REFUSED, "the copy does not wait for input")
        self._launch(copy)
        return Done()

    def recover(self, job, handle):
        copy = self._find(job, handle)
        if copy is not None and copy.phase is Phase.UNSTAGED:
            self.move(copy, None)
        return self._report(copy, handle)

    def poll(self, job, handle):
        status = self._report(self._find(job, handle), handle)
        return None if getattr(status, "digest", None) == handle.digest else status

    def changes(self, cursor):
        seen = [self.status(copy) for copy in self.copies.values() if copy.changed > int(cursor or 0)]
        return Changes(str(self._changes), seen)

    def stage_out(self, job, handle, ad):
        copy = self._find(job, handle)
        if copy is None or copy.phase is not Phase.COMPLETED:
            return Failure(Severity.RETRY, Cause.OUTPUT, "the copy has no output")
        job.output = copy
        return Done()

    def suspend(self, job, handle):
        copy = self._find(job, handle)
        if not self.can_hold:
            self.cancel(job, handle)
            return Missing(handle.remote_id)
        if copy is not None and copy.phase in ACTIVE:
            self.move(copy, Phase.HELD, ON_REQUEST)
        return self._report(copy, handle)

    def resume(self, job, handle):
        copy = self._find(job, handle)
        if copy is None or copy.phase is not Phase.HELD:
            return Failure(Severity.RETRY, Cause.REFUSED, "the copy is not held")
        self._world.promises.resuming(copy)
        self.move(copy, Phase.IDLE)
        return Done()

    def cancel(self, job, handle):
        for copy in job.copies if handle.remote_id is None else [self._find(job, handle)]:
            if copy is not None and copy.ce is self and copy.phase is not None:
                self._world.promises.cancelling(copy)
                copy.cancelled = True
                self.move(copy, None)
        return Done()

    clean = cancel

    def _find(self, job, handle):
        return self.copies.get(handle.remote_id)

    def _report(self, copy, handle):
        return Missing(handle.remote_id, never_started=True) if copy is None else self.status(copy)


class ArcCE(CondorCE):
    """It is polled for each copy, keeps no count of starts, and cancels a copy whose job is held."""

    kind = "arc"
    can_hold = counts_starts = reports_changes = False


class BatchCE(ArcCE):
    """A copy starts at submit, and is found by the id that was saved before."""

    kind = "batch"

    def intent_id(self, job):
        return f"{self.resource.name} {job}"

    def _accept(self, copy):
        self._launch(copy)

    def stage_in(self, job, handle, ad):
        return Done()

    def _find(self, job, handle):
        if handle.remote_id != self.intent_id(job.id):
            return self.copies.get(handle.remote_id)
        # A cancel leaves no trace, so an intent then looks as if it had never been submitted.
        return next((copy for copy in reversed(job.copies) if copy.ce is self and not copy.cancelled), None)


STYLES = (CondorCE, ArcCE, BatchCE)
