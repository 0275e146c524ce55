"""Checks each job's ad as its owner, and reads where the job goes and as whom."""

import os

import classad2

from gridmgr.backends import evaluate
from gridmgr.backends.registry import KINDS, backend_class, kind_of
from gridmgr.model.ads import Ad, JobStatus, PackedAd
from gridmgr.model.attributes import CREDENTIAL
from gridmgr.model.calls import Inspect
from gridmgr.model.failures import FailedError, Failure, Severity, bad_job
from gridmgr.model.remote import Credential, Route, Target
from gridmgr.workers.context import Context
from gridmgr.workers.credentials import Collector
from gridmgr.workers.credentials.kept import IDENTITY
from gridmgr.workers.limits import excesses

_MAX_TAG = 1000


def inspect(call: Inspect, context: Context) -> list[Route | Failure]:
    collector = Collector(context.folder)
    return [_inspect(packed, collector) for packed in call.ads]


def _inspect(packed: PackedAd, collector: Collector) -> Route | Failure:
    ad = packed.unpack()
    problem = None
    if refused := excesses(packed):
        problem = bad_job(next(iter(refused.values()))).failure
        if not _may_need_cancelling(ad):
            return problem
        ad = Ad.of({name: raw for name, raw in ad.items() if name not in refused})
    try:
        return _route(ad, collector, problem)
    except FailedError as error:
        return problem or error.failure


def _route(ad: Ad, collector: Collector, problem: Failure | None) -> Route:
    target, tag = _target(ad), _tag(ad)
    files = "", ""
    try:
        files = _credential_files(ad, target.resource.kind)
        credential = collector.take(*files)
    except FailedError as error:
        credential = error.failure
    if isinstance(credential, Failure):
        if credential.severity is not Severity.FINAL and not problem and not _is_ending(ad):
            raise credential.as_error()
        problem = problem or credential
        credential = Credential(_saved_identity(ad), proxy_file=files[0], token_file=files[1])
    return Route(target, tag, credential, _input_bytes(ad), problem)


def _may_need_cancelling(ad: Ad) -> bool:
    return ad.has("GridJobId") or ad.integer("JobStatus") in (JobStatus.REMOVED, JobStatus.HELD)


def _is_ending(ad: Ad) -> bool:
    return ad.integer("JobStatus") in (JobStatus.REMOVED, JobStatus.COMPLETED)


def _text(ad: Ad, name: str) -> str:
    try:
        return evaluate.text(ad, name)
    except (classad2.ClassAdException, KeyError, ValueError):
        raise bad_job(f"{name} cannot be evaluated") from None


def _target(ad: Ad) -> Target:
    # The copy is where GridJobId says, whatever GridResource has been edited to since.
    kind = kind_of(_text(ad, "GridJobId")) or kind_of(_text(ad, "GridResource"))
    if kind is None:
        resource = _text(ad, "GridResource")
        reason = (
            f"GridResource '{resource[:200]}' has an unknown grid type: expected one of {', '.join(KINDS)}"
            if resource.strip()
            else "GridResource is not set in the job ad"
        )
        raise bad_job(reason)
    return backend_class(kind).describe(ad)


def _tag(ad: Ad) -> str:
    """GlobalJobId, unless it has been edited so that it could mark another job's copy."""
    tag = ad.string("GlobalJobId") or ""
    job = f"{ad.integer('ClusterId', -1)}.{ad.integer('ProcId', -1)}"
    if tag.split("#", 2)[1:2] != [job] or len(tag) > _MAX_TAG or not tag.isprintable():
        reason = f"GlobalJobId '{tag[:200]}' is not this job's: expected SCHEDD#{job}#TIME"
        raise bad_job(reason)
    return tag


def _credential_files(ad: Ad, kind: str) -> tuple[str, str]:
    proxy = _in_iwd(ad, _text(ad, "x509userproxy"))
    # A batch system takes no token, and a job routed to one still names a file on its submitter's host.
    token = "" if kind == "batch" else _in_iwd(ad, _text(ad, "ScitokensFile"))
    if token and ad.has("SUBMIT_Iwd") and not os.path.exists(token):
        # Spooling rewrites the proxy's path but not the token's, which may have come as an input file.
        spooled = _in_iwd(ad, os.path.basename(token))
        token = spooled if os.path.isfile(spooled) else token
    return proxy, token


def _in_iwd(ad: Ad, path: str) -> str:
    path = path.strip()
    return path if not path or path[0] == "/" else os.path.join("/", _text(ad, "Iwd"), path)


def _saved_identity(ad: Ad) -> str:
    saved = ad.string(CREDENTIAL) or ""
    return saved if IDENTITY.fullmatch(saved) else ""


def _input_bytes(ad: Ad) -> int:
    """An estimate from condor_submit's own, which are in KiB but for the one in MiB."""
    kib = max(ad.integer("ExecutableSize"), ad.integer("DiskUsage"), ad.integer("TransferInputSizeMB") << 10)
    return min(max(kib, 0), 1 << 40) << 10
