"""How the core and the back ends speak of CEs and of the copies of jobs there, whatever the grid type."""

from enum import StrEnum

from msgspec import Struct

from gridmgr.model.ads import PackedAd
from gridmgr.model.failures import Failure


class Resource(Struct, frozen=True, cache_hash=True):
    """A CE, and how its back end likes to be driven."""

    kind: str  # the grid type, which picks the back end and the per-type knobs
    name: str  # GridResource in a normal form: all that the back end needs to reach the CE
    batch_size: int = 100  # the most jobs in one submit or transfer
    reports_changes: bool = False  # whether the back end has `changes`
    most_batches: int = 3  # under way at once, when its jobs are slow to send
    forks: bool = False  # whether a fork of a worker can serve it too, with no need to authenticate
    poll_seconds_per_job: float = 0  # where each job's status is costly, the least gap between quiet polls


class Credential(Struct, frozen=True, tag=True):
    """A job's proxy and token. It never holds a secret."""

    identity: str = ""  # a digest of whom they stand for, which names the kept copies; empty for none
    subject: str = ""  # the same, for people
    proxy_file: str = ""  # the job's own files, as absolute paths
    token_file: str = ""
    proxy_expires: int = 0
    token_expires: int = 0
    stamp: int = 0  # changes when either file does; 0 if that cannot be told
    proxy_person: str = ""  # the subject of the certificate that the proxy was made from


class Target(Struct, frozen=True):
    """What a back end reads from a job's ad."""

    resource: Resource
    remote_id: str | None = None  # the job's GridJobId, checked
    # For CEs where a job can start as soon as it is submitted: a GridJobId to save first.
    intent_id: str | None = None


class Route(Struct, frozen=True, tag=True, gc=False):
    """Where a job goes, and as whom."""

    target: Target
    tag: str  # GlobalJobId, which marks the job's copies at the CE
    credential: Credential
    input_bytes: int = 0
    # The job's own credential is unusable. It cannot go on, but a kept copy may still cancel it.
    problem: Failure | None = None


class Handle(Struct, frozen=True, array_like=True, gc=False):
    """Names a job's copy. A copy is the job's only if it has the tag and our identity owns it."""

    job: str  # the local cluster.proc
    tag: str
    remote_id: str | None  # a whole GridJobId; None stands for every copy with the tag
    digest: int = 0  # of the status seen last
    intent_at: int = 0  # when an intent id was saved, just before its submit; 0 if that is not known


class Parcel(Struct, frozen=True, array_like=True, gc=False):
    handle: Handle
    ad: PackedAd


class Phase(StrEnum):
    UNSTAGED = "unstaged"  # waits for its input, and cannot start
    IDLE = "idle"
    RUNNING = "running"
    HELD = "held"  # can be released
    COMPLETED = "completed"  # ran to an exit, whatever its code, and its output can be fetched
    FAILED = "failed"  # ended by the CE or its batch system, with no exit of its own


class RemoteStatus(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    remote_id: str
    phase: Phase
    word: str  # for GridJobStatus
    digest: int = 0  # changes whenever any other field does; the same in every process; never 0 from a CE
    attrs: dict[str, str] = {}  # to copy into the job's ad, as expression text
    starts: int | None = None  # NumJobStarts, if the CE keeps run statistics; else the lifecycle keeps them
    reason: str = ""  # of a hold or a failure
    code: int = 0
    subcode: int = 0
    notes: dict[str, str] = {}  # for the job's story: `host`, `last_host`, `vacate_reason` and the like


class Missing(Struct, frozen=True, tag=True):
    """The copy is gone, or has been removed."""

    remote_id: str
    never_started: bool = False  # only with proof, since the job is then sent again
    detail: str = ""  # who removed it, when and why, if the CE says
    notes: dict[str, str] = {}
    maybe_hidden: bool = False  # the CE says the same of a copy that another identity owns


class Accepted(Struct, frozen=True, tag=True):
    remote_id: str
    lease: int = 0  # when the CE removes the copy unless that is put off; 0 for never


class Done(Struct, frozen=True, tag=True, omit_defaults=True):
    attrs: dict[str, str] = {}  # to copy into the job's ad, such as DelegatedProxyExpiration
    status: RemoteStatus | None = None  # where the copy stands now, if that is known


class Changes(Struct, frozen=True):
    cursor: str
    seen: list[RemoteStatus | Missing]
