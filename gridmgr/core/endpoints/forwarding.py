"""Submit and stage-in, which share a worker. Between them each job saves its remote id."""

from collections.abc import Callable

import anyio

from gridmgr.core.endpoints.link import Link
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Request
from gridmgr.lifecycle.job import State
from gridmgr.lifecycle.moves import SENDING
from gridmgr.model.ads import pack_all
from gridmgr.model.calls import StageIn, Submit
from gridmgr.model.remote import Accepted, Parcel

WIDTH = 3
MOST_BATCHES = 16  # whatever a worker says
BATCH_SECONDS = 10
SMALLEST_BATCH = 10
FIRST_BATCH = 25  # until the CE's pace is known
# A job's input counts for this fraction of its size, which makes a batch 256 MB at most.
INPUT_WEIGHT = 16


def cut(full_size: int, most_batches: int, seconds_per_job: float) -> tuple[int, int]:
    """The size and number of batches. Slow jobs go in more and smaller ones.

    Each job costs a distant schedd round trips: one while it serves nobody else, and more in the transfer.
    """
    size = min(full_size, max(SMALLEST_BATCH, int(BATCH_SECONDS / max(seconds_per_job, 1e-6))))
    return size, max(1, min(WIDTH * full_size // size, most_batches))


class _Gathering:
    """Waits until each accepted job has asked for stage-in, or has gone another way."""

    def __init__(self) -> None:
        self.awaited = 0
        self.arrived: dict[JobTask, Request[JobTask]] = {}
        self.complete = anyio.Event()

    def count_in(self) -> None:
        self.awaited -= 1
        if not self.awaited:
            self.complete.set()


class Forwarder:
    def __init__(self, link: Link, size: int, record_copies: Callable[[], None]) -> None:
        self._link = link
        self._full_size = size
        self._record_copies = record_copies
        self._awaited: dict[JobTask, _Gathering] = {}
        self._lane = link.transfer_lane(
            "submit and stage-in", self._send_timed, min(size, FIRST_BATCH), WIDTH
        )

    def submit(self, task: JobTask) -> Request[JobTask]:
        assert task.job.route is not None
        weight = task.ad.size + max(task.job.route.input_bytes, 0) // INPUT_WEIGHT
        return self._lane.add(Request(task, task.post, task.handle()), weight)

    def stage_in(self, task: JobTask) -> Request[JobTask]:
        gathering = self._awaited.pop(task)
        gathering.arrived[task] = request = Request(task, task.post, task.handle())
        request.lane = self._lane
        gathering.count_in()
        return request

    def moved(self, task: JobTask) -> None:
        if task.job.state not in SENDING and (gathering := self._awaited.pop(task, None)):
            gathering.count_in()

    async def _send_timed(self, batch: list[Request[JobTask]]) -> None:
        jobs, started = len(batch), anyio.current_time()
        await self._send(batch)
        seconds_per_job = (anyio.current_time() - started) / jobs
        most = min(self._link.resource.most_batches, MOST_BATCHES)
        size, self._lane.width = cut(self._full_size, most, seconds_per_job)
        self._lane.size = min(size, max(self._lane.size, 2 * jobs))  # a few jobs say little about many

    async def _send(self, batch: list[Request[JobTask]]) -> None:
        self._record_copies()
        tasks = [request.subject for request in batch]
        for request in batch:
            request.lane = None  # a submit is not aborted: its copy could appear after the search for it
        ads = dict(zip(tasks, pack_all(task.ad for task in tasks), strict=True))

        def parcels() -> list[Parcel]:
            return [Parcel(request.detail, ads[request.subject]) for request in batch]

        submit = Submit(self._link.resource, parcels())
        async with self._link.worker(transfers=True) as worker:
            results = await worker.call(submit, self._link.deadline, progress=True)
            self._link.answer(batch, results)
            accepted = [
                task for task, result in zip(tasks, results, strict=True) if isinstance(result, Accepted)
            ]
            arrived = await self._gather([task for task in accepted if task.job.state is State.GM_SUBMIT])
            # The lane answers for these too, should the call fail.
            batch[:] = [arrived[task] for task in accepted if task in arrived]
            if not all(request.withdrawn for request in batch):
                call = StageIn(self._link.resource, parcels())
                self._link.answer(batch, await worker.call(call, self._link.deadline, progress=True))

    async def _gather(self, tasks: list[JobTask]) -> dict[JobTask, Request[JobTask]]:
        gathering = _Gathering()
        gathering.awaited = len(tasks)
        self._awaited |= dict.fromkeys(tasks, gathering)
        if tasks:
            await gathering.complete.wait()
        return gathering.arrived
