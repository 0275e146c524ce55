"""An asyncio loop whose clock jumps to the next timer, and which runs callbacks in a fixed order."""

import asyncio
from collections import deque
from contextvars import copy_context
from heapq import heappop, heappush
from itertools import count

INSTANT = 1e-5  # every timer takes this long, so that rounding cannot stop the clock
MAX_STEPS_AT_ONCE = 500_000


class _Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments, self.context = function, arguments, context

    def cancel(self):
        self.function = self.arguments = self.context = None

    def cancelled(self):
        return self.function is None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.errors = []
        self._ready = deque()
        self._timers = []
        self._order = count()
        self._context = copy_context()

    def run(self, coroutine):
        main = self.create_task(coroutine)
        ready, steps = self._ready, 0
        asyncio._set_running_loop(self)
        try:
            while not main.done():
                if not ready:
                    self._advance()
                    steps = 0
                callback = ready.popleft()
                if callback.function is not None:
                    callback.context.run(callback.function, *callback.arguments)
                if (steps := steps + 1) > MAX_STEPS_AT_ONCE:
                    raise RuntimeError("the daemon spins without ever waiting")
        finally:
            asyncio._set_running_loop(None)
            self._timers.clear()
        return main.result()

    def _advance(self):
        while (timer := heappop(self._timers))[2].function is None:
            pass
        self.now = max(self.now, timer[0]) + INSTANT
        self._ready.append(timer[2])

    def sleep(self, seconds):
        future = asyncio.Future(loop=self)
        self.call_at(self.now + seconds, settle, future)
        return future

    def time(self):
        return self.now

    def call_soon(self, function, *arguments, context=None):
        self._ready.append(callback := _Callback(function, arguments, context or self._context))
        return callback

    def call_at(self, when, function, *arguments, context=None):
        callback = _Callback(function, arguments, context or self._context)
        heappush(self._timers, (when, next(self._order), callback))
        return callback

    def call_later(self, delay, function, *arguments, context=None):
        return self.call_at(self.now + delay, function, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return asyncio.Task(coroutine, loop=self, **options)

    def call_exception_handler(self, context):
        self.errors.append(context)

    def get_task_factory(self):
        return None

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False


def settle(future):
    if not future.done():
        future.set_result(None)
