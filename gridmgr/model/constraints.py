"""Constraints for a schedd's queue, local or remote."""

from collections.abc import Iterable

from gridmgr.model.ads import quote


def among(ids: Iterable[tuple[int, int]]) -> str:
    """A constraint for these jobs. A schedd tries it on its whole queue, so it is a binary search."""
    runs: list[list[int]] = []
    for cluster, proc in sorted(set(ids)):
        if runs and runs[-1][0] == cluster and runs[-1][2] == proc - 1:
            runs[-1][2] = proc
        else:
            runs.append([cluster, proc, proc])
    return _search(runs) if runs else "false"


def _search(runs: list[list[int]]) -> str:
    cluster, first, last = runs[middle := len(runs) // 2]
    if len(runs) == 1:
        return f"(ClusterId == {cluster} && ProcId >= {first} && ProcId <= {last})"
    before = f"ClusterId < {cluster}" + (f" || ClusterId == {cluster} && ProcId < {first}" if first else "")
    return f"({before} ? {_search(runs[:middle])} : {_search(runs[middle:])})"


def string(text: str) -> str:
    """Constraints are in the old ClassAd syntax, where a final backslash would swallow the closing quote."""
    return f"substr({quote(text + ' ')}, 0, -1)" if text.endswith("\\") else quote(text)


def one_of(name: str, values: Iterable[str]) -> str:
    return f"member({name}, {{{', '.join(map(string, sorted(set(values))))}}})"
