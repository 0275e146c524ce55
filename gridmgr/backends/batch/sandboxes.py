"""Jobs' folders on a login node, where the stock manager's condor_ft-gahp keeps them."""

import hashlib
import re
import shlex
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol, TypeVar

from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.child import outage
from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.layout import chosen_folder
from gridmgr.backends.batch.wrapper import PLAIN
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Failure

_KNOB = re.compile(r"\s*(\w+)\s*=\s*(.*?)\s*")
_MACRO = re.compile(r"\$ENV\(HOME\)|\$\((\w+)\)")


class Sandboxes:
    def __init__(self, host: Host) -> None:
        self._host = host

    @cached_property
    def root(self) -> str:
        config = f"{self._host.location}/etc/condor_config.ft-gahp"
        home, *lines = self._host.run(f'echo "$HOME"; cat {config}; echo').lines or [""]
        knobs = {match[1].upper(): match[2] for line in lines if (match := _KNOB.fullmatch(line[:4096]))}
        root = knobs.get("BOSCO_SANDBOX_DIR") or knobs.get("EXECUTE") or "$ENV(HOME)/bosco/sandbox"
        for _ in range(8):
            root = _MACRO.sub(lambda m: knobs.get(m[1].upper(), m[0]) if m[1] else home, root[:4096])
        if not (root.startswith("/") and PLAIN.fullmatch(root)):
            raise outage(f"BOSCO_SANDBOX_DIR in {config} is not a plain, absolute path: {root[:200]!r}")
        return root.rstrip("/")

    def place(self, ad: Ad, copy: CopyId) -> tuple[str, str]:
        """A folder that exists or may be made, and the job's own folder relative to it."""
        chosen = chosen_folder(ad)
        return (chosen, ".") if chosen else (self.root, relative(copy))

    def removal(self, copies: Sequence[CopyId]) -> str:
        """A script that prints the name of each sandbox that it cannot delete."""
        return f"""cd {shlex.quote(self.root)} 2>/dev/null &&
            for folder in {shlex.join(map(relative, copies))}; do
                [ -e "$folder" ] || continue
                rm -rf "$folder" 2>/dev/null || {{ chmod -R u+rwx "$folder"; rm -rf "$folder"; }} ||
                    echo "${{folder##*/}}"
                rmdir -p "${{folder%/*}}" 2>/dev/null
            done
        """


def relative(copy: CopyId) -> str:
    digest = hashlib.sha256(copy.sandbox.encode()).hexdigest()
    return f"{digest[:4]}/{digest[:8]}/{copy.sandbox}"


class _Transfer(Protocol):
    @property
    def base(self) -> str: ...


T = TypeVar("T", bound=_Transfer)


def together(transfers: Sequence[T], move: Callable[[list[T]], Failure | None]) -> list[Failure | None]:
    """One stream for all that have the same base. After a failure each goes alone, to find the culprit."""
    results: dict[int, Failure | None] = {}
    for base in {transfer.base for transfer in transfers}:
        group = {place: transfer for place, transfer in enumerate(transfers) if transfer.base == base}
        failure = move(list(group.values()))
        for place, transfer in group.items():
            results[place] = move([transfer]) if failure and len(group) > 1 else failure
    return [results[place] for place in range(len(transfers))]
