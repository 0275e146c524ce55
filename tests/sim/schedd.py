"""The local schedd: its queue, its job_queue.log, and the part of htcondor2.Schedd that gridmgr uses.

test_contract.py holds it to the real one.
"""

from functools import lru_cache

import classad2
import htcondor2

from gridmgr.model.ads import Ad, JobStatus, quote
from tests.sim.loop import settle

IDLE, RUNNING, REMOVED, COMPLETED, HELD = map(int, JobStatus)
ABORTED_EVENT, HELD_EVENT, RELEASED_EVENT = 9, 12, 13
SWEEP_DELAY = 2
_HEADER = "107 1 CreationTimestamp 0\n101 0.0 Job\n103 0.0 NextClusterNum 1\n"


class Schedd:
    """`world` gives it a `loop` and a `clock`, and hears of each event, effect and edit."""

    def __init__(self, world):
        self.up = True
        self.hung = False
        self.jobs = {}
        self.history = {}
        self.refused = set()  # the names of attributes that it will not set
        self.file = bytearray(_HEADER.encode())
        self.hidden = 0  # how many of the file's last bytes its reader cannot see yet
        self.reader = None  # a future, while the reader waits for more
        self._world = world
        self._clusters = {}
        self._unflushed = []  # transactions, each with how to undo it
        self._kills = 0

    # What users do.

    def submit(self, count, attrs):
        number = len(self._clusters) + 1
        shared = {"ClusterId": str(number), "JobUniverse": "9", "QDate": self._second(), **attrs}
        self._clusters[key := f"0{number}.-1"] = cluster = Ad.of(shared)
        records = _records(key, cluster)
        for job in (jobs := [f"{number}.{proc}" for proc in range(count)]):
            own = {"ProcId": job.partition(".")[2], "JobStatus": "1", "GlobalJobId": f'"local#{job}#1"'}
            self.jobs[job] = Ad.of(own, cluster)
            records += _records(job, self.jobs[job])
        self._unflushed.append((f"105 \n{records}106 \n", []))
        self.flush()
        return jobs

    def hold(self, job):
        if self.status(job) not in (IDLE, RUNNING):
            return False
        reason = {"HoldReason": '"via condor_hold"', "HoldReasonCode": "1", "HoldReasonSubCode": "0"}
        self._move(job, HELD, reason)
        if not self.is_managed(job):
            self._world.event(job, HELD_EVENT)
        return True

    def release(self, job):
        if self.status(job) != HELD:
            return False
        reason = dict.fromkeys(("HoldReason", "HoldReasonCode", "HoldReasonSubCode"))
        self._move(job, IDLE, reason | {"ReleaseReason": '"via condor_release"'})
        self._world.event(job, RELEASED_EVENT)
        return True

    def remove(self, job):
        if self.status(job) in (None, REMOVED):
            return False
        self._move(job, REMOVED, {"RemoveReason": quote("via condor_rm")})
        if self._is_free(job):
            self._abort(job)
        return True

    def force_remove(self, job):
        if self.status(job) != REMOVED:
            return False
        self._move(job, REMOVED, {"LeaveJobInQueue": "false"})
        self._later(0.01, self._abort, job)
        return True

    # What gridmgr does.

    def edit(self, jobs, name, raw, flags=htcondor2.TransactionFlag.Default):
        self._connect()
        if isinstance(jobs, str):
            jobs = self._matching(jobs)
        if not jobs or any(job not in self.jobs for job in jobs):
            raise htcondor2.HTCondorException("Unable to edit jobs")
        if name in self.refused:
            raise htcondor2.HTCondorException(f"Unable to commit transaction: {name} is protected")
        self._world.editing(jobs, name, raw)
        self.write(jobs, {name: raw}, durable=flags != htcondor2.TransactionFlag.NonDurable)
        self._connect()

    def query(self, constraint, projection, limit):
        self._connect()
        return self._matching(constraint)[:limit]

    def act(self, action, jobs, reason):
        assert action == htcondor2.JobAction.RemoveX
        self._connect()
        for job in jobs:
            self.force_remove(job)

    def reschedule(self):
        self._connect()

    # What befalls it.

    def kill(self):
        """What was not flushed is lost, but for a torn record or two."""
        if self._unflushed:
            self._append(self._unflushed[0][0][:-9])
        for _, undo in reversed(self._unflushed):
            for ad, name, raw in reversed(undo):
                _set(ad, name, raw)
        self._unflushed.clear()
        self.up = self.hung = False
        self._kills += 1

    def start(self):
        self.up = True
        self.compact()
        for job in self.jobs:
            self._later(SWEEP_DELAY, self._sweep, job)

    def compact(self):
        self._unflushed.clear()
        self.file, self.hidden = bytearray(), 0
        ads = self._clusters | self.jobs
        self._append(_HEADER + "".join(_records(key, ad) for key, ad in ads.items()))

    def flush(self, count=None):
        flushed, self._unflushed[:count] = self._unflushed[:count], []
        self._append("".join([records for records, _ in flushed]))

    def hide(self, size):
        self.hidden = size
        self._append("")

    # Its own workings.

    def status(self, job):
        return int(self.jobs[job].own["jobstatus"]) if job in self.jobs else None

    def is_managed(self, job):
        return self.jobs[job].raw("Managed") == '"External"'

    def write(self, jobs, attrs, durable=True):
        """One transaction. A value of None deletes the attribute."""
        records, undo = "105 \n", []
        for job in jobs:
            ad = self.jobs[job]
            is_hold = attrs.get("HoldReasonCode") is not None
            counts = {"NumHolds": str(ad.integer("NumHolds") + 1)} if is_hold else {}
            for name, raw in (attrs | counts).items():
                undo.append((ad, name, ad.own.get(name.lower())))
                _set(ad, name, raw)
                records += f"104 {job} {name}\n" if raw is None else f"103 {job} {name} {raw}\n"
        self._unflushed.append((records + "106 \n", undo))
        if durable:
            self.flush()
        if "Managed" in attrs or "JobStatus" in attrs or "GridJobId" in attrs:
            for job in jobs:
                if self.status(job) in (REMOVED, COMPLETED):
                    self._later(SWEEP_DELAY, self._sweep, job)

    def _append(self, records):
        self.file += records.encode()
        if self.reader is not None:
            settle(self.reader)

    def _connect(self):
        kills = self._kills
        self._world.between_effects()
        if not self.up or kills != self._kills:
            raise htcondor2.HTCondorException("Failed to connect to schedd")

    def _second(self):
        return str(int(self._world.clock()))

    def _move(self, job, status, attrs):
        self._world.note(job, f"schedd: it is {JobStatus(status).name}")
        self.write([job], {"JobStatus": str(status), "EnteredCurrentStatus": self._second(), **attrs})

    def _matching(self, constraint):
        return [job for job in self.jobs if _matches(constraint, job, self.status(job))]

    def _later(self, delay, action, job):
        def act(kills):
            if kills == self._kills and job in self.jobs:
                action(job)

        self._world.loop.call_later(delay, act, self._kills)

    def _is_free(self, job):
        ad = self.jobs[job]
        return ad.raw("Managed") == '"ScheddDone"' or not (self.is_managed(job) or ad.has("GridJobId"))

    def _sweep(self, job, forced=False):
        ended = self.status(job) in (REMOVED, COMPLETED)
        if ended and (forced or self._is_free(job)) and not self.jobs[job].is_true("LeaveJobInQueue"):
            self._destroy(job)

    def _abort(self, job):
        self._world.event(job, ABORTED_EVENT)
        self._sweep(job, forced=True)

    def _destroy(self, job):
        self.history[job] = self.jobs.pop(job)
        self._unflushed.append((f"105 \n102 {job}\n106 \n", []))
        self.flush()


class QueueLog:
    """One daemon's view of the schedd's file."""

    def __init__(self, schedd, loop):
        self._schedd = schedd
        self._loop = loop
        self._file = None
        self._seen = 0

    def reopen(self, offset):
        before, self._file = self._file, self._schedd.file
        return before is not self._file

    def read(self, offset, size):
        self._seen = min(offset + size, self._visible())
        return bytes(self._file[offset : self._seen])

    async def wait(self):
        while self._file is self._schedd.file and self._seen >= self._visible():
            self._schedd.reader = self._loop.create_future()
            await self._schedd.reader
        await self._loop.sleep(0.025)

    def close(self):
        self._file = None

    def _visible(self):
        return len(self._file) - (self._schedd.hidden if self._file is self._schedd.file else 0)


def _set(ad, name, raw):
    if raw is None:
        ad.own.pop(name.lower(), None)
    else:
        ad.set(name, raw)


def _records(key, ad):
    return f"101 {key} Job\n" + "".join([f"103 {key} {name} {raw}\n" for name, raw in ad.own_items()])


@lru_cache(maxsize=100_000)
def _matches(constraint, job, status):
    cluster, proc = map(int, job.split("."))
    ad = classad2.ClassAd({"ClusterId": cluster, "ProcId": proc, "JobStatus": status})
    return classad2.ExprTree(constraint).eval(ad) is True
