"""What a worker says about a job is untrusted, and the core writes as a queue superuser."""

from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from gridmgr.model.ads import unquote
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Accepted, Done, Missing, RemoteStatus
from gridmgr.model.settings import Settings

MAX_ATTRS = 200
MAX_STRING = 64 << 10
MAX_TEXT = 1000  # of an id, a reason, a note, or a value that is not a string
MAX_NOTES = 20
MAX_WORD = 40
_INT32 = 2**31 - 1

# Allowed whatever CONDORC_ATTRS_TO_COPY says.
ALWAYS = frozenset(
    name.lower()
    for name in (
        *("ExitBySignal", "ExitCode", "ExitSignal", "ExitReason"),
        *("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"),
        *("CpusProvisioned", "DiskProvisioned", "MemoryProvisioned"),
        *("DelegatedProxyExpiration", "JobLeaseExpiration"),
    )
)


def vet(result: object, settings: Settings) -> object:
    if isinstance(result, Accepted | RemoteStatus) and not _is_id(result.remote_id):
        return Failure(Severity.RETRY, Cause.REFUSED, f"The CE gave a bad job id: {result.remote_id[:100]!r}")
    match result:
        case RemoteStatus():
            return _status(result, settings)
        case Done(attrs, status):
            vetted = status and vet(status, settings)
            return Done(_attrs(attrs, settings), vetted if isinstance(vetted, RemoteStatus) else None)
        case Missing():
            return replace(result, detail=result.detail[:MAX_TEXT], notes=_notes(result.notes))
        case Failure():
            return replace(result, reason=result.reason[:MAX_TEXT])
    return result


def _is_id(text: str) -> bool:
    return 0 < len(text) <= MAX_TEXT and text.isprintable()


def _status(status: RemoteStatus, settings: Settings) -> RemoteStatus:
    return replace(
        status,
        word=_shared(status.word[:MAX_WORD]),
        attrs=_attrs(status.attrs, settings),
        starts=status.starts and _int32(max(status.starts, 0)),
        reason=status.reason[:MAX_TEXT],
        code=_int32(status.code),
        subcode=_int32(status.subcode),
        notes=_notes(status.notes),
    )


@lru_cache(maxsize=64)
def _shared(word: str) -> str:
    """One object for all the jobs that keep it."""
    return word


def _int32(number: int) -> int:
    return max(-_INT32, min(number, _INT32))


def _notes(notes: dict[str, str]) -> dict[str, str]:
    return notes and {key[:MAX_WORD]: text[:MAX_TEXT] for key, text in islice(notes.items(), MAX_NOTES)}


def _attrs(attrs: dict[str, str], settings: Settings) -> dict[str, str]:
    if not attrs:
        return attrs
    allowed = _allow_list(settings.mirrored)
    return {
        name: raw
        for name, raw in islice(attrs.items(), MAX_ATTRS)
        if name.isascii()
        and (name.lower() in allowed or _is_chirp(name, settings.chirp_patterns))
        and _is_value(raw)
    }


@lru_cache(maxsize=2)
def _allow_list(mirrored: tuple[str, ...]) -> frozenset[str]:
    return ALWAYS | {name.lower() for name in mirrored}


def _is_chirp(name: str, patterns: tuple[str, ...]) -> bool:
    plain = len(name) <= MAX_TEXT and name.isidentifier()
    return plain and any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _is_value(raw: str) -> bool:
    fits = len(raw) <= MAX_TEXT or (len(raw) <= MAX_STRING and unquote(raw) is not None)
    return fits and raw != "" and raw.isprintable()
