"""What becomes of a job whose own task cannot go on. It needs no back end, credential or readable file."""

from gridmgr.lifecycle import saves
from gridmgr.lifecycle.job import Goal, Hold, goal_of
from gridmgr.lifecycle.messages import Leave, Notice
from gridmgr.lifecycle.notices import announce, departure
from gridmgr.model.ads import Ad
from gridmgr.model.attributes import PIN
from gridmgr.model.failures import Cause


def is_unsettled(ad: Ad) -> bool:
    """Whether the job still needs a last resort. The schedd logs no removal that came before a hand-back."""
    ours = ad.has(PIN) and ad.string("Managed") == "External"
    return ours or (goal_of(ad) is Goal.REMOVE and not ad.has("GridJobId"))


def last_resort(ad: Ad | None, error: str, now: float) -> Notice | Leave | None:
    """The next write for the job. Ask again after a hold; the rest end its management."""
    goal = goal_of(ad)
    if ad is None or goal is Goal.GONE:
        return None
    if goal is Goal.RUN:
        return Notice((saves.hold(ad, Hold(Cause.INTERNAL, f"Unspecified gridmanager error: {error}"), now),))
    if goal is Goal.HOLD:
        return Notice((announce(ad, goal, now), saves.hand_back(ad)))
    if goal is Goal.FINISH:
        return Notice((announce(ad, goal, now), saves.finish(ad, now)))
    return departure(ad, goal, now)
