"""The `Partitionable Resources` table of event 005."""

import math
from collections import defaultdict

from gridmgr.model.ads import Ad, words
from gridmgr.workers.expressions import attribute, integer
from gridmgr.workers.userlog.formats import Scalar, literal, merge, plain

_UNITS = {
    "Memory": " (MB)",
    "Disk": " (KB)",
    "Gpus": " (Average)",
    "GpusMemory": " (MB)",
    "TimeExecute": " (s)",
    "TimeSlotBusy": " (s)",
}
_TIMES = {"TimeExecuteUsage": "ActivationExecutionDuration", "TimeSlotBusyUsage": "ActivationDuration"}
_USED = ("Usage", "AverageUsage", "MemoryUsage", "MemoryAverageUsage")


def usage_fields(ad: Ad) -> dict[str, Scalar]:
    listing = attribute(ad, "ProvisionedResources")
    fields: dict[str, Scalar] = {}
    for spelled in words(listing if isinstance(listing, str) else "Cpus Disk Memory"):
        if not spelled.isidentifier():
            continue
        resource = spelled.capitalize()
        same = [f"Request{resource}", *(resource + suffix for suffix in _USED)]
        for name, source in [(spelled, f"{resource}Provisioned"), *zip(same, same, strict=True)]:
            if isinstance(value := attribute(ad, source), int | float):
                fields[name] = value
        if isinstance(value := attribute(ad, f"Assigned{resource}"), Scalar):
            fields[f"Assigned{resource}"] = plain(value) if isinstance(value, str) else value
    for name, source in _TIMES.items():
        if (seconds := integer(ad, source)) is not None:
            fields[name] = seconds
    return merge(fields)


def usage_table(fields: dict[str, Scalar]) -> str:
    labels: dict[str, str] = {}
    columns: dict[str, dict[str, Scalar]] = defaultdict(dict)
    for name in sorted(fields, key=len):
        column, resource = _place(name)
        labels.setdefault(resource.lower(), resource)
        columns[column][resource.lower()] = fields[name]
    if not labels:
        return ""
    cells = {title: _cells(columns[title]) for title in ("Usage", "Request", "Allocated", "Assigned")}
    widths = [
        max([least, *map(len, cells[title].values())])
        for title, least in zip(cells, (8, 8, 9, 0), strict=True)
    ]
    widths[-1] = 0  # the last column is not aligned

    def row(texts: list[str]) -> str:
        return " ".join(text.rjust(width) for text, width in zip(texts, widths, strict=True))

    titles = ["Usage", "Request", *(title if cells[title] else "" for title in ("Allocated", "Assigned"))]
    lines = [f"\tPartitionable Resources : {row(titles)}\n"]
    label_width = max(12, *map(len, labels)) + 8
    for key, label in sorted(labels.items()):
        values = row([column.get(key, "") for column in cells.values()])
        lines.append(f"\t   {label + _UNITS.get(label, ''):<{label_width}} : {values}\n")
    return "".join(lines)


def _place(name: str) -> tuple[str, str]:
    """The column and the row of a field."""
    for prefix in ("Request", "Assigned"):
        if name.startswith(prefix):
            return prefix, name.removeprefix(prefix)
    for suffix in ("AverageUsage", "Usage"):
        if name.endswith(suffix):
            return "Usage", name.removesuffix(suffix)
    return "Allocated", name


def _cells(values: dict[str, Scalar]) -> dict[str, str]:
    """Whole numbers line up with the whole part of fractions."""
    cells = {row: _cell(value) for row, value in values.items()}
    if any(isinstance(value, float) and value % 1 > 0 for value in values.values()):
        return {row: f"{cell}   " if cell.isdecimal() else cell for row, cell in cells.items()}
    return cells


def _cell(value: Scalar) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.2f}" if value > 0 and value % 1 else str(int(value))
    return literal(value)
