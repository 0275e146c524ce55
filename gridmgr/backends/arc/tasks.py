"""Running requests side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from gridmgr.backends.arc.connection import CONNECTIONS
from gridmgr.model.failures import FailedError, Failure, Severity

A = TypeVar("A")
R = TypeVar("R")


async def all_of(
    action: Callable[[A], Awaitable[R]], subjects: Iterable[A], at_once: int = CONNECTIONS
) -> list[R]:
    """The results in order, a few at a time. The first error stops the rest, and is raised."""
    waiting = list(enumerate(subjects))[::-1]
    results: dict[int, R] = {}

    async def work() -> None:
        while waiting:
            place, subject = waiting.pop()
            results[place] = await action(subject)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(at_once, len(waiting))):
                group.create_task(work())
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__
    return [results[place] for place in range(len(results))]


async def each_of(action: Callable[[A], Awaitable[R]], jobs: Iterable[A]) -> list[R | Failure]:
    """Like `all_of`, but a failure short of an outage is only that job's result."""

    async def contained(job: A) -> R | Failure:
        try:
            return await action(job)
        except FailedError as error:
            if error.failure.severity is Severity.OUTAGE:
                raise
            return error.failure

    return await all_of(contained, jobs)
