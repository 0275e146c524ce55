"""Ending copies: on request, by their tag, or because they were left half staged."""

import asyncio
import re
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from gridmgr.backends.arc import adl
from gridmgr.backends.arc.rest import Jobs
from gridmgr.backends.arc.status import FINAL, WAITING
from gridmgr.backends.arc.tasks import all_of, each_of
from gridmgr.model.failures import Cause, Failure, Severity

KEEP_PROOF_SECONDS = 30 * 86400
KILL_WAITS = (0.0, 0.25, 1.0)  # ARC acts on a kill a moment after it answers
LATE_SECONDS = 3.0  # the longest that ARC is given to make the next copy of a submit that was cut short

_UPLOAD_LINE = re.compile(rb"^((?:\\.|[^\\ \n])+) *$", re.MULTILINE)  # a name, with no source after it
_FAILED_EARLY = re.compile(rb"^failedstate=(ACCEPTED|PREPARING)$", re.MULTILINE)
_STILL_DYING = Failure(Severity.BUSY, Cause.REFUSED, "The CE has yet to kill a copy that lacks its input")


async def clean(jobs: Jobs, ids: Iterable[str]) -> dict[str, Failure]:
    """The jobs that the CE will not delete. It notes the request, and acts once a job is final."""
    items = await jobs.act("clean", ids)
    return {
        job: item.failure("ARC_JOB_CLEAN", Severity.BUSY if item.code == 409 else Severity.RETRY)
        for job, item in items.items()
        if not (item.ok or item.gone)
    }


async def cancel(jobs: Jobs, ids: Iterable[str]) -> dict[str, Failure]:
    """Kill and clean. Returns the jobs for which that failed."""
    killed = await jobs.act("kill", ids)
    states = await jobs.act("status", [job for job, item in killed.items() if not (item.ok or item.gone)])
    alive = [job for job, item in states.items() if not (item.gone or item.state in FINAL)]
    failures = {job: killed[job].failure("ARC_JOB_KILL") for job in alive}
    ended = [job for job, item in killed.items() if not item.gone and job not in failures]
    return failures | await clean(jobs, ended)


class Finder:
    """Finds the copies whose ids never reached us. They wait for input, or have failed for want of it."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._names: dict[str, str | None] = {}  # of the last listing's jobs: a restart asks many times

    async def find(self, tags: Collection[str]) -> dict[str, list[str]]:
        """Looks again for as long as that finds more.

        ARC goes on making a request's jobs, one by one, after its client has gone. And a listing leaves
        out a job whose state ARC is just moving to another folder.
        """
        found = await self._look_for(tags)
        while missing := [tag for tag in tags if not found[tag]]:
            await asyncio.sleep(LATE_SECONDS)
            found |= await self._look_for(missing)
            if not any(found[tag] for tag in missing):
                break
        return found

    async def _look_for(self, tags: Collection[str]) -> dict[str, list[str]]:
        if not tags:
            return {}
        ids = await self._jobs.having((*WAITING, "FAILED"))
        records = await self._jobs.act("info", [job for job in ids if job not in self._names])

        async def name_of(job: str) -> str | None:
            if job not in records:
                return self._names[job]
            if not (activity := records[job].activity).provisional:
                return activity.name
            return adl.name_in(await self._jobs.diagnose(job, "description") or b"")

        self._names = dict(zip(ids, await all_of(name_of, ids), strict=True))
        named: dict[str | None, list[str]] = {}
        for job, name in self._names.items():
            named.setdefault(name, []).append(job)
        return {tag: named.get(adl.job_name(tag), []) for tag in tags}


class Proofs:
    """An empty file for each copy that was seen never to have started. Without it the job is held."""

    def __init__(self, folder: Path, endpoint: str) -> None:
        self._folder = folder / "arc-never-started"
        self._endpoint = endpoint

    def __contains__(self, job: str) -> bool:
        return self._path(job).exists()

    def add(self, ids: Iterable[str]) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for proof in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if proof.stat().st_mtime < time.time() - KEEP_PROOF_SECONDS:
                    proof.unlink()
        for job in ids:
            self._path(job).touch(mode=0o600)

    def _path(self, job: str) -> Path:
        return self._folder / sha256(f"{self._endpoint} {job}".encode()).hexdigest()[:32]


async def drop_half_staged(jobs: Jobs, proofs: Proofs, ids: list[str]) -> dict[str, Failure]:
    """Remove those of the copies that lack an input, and add them to `proofs`. Returns the unsettled ones.

    The proof is ARC's own note of the state that a copy failed in, read after the kill. So an upload that
    arrives late can at worst get a job held, never run twice.
    """
    lacking = dict(zip(ids, await each_of(lambda job: _lacks_input(jobs, job), ids), strict=True))
    unsettled = {job: result for job, result in lacking.items() if isinstance(result, Failure)}
    dying = [job for job, result in lacking.items() if result is True]
    await jobs.act("kill", dying)
    proven: list[str] = []
    for wait in KILL_WAITS:
        if dying:
            await asyncio.sleep(wait)
        notes = await all_of(lambda job: jobs.diagnose(job, "local"), dying)
        stopped = {job for job, note in zip(dying, notes, strict=True) if _FAILED_EARLY.search(note or b"")}
        proven += stopped
        dying = [job for job in dying if job not in stopped]
    if proven:
        try:
            proofs.add(proven)
        except OSError as error:  # the copies stay, and are their own proof next time
            failure = Failure(Severity.BUSY, Cause.INTERNAL, f"Cannot note a half-staged copy: {error}")
            unsettled |= dict.fromkeys(proven, failure)
    return unsettled | dict.fromkeys(dying, _STILL_DYING)


async def _lacks_input(jobs: Jobs, job: str) -> bool:
    """ARC strikes each upload off `input` once it has noticed it, and lists it in `input_status` at once."""
    awaited = _UPLOAD_LINE.findall(await jobs.diagnose(job, "input") or b"")
    if not awaited or (arrived := await jobs.diagnose(job, "input_status")) is None:
        return False
    return not {re.sub(rb"\\(.)", rb"\1", name) for name in awaited} <= set(arrived.split(b"\n"))
