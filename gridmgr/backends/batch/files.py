"""How a job's files reach blahpd and come back: all that differs between this machine and ssh."""

import os
import posixpath
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

from gridmgr.backends.batch import download, layout, upload
from gridmgr.backends.batch.address import CopyId, copy_id
from gridmgr.backends.batch.description import with_remote_files, with_unsent_remote_files
from gridmgr.backends.batch.host import Host
from gridmgr.backends.batch.layout import Layout
from gridmgr.backends.batch.sandboxes import Sandboxes
from gridmgr.backends.contract import Job
from gridmgr.backends.manifest import Input, input_error
from gridmgr.model.failures import FailedError, Failure, Severity

A = TypeVar("A")
R = TypeVar("R")


class Files(Protocol):
    def plan(self, job: Job, *, preview: bool = False) -> Layout:
        """Check the job's files. A preview contacts nobody."""

    def deliver(self, jobs: Sequence[Job]) -> list[Failure | None]: ...

    def collect(self, jobs: Sequence[Job]) -> list[Failure | None]: ...

    def renew_proxies(self, jobs: Sequence[Job]) -> list[str | Failure]:
        """Each job's proxy as blahpd knows it, once that is the renewed one."""

    def removal(self, copies: Sequence[CopyId]) -> str:
        """A script that deletes the copies' sandboxes, and prints the name of any that resists."""


def contained(action: Callable[[A], R], subject: A) -> R | Failure:
    """A failure short of an outage is only that job's result."""
    try:
        return action(subject)
    except FailedError as error:
        if error.failure.severity is Severity.OUTAGE:
            raise
        return error.failure


def in_bulk(
    prepare: Callable[[Job], A], move: Callable[[list[A]], list[Failure | None]], jobs: Sequence[Job]
) -> list[Failure | None]:
    prepared = [contained(prepare, job) for job in jobs]
    moved = iter(move([item for item in prepared if not isinstance(item, Failure)]))
    return [item if isinstance(item, Failure) else next(moved) for item in prepared]


class LocalFiles:
    def plan(self, job: Job, *, preview: bool = False) -> Layout:
        found = layout.in_place(with_remote_files(job.ad))
        return found._replace(proxy=self._link(job) or found.proxy)

    def deliver(self, jobs: Sequence[Job]) -> list[Failure | None]:
        return [contained(self._make_link, job) for job in jobs]

    def collect(self, jobs: Sequence[Job]) -> list[Failure | None]:
        return [None] * len(jobs)

    def renew_proxies(self, jobs: Sequence[Job]) -> list[str | Failure]:
        def path(job: Job) -> str:
            link = self._link(job)  # a job that the stock manager submitted has none
            return link if os.path.islink(link) else str(layout.proxy_file(with_remote_files(job.ad)) or "")

        return [contained(path, job) for job in jobs]

    def removal(self, copies: Sequence[CopyId]) -> str:
        return ""

    def _link(self, job: Job) -> str:
        copy = copy_id(job.handle)
        if copy.lrms == "condor" or not layout.proxy_file(with_remote_files(job.ad)):  # it has no wrapper
            return ""
        return layout.proxy_link(layout.local_folder(job.ad), copy)

    def _make_link(self, job: Job) -> None:
        if link := self._link(job):
            try:
                with suppress(FileNotFoundError):
                    os.unlink(link)
                Path(link).symlink_to(str(layout.proxy_file(with_remote_files(job.ad))))
            except OSError as error:
                raise input_error(error) from error


class SshFiles:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._sandboxes = Sandboxes(host)

    def plan(self, job: Job, *, preview: bool = False) -> Layout:
        folder = layout.chosen_folder(job.ad) or "/SANDBOX" if preview else self._folder(job)
        return layout.in_sandbox(with_unsent_remote_files(job.ad), folder, layout.sent(job.ad))

    def deliver(self, jobs: Sequence[Job]) -> list[Failure | None]:
        def delivery(job: Job) -> upload.Delivery:
            return upload.Delivery(*self._place(job), *layout.sent(job.ad))

        return in_bulk(delivery, lambda batch: upload.send(self._host, batch), jobs)

    def collect(self, jobs: Sequence[Job]) -> list[Failure | None]:
        def collection(job: Job) -> download.Collection:
            return download.Collection(*self._place(job), layout.fetched(job.ad))

        return in_bulk(collection, lambda batch: download.fetch(self._host, batch), jobs)

    def renew_proxies(self, jobs: Sequence[Job]) -> list[str | Failure]:
        def delivery(job: Job) -> upload.Delivery:
            proxy = layout.proxy_file(job.ad)
            return upload.Delivery(*self._place(job), [Input(proxy.name, proxy)] if proxy else [], [])

        def path(job: Job) -> str:
            proxy = layout.proxy_file(job.ad)
            return f"{self._folder(job)}/{proxy.name}" if proxy else ""

        failures = in_bulk(delivery, lambda batch: upload.replace(self._host, batch), jobs)
        return [failure or path(job) for job, failure in zip(jobs, failures, strict=True)]

    def removal(self, copies: Sequence[CopyId]) -> str:
        return self._sandboxes.removal(copies)

    def _place(self, job: Job) -> tuple[str, str]:
        return self._sandboxes.place(job.ad, copy_id(job.handle))

    def _folder(self, job: Job) -> str:
        return posixpath.normpath(posixpath.join(*self._place(job)))
