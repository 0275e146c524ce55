"""Puts ads through the submit language, the bindings' only way in, so that they come out unchanged."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import htcondor2

from gridmgr.backends.sandbox import bad_job
from gridmgr.model.ads import UNDEFINED, Ad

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
    "Requirements": UNDEFINED,
    "In": '"/dev/null"',
    "Out": '"/dev/null"',
    "Err": '"/dev/null"',
    "Args": UNDEFINED,
    "Arguments": UNDEFINED,
    "Environment": UNDEFINED,
    "ShouldTransferFiles": UNDEFINED,
    "WhenToTransferOutput": UNDEFINED,
}
# The local pool's rules for submit files have had their turn.
_KNOBS = dict.fromkeys(("SUBMIT_ATTRS", "SUBMIT_EXPRS", "SYSTEM_SUBMIT_ATTRS"), "") | {
    "SUBMIT_FACTORY_JOBS_BY_DEFAULT": "false"
}
_ONE_PER_CLUSTER = ("jobuniverse", "jobsetname", "ntdomain", "projectname")
# The CE rewrites these as it accepts the job, so they cannot be put right afterwards.
_FILES = frozenset(("cmd", "iwd", "in", "transferinput", "x509userproxy", "transferoutputremaps"))

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NO_ESCAPE = re.compile(r"[\x1f\r]|\$\(DOLLAR", re.IGNORECASE)
_MOST_ESCAPES = 200  # submit copies a value once for each


def shape(copy: Ad) -> Hashable:
    """Equal for jobs that can share a cluster, in which every proc has every attribute."""
    return frozenset(copy.own), *map(copy.own.get, _ONE_PER_CLUSTER)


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
        return schedd.submit(htcondor2.Submit(self._lines), spool=True, itemdata=iter(self._rows))

    def _escaped(self, key: str, procs: range) -> str:
        copy = self._copies[procs[0]]
        raw = copy.own[key]
        if not _NO_ESCAPE.search(raw) and ("(" not in raw or raw.count("$") <= _MOST_ESCAPES):
            return raw.replace("$", "$(DOLLAR)") if "(" in raw else raw
        name = copy.spelling[key]
        if key in _FILES:
            raise bad_job(f"{name} has a file name that cannot be sent to a schedd: {raw[:200]!r}")
        self.afterwards += [(proc, name, raw) for proc in procs]
        return UNDEFINED
