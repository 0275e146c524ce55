"""Why no slot at the CE has taken a job: none ever could, those that could are busy, or they are cut up."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import classad2

from gridmgr.backends.condor.clauses import clauses, holds, names, shown, value_of
from gridmgr.model.inquiry import Barrier, Obstacle, Testimony
from gridmgr.model.wording import count

MAX_SLOTS = 5000
_FREE = ("Unclaimed", "Backfill")
# What slots hand out: how much of it reads, and its submit command.
_RESOURCES: dict[str, tuple[Callable[[int], str], str]] = {
    "Cpus": (lambda number: count(number, "core"), "request_cpus"),
    "Memory": ("{:,} MB of memory".format, "request_memory"),
    "Disk": ("{:,} KB of disk".format, "request_disk"),
    "GPUs": (lambda number: count(number, "GPU"), "request_gpus"),
}


class _Slot(NamedTuple):
    now: Any
    whole: Any  # as it would be with no job on it


class _Condition(NamedTuple):
    met: Callable[[Any], bool]
    explain: Callable[[list[Any], str], Obstacle]  # given the slots that all fail it, and what to call them


def projection(job: Any) -> list[str]:
    """A collector adds whatever these refer to."""
    asked = job.externalRefs(job.lookup("Requirements")) if "Requirements" in job else []
    sizes = [f"{prefix}{resource}" for resource in _RESOURCES for prefix in ("", "TotalSlot")]
    return [
        "Name",
        "State",
        "SlotType",
        "Start",
        "Requirements",
        *sizes,
        *(n.rpartition(".")[2] for n in asked),
    ]


def analyse(job: Any, ads: list[Any], testimony: Testimony) -> Obstacle:
    if not ads:
        return Obstacle(Barrier.NO_MATCH, "its pool shows no slots at all", "Ask the CE's administrator.")
    if len(ads) > MAX_SLOTS:
        testimony.unseen.append(f"Only {MAX_SLOTS:,} of the CE's {len(ads):,} slots were looked at.")
    slots = [_Slot(ad, _emptied(ad)) for ad in ads[:MAX_SLOTS]]
    free = sum(_is_free(slot.now) for slot in slots)
    parted = sum(_is_partitionable(slot.now) for slot in slots)
    testimony.seen.append(
        f"The CE has {count(len(slots), 'slot')}: {free} with room, {parted} partitionable."
    )
    wholes, conditions = [slot.whole for slot in slots], list(_conditions(job))
    for condition in conditions:
        if not any(map(condition.met, wholes)):
            return condition.explain(wholes, count(len(wholes), "slot"))
    for condition in conditions:
        if not (left := [slot for slot in slots if condition.met(slot.whole)]):
            others = f"{count(len(slots), 'slot')} that would otherwise do"
            return condition.explain([slot.whole for slot in slots], others)
        slots = left
    return _occupied(job, [slot.now for slot in slots])


def _is_partitionable(slot: Any) -> bool:
    return bool(value_of(slot, "SlotType") == "Partitionable")


def _is_free(slot: Any) -> bool:
    return value_of(slot, "State") in _FREE and _amount(slot, "Cpus") > 0


def _amount(ad: Any, name: str) -> int:
    value = value_of(ad, name)
    return int(value) if type(value) in (int, float) and abs(value) < 2**62 else 0


def _emptied(slot: Any) -> Any:
    if not _is_partitionable(slot):
        return slot
    whole = classad2.ClassAd()
    whole.update(slot)
    whole.update(
        {name: _amount(slot, f"TotalSlot{name}") for name in _RESOURCES if f"TotalSlot{name}" in slot}
    )
    return whole


def _conditions(job: Any) -> Iterator[_Condition]:
    for resource in _RESOURCES:
        if asked := _amount(job, f"Request{resource}"):
            yield _size(resource, asked)
    for clause in clauses(job.lookup("Requirements")) if "Requirements" in job else []:
        yield _requirement(job, clause)
    yield _start(job)


def _size(resource: str, asked: int) -> _Condition:
    amount, command = _RESOURCES[resource]

    def explain(slots: list[Any], called: str) -> Obstacle:
        largest = max(_amount(slot, resource) for slot in slots)
        advice = f"With {command} = {largest}, or less, a slot would have enough." if largest else ""
        summary = f"it asks for {amount(asked)}; the largest of {called} has {largest:,}"
        return Obstacle(Barrier.NO_MATCH, summary, advice or f"Leave out {command}, or use another CE.")

    return _Condition(lambda slot: _amount(slot, resource) >= asked, explain)


def _requirement(job: Any, clause: Any) -> _Condition:
    def explain(slots: list[Any], called: str) -> Obstacle:
        theirs = [name.rpartition(".")[2] for name in job.externalRefs(clause)]
        offers = "".join(f"; {_offers(slots, name)}" for name in theirs[:3])
        summary = f"it requires `{shown(clause)}`, which none of {called} meets{offers}"
        return Obstacle(Barrier.NO_MATCH, summary, "Change that clause to what is on offer, or leave it out.")

    return _Condition(lambda slot: holds(clause, job, slot), explain)


def _offers(slots: list[Any], name: str) -> str:
    values = [value for slot in slots if (value := value_of(slot, name)) is not None]
    if not values:
        return f"none has {name}"
    if all(type(value) in (int, float) for value in values):
        return f"{name} is {max(values):,} at most, and {min(values):,} at least"
    return f"{name} is " + " or ".join(text for text, _ in Counter(map(shown, values)).most_common(4))


def _start(job: Any) -> _Condition:
    def objection(slot: Any) -> Any:
        parts = clauses(slot.lookup("Start")) if "Start" in slot else []
        return next((clause for clause in parts if not holds(clause, slot, job)), None)

    def explain(slots: list[Any], called: str) -> Obstacle:
        clause = objection(slots[0])
        mine = [] if clause is None else [name for name in names(clause) if name not in slots[0]]
        values = "".join(f"; the job has {name} = {shown(value_of(job, name))}" for name in mine[:3])
        summary = f"the START policy of {called} turns it down: the first needs `{shown(clause)}`{values}"
        return Obstacle(Barrier.NO_MATCH, summary, "Make the job meet that, or ask the CE's administrator.")

    return _Condition(lambda slot: "Start" not in slot or holds(slot.lookup("Start"), slot, job), explain)


def _occupied(job: Any, able: list[Any]) -> Obstacle:
    """These slots could take the job, were they empty."""
    free = [slot for slot in able if _is_free(slot)]
    asked = {resource: _amount(job, f"Request{resource}") for resource in _RESOURCES}
    if ready := [slot for slot in free if all(_amount(slot, name) >= size for name, size in asked.items())]:
        advice = (
            "It should start at the next negotiation. If not, the CE's priorities or limits hold it back."
        )
        return Obstacle(Barrier.QUEUED, f"{count(len(ready), 'free slot')} could take it", advice)
    if not free:
        summary = f"every slot that could take it is busy ({len(able):,} of them)"
        return Obstacle(Barrier.BUSY, summary, "Wait: it starts when its turn comes and a slot is free.")
    roomiest = max(free, key=lambda slot: sum(_amount(slot, name) >= size for name, size in asked.items()))
    resource = next(name for name, size in asked.items() if _amount(roomiest, name) < size)
    alike = [slot for slot in free if _amount(slot, resource) < asked[resource]]
    most, (amount, command) = max(_amount(slot, resource) for slot in alike), _RESOURCES[resource]
    summary = (
        f"it asks for {amount(asked[resource])}, which {count(len(free), 'partitionable slot')} could give, "
        f"but other jobs leave only {most:,} free"
    )
    advice = f"Wait for one to drain, or ask for less: {command} = {most} would fit now."
    return Obstacle(Barrier.FRAGMENTED, summary, advice if most else "Wait for one to drain.")
