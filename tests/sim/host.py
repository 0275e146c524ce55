"""One daemon's workers. Where it is cheap, a call is served by the production handler."""

from collections import Counter
from contextlib import AbstractAsyncContextManager

from gridmgr.model import calls
from gridmgr.model.attributes import CREDENTIAL
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, WorkerLostError
from gridmgr.model.records import LogEvent
from gridmgr.model.remote import Credential, Route, Target
from gridmgr.workers import policy, queue
from gridmgr.workers.expressions import string
from gridmgr.workers.userlog.stories import tells

CLAIM_ALL, CLAIM_NONE = '"gridmgr"', '"stock"'
# How a job can spoil a call. All but the last two are a Failure for that job alone.
FLAKY, REFUSED, NO_CREDENTIAL, KILLS, RAISES = "flaky", "refused", "no credential", "kills", "raises"

_NO_SYSTEM_POLICY = policy._System([], [], [])
_SCHEDD_CALLS = {
    calls.EditQueue: queue.edit_queue,
    calls.DropRemoved: queue.drop_removed,
    calls.Reschedule: queue.reschedule,
}
_METHODS = {
    calls.Submit: "submit",
    calls.StageIn: "stage_in",
    calls.Recover: "recover",
    calls.Poll: "poll",
    calls.StageOut: "stage_out",
    calls.Suspend: "suspend",
    calls.Resume: "resume",
    calls.Cancel: "cancel",
    calls.Clean: "clean",
}


class Killed(BaseException):
    """Stops a worker between two effects."""


class Host:
    def __init__(self, world):
        self.clock = world.clock
        self.dead = False
        self.scope = None  # around its core, once that has started
        self.lent = {}  # the workers that are borrowed now
        self.most_lent = 0
        self.calls = Counter()
        self._world = world

    def worker(self, identity, spare=False):
        return Worker(self._world, self, identity)

    def is_busy(self):
        return True

    async def retire_stock(self, selection, user):
        await self._world.loop.sleep(0.01)
        if not self.dead:
            self._world.stock.retire(selection, user)


class Worker(AbstractAsyncContextManager):
    def __init__(self, world, host, identity):
        self.identity = identity
        self.dead = False
        self.mute = False  # it acts, and its reply is lost
        self.current = None
        self._world = world
        self._host = host
        self._submitted = set()

    async def __aenter__(self):
        if not self._world.can_fork:
            raise FailedError(Severity.BUSY, Cause.WORKER, "Cannot start a worker")
        self._host.lent[self] = None
        self._host.most_lent = max(self._host.most_lent, len(self._host.lent))
        return self

    async def __aexit__(self, *_):
        del self._host.lent[self]

    def check(self):
        if self.dead or self._host.dead:
            raise Killed

    async def call(self, call, deadline, *, progress=False):
        world, self.current = self._world, call
        self._host.calls[type(call)] += 1
        world.on_call(call)
        due = world.loop.now + deadline
        server = self._server(call)
        try:
            await world.loop.sleep(world.latency())
            while server is not None and server.hung and not self.dead:
                await self._wait_until(due, 1)
            reply = await self._act(call)
            while self.mute and not self.dead:
                await self._wait_until(due, deadline)
            self.check()
        except Killed:
            world.lost(call)
            if self._host.dead:
                await world.loop.create_future()
            raise WorkerLostError("it was killed") from None
        return reply

    async def _wait_until(self, due, step):
        loop = self._world.loop
        if loop.now >= due:
            raise WorkerLostError("it passed its deadline", timed_out=True)
        await loop.sleep(min(step, due - loop.now))

    def _server(self, call):
        if isinstance(call, calls.RemoteCall):
            return self._world.ces[call.resource.name]
        return self._world.schedd if type(call) in _SCHEDD_CALLS else None

    async def _act(self, call):
        world, schedd = self._world, self._world.schedd
        file, size = schedd.file, len(schedd.file)
        world.acting = self
        try:
            world.between_effects()
            reply = self._serve(call)
            world.between_effects()
        finally:
            world.acting = None
        if world.random.random() < world.slow_replies:
            # The daemon follows the queue meanwhile, and may see any part of an edit.
            editing = type(call) is calls.EditQueue and file is schedd.file
            if editing:
                schedd.hide(world.random.randint(0, len(file) - size))
            try:
                await world.loop.sleep(0.03 + world.latency())
            finally:
                if editing:
                    schedd.hide(0)
        return reply

    def _serve(self, call):
        world = self._world
        if handler := _SCHEDD_CALLS.get(type(call)):
            return handler(call, None)
        match call:
            case calls.RemoteCall():
                return self._serve_remote(call, world.ces[call.resource.name])
            case calls.WriteLogs(entries):
                return [self._write_log(entry) for entry in entries]
            case calls.Inspect(ads):
                return [self._inspect(ad.unpack()) for ad in ads]
            case calls.Judge(ads, at_exit):
                return [self._judge(ad.unpack(), at_exit) for ad in ads]
            case calls.Select(expression, ads, pinned):
                return [pinned or expression == CLAIM_ALL] * len(ads)
            case calls.ReadSelection():
                if not world.schedd.up:
                    raise FailedError(Severity.OUTAGE, Cause.UNREACHABLE, "the schedd is down")
                return calls.Selection(world.claim, world.gridmanager)
            case calls.CheckCredentials(credentials):
                return credentials
            case calls.Advertise() | calls.ForgetCredentials():
                return None
        raise NotImplementedError(call)

    def _serve_remote(self, call, ce):
        if not ce.up:
            raise FailedError(Severity.OUTAGE, Cause.UNREACHABLE, "the CE is down")
        if type(call) is calls.Ping:
            return None
        if type(call) is calls.PollChanges:
            return ce.changes(call.cursor)
        if hasattr(call, "parcels"):
            return [self._ask(ce, call, parcel.handle, parcel.ad.unpack()) for parcel in call.parcels]
        return [self._ask(ce, call, handle) for handle in call.handles]

    def _ask(self, ce, call, handle, *ad):
        job, method = self._world.jobs[handle.job], _METHODS[type(call)]
        if failure := self._stumble(job, method):
            return failure
        if not ce.up:
            return Failure(Severity.OUTAGE, Cause.UNREACHABLE, "the CE went down")
        self._world.promises.asking(job, ce, method, self.identity)
        if method == "submit":
            self._submitted.add(job.id)
        elif method == "stage_in" and job.id not in self._submitted:
            self._world.fail(job.id, "stage-in is not in the worker that submitted it")
        return getattr(ce, method)(job, handle, *ad)

    def _stumble(self, job, method):
        self._world.between_effects(job)
        if job.defect is None or job.defect[0] != method:
            return None
        kind = job.defect[1]
        self._world.note(job.id, f"its {method} fails: {kind}")
        if kind == FLAKY:
            job.defect = None
            return Failure(Severity.RETRY, Cause.REFUSED, "try again")
        job.excuses.add({KILLS: Cause.WORKER, RAISES: Cause.WORKER}.get(kind, Cause.BAD_JOB))
        if kind == KILLS:
            self._world.promises.kills_worker(job)
            raise Killed
        if kind == RAISES:
            raise FailedError(Severity.RETRY, Cause.INTERNAL, "the back end raised an exception")
        return Failure(Severity.FINAL, Cause.BAD_JOB, f"its {method} cannot work")

    def _job(self, ad):
        return self._world.jobs[f"{ad.raw('ClusterId')}.{ad.raw('ProcId')}"]

    def _inspect(self, ad):
        job = self._job(ad)
        failure = self._stumble(job, "inspect")
        if failure and (job.defect is None or job.defect[1] != NO_CREDENTIAL):
            return failure
        identity = (ad.string(CREDENTIAL) or "") if failure else f"proxy-{job.user}"
        remote_id = string(ad, "GridJobId") or None
        ce = self._world.ces[" ".join((remote_id or ad.string("GridResource")).split()[:2])]
        target = Target(ce.resource, remote_id, ce.intent_id(job.id))
        return Route(target, ad.string("GlobalJobId"), Credential(identity), problem=failure)

    def _judge(self, ad, at_exit):
        job = self._job(ad)
        if job.defect and job.defect[1] == KILLS:
            self._stumble(job, "judge")
        verdict = policy._judge(ad, _NO_SYSTEM_POLICY, int(self._world.clock()), at_exit)
        self._world.promises.judged(job, verdict, at_exit)
        return verdict

    def _write_log(self, entry):
        ad = entry.ad.unpack()
        job = self._job(ad)
        for record in entry.records:
            self._world.between_effects(job)
            detail = f"<{string(ad, 'GridJobId')}>" if record.event is LogEvent.GRID_SUBMIT else ""
            if not (entry.recheck and tells(job.log, record, bytes([record.event]) + detail.encode())):
                self._world.event(job.id, record.event, detail)
