"""The requests. Each is one line of JSON, and gets one line back. docs/operation.md describes them."""

from functools import reduce
from operator import or_
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gridmgr.admin.terms import JOB_ID, MAX_ROWS, STAGES, VERSION, RefusedError

MAX_REQUEST = 16 << 10
MAX_BRACKETS = 200  # no request nests, and this keeps the decoder off the stack's end

JobId = Annotated[str, Meta(pattern=rf"\A{JOB_ID}\Z")]
Text = Annotated[str, Meta(max_length=1000)]
Name = Annotated[str, Meta(min_length=1, max_length=1000)]
Limit = Annotated[int, Meta(ge=1, le=MAX_ROWS)]
Stage = Annotated[str, Meta(pattern=rf"\A({'|'.join(STAGES)})\Z")]


class Request(Struct, tag_field="command", tag=str.lower, forbid_unknown_fields=True):
    version: Literal[1]


class Status(Request):
    pass


class Jobs(Request):
    states: list[Stage] = msgspec.field(default_factory=list)
    endpoint: Text = ""
    user: Text = ""
    cause: Text = ""
    incident: Text = ""
    cluster: int | None = None
    after: JobId | None = None
    limit: Limit = 100


class Endpoints(Request):
    endpoint: Text = ""


class Credentials(Request):
    pass


class Orphans(Request):
    job: JobId | None = None


class Incidents(Request):
    pass


class Why(Request):
    job: JobId
    ask: bool = True


class Preview(Request):
    job: JobId


class Pause(Request):
    endpoint: Name
    reason: Text = ""
    exact: bool = False  # the name is whole, and the CE need not have jobs yet


class Drain(Pause):
    pass


class Resume(Request):
    endpoint: Name
    exact: bool = False


class Probe(Request):
    endpoint: Name
    exact: bool = False


class Release(Request):
    incident: Name


class Cancel(Request):
    job: JobId


class Forget(Request):
    job: JobId


class Reload(Request):
    pass


class _Envelope(Struct):
    version: int


REQUESTS = (*Request.__subclasses__(), Drain)
_decode = msgspec.json.Decoder(reduce(or_, REQUESTS)).decode


def parse(line: bytes) -> Request:
    if line.count(b"[") + line.count(b"{") > MAX_BRACKETS:
        raise RefusedError("too_large", f"A request may have {MAX_BRACKETS} opening brackets at most")
    try:
        if (version := msgspec.json.decode(line, type=_Envelope).version) != VERSION:
            raise RefusedError("version", f"This daemon speaks version {VERSION}, not {version}")
        request: Request = _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RefusedError("bad_request", f"Bad request: {str(error)[:300]}") from None
    return request


def answer(result: object) -> bytes:
    return msgspec.json.encode({"version": VERSION, "result": result}) + b"\n"


def refusal(error: RefusedError) -> bytes:
    body = {"version": VERSION, "error": {"code": error.code, "message": str(error)}}
    return msgspec.json.encode(body) + b"\n"
