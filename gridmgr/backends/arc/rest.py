"""ARC's operations on jobs. All are in version 1.0 of the interface, and unchanged in 1.1."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from gridmgr.backends.arc import adl
from gridmgr.backends.arc.address import ID
from gridmgr.backends.arc.connection import Connection, words
from gridmgr.model.failures import Cause, FailedError, Failure, Severity, unreachable

# ARC has no paging, and drops what is past 1 MiB in a list of ids.
_MOST_IDS = {"info": 200}
_MOST_IDS_OTHERWISE = 1000

_ESCAPE = re.compile(rb"\\(?:u00([89A-Fa-f][0-9A-Fa-f])|.)")

T = TypeVar("T")


def listed(value: T | list[T]) -> list[T]:
    """ARC's JSON is made from XML: an element that comes once may or may not be in a list."""
    return value if isinstance(value, list) else [value] if value else []


class Activity(Struct, rename="pascal"):
    """The part of a job's GLUE2 record that is read."""

    name: str = ""
    state: str | list[str] = ""
    error: str | list[str] = ""
    execution_node: str | list[str] = ""
    exit_code: int | str = ""
    submission_time: str = ""
    end_time: str = ""
    queue: str = ""
    start_time: str = ""
    computing_manager_end_time: str = ""
    requested_slots: int | str = ""
    used_total_wall_time: int | str = ""
    cpu_time: int | str = field(default="", name="UsedTotalCPUTime")

    @property
    def provisional(self) -> bool:
        """ARC makes up a bare record until its information system has seen the job."""
        return not self.submission_time

    @property
    def word(self) -> str:
        states = (state.partition(":") for state in listed(self.state))
        return next((word for model, _, word in states if model == "arcrest"), "")


class _Document(Struct, rename="pascal"):
    computing_activity: Activity = field(default_factory=Activity)


class Item(Struct):
    """One job's part of a reply."""

    code: int = field(default=0, name="status-code")
    reason: str = ""
    id: str = ""
    state: str = ""
    delegation_id: str | list[str] = ""
    info_document: _Document | str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.code < 300

    @property
    def gone(self) -> bool:
        return self.code == 404

    @property
    def activity(self) -> Activity:
        return Activity() if isinstance(self.info_document, str) else self.info_document.computing_activity

    def failure(self, call: str, severity: Severity = Severity.RETRY) -> Failure:
        return Failure(severity, Cause.REFUSED, f"{call} failed: {self.reason[:1000] or self.code}")


class _Reply(Struct):
    job: Item | list[Item] = []


def decode(data: bytes, shape: Any) -> Any:
    """Raises ValueError. ARC 6 sends nothing for an empty list."""
    # On x86, ARC escapes each byte of a UTF-8 character as if it were a character.
    data = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]) if escape[1] else escape[0], data)
    try:
        return msgspec.json.decode(data.decode(errors="replace").strip() or "{}", type=shape, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"the reply is not understood: {error}") from error


class Jobs:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def ping(self) -> None:
        """A listing would make ARC read the files of every user's jobs."""
        await self._ask("ARC_PING", "POST", "jobs?action=status", json={"job": []})

    async def create(self, descriptions: Sequence[bytes]) -> list[Item]:
        body = {"content": adl.bundle(descriptions), "headers": {"Content-Type": "application/xml"}}
        response, data = await self._connection.request("ARC_JOB_NEW", "POST", "jobs?action=new", **body)
        if response.status_code == 404:
            raise unreachable(f"ARC_JOB_NEW failed: {words(response)}")
        if not response.is_success:
            return [Item(response.status_code, words(response))] * len(descriptions)
        try:
            items = _items(data)
            made = [item.id for item in items if item.ok]
            if len(items) != len(descriptions) or len(set(made)) != len(made):
                raise ValueError("the reply does not match the request")
            if not all(map(ID.fullmatch, made)):
                raise ValueError("the reply has a malformed job id")
        except ValueError as error:
            raise FailedError(Severity.RETRY, Cause.REFUSED, f"ARC_JOB_NEW failed: {error}") from error
        return items

    async def act(self, action: str, ids: Iterable[str]) -> dict[str, Item]:
        """An item for each id."""
        unique = list(dict.fromkeys(ids))
        step = _MOST_IDS.get(action, _MOST_IDS_OTHERWISE)
        answers: dict[str, Item] = {}
        for start in range(0, len(unique), step):
            body = {"job": [{"id": one} for one in unique[start : start + step]]}
            items = await self._ask(f"ARC_JOB_{action.upper()}", "POST", f"jobs?action={action}", json=body)
            asked = set(unique[start : start + step])
            answers |= {item.id: item for item in items if item.id in asked}
        left_out = Item(reason="the reply leaves the job out")
        return {one: answers.get(one, left_out) for one in unique}

    async def having(self, states: Iterable[str]) -> list[str]:
        """The ids of our identity's jobs that are in these states now; with no states, of them all."""
        items = await self._ask("ARC_JOB_STATUS_ALL", "GET", f"jobs?state={','.join(states)}")
        return [item.id for item in items if ID.fullmatch(item.id)]

    async def diagnose(self, job: str, name: str) -> bytes | None:
        """One of ARC's control files of the job, as it is now; None if there is none."""
        response, data = await self._connection.request("ARC_JOB_INFO", "GET", f"jobs/{job}/diagnose/{name}")
        if response.status_code == 404:
            return None
        if not response.is_success:
            raise FailedError(Severity.RETRY, Cause.REFUSED, f"ARC_JOB_INFO failed: {words(response)}")
        return data

    async def _ask(self, call: str, method: str, path: str, **body: Any) -> list[Item]:
        """A bad reply here says nothing about any one job, so it must hold none."""
        response, data = await self._connection.request(call, method, path, **body)
        if not response.is_success:
            raise unreachable(f"{call} failed: {words(response)}")
        try:
            return _items(data)
        except ValueError as error:
            if call == "ARC_JOB_INFO":  # one job's record can spoil the reply, and callers manage without
                return []
            raise unreachable(f"{call} failed: {error}") from error


def _items(data: bytes) -> list[Item]:
    reply: _Reply | list[Item] = decode(data, _Reply | list[Item])
    return reply if isinstance(reply, list) else listed(reply.job)
