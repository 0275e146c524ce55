"""Which jobs the schedd's GRIDMANAGER_SELECTION_EXPR gives to gridmgr."""

from gridmgr.model.ads import Ad
from gridmgr.model.calls import Select
from gridmgr.model.host import PIN, SELECTED
from gridmgr.workers.context import Context
from gridmgr.workers.expressions import evaluate, reach

_PIN = PIN.lower()


def select(call: Select, context: Context) -> list[bool]:
    def selected(ad: Ad) -> bool:
        return bool(evaluate(call.expression, ad, hidden="" if call.pinned else _PIN) == SELECTED)

    answers = []
    cluster: Ad | None = None
    names: set[str] | None = None
    cluster_answer = False
    for packed in call.ads:
        ad = packed.unpack()
        if ad.parent is not None and ad.parent is not cluster:
            cluster = ad.parent
            names, cluster_answer = reach(call.expression, cluster), selected(cluster)
        if not call.pinned:
            ad.own.pop(_PIN, None)
        like_its_cluster = names is not None and names.isdisjoint(ad.own)
        answers.append(cluster_answer if like_its_cluster else selected(ad))
    return answers
