"""The steps of `gridmgr doctor` that back ends share."""

import re
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from gridmgr.model.failures import FailedError
from gridmgr.model.inquiry import Check

CONNECT_SECONDS = 5


class Step(NamedTuple):
    name: str
    failure: str  # a pattern for the errors that mean that this step failed, and that those before it passed
    success: str
    fix: str


def reach(host: str, port: int) -> Generator[Check, None, bool]:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        yield Check(
            "name", False, f"{host} does not resolve: {error}", "Check its spelling, and this host's DNS."
        )
        return False
    yield Check("name", True, f"{host} is {addresses[0][4][0]}")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        refused = isinstance(error, ConnectionRefusedError)
        fix = (
            "Check the port, and that the CE runs."
            if refused
            else "Check the firewalls on the way to the CE."
        )
        yield Check("connection", False, f"cannot connect to {host} port {port}: {error}", fix)
        return False
    yield Check("connection", True, f"{host} accepts connections on port {port}")
    return True


def by_error(attempt: Callable[[], object], steps: Sequence[Step]) -> Iterator[Check]:
    """One attempt takes all the steps, and its error tells how far it got."""
    try:
        attempt()
    except FailedError as error:
        failed = next((step for step in steps if re.search(step.failure, str(error))), None)
        if failed is None:
            yield Check("answer", False, str(error), "Show this to the CE's administrator.")
        else:
            yield from (Check(step.name, True, step.success) for step in steps[: steps.index(failed)])
            yield Check(failed.name, False, str(error), failed.fix)
    else:
        yield from (Check(step.name, True, step.success) for step in steps)
