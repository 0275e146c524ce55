"""One screen: the daemon's health, the CEs, and what needs attention."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from gridmgr import __version__
from gridmgr.admin import census, protocol
from gridmgr.admin.credentials import Usage, Usages
from gridmgr.admin.desk import Desk
from gridmgr.admin.endpoints import by_resource, condition, is_down, lacks_credential
from gridmgr.admin.peers import Peer
from gridmgr.admin.terms import MAX_ROWS, STAGES
from gridmgr.core.endpoints.endpoint import Endpoint
from gridmgr.model.wording import count, relative, span

MAX_CONCERNS = 100
_PARTS = {
    "schedd": "The local schedd does not answer",
    "queue_log": "The schedd's queue log cannot be read",
    "selection": "Every job is handed back",
    "stock": "Unclaimed jobs have no manager",
    "database": "The database cannot be used, and jobs go on without it",
    "metrics": "Metrics are not served",
}


class Concern(Struct):
    kind: str
    text: str
    command: str  # tells more, or ends it


async def status(desk: Desk, peer: Peer, request: protocol.Status) -> dict[str, Any]:
    counted, usages = census.Census(), Usages(desk)
    await census.visit(desk, peer, counted.take, usages.take)
    orphans = len(await census.orphans(desk, peer))
    endpoints, pauses = by_resource(desk, peer), desk.roster.endpoints.pauses.current
    problems = {part: problem for part, problem in desk.problems().items() if problem}
    concerns = [
        *(Concern(part, f"{_PARTS[part]}: {text}", "gridmgr doctor") for part, text in problems.items()),
        *_about_endpoints(desk, endpoints),
        *_about_credentials(desk, usages.soonest_first()),
        *_about_jobs(desk, counted),
    ]
    if orphans:
        text = f"{count(orphans, 'ended job')} may still have a copy at a CE"
        concerns.append(Concern("orphans", text, "gridmgr orphans"))
    names = sorted({*endpoints, *counted.stages}, key=lambda name: (-counted.stages[name].total(), name))
    return {
        "version": __version__,
        "schedd": desk.core.runtime.settings.schedd_name,
        "now": desk.now(),
        "started_at": desk.core.started_at,
        "healthy": not problems,
        "only_user": None if peer.is_operator else peer.name,
        "jobs": _by_stage(sum(counted.stages.values(), Counter())),
        "orphans": orphans,
        "endpoints": [
            {
                "endpoint": name,
                "condition": condition(endpoints.get(name, []), pauses.get(name)),
                "jobs": _by_stage(counted.stages[name]),
            }
            for name in names[:MAX_ROWS]
        ],
        "attention": concerns[:MAX_CONCERNS],
    }


def _by_stage(stages: Counter[str]) -> dict[str, int]:
    return {stage: stages[stage] for stage in STAGES} | {"total": stages.total()}


def _about_endpoints(desk: Desk, by_name: dict[str, list[Endpoint]]) -> Iterator[Concern]:
    now = desk.now()
    for name, endpoints in sorted(by_name.items()):
        if down := [endpoint for endpoint in endpoints if is_down(endpoint)]:
            worst = min(down, key=lambda each: (lacks_credential(each), each.link.breaker.down_since))
            breaker, how = (
                worst.link.breaker,
                "had a bad credential" if lacks_credential(worst) else "been down",
            )
            jobs = count(sum(len(endpoint.tasks) for endpoint in down), "job")
            reason = breaker.failure.reason if breaker.failure else ""
            text = f"{name} has {how} for {span(now - breaker.down_since)} ({jobs}): {reason}"
            yield Concern("down", text, "gridmgr endpoints")
        if pause := desk.roster.endpoints.pauses.current.get(name):
            text = f"{name} was paused by {pause.by} {relative(pause.at, now)}"
            yield Concern("paused", f"{text}: {pause.reason}" if pause.reason else text, "gridmgr endpoints")


def _about_credentials(desk: Desk, usages: list[Usage]) -> Iterator[Concern]:
    now = desk.now()
    for usage in usages:
        if 0 < usage.expires < now + desk.core.runtime.settings.minimum_proxy_time:
            ends = f"{'expires' if usage.expires > now else 'expired'} {relative(usage.expires, now)}"
            text = f"{usage.user}'s {usage.subject}, with {count(usage.jobs, 'job')}, {ends}"
            yield Concern("credential", text, "gridmgr credentials")


def _about_jobs(desk: Desk, counted: census.Census) -> Iterator[Concern]:
    for (kind, cause), number in counted.troubles.most_common():
        if cause:
            example = counted.examples[kind, cause]
            text = f"{count(number, 'job')} {kind} ({cause}): {census.trouble_of(example, desk)[1]}"
            yield Concern(kind, text, "gridmgr incidents" if number > 1 else f"gridmgr why {example[0].id}")
