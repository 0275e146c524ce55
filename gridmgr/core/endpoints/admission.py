"""Submit slots, given out in order, and no faster than the endpoint can use them."""

from collections import OrderedDict
from collections.abc import Callable

from gridmgr.core.endpoints.link import Link
from gridmgr.core.jobs.task import JobTask
from gridmgr.core.lanes import Request
from gridmgr.lifecycle.job import Copy, Goal, State
from gridmgr.lifecycle.messages import Withdrawn
from gridmgr.lifecycle.moves import SENDING
from gridmgr.model.remote import Done

BURST = 50
_GRANTED = Done()


class Admission:
    def __init__(self, link: Link, window: int, paused: Callable[[], bool]) -> None:
        self.waiting: OrderedDict[Request[JobTask], None] = OrderedDict()
        self.slots: dict[JobTask, None] = {}  # a job that is found at the CE takes one, whatever the limit
        self.forwarding: set[JobTask] = set()
        self._link = link
        self._window = window
        self._paused = paused
        self._in_burst = False

    @property
    def limit(self) -> int:
        return self._link.runtime.settings.submit_limit(self._link.resource.kind, self._link.resource.name)

    def in_burst(self) -> bool:
        return self._in_burst

    def ask(self, task: JobTask) -> Request[JobTask]:
        request = Request(task, task.post)
        request.lane = self
        self.waiting[request] = None
        self.admit()
        return request

    def withdraw(self, request: Request[JobTask]) -> None:
        del self.waiting[request]
        request.answer(Withdrawn())

    def moved(self, task: JobTask) -> None:
        job = task.job
        if job.state is State.GM_UNSUBMITTED and task in self.forwarding:
            return  # it has yet to hear of its slot
        if job.goal is Goal.GONE or not (job.admitted or job.copy is not Copy.NONE):
            self.release(task)
            return
        self.slots[task] = None
        if job.state not in SENDING and task in self.forwarding:
            self.forwarding.remove(task)
            self.admit()

    def release(self, task: JobTask) -> None:
        if task in self.slots:
            del self.slots[task]
            self.forwarding.discard(task)
            self.admit()

    def admit(self) -> None:
        if self.waiting and len(self.forwarding) < self._window and not self._paused():
            room = min(self.limit - len(self.slots), self._window - len(self.forwarding), len(self.waiting))
            for _ in range(room if room > 0 and self._link.breaker.lets_pass() else 0):
                request, _ = self.waiting.popitem(last=False)
                self.slots[request.subject] = None
                self.forwarding.add(request.subject)
                request.answer(_GRANTED)
            if not self.waiting:
                self.waiting.clear()  # gives back the room of its largest size
        self._in_burst = len(self.forwarding) >= (1 if self._in_burst else BURST)
