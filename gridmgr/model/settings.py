"""The knobs that the core uses, read and checked. Times are in seconds."""

from msgspec import Struct

MIRRORED = tuple(
    """
    BytesSent BytesRecvd CompletionDate JobRunCount JobStartDate ExitBySignal ExitSignal ExitCode ExitReason
    JobCurrentStartDate JobCurrentStartExecutingDate JobLastStartDate ShadowBday RemoteSysCpu RemoteUserCpu
    NumCkpts NumJobStarts NumJobReconnects NumShadowExceptions NumShadowStarts NumJobMatches NumRestarts
    RemoteWallClockTime LastRemoteWallClockTime JobCoreDumped ImageSize MemoryUsage ResidentSetSize
    ProportionalSetSizeKb DiskUsage ScratchDirFileCount SpooledOutputFiles CpusUsage
    CpusProvisioned DiskProvisioned MemoryProvisioned
    """.split()  # noqa: SIM905
)


class SubmitLimit(Struct, frozen=True):
    default: int = 1000
    sites: tuple[tuple[str, int], ...] = ()  # by a part of the resource's name


class Settings(Struct, frozen=True, kw_only=True):
    """Tables by grid type hold the general value under the empty name."""

    schedd_name: str
    queue_log: str
    state_dir: str
    admin_socket: str
    remove_grace: float = 300
    job_probe_intervals: dict[str, float] = {}
    resource_probe_interval: float = 300
    submit_limits: dict[str, SubmitLimit] = {}
    call_timeout: float = 300
    empty_resource_delay: float = 300
    collector_update_interval: float = 300
    policy_interval: float = 60
    system_policy: bool = False  # whether any SYSTEM_PERIODIC_HOLD or _REMOVE expression is set
    event_log: bool = False  # whether EVENT_LOG is set
    mirrored: tuple[str, ...] = MIRRORED
    chirp_patterns: tuple[str, ...] = ("Chirp*",)
    check_proxy_interval: float = 600
    minimum_proxy_time: float = 180
    proxy_refresh_interval: float = 600
    delegation_refresh: float = 0.25
    max_workers: int = 200
    extra_schedds: tuple[str, ...] = ()
    log_file: str = ""
    max_log_bytes: int = 10 << 20
    debug: bool = False
    metrics_address: tuple[str, int] | None = None

    def job_probe_interval(self, kind: str) -> float:
        return self.job_probe_intervals.get(kind, self.job_probe_intervals.get("", 60))

    def submit_limit(self, kind: str, resource: str) -> int:
        limit = self.submit_limits.get(kind) or self.submit_limits.get("") or SubmitLimit()
        return next((count for part, count in reversed(limit.sites) if part in resource), limit.default)
