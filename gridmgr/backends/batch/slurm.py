"""What Slurm is asked directly, because blahp cannot say it.

blahp's status script costs a request for each job, shows states a minute old, and reports exit code 0 for a
job that Slurm does not answer for. It has no way to find a job whose id was lost.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from gridmgr.backends.batch.child import outage
from gridmgr.backends.batch.config import run_configured
from gridmgr.backends.batch.host import Host, Outcome

ENDED = frozenset(
    "COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY NODE_FAIL BOOT_FAIL DEADLINE PREEMPTED".split()  # noqa: SIM905
)
_ID = re.compile(r"slurm/[0-9]*/([0-9]+)")  # not `ID@cluster`: those are left to blahp
_FIELDS = ("JobID", "State", "exit_code", "TimeUsed", "NumCPUs", "RestartCnt", "BatchHost", "Name", "Command")
_TOOLS = """
unset ${!SQUEUE_*} ${!SACCT_*}
slurm() { "${slurm_binpath:+$slurm_binpath/}$1" "${@:2}"; }
"""
_NAMES_SANDBOX = re.compile(r"/(home_bl_|[0-9a-f]{4}/[0-9a-f]{8}/)[^/]+$")
_NO_COMMAND = 127
_TIME = re.compile(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,2}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]*)?")


class Record(NamedTuple):
    state: str
    code: int = 0
    signal: int = 0
    seconds: int = 0
    cpus: int = 0
    restarts: int = 0
    host: str = ""
    names: str = ""  # the job's, and its script's
    cpu_seconds: tuple[int, int] | None = None  # user and system, from the accounting


def number(blahp_id: str) -> str | None:
    match = _ID.fullmatch(blahp_id)
    return match[1] if match else None


class Slurm:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._usable = host.is_plain
        self._has_accounting = True

    def listing(self) -> dict[str, Record] | None:
        """The account's jobs, with those that ended in the last MinJobAge seconds. None: ask blahp."""
        if not self._usable:
            return None
        columns = ",".join(f"{field}:0|" for field in _FIELDS)
        listed = self._run(f'slurm squeue --noheader --all --states=all --user="$UID" --Format="{columns}"')
        if listed.code == _NO_COMMAND or "Invalid job format" in listed.errors:
            self._usable = False
            return None
        if listed.code:
            raise outage(f"slurm does not answer: {listed.errors}")
        jobs = {}
        for line in listed.lines:
            if line.count("|") >= len(_FIELDS):
                job, state, status, used, cpus, restarts, host, names = line.split("|", 7)
                figures = _seconds(used), _integer(cpus), _integer(restarts)
                jobs[job] = Record(state[:40], *_exit(status), *figures, host[:255], names)
        rows = [line for line in listed.lines if line and not line.startswith("CLUSTER:")]
        if rows and not jobs:  # too old for this format
            self._usable = False
            return None
        return jobs

    def accounted(self, jobs: list[str]) -> dict[str, Record] | None:
        """The ended ones among `jobs`. None while the accounting database does not answer."""
        if not (jobs and self._has_accounting):
            return {}
        columns = "JobIDRaw,State,ExitCode,Elapsed,AllocCPUS,UserCPU,SystemCPU"
        listed = self._run(f"slurm sacct -nP --format={columns} --jobs={','.join(jobs)}")
        if listed.code == _NO_COMMAND or "accounting storage is disabled" in listed.errors:
            self._has_accounting = False
            return {}
        if listed.code:
            return None
        found = {}
        for line in listed.lines:
            if line.count("|") == 6:
                job, state, status, used, cpus, user, system = line.split("|")
                if (state := state.partition(" ")[0]) in ENDED:  # `CANCELLED by 1000`
                    record = Record(state, *_exit(status), _seconds(used), _integer(cpus))
                    found[job] = record._replace(cpu_seconds=(_seconds(user), _seconds(system)))
        return found

    def details(self, job: str, fields: tuple[str, ...]) -> dict[str, str]:
        """Of one job, by squeue's names. Empty if Slurm does not give them."""
        columns = ",".join(f"{field}:0|" for field in fields)
        squeue = (
            f'SLURM_TIME_FORMAT=%s slurm squeue --noheader --states=all --jobs={job} --Format="{columns}"'
        )
        rows = [line[:1000].split("|") for line in self._run(squeue).lines] if self._usable else []
        return next((dict(zip(fields, row, strict=False)) for row in rows if len(row) > len(fields)), {})

    def memory(self) -> float:
        """For how many seconds an ended job stays in the listing."""
        shown = self._run("slurm scontrol show config")
        if shown.code:
            raise outage(f"slurm does not answer: {shown.errors}")
        age = re.search(r"^MinJobAge\s*=\s*([0-9]{1,9})", "\n".join(shown.lines), re.MULTILINE)
        return (int(age[1]) or float("inf")) if age else 0

    def job_directories(self, jobs: Iterable[str]) -> dict[str, str]:
        """The folder that each job's wrapper would run in, where its script can be read and names a sandbox.

        With blah_run_in_workdir, a job that has no sandbox of its own has nothing to be known by.
        """
        script = f"""for job in {" ".join(filter(str.isdecimal, jobs))}; do
            text=$(slurm scontrol write batch_script $job -) && [ "$text" ] &&
            echo $job $(grep -o -m1 '^new_home=.*' <<<"$text"); done"""
        found = (line.partition(" ") for line in self._run(script).lines)
        return {job: folder for job, _, folder in found if _NAMES_SANDBOX.search(folder)}

    def _run(self, script: str) -> Outcome:
        return run_configured(self._host, _TOOLS + script)


def _integer(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def _exit(text: str) -> tuple[int, int]:
    """`CODE:SIGNAL`; or, from an older squeue, a wait status."""
    code, colon, signal = text.partition(":")
    if colon:
        return _integer(code), _integer(signal)
    status = _integer(code) & 0xFFFF
    return os.WEXITSTATUS(status), os.WTERMSIG(status)


def _seconds(text: str) -> int:
    match = _TIME.fullmatch(text)
    days, hours, minutes, seconds = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
