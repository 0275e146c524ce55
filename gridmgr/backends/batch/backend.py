"""The back end for `grid_resource = batch ...`."""

import re
import shlex
import time
from collections.abc import Iterator, Sequence

from gridmgr.backends.batch import address, description, inquiry, layout, status
from gridmgr.backends.batch.address import CopyId, copy_id
from gridmgr.backends.batch.blahp import Blahp
from gridmgr.backends.batch.exits import Exits
from gridmgr.backends.batch.files import Files, LocalFiles, SshFiles
from gridmgr.backends.batch.host import Host, LocalHost, SshHost
from gridmgr.backends.batch.journal import Journal
from gridmgr.backends.batch.search import Search
from gridmgr.backends.batch.slurm import Slurm
from gridmgr.backends.batch.submission import Submission
from gridmgr.backends.certificates import proxy_expiry
from gridmgr.backends.contract import Access, Job
from gridmgr.backends.results import missing_once_cancelled, only_news
from gridmgr.model.ads import Ad
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.inquiry import Check, Testimony
from gridmgr.model.remote import Accepted, Changes, Done, Handle, Missing, RemoteStatus, Resource, Target

_STOPPING = Failure(Severity.BUSY, Cause.REFUSED, "the batch system is still stopping the job")
_UNKNOWN_JOB = re.compile(r"No matching job found|Job has already finished")  # bkill's words
_LOOKS_AFTER_CANCEL = (0.1, 0.4, 1.0)  # seconds before each


class BatchBackend:
    def __init__(self, resource: Resource, access: Access) -> None:
        lrms, login = address.parse(resource)
        self._login = login
        folder = access.folder / "batch"
        folder.mkdir(mode=0o700, exist_ok=True)
        self._host: Host = SshHost(folder, login) if login else LocalHost(folder, lrms)
        self._files: Files = SshFiles(self._host) if login else LocalFiles()
        self._blahp = Blahp(self._host, lrms)
        self._journal = Journal(folder / "submits", login.name if login else "this host")
        self._slurm = Slurm(self._host) if lrms == "slurm" else None
        self._named = lrms == "slurm" and self._host.is_plain
        self._observer = status.Observer(
            self._blahp, self._slurm, self._journal, Exits(self._host, self._journal)
        )
        self._search = Search(self._host, self._slurm, self._journal)

    @staticmethod
    def describe(ad: Ad) -> Target:
        return address.describe(ad)

    def preview(self, job: Job) -> str:
        intent = address.describe(job.ad).intent_id
        job = job._replace(handle=Handle(job.handle.job, job.handle.tag, intent))
        planned = self._files.plan(job, preview=True)
        return description.describe(job.ad, copy_id(job.handle), planned, "bl_NAME" if self._named else "")

    def ping(self) -> None:
        self._journal.begin()
        self._blahp.ping()

    def submit(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        return Submission(self._blahp, self._files, self._journal, named=self._named).run(jobs)

    def stage_in(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        """The files went with the submit."""
        return [Done(_delegated(job.ad), status.just_submitted(copy_id(job.handle))) for job in jobs]

    def recover(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        self._blahp.connect()
        found = self._search.find(handles)
        unsent = [
            h for h, f in zip(handles, found, strict=True) if isinstance(f, Missing) and f.never_started
        ]
        # Their files may have arrived. A note stays where it is the only proof.
        self.clean([handle for handle in unsent if self._journal.covers(handle)])
        self._delete_files([copy_id(handle) for handle in unsent if not self._journal.covers(handle)])
        seen = iter(self._observer.statuses([copy for copy in found if isinstance(copy, CopyId)]))
        return [next(seen) if isinstance(copy, CopyId) else copy for copy in found]

    def poll(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure | None]:
        return only_news(handles, self.recover(handles))

    def changes(self, submitters: Sequence[str], cursor: str) -> Changes:
        raise FailedError(Severity.FINAL, Cause.INTERNAL, "batch systems do not report changes")

    def stage_out(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        self._blahp.connect()
        return [failure or Done() for failure in self._files.collect(jobs)]

    def suspend(self, handles: Sequence[Handle]) -> list[RemoteStatus | Missing | Failure]:
        return missing_once_cancelled(handles, self.cancel(handles))

    def resume(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        return [Failure(Severity.FINAL, Cause.INTERNAL, "a held batch job is cancelled")] * len(handles)

    def cancel(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        named = [handle for handle in handles if handle.remote_id]  # with no intent, nothing was sent
        if not named:
            return [Done()] * len(handles)
        self._blahp.connect()
        found = dict(zip(named, self._search.find(named), strict=True))
        copies = [copy for copy in found.values() if isinstance(copy, CopyId)]
        moved = [copy for copy in copies if self._journal.elsewhere(copy.sandbox)]
        views = zip(moved, self._observer.statuses(moved), strict=True)
        troubles = {copy.sandbox: seen for copy, seen in views if isinstance(seen, Failure)}
        troubles |= self._stop([copy for copy in copies if copy.sandbox not in troubles])
        results = {
            handle: copy if isinstance(copy, Failure) else troubles.get(copy_id(handle).sandbox)
            for handle, copy in found.items()
        }
        stopped = [handle for handle, trouble in results.items() if not trouble]
        cleaned = dict(zip(stopped, self.clean(stopped), strict=True))
        return [results.get(handle) or cleaned.get(handle, Done()) for handle in handles]

    def clean(self, handles: Sequence[Handle]) -> list[Done | Failure]:
        copies = [copy_id(handle) for handle in handles]
        failures = self._delete_files(copies)
        for copy in copies:
            if copy not in failures:
                self._journal.forget(copy.sandbox)
        return [failures.get(copy, Done()) for copy in copies]

    def refresh_proxy(self, jobs: Sequence[Job]) -> list[Done | Failure]:
        self._blahp.connect()
        results: list[Done | Failure] = [Done(_delegated(job.ad)) for job in jobs]
        commands = []
        for place, path in enumerate(self._files.renew_proxies(jobs)):
            if isinstance(path, Failure):
                results[place] = Failure(Severity.RETRY, Cause.CREDENTIAL, path.reason)
            elif path and path.isprintable():
                commands.append((place, ("BLAH_JOB_REFRESH_PROXY", copy_id(jobs[place].handle).blahp, path)))
        failed = {place: reply for place, reply in self._blahp.pipeline(commands) if reply.code}
        if failed:
            self._blahp.ping()
        for place, reply in failed.items():
            results[place] = Failure(
                Severity.RETRY, Cause.CREDENTIAL, f"Proxy refresh failed: {reply.message}"
            )
        return results

    def renew_lease(self, handles: Sequence[Handle], expires: int) -> list[Done | Failure]:
        return [Failure(Severity.FINAL, Cause.INTERNAL, "batch systems have no leases")] * len(handles)

    def testify(self, handle: Handle) -> Testimony:
        host = self._login.host if self._login else "this host"
        if not copy_id(handle).blahp:  # to search for an intent's copy may change things
            return Testimony(unseen=["The batch system's view: the job's id there is not known yet."])
        self._blahp.connect()
        return inquiry.testify(self._observer.statuses([copy_id(handle)])[0], self._slurm, host)

    def examine(self) -> Iterator[Check]:
        return inquiry.examine(self.ping, over_ssh=self._login is not None)

    def close(self) -> None:
        self._blahp.close()
        self._host.close()

    def _stop(self, copies: list[CopyId]) -> dict[str, Failure]:
        """What kept a copy from ending, by its sandbox."""
        if not copies:
            return {}
        replies = self._blahp.ask_all([("BLAH_JOB_CANCEL", copy.blahp) for copy in copies])
        refused = {
            copy: reply
            for copy, reply in zip(copies, replies, strict=True)
            if reply.code and not _UNKNOWN_JOB.search(reply.message)
        }
        if refused:
            self._blahp.ping()  # a status may come from a cache
        # Some systems refuse to cancel a job that has ended.
        troubles = {
            copy.sandbox: Failure(Severity.RETRY, Cause.REFUSED, refused[copy].message)
            for copy, seen in zip(refused, self._observer.statuses(list(refused)), strict=True)
            if status.is_queued(seen) or isinstance(seen, Failure)
        }
        # A dying wrapper deletes the folder that the job's next copy would run in.
        dying = [copy for copy in copies if copy not in refused]
        for pause in _LOOKS_AFTER_CANCEL:
            time.sleep(pause if dying else 0)
            dying = self._observer.listed_as_active(dying)
        return troubles | {copy.sandbox: _STOPPING for copy in dying}

    def _delete_files(self, copies: list[CopyId]) -> dict[CopyId, Failure]:
        if not copies:
            return {}
        self._blahp.connect()
        beside = [path for copy in copies for path in self._leftovers(copy)]
        script = f"printf '%s\\0' {shlex.join(beside)} | xargs -0 rm -rf --\n" if beside else ""
        outcome = self._host.run(script + _home_removal(copies) + self._files.removal(copies))
        stuck = Failure(Severity.RETRY, Cause.REFUSED, f"Failed to remove the sandbox: {outcome.errors}")
        return dict.fromkeys((copy for copy in copies if copy.sandbox in outcome.lines), stuck)

    def _leftovers(self, copy: CopyId) -> list[str]:
        attempt = self._journal.read(copy.sandbox)
        if not (attempt and attempt.folder):
            return []
        link = layout.proxy_link(attempt.folder, copy)
        run_folder = f"{attempt.folder}/{copy.job_directory}"
        return [link, f"{link}.lmt", layout.exit_record(attempt.folder, copy), run_folder]


def _home_removal(copies: list[CopyId]) -> str:
    """For what a killed wrapper leaves in the home folder, where PBS, LSF and SGE start it."""
    names = [copy.job_directory for copy in copies]
    for job in filter(None, (copy.blahp.rstrip("/").rpartition("/")[2] for copy in copies)):
        names += [f".blah_jobproxy_dir/{job}.proxy{ending}" for ending in ("", ".norenew")]
    return f"cd 2>/dev/null && printf '%s\\0' {shlex.join(names)} | xargs -0 rm -rf --\n"


def _delegated(ad: Ad) -> dict[str, str]:
    try:
        proxy = layout.proxy_file(ad)
        return {"DelegatedProxyExpiration": str(proxy_expiry(proxy))} if proxy else {}
    except (OSError, ValueError, FailedError):
        return {}  # the core watches the file, and says what is wrong with it
