"""Submitting a batch of jobs, each at most once."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gridmgr.backends.batch import description
from gridmgr.backends.batch.address import BLAHP_ID, CopyId, copy_id
from gridmgr.backends.batch.blahp import Blahp, Reply
from gridmgr.backends.batch.files import Files, contained
from gridmgr.backends.batch.journal import Attempt, Journal
from gridmgr.backends.contract import Job
from gridmgr.model.failures import Cause, FailedError, Failure, Severity
from gridmgr.model.remote import Accepted

# blahp passes on only the words of the submit command. Any others mean that the batch system said no.
_MAY_HAVE_ARRIVED = re.compile(
    r"timed out|timeout|killed|zero bytes|connection reset|broken pipe|end of file|no jobId|job id missing"
    r"|(send|receive|shutdown) failure|unexpected message|sending/receiving|premature end"
    r"|communication failure|protocol error",
    re.IGNORECASE,
)
_NOT_REACHED = re.compile(
    r"connect failure|(cannot|failed to|unable to) (connect|contact)|connection refused|LIM is down"
    r"|cannot locate master LIM",
    re.IGNORECASE,
)
_NO_ROOM = re.compile(r"MaxSubmit|maximum number of jobs|pending job threshold|temporarily unable", re.I)
_WORDLESS = "sge"  # blahp drops its qsub's words, so a lost reply looks like a refusal


class _Request(NamedTuple):
    copy: CopyId
    text: str
    attempt: Attempt


class Submission:
    """Lives for one call."""

    def __init__(self, blahp: Blahp, files: Files, journal: Journal, *, named: bool) -> None:
        self._blahp = blahp
        self._files = files
        self._journal = journal
        self._named = named  # whether a search can use a script's name; if not, blahp's own is safer
        self._results: dict[int, Accepted | Failure] = {}
        self._requests: dict[int, _Request] = {}
        self._halt: Failure | None = None  # why the rest are not sent

    def run(self, jobs: Sequence[Job]) -> list[Accepted | Failure]:
        self._journal.begin()
        self._blahp.connect()
        if any(copy_id(job.handle).lrms == _WORDLESS for job in jobs):
            self._blahp.ping()  # or each outage would leave a window of submits in doubt
        self._prepare(jobs)
        try:
            self._send()
        except FailedError as error:
            if not any(isinstance(result, Accepted) for result in self._results.values()):
                raise
            self._halt = error.failure
        unsent = self._halt or Failure(Severity.RETRY, Cause.INTERNAL, "blahp did not answer")
        return [self._results.get(place, unsent) for place in range(len(jobs))]

    def _prepare(self, jobs: Sequence[Job]) -> None:
        for place, job in enumerate(jobs):
            if isinstance(request := contained(self._request, job), Failure):
                self._results[place] = request
            else:
                self._requests[place] = request
                # So that a clean-up knows where to look, should it never be sent.
                self._journal.write(request.copy.sandbox, replace(request.attempt, no_copy=True))
        places = list(self._requests)
        for place, failure in zip(places, self._files.deliver([jobs[p] for p in places]), strict=True):
            if failure:
                self._results[place] = failure
                del self._requests[place]

    def _request(self, job: Job) -> _Request:
        copy, name = copy_id(job.handle), f"bl_{secrets.token_hex(6)}" if self._named else ""
        layout = self._files.plan(job)
        text = description.describe(job.ad, copy, layout, name)
        attempt = Attempt(
            sent_at=0,
            intent_at=job.handle.intent_at,
            name=name,
            folder=layout.folder,
            login=self._journal.login,
            searchable=not description.names_cluster(job.ad),
        )
        return _Request(copy, text, attempt)

    def _send(self) -> None:
        doubts, unexplained = False, []
        for place, reply in self._blahp.pipeline(self._noted(self._blahp.connect())):
            copy, _, attempt = self._requests[place]
            blahp_id = reply.fields[0] if reply.code == 0 and reply.fields else ""
            if BLAHP_ID.fullmatch(blahp_id):
                self._results[place] = Accepted(str(copy._replace(blahp=blahp_id)))
                self._journal.write(copy.sandbox, replace(attempt, blahp_id=blahp_id))
            elif reply.code == 0 or _MAY_HAVE_ARRIVED.search(reply.message):
                reason = reply.message if reply.code else f"blahp gave the unusable job id {blahp_id[:80]!r}"
                self._results[place] = Failure(Severity.RETRY, Cause.REFUSED, reason)
                self._halt = self._halt or Failure(Severity.BUSY, Cause.REFUSED, reason)
                doubts = True
            elif copy.lrms == _WORDLESS:
                unexplained.append(self._requests[place])
                self._results[place] = self._refusal(reply)
                self._halt = self._halt or Failure(Severity.BUSY, Cause.REFUSED, reply.message)
            else:
                self._journal.write(copy.sandbox, replace(attempt, no_copy=True))
                self._results[place] = self._refusal(reply)
        if doubts:
            self._blahp.close()  # a search waits until the blahpd that had the request is gone
        if not all(isinstance(self._results.get(place), Accepted) for place in self._requests):
            self._check_for_outage()
        for copy, _, attempt in unexplained:
            self._journal.write(copy.sandbox, replace(attempt, no_copy=True))

    def _noted(self, session: str) -> Iterator[tuple[int, tuple[str, str]]]:
        for place, request in self._requests.items():
            if self._halt:
                return
            attempt = replace(request.attempt, sent_at=time.time(), session=session)
            self._requests[place] = request._replace(attempt=attempt)
            self._journal.write(request.copy.sandbox, attempt, durable=True)
            yield place, ("BLAH_JOB_SUBMIT", request.text)

    def _refusal(self, reply: Reply) -> Failure:
        if _NOT_REACHED.search(reply.message):
            self._halt = Failure(Severity.BUSY, Cause.UNREACHABLE, reply.message)
            return self._halt
        severity = Severity.BUSY if _NO_ROOM.search(reply.message) else Severity.FINAL
        return Failure(severity, Cause.REFUSED, reply.message)

    def _check_for_outage(self) -> None:
        """A refusal holds a job only if the batch system is up."""
        try:
            self._blahp.ping()
        except FailedError:
            for place in self._requests:
                if isinstance(self._results.get(place), Failure):
                    del self._results[place]
            raise
