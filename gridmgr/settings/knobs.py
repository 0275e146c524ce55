"""The table of knobs. `Settings` is read from it, and docs/knobs.md is made from it."""

from collections.abc import Callable
from typing import NamedTuple

from gridmgr.settings import paths, values


class Knob(NamedTuple):
    """One with no `field` is read where it is used; its `parse` only checks it."""

    name: str
    default: str
    meaning: str
    parse: Callable[[str], object] = str
    field: str = ""
    by_type: bool = False  # also takes _CONDOR, _ARC and _BATCH


OWN = (
    Knob(
        "GRIDMGR_CLAIM",
        "true",
        "ClassAd expression: which grid jobs are gridmgr's. ec2, gce and azure jobs never are. "
        "The schedd evaluates it, so a change needs `condor_reconfig`.",
        values.condition,
    ),
    Knob("GRIDMGR_STATE_DIR", "see below", "Folder for the database and kept credentials. Needs a restart."),
    Knob("GRIDMGR_ADMIN_SOCKET", "see below", "The socket that the commands ask. Needs a restart."),
    Knob(
        "GRIDMGR_REMOVE_GRACE",
        "300",
        "How long a removal waits for the CE before the job leaves the queue and its copy becomes an orphan.",
        values.seconds,
        "remove_grace",
    ),
    Knob(
        "GRIDMGR_MAX_WORKERS",
        "200",
        "The most worker processes that contact CEs at once.",
        values.worker_count,
        "max_workers",
    ),
    Knob(
        "GRIDMGR_LOG",
        "",
        "A file to log to, in place of the journal or standard error.",
        paths.absolute_path,
        "log_file",
    ),
    Knob(
        "GRIDMGR_METRICS",
        "",
        "Where to serve Prometheus metrics: `PORT`, on the loopback, or `ADDRESS:PORT`.",
        values.listening_address,
        "metrics_address",
    ),
    Knob(
        "GRIDMGR_EXTRA_SCHEDDS",
        "",
        "More schedds to serve: local names, and paths of other `condor_config` files. Needs a restart.",
        values.schedds,
        "extra_schedds",
    ),
    Knob(
        "GRIDMGR_STOCK_GRIDMANAGER",
        "$(SBIN)/condor_gridmanager",
        "The program that gets the jobs that gridmgr does not claim.",
        paths.absolute_path,
    ),
)

STOCK = (
    Knob(
        "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE",
        "1000",
        "The most jobs at one CE. `1000, ce.example, 50` gives 50 to resources whose name has `ce.example`.",
        values.submit_limit,
        "submit_limits",
        by_type=True,
    ),
    Knob(
        "GRIDMANAGER_JOB_PROBE_INTERVAL",
        "60",
        "The longest gap between polls of a CE, unless each job costs it a script. "
        "Polls are more frequent just after activity.",
        values.interval_or_default,
        "job_probe_intervals",
        by_type=True,
    ),
    Knob("CONDOR_JOB_POLL_INTERVAL", "", "Older name for the same, type condor.", values.interval_or_default),
    Knob("INFN_JOB_POLL_INTERVAL", "", "Older name for the same, type batch.", values.interval_or_default),
    Knob(
        "GRIDMANAGER_RESOURCE_PROBE_INTERVAL",
        "300",
        "The longest gap between probes of a CE that is down. The first come after seconds.",
        values.interval,
        "resource_probe_interval",
    ),
    Knob(
        "GRIDMANAGER_GAHP_CALL_TIMEOUT",
        "300",
        "The deadline of a call to a CE. For a transfer it counts from when data last moved.",
        values.interval_or_default,
        "call_timeout",
    ),
    Knob(
        "GRIDMANAGER_EMPTY_RESOURCE_DELAY",
        "300",
        "How long a CE with no jobs keeps its Grid ad.",
        values.seconds,
        "empty_resource_delay",
    ),
    Knob(
        "GRIDMANAGER_COLLECTOR_UPDATE_INTERVAL",
        "300",
        "The gap between updates of Grid ads.",
        values.interval,
        "collector_update_interval",
    ),
    Knob(
        "GRIDMANAGER_CHECKPROXY_INTERVAL",
        "600",
        "The gap between looks at proxy and token files.",
        values.interval,
        "check_proxy_interval",
    ),
    Knob(
        "GRIDMANAGER_MINIMUM_PROXY_TIME",
        "180",
        "A proxy with less time left counts as about to expire.",
        values.seconds,
        "minimum_proxy_time",
    ),
    Knob(
        "GRIDMANAGER_PROXY_REFRESH_INTERVAL",
        "600",
        "The least gap between two forwardings of a job's proxy.",
        values.seconds,
        "proxy_refresh_interval",
    ),
    Knob(
        "DELEGATE_JOB_GSI_CREDENTIALS_REFRESH",
        "0.25",
        "The share of a delegated proxy's life after which it is renewed.",
        values.fraction,
        "delegation_refresh",
    ),
    Knob(
        "PERIODIC_EXPR_INTERVAL",
        "60",
        "The gap between evaluations of periodic expressions; 0 for never.",
        values.seconds,
        "policy_interval",
    ),
    Knob(
        "CONDORC_ATTRS_TO_COPY",
        "stock's list",
        "The attributes that are copied from the ad at an HTCondor CE.",
        values.attribute_names,
        "mirrored",
    ),
    Knob(
        "CHIRP_DELAYED_UPDATE_PREFIX",
        "Chirp*",
        "Patterns for more attributes to copy.",
        values.words,
        "chirp_patterns",
    ),
    Knob("GRIDMANAGER_DEBUG", "", "`D_FULLDEBUG` adds debug lines to the log.", values.verbose, "debug"),
    Knob(
        "MAX_GRIDMANAGER_LOG",
        "10 MB",
        "The size at which `GRIDMGR_LOG` moves to its name plus `.old`; 0 for never.",
        values.size,
        "max_log_bytes",
    ),
    Knob(
        "GRIDMANAGER_SELECTION_EXPR", "", "Divides unclaimed jobs among stock gridmanagers. Set it earlier."
    ),
    Knob("GRIDMANAGER", "", "The snippet sets it to the stand-in, and gridmgr insists on that."),
    Knob("GRIDMANAGER_PER_JOB", "false", "Must be false.", values.boolean),
)

# Workers read these through the bindings, which would end a worker over a bad value.
_FLAGS = """
    DELEGATE_JOB_GSI_CREDENTIALS DELEGATE_FULL_JOB_GSI_CREDENTIALS ENABLE_USERLOG_FSYNC ENABLE_USERLOG_LOCKING
    CREATE_LOCKS_ON_LOCAL_DISK EVENT_LOG_FSYNC EVENT_LOG_LOCKING EVENT_LOG_USE_XML EVENT_LOG_COUNT_EVENTS
"""
_NUMBERS = """
    DELEGATE_JOB_GSI_CREDENTIALS_LIFETIME SYSTEM_MAX_RELEASES
    MAX_EVENT_LOG EVENT_LOG_MAX_SIZE EVENT_LOG_MAX_ROTATIONS
"""
CHECKED = (
    *(Knob(name, "", "", values.boolean) for name in _FLAGS.split()),
    *(Knob(name, "", "", values.number("a number", -(2**63), 2**63)) for name in _NUMBERS.split()),
)

KNOBS = OWN + STOCK + CHECKED
