"""The Prometheus metrics. Anyone who reaches the port can read them, so no label names a user or a job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from gridmgr import __version__
from gridmgr.admin import census
from gridmgr.admin.credentials import Usage, Usages
from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import by_resource, is_down, status_age
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import STAGES
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.tally import BOUNDS, Durations, Tally
from gridmgr.model.failures import Cause

MAX_ENDPOINTS = 200
OTHER = "other"
_EVERYTHING = Peer("", is_operator=True)
_Label = Callable[[str], str]


class _Collected:
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


async def page(desk: Desk) -> tuple[bytes, str]:
    counted, usages = census.Census(), Usages(desk)
    await census.visit(desk, _EVERYTHING, counted.take, usages.take)
    orphans = Counter(
        task.job.route.target.resource.name
        for task in await census.orphans(desk, _EVERYTHING)
        if task.job.route
    )
    endpoints = by_resource(desk, _EVERYTHING)
    label = labeller({name: sum(len(each.tasks) for each in group) for name, group in endpoints.items()})
    metrics = [
        *_of_daemon(desk),
        *_of_jobs(counted, label),
        *_of_endpoints(desk, endpoints, orphans, label),
        _of_credentials(usages.soonest_first(), label),
        *_of_tally(desk.core.runtime.tally),
    ]
    return generate_latest(_Collected(metrics)), CONTENT_TYPE_LATEST  # type: ignore[arg-type,unused-ignore]


def labeller(jobs: dict[str, int]) -> _Label:
    """Users can name any number of CEs, so only the busiest have a label of their own."""
    labelled = set(sorted(jobs, key=lambda name: (-jobs[name], name))[:MAX_ENDPOINTS])
    return lambda name: name[: census.MAX_NAME] if name in labelled else OTHER


def _gauge(
    name: str,
    meaning: str,
    labels: list[str],
    samples: Iterable[tuple[tuple[str, ...], float]],
    merge: Callable[[list[float]], float] = sum,
) -> Metric:
    values: dict[tuple[str, ...], list[float]] = {}
    for key, value in samples:
        values.setdefault(key, []).append(value)
    gauge = GaugeMetricFamily(f"gridmgr_{name}", meaning, labels=labels)
    for key, several in values.items():
        gauge.add_metric(key, merge(several))
    return gauge


def _of_daemon(desk: Desk) -> Iterator[Metric]:
    schedd = desk.core.runtime.settings.schedd_name
    yield _gauge("info", "Always 1.", ["version", "schedd"], [((__version__, schedd), 1)])
    yield _gauge("start_time_seconds", "When the core started.", [], [((), desk.core.started_at)])
    parts = (((part,), bool(problem)) for part, problem in desk.problems().items())
    yield _gauge("problem", "1 while a part of the daemon does not work.", ["part"], parts)


def _of_jobs(counted: census.Census, label: _Label) -> Iterator[Metric]:
    by_name = {OTHER: Counter[str](), **counted.stages}
    jobs = (((label(name), stage), stages[stage]) for name, stages in by_name.items() for stage in STAGES)
    yield _gauge("jobs", "Jobs in the queue.", ["endpoint", "state"], jobs)
    held = (((cause,), counted.troubles["held", cause]) for cause in Cause)
    yield _gauge("held_jobs", "Jobs that gridmgr has held.", ["cause"], held)


def _of_endpoints(
    desk: Desk, endpoints: dict[str, list[Endpoint]], orphans: Counter[str], label: _Label
) -> Iterator[Metric]:
    now, pauses = desk.now(), desk.roster.endpoints.pauses.current

    def gauge(name: str, meaning: str, value: Callable[[str], float], merge: Callable[..., float]) -> Metric:
        return _gauge(name, meaning, ["endpoint"], (((label(ce),), value(ce)) for ce in endpoints), merge)

    def age(ce: str) -> float:
        return max((status_age(endpoint, now) for endpoint in endpoints[ce]), default=0)

    yield gauge(
        "endpoint_down", "1 while it is down for any user.", lambda ce: any(map(is_down, endpoints[ce])), max
    )
    yield gauge("endpoint_paused", "1 while it is paused or draining.", lambda ce: ce in pauses, max)
    yield gauge("oldest_status_seconds", "The longest that its jobs have gone without news.", age, max)
    yield gauge("orphans", "Copies whose jobs have left the queue.", orphans.__getitem__, sum)


def _of_credentials(usages: list[Usage], label: _Label) -> Metric:
    ends = (((label(ce),), usage.expires) for usage in usages if usage.expires for ce in usage.endpoints)
    return _gauge(
        "credential_expiry_time_seconds", "When the first credential ends.", ["endpoint"], ends, min
    )


def _of_tally(tally: Tally) -> Iterator[Metric]:
    counters = (
        ("errors", "Failed steps of jobs, and failed probes.", tally.errors),
        ("holds", "Holds by gridmgr.", tally.holds),
    )
    for name, meaning, counts in counters:
        counter = CounterMetricFamily(f"gridmgr_{name}", meaning, labels=["cause"])
        for cause in Cause:
            counter.add_metric([cause], counts[cause])
        yield counter
    forwarding = HistogramMetricFamily(
        "gridmgr_forwarding_seconds", "From idle here to staged at the CE.", labels=[]
    )
    forwarding.add_metric([], *_buckets(tally.forwarding))
    yield forwarding
    steps = HistogramMetricFamily(
        "gridmgr_step_seconds", "Time in each state of the lifecycle.", labels=["step"]
    )
    for state, durations in tally.steps.items():
        steps.add_metric([state.name], *_buckets(durations))
    yield steps


def _buckets(durations: Durations) -> tuple[list[tuple[str, float]], float]:
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    return list(zip(bounds, accumulate(durations.counts), strict=True)), durations.seconds
