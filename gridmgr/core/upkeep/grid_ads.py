"""A Grid ad in the collector for each endpoint, as `condor_status -grid` shows them."""

from collections import Counter

import anyio
import structlog

from gridmgr.core.endpoints.directory import Endpoints
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.core.runtime import Runtime
from gridmgr.model.ads import Ad, JobStatus, quote
from gridmgr.model.calls import Advertise
from gridmgr.model.failures import FailedError, WorkerLostError
from gridmgr.model.host import DAEMON, SELECTED

log = structlog.get_logger()

TICK = 5
DEADLINE = 60
_PING_FAILED = "1"
_CREDENTIAL = ("x509UserProxyFQAN", "ScitokensFile")
_LONGEST_TEXT = 1000


class GridAds:
    def __init__(self, runtime: Runtime, endpoints: Endpoints) -> None:
        self._runtime = runtime
        self._endpoints = endpoints
        self._sent: dict[Endpoint, tuple[float, float]] = {}  # when, and its down_since then
        self._keys: dict[Endpoint, dict[str, str]] = {}  # they outlast the jobs that they were read from

    async def run(self) -> None:
        while True:
            await anyio.sleep(TICK)
            now = self._runtime.now()
            retired = [each for each in self._endpoints.retire_empty() if self._sent.pop(each, None)]
            due = [endpoint for endpoint in self._endpoints if self._is_due(endpoint, now)]
            self._sent |= {endpoint: (now, endpoint.link.breaker.down_since) for endpoint in due}
            if not due and not retired:
                continue
            try:
                call = Advertise([self._ad(each) for each in due], [self._keys.pop(each) for each in retired])
                await self._runtime.call(DAEMON, call, DEADLINE)
            except (FailedError, WorkerLostError) as error:
                log.warning("Grid ads not sent", reason=str(error))

    def _is_due(self, endpoint: Endpoint, now: float) -> bool:
        sent_at, down_since = self._sent.get(endpoint, (0, 0))
        outdated = now - sent_at >= self._runtime.settings.collector_update_interval
        return outdated or down_since != endpoint.link.breaker.down_since

    def _key(self, endpoint: Endpoint, job: Ad) -> dict[str, str]:
        identity = endpoint.link.identity
        return {
            "MyType": '"Grid"',
            "HashName": quote(f"{endpoint.link.resource.name}#{identity.credential}"),
            "ScheddName": quote(self._runtime.settings.schedd_name),
            "Owner": quote(job.string("User") or identity.user or ""),
            "GridmanagerSelectionValue": quote(SELECTED),
        }

    def _ad(self, endpoint: Endpoint) -> dict[str, str]:
        breaker, admission = endpoint.link.breaker, endpoint.admission
        statuses = Counter(task.ad.integer("JobStatus") for task in endpoint.tasks if task.queued)
        first = next((task for task in endpoint.tasks if task.queued), None)
        job, route = (first.ad, first.job.route) if first else (Ad(), None)
        ad = {name: quote(text[:_LONGEST_TEXT]) for name in _CREDENTIAL if (text := job.string(name))}
        if route and route.credential.proxy_person:  # the schedd leaves it out of a user's first job
            ad["x509userproxysubject"] = quote(route.credential.proxy_person)
        ad |= self._keys.setdefault(endpoint, self._key(endpoint, job)) | {
            "Name": quote(endpoint.link.resource.name),
            "NumJobs": str(statuses.total()),
            "JobLimit": str(admission.limit),
            "SubmitsAllowed": str(len(admission.slots)),
            "SubmitsWanted": str(len(admission.waiting)),
            "RunningJobs": str(statuses[JobStatus.RUNNING]),
            "IdleJobs": str(statuses[JobStatus.IDLE]),
        }
        if breaker.down_since and breaker.failure:
            ad["GridResourceUnavailableTime"] = str(int(breaker.down_since))
            ad["GridResourceUnavailableReason"] = quote(breaker.failure.reason[:_LONGEST_TEXT])
            ad["GridResourceUnavailableReasonCode"] = _PING_FAILED
        return ad
