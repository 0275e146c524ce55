"""Puts ads through the submit language, the bindings' only way in, so that they come out unchanged."""

import os
import re
from collections.abc import Hashable, Sequence
from typing import Any

import htcondor2

from gridmgr.backends import sandbox
from gridmgr.model.ads import UNDEFINED, Ad, quote
from gridmgr.model.failures import bad_job

# With these, submit looks at no file, and adds as little as it can.
_COMMANDS = {
    "executable": "/bin/true",
    "initialdir": "/",
    "skip_filechecks": "true",
    "input": "in",
    "output": "out",
    "error": "err",
    "request_cpus": UNDEFINED,
    "request_memory": UNDEFINED,
    "request_disk": UNDEFINED,
}
# What it adds all the same, with the value that means the same as no value.
_NEUTRAL = {
    "Rank": "0.0",
    **dict.fromkeys(("In", "Out", "Err"), quote(os.devnull)),
    **dict.fromkeys(("Requirements", "Arguments", "Environment", "FileSystemDomain"), UNDEFINED),
    **dict.fromkeys(("ShouldTransferFiles", "WhenToTransferOutput"), UNDEFINED),
    **dict.fromkeys(("ImageSize", "ExecutableSize", "DiskUsage", "TransferInputSizeMB"), UNDEFINED),
    **dict.fromkeys(("StreamIn", "StreamOut", "StreamErr", "CondorPlatform"), UNDEFINED),
}
# The local pool's rules for submit files have had their turn.
_KNOBS = dict.fromkeys(("SUBMIT_ATTRS", "SUBMIT_EXPRS", "SYSTEM_SUBMIT_ATTRS"), "") | {
    "SUBMIT_FACTORY_JOBS_BY_DEFAULT": "false"
}
_ONE_PER_CLUSTER = ("jobuniverse", "jobsetname", "ntdomain", "projectname")
# The CE rewrites these as it accepts the job, so they cannot be put right afterwards.
_FILES = frozenset(("cmd", "iwd", "in", "x509userproxy", "transferoutputremaps"))

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NO_ESCAPE = re.compile(r"\$\$|\$\(DOLLAR", re.IGNORECASE)
_MOST_ESCAPES = 200  # submit copies a value once for each


def shape(copy: Ad) -> Hashable:
    """Equal for jobs that can share a cluster, in which every proc has every attribute."""
    return frozenset(copy.own), _awkward_inputs(copy), *map(copy.own.get, _ONE_PER_CLUSTER)


def _awkward_inputs(copy: Ad) -> str:
    """TransferInput, if submit and the CE would spoil it: both also split it at spaces."""
    text = copy.string("TransferInput") or ""
    return text if " " in text or "$" in text else ""


def _inputs_at_ce(copy: Ad) -> str:
    keeps_paths = sandbox.flag(copy, "PreserveRelativePaths", False)
    names = (
        name if sandbox.is_url(name) or (keeps_paths and not os.path.isabs(name)) else os.path.basename(name)
        for name in sandbox.file_list(copy, "TransferInput")
    )
    return quote(",".join(names))


class Description:
    """One cluster. `afterwards` has the values that no escape can carry, as (proc, name, value)."""

    def __init__(self, copies: Sequence[Ad]) -> None:
        first = copies[0]
        differing = {"submitterglobaljobid"}
        for copy in copies[1:]:
            differing.update(key for key, _ in copy.own.items() - first.own.items())
        self.afterwards: list[tuple[int, str, str]] = []
        self._copies = copies
        # The tag leads, since a row must not begin like a comment or like the table's end.
        columns = sorted(differing, key=lambda key: key != "submitterglobaljobid")
        self._lines = _COMMANDS | {
            f"MY.{name}": raw for name, raw in _NEUTRAL.items() if name.lower() not in first.own
        }
        for key in first.own:
            if not _NAME.fullmatch(name := first.spelling[key]):
                raise bad_job(f"Job attribute {name[:100]!r} has a name that cannot be sent to a schedd")
            if key not in differing:
                self._lines[f"MY.{name}"] = self._escaped(key, range(len(copies)))
        self._rows = [
            {f"MY.{first.spelling[key]}": self._escaped(key, range(proc, proc + 1)) for key in columns}
            for proc in range(len(copies))
        ]

    def submit(self, schedd: Any) -> Any:
        for knob, value in _KNOBS.items():
            htcondor2.param[knob] = value
        result = schedd.submit(htcondor2.Submit(self._lines), spool=True, itemdata=iter(self._rows))
        if inputs := _awkward_inputs(self._copies[0]):
            result.clusterad()["TransferInput"] = inputs  # for spool()
        return result

    def _escaped(self, key: str, procs: range) -> str:
        copy = self._copies[procs[0]]
        raw = copy.own[key]
        if key == "transferinput" and _awkward_inputs(copy):
            raw = _inputs_at_ce(copy)
        elif (escaped := _escape(raw)) is not None:
            return escaped
        name = copy.spelling[key]
        if key in _FILES:
            raise bad_job(f"{name} has a file name that cannot be sent to a schedd: {raw[:200]!r}")
        self.afterwards += [(proc, name, raw) for proc in procs]
        return UNDEFINED


def _escape(raw: str) -> str | None:
    if "\x1f" in raw:  # separates the columns of a row
        return None
    if "(" not in raw or "$" not in raw.replace("$$(", ""):  # submit leaves $$() to the schedd
        return raw
    if _NO_ESCAPE.search(raw) or raw.count("$") > _MOST_ESCAPES:
        return None
    return raw.replace("$", "$(DOLLAR)")
