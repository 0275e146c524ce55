"""Whether a route of the CE's JobRouter takes a job. The schedd shows the configuration that they share."""

import re
from collections.abc import Mapping
from typing import Any

import classad2

from gridmgr.backends.condor.clauses import clauses, holds, names, shown, value_of
from gridmgr.model.ads import words
from gridmgr.model.inquiry import Barrier, Obstacle, Testimony
from gridmgr.model.wording import count

MAX_ROUTES = 50
_SOURCE = "JOB_ROUTER_SOURCE_JOB_CONSTRAINT"
_REQUIREMENTS = re.compile(r"^[ \t]*REQUIREMENTS[ \t]+(?!=)(.+)$", re.IGNORECASE | re.MULTILINE)
_ADVICE = "Change the job so that a route takes it, or ask the CE's administrator for a route."


def analyse(job: Any, config: Mapping[str, str], testimony: Testimony) -> Obstacle | None:
    """None if the CE shows no routes, or some that cannot be judged."""
    spelled = {name.upper(): name for name in config}

    def knob(name: str) -> str:
        key = spelled.get(f"JOB_ROUTER.{name}".upper()) or spelled.get(name.upper())
        return "" if key is None or config[key] == "Not defined" else config[key]

    routes = words(knob("JOB_ROUTER_ROUTE_NAMES"))
    texts = {route: knob(f"JOB_ROUTER_ROUTE_{route}") for route in routes[:MAX_ROUTES]}
    if not routes:
        return None
    twin = classad2.ClassAd()  # TARGET is the job in the source constraint, but nothing in a route
    twin.update(job)
    try:
        if objection := _objection(job, knob(_SOURCE), twin):
            return Obstacle(
                Barrier.NO_ROUTE, f"no route takes it, since every route needs {objection}", _ADVICE
            )
        objections = {
            route: _objection(job, _requirements(text), None) for route, text in texts.items() if text
        }
    except classad2.ClassAdException:
        objections = {}
    if taker := next((route for route, objection in objections.items() if not objection), None):
        summary = f"route {taker} would take it, and the JobRouter has not passed it on yet"
        advice = "If this lasts, the route is full or the JobRouter is down: see the CE's JobRouterLog."
        return Obstacle(Barrier.QUEUED, summary, advice)
    testimony.seen += [f"Route {route} needs {objection}." for route, objection in objections.items()]
    if len(objections) < len(routes):
        testimony.unseen.append("Some of the CE's routes: `condor_job_router_info -match-jobs` there tells.")
        return None
    first = f"route {routes[0]} needs {objections[routes[0]]}"
    return Obstacle(
        Barrier.NO_ROUTE, f"it has {count(len(routes), 'route')}, and none takes it: {first}", _ADVICE
    )


def _requirements(route: str) -> str:
    return found[-1] if (found := _REQUIREMENTS.findall(route)) else ""


def _objection(job: Any, requirements: str, target: Any) -> str:
    """Empty if the job meets them."""
    for clause in clauses(classad2.ExprTree(requirements.strip() or "true")):
        if not holds(clause, job, target):
            values = ", ".join(f"{name} = {shown(value_of(job, name))}" for name in names(clause)[:5])
            return f"`{shown(clause)}`" + (f", and the job has {values}" if values else "")
    return ""
