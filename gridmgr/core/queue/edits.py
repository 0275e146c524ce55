"""Turns many jobs' saves into few edits. The schedd takes one attribute a call, for any number of jobs."""

import re
from collections import defaultdict
from collections.abc import Iterable

from gridmgr.core.queue.table import QueuedAd
from gridmgr.lifecycle.messages import Save
from gridmgr.model.ads import UNDEFINED
from gridmgr.model.calls import Edit

MIN_FORMULA_JOBS = 8
_NUMBERED_ID = re.compile(r'("[^"\\]*\.)(0|[1-9][0-9]{0,8})"')

_Stage = dict[tuple[str, str], list[str]]


def plan(saves: Iterable[tuple[QueuedAd, Save]]) -> list[Edit]:
    """Each job's stages stay in order. Values that the ad has already are left out."""
    stages: list[_Stage] = []
    series: dict[tuple[int, str], list[tuple[str, str]]] = defaultdict(list)
    seen: dict[str, set[str]] = {}
    for ad, save in saves:
        written = seen.setdefault(ad.id, set())
        while len(stages) < len(save.stages):
            stages.append(defaultdict(list))
        for index, attrs in enumerate(save.stages):
            for name, raw in attrs.items():
                if (ad.raw(name) or UNDEFINED) == raw and name not in written:
                    continue
                written.add(name)
                if save.provisional and name == "GridJobId" and (formula := _formula(ad.id, raw)):
                    series[index, formula].append((ad.id, raw))
                else:
                    stages[index][name, raw].append(ad.id)
    for (index, formula), members in series.items():
        for job, raw in members:
            stages[index]["GridJobId", formula if len(members) >= MIN_FORMULA_JOBS else raw].append(job)
    return [Edit(jobs, name, raw) for stage in stages for (name, raw), jobs in stage.items()]


def _formula(job: str, raw: str) -> str | None:
    """An expression with the id's value. It is the same for jobs whose copies are numbered in step."""
    match = _NUMBERED_ID.fullmatch(raw)
    if match is None:
        return None
    shift = int(match[2]) - int(job.partition(".")[2])
    return f'strcat({match[1]}",ProcId {"-" if shift < 0 else "+"} {abs(shift)})'
