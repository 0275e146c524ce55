"""Knobs that only workers read. The bindings convert only those in HTCondor's table of defaults."""

import htcondor2

from gridmgr.model.ads import Ad
from gridmgr.workers.expressions import evaluate, whole


def text(name: str) -> str:
    return str(htcondor2.param.get(name, ""))


def number(name: str, default: int) -> int:
    setting = text(name)
    result = whole(evaluate(setting, Ad())) if setting else None
    return default if result is None else result


def flag(name: str, default: bool = False) -> bool:
    return bool(number(name, default))
