"""What each event says about a job, in the stock manager's words."""

from collections.abc import Callable

from gridmgr.model.ads import PRIVATE, Ad
from gridmgr.model.records import LogEvent
from gridmgr.workers.expressions import attribute, integer, string
from gridmgr.workers.userlog.formats import Event, Format, Job, Scalar, literal, merge, plain
from gridmgr.workers.userlog.usage import usage_fields, usage_table

_GENERIC = 8
_INFORMATION = 28
_HOST_BYTES = 127
_NAME_BYTES = 8191
_NO_CPU = "Usr 0 00:00:00, Sys 0 00:00:00"

_Content = tuple[str, dict[str, Scalar]]


def describe(number: LogEvent, ad: Ad) -> Event:
    _, my_type, content = _EVENTS[number]
    return Event(number.value, my_type, *content(ad))


def generic(info: str) -> Event:
    return Event(_GENERIC, "GenericEvent", f"{info}\n", {"Info": info})


def information(trigger: Event, job: Job, ad: Ad, names: list[str], form: Format) -> Event:
    """Event 028: the trigger's own fields, and the attributes that were asked for."""
    asked: dict[str, Scalar] = {}
    for name in names:
        wanted = name.isidentifier() and not PRIVATE.fullmatch(name.lower())
        if wanted and isinstance(value := attribute(ad, name), Scalar):
            asked[name] = plain(value) if isinstance(value, str) else value
    about: dict[str, Scalar] = {
        "TriggerEventTypeNumber": trigger.number,
        "TriggerEventTypeName": "ULOG_" + _EVENTS[LogEvent(trigger.number)][0],
        "EventTypeNumber": _INFORMATION,
    }
    fields = merge(trigger.fields, asked, form.header_fields(trigger, job), about)
    lines = "".join(f"{name} = {literal(fields[name])}\n" for name in sorted(fields))
    return Event(
        _INFORMATION, "JobAdInformationEvent", f"Job ad information event triggered.\n{lines}", fields
    )


def exit_status(ad: Ad) -> tuple[bool, int]:
    """Whether the job ended by itself; and its exit code or else its signal, or -1 if that is not known."""
    by_signal = integer(ad, "ExitBySignal")
    number = integer(ad, "ExitSignal" if by_signal else "ExitCode")
    return (False, -1) if by_signal is None or number is None else (not by_signal, number)


def clock(seconds: int, gap: str = " ") -> str:
    return f"{seconds // 86400}{gap}{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _text(ad: Ad, name: str) -> str:
    return plain(string(ad, name))


def _cut(text: str, size: int) -> str:
    return text if len(text) * 4 <= size else plain(text.encode()[:size].decode(errors="ignore"))


def _named(ad: Ad, title: str, *names: str) -> _Content:
    body = f"{title}\n"
    fields: dict[str, Scalar] = {}
    for name in names:
        if value := _text(ad, name):
            fields[name] = value
        body += f"    {name}: {_cut(value, _NAME_BYTES) or 'UNKNOWN'}\n"
    return body, fields


def _execute(ad: Ad) -> _Content:
    host = _cut(_text(ad, "GridResource"), _HOST_BYTES)
    return f"Job executing on host: {host}\n", {"ExecuteHost": host} if host else {}


def _cpu_lines(span: str, remote: str) -> str:
    return f"\t\t{remote}  -  {span} Remote Usage\n\t\t{_NO_CPU}  -  {span} Local Usage\n"


def _byte_lines(span: str) -> str:
    return f"\t0  -  {span} Bytes Sent By Job\n\t0  -  {span} Bytes Received By Job\n"


def _evicted(ad: Ad) -> _Content:
    return "Job was evicted.\n\t(0) CPU times\n" + _cpu_lines("Run", _NO_CPU) + _byte_lines("Run"), {
        **dict.fromkeys(("Checkpointed", "TerminatedAndRequeued", "TerminatedNormally"), False),
        **dict.fromkeys(("RunLocalUsage", "RunRemoteUsage"), _NO_CPU),
        **dict.fromkeys(("SentBytes", "ReceivedBytes"), 0.0),
    }


def _terminated(ad: Ad) -> _Content:
    normal, number = exit_status(ad)
    user, system = (clock(max(0, integer(ad, name) or 0)) for name in ("RemoteUserCpu", "RemoteSysCpu"))
    cpu = f"Usr {user}, Sys {system}"
    usage = usage_fields(ad)
    fields: dict[str, Scalar] = {
        "TerminatedNormally": normal,
        **({"ReturnValue" if normal else "TerminatedBySignal": number} if number >= 0 else {}),
        **dict.fromkeys(("RunLocalUsage", "TotalLocalUsage"), _NO_CPU),
        **dict.fromkeys(("RunRemoteUsage", "TotalRemoteUsage"), cpu),
        **dict.fromkeys(("SentBytes", "ReceivedBytes", "TotalSentBytes", "TotalReceivedBytes"), 0.0),
    }
    ending = (
        f"\t(1) Normal termination (return value {number})\n"
        if normal
        else f"\t(0) Abnormal termination (signal {number})\n\t(0) No core file\n"
    )
    figures = _cpu_lines("Run", cpu) + _cpu_lines("Total", cpu) + _byte_lines("Run") + _byte_lines("Total")
    return f"Job terminated.\n{ending}{figures}{usage_table(usage)}", merge(usage, fields)


def _aborted(ad: Ad) -> _Content:
    reason = _text(ad, "RemoveReason")
    return (f"Job was aborted.\n\t{reason}\n", {"Reason": reason}) if reason else ("Job was aborted.\n", {})


def _held(ad: Ad) -> _Content:
    reason = _text(ad, "HoldReason")
    code, subcode = integer(ad, "HoldReasonCode") or 0, integer(ad, "HoldReasonSubCode") or 0
    fields: dict[str, Scalar] = {"HoldReasonCode": code, "HoldReasonSubCode": subcode}
    if reason:
        fields["HoldReason"] = reason
    return f"Job was held.\n\t{reason or 'Reason unspecified'}\n\tCode {code} Subcode {subcode}\n", fields


def _notice(title: str, *names: str) -> Callable[[Ad], _Content]:
    return lambda ad: _named(ad, title, *names)


_EVENTS: dict[LogEvent, tuple[str, str, Callable[[Ad], _Content]]] = {
    LogEvent.EXECUTE: ("EXECUTE", "ExecuteEvent", _execute),
    LogEvent.EVICTED: ("JOB_EVICTED", "JobEvictedEvent", _evicted),
    LogEvent.TERMINATED: ("JOB_TERMINATED", "JobTerminatedEvent", _terminated),
    LogEvent.ABORTED: ("JOB_ABORTED", "JobAbortedEvent", _aborted),
    LogEvent.HELD: ("JOB_HELD", "JobHeldEvent", _held),
    LogEvent.RESOURCE_UP: (
        "GRID_RESOURCE_UP",
        "GridResourceUpEvent",
        _notice("Grid Resource Back Up", "GridResource"),
    ),
    LogEvent.RESOURCE_DOWN: (
        "GRID_RESOURCE_DOWN",
        "GridResourceDownEvent",
        _notice("Detected Down Grid Resource", "GridResource"),
    ),
    LogEvent.GRID_SUBMIT: (
        "GRID_SUBMIT",
        "GridSubmitEvent",
        _notice("Job submitted to grid resource", "GridResource", "GridJobId"),
    ),
    LogEvent.STATUS_UNKNOWN: (
        "JOB_STATUS_UNKNOWN",
        "FutureEvent",
        _notice("The job's remote status is unknown"),
    ),
    LogEvent.STATUS_KNOWN: (
        "JOB_STATUS_KNOWN",
        "FutureEvent",
        _notice("The job's remote status is known again"),
    ),
}
