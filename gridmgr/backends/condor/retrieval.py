"""Fetches a batch of completed jobs' output, each job's into a scratch folder of its own."""

import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import htcondor2
import structlog

from gridmgr.backends import sandbox
from gridmgr.backends.condor import address, confinement
from gridmgr.backends.condor.connection import Connection, RefusedError, words
from gridmgr.backends.condor.copies import Copies, Copy
from gridmgr.backends.condor.outputs import Outputs
from gridmgr.backends.condor.translate import Translator
from gridmgr.backends.contract import Job
from gridmgr.backends.manifest import output_error
from gridmgr.model.ads import UNDEFINED, Ad, JobStatus, quote
from gridmgr.model.constraints import among
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Done

log = structlog.get_logger()

# The bindings go by these, in the CE's ad. The folder is relative, so to no other client does it exist.
_IWD, _REMAPS = "SUBMIT_Iwd", "SUBMIT_TransferOutputRemaps"
_SCRATCH_NAME = 'strcat(ClusterId, ".", ProcId)'


class _Fetch(NamedTuple):
    job: Job
    ad: Ad
    copy: Copy
    scratch: Path


class Retrieval:
    def __init__(self, connection: Connection, copies: Copies, folder: Path) -> None:
        self._connection = connection
        self._copies = copies
        self._folder = folder

    def stage_out(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        translator = Translator(int(time.time()))
        failures: dict[str, Failure] = {}
        with ExitStack() as cleanup:
            fetches = []
            for job, found in zip(
                jobs, self._copies.of([job.handle for job in jobs], [_REMAPS]), strict=True
            ):
                try:
                    if not found or found[0].status != JobStatus.COMPLETED:
                        raise FailedError(Severity.RETRY, Cause.OUTPUT, self._not_sent())
                    ad = translator.translate(job)
                    fetches.append(_Fetch(job, ad, found[0], self._scratch(job, ad, cleanup)))
                except FailedError as error:
                    failures[job.handle.tag] = error.failure
            failures |= self._download(fetches) if fetches else {}
            failures |= self._vanished([fetch for fetch in fetches if fetch.job.handle.tag not in failures])
            for fetch in fetches:
                tag = fetch.job.handle.tag
                if failure := failures.get(tag) or _place(fetch):
                    failures[tag] = failure
                    self._restore(fetch)
        return [failures.get(job.handle.tag) or Done() for job in jobs]

    def _scratch(self, job: Job, ad: Ad, cleanup: ExitStack) -> Path:
        """In the job's folder if possible: there it is on the owner's quota, and needs no copying."""
        name = f".gridmgr-output-{job.handle.job}"
        for scratch in (sandbox.iwd(ad) / name, self._folder / name):
            if os.path.lexists(scratch):
                _delete(scratch)
            with suppress(OSError):
                scratch.mkdir(0o700)
                cleanup.callback(_delete, scratch)
                return scratch
        raise output_error(f"cannot write to {sandbox.iwd(ad)} or to {self._folder}", Severity.RETRY)

    def _download(self, fetches: Sequence[_Fetch]) -> dict[str, Failure]:
        if (error := self._try(fetches)) is None:
            return {}
        self._connection.check()
        if half := len(fetches) // 2:
            return self._download(fetches[:half]) | self._download(fetches[half:])
        reason = f"Error receiving files from schedd {self._connection.name}: {words(error)}"
        return {fetches[0].job.handle.tag: Failure(Severity.RETRY, Cause.OUTPUT, reason)}

    def _try(self, fetches: Sequence[_Fetch]) -> str | None:
        ids = [fetch.copy.id for fetch in fetches]
        try:
            # This also leaves a security session for the child, which could not authenticate.
            self._copies.edit(ids, _IWD, _SCRATCH_NAME)
            self._copies.edit([fetch.copy.id for fetch in fetches if fetch.copy.text(_REMAPS)], _REMAPS, '""')
        except RefusedError as error:
            return str(error)
        schedd = self._connection.schedd

        def download() -> None:
            htcondor2.param["ENABLE_URL_TRANSFERS"] = "false"  # or the CE could have plugins run
            schedd.retrieve(among(ids))

        folders = {address.dotted(fetch.copy.id): fetch.scratch for fetch in fetches}
        with tempfile.TemporaryDirectory(prefix="output-", dir=self._folder) as root:
            return confinement.run(download, Path(root), folders)

    def _vanished(self, fetches: Sequence[_Fetch]) -> dict[str, Failure]:
        """A transfer says nothing of a job that has just left the queue."""
        empty = [fetch.job.handle for fetch in fetches if not os.listdir(fetch.scratch)]
        gone = [handle.tag for handle, found in zip(empty, self._copies.of(empty), strict=True) if not found]
        return dict.fromkeys(gone, Failure(Severity.RETRY, Cause.OUTPUT, self._not_sent()))

    def _restore(self, fetch: _Fetch) -> None:
        """Lets another client, such as the stock gridmanager, fetch the output that we could not place."""
        values = {
            _IWD: quote(str(sandbox.iwd(fetch.ad))),
            _REMAPS: fetch.ad.raw("TransferOutputRemaps") or UNDEFINED,
            "StageOutFinish": "0",
        }
        with suppress(FailedError):
            for name, raw in values.items():
                self._copies.edit([fetch.copy.id], name, raw)

    def _not_sent(self) -> str:
        return f"Schedd {self._connection.name} didn't send expected files: it has no such completed job"


def _place(fetch: _Fetch) -> Failure | None:
    try:
        if unwanted := Outputs(fetch.ad).place(fetch.scratch):
            names = ascii(unwanted[:10])[:1000]
            log.warning("dropped output that the job does not list", job=fetch.job.handle.job, names=names)
    except FailedError as error:
        return error.failure
    return None


def _delete(scratch: Path) -> None:
    with suppress(OSError):
        scratch.rmdir()
        return
    if not scratch.is_symlink():
        for parent, folders, _ in os.walk(scratch):  # the CE chose their modes
            for folder in folders:
                with suppress(OSError):
                    os.chmod(os.path.join(parent, folder), 0o700)
    shutil.rmtree(scratch, ignore_errors=True)
