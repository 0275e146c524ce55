"""What an ARC CE says about one job, and the way to it step by step."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

from gridmgr.backends.arc import status
from gridmgr.backends.arc.address import arc_id
from gridmgr.backends.arc.connection import CUT
from gridmgr.backends.arc.rest import Jobs, listed
from gridmgr.backends.examination import Step, by_error, reach
from gridmgr.model.failures import Failure
from gridmgr.model.inquiry import Barrier, Check, Obstacle, Removal, Testimony
from gridmgr.model.remote import Handle, Missing, Phase

_STEPS = (
    Step(
        "credential",
        "has no credentials|Cannot use the",
        "there is one to present",
        "An ARC CE needs a proxy or a token: give --proxy or --token.",
    ),
    Step(
        "trust",
        "CERTIFICATE_VERIFY_FAILED",
        "the CE's certificate is trusted, and has its name",
        "Put the CE's CA in /etc/grid-security/certificates, and use the name in its certificate.",
    ),
    Step(
        "interface",
        "HTTP 404|not understood|redirects are not followed",
        "ARC's REST interface is at this address",
        "Check the port and the path, which is usually /arex, and that arc.conf has [arex/ws/jobs].",
    ),
    Step(
        "authentication",
        f"_ALERT_|HTTP 401|{CUT}",  # ARC 6 hangs up so fast that its TLS alert may be lost
        "the CE takes the credential",
        "Check that the credential is current, and that the CE trusts its CA or issuer.",
    ),
    Step(
        "authorisation",
        "The CE refused",
        "the CE lets it manage jobs",
        "Ask the CE's administrator to put this subject in an authgroup that is allowed and mapped.",
    ),
)


def examine(base_url: str, ping: Callable[[], None]) -> Iterator[Check]:
    address = urlsplit(base_url)
    if (yield from reach(address.hostname or "", address.port or 443)):
        yield from by_error(ping, _STEPS)


async def testify(jobs: Jobs, handle: Handle, base_url: str) -> Testimony:
    job = arc_id(handle)
    logs = f"On {urlsplit(base_url).hostname}: `arcctl job log {job}`, and the batch system's own records."
    (seen,) = await status.statuses(jobs, [handle])
    if isinstance(seen, Failure):
        raise seen.as_error()
    if isinstance(seen, Missing):
        return Testimony(seen=["The CE no longer knows the job."], logs=logs)
    activity = (await jobs.act("info", [job]))[job].activity
    testimony = Testimony(word=seen.word, seen=[f"ARC says {seen.word}."], logs=logs)
    testimony.seen += [f"ARC's error: {error[:1000]}" for error in listed(activity.error)[:5]]
    if seen.phase is Phase.RUNNING:
        testimony.host = next(iter(listed(activity.execution_node)), "")[:255]
    if seen.word == "KILLED":
        testimony.removal = Removal(_seconds(activity.end_time), seen.reason)
        testimony.unseen.append("Who cancelled it: ARC does not tell.")
    if seen.word in ("QUEUING", "HELD"):
        queue = f"queue {activity.queue[:100]}" if activity.queue else "the batch system"
        testimony.obstacle = Obstacle(
            Barrier.QUEUED, f"ARC has passed it to {queue}, where it is {seen.word}"
        )
        testimony.unseen.append(f"Why the batch system has not started it: ARC does not tell. {logs}")
    return testimony


def _seconds(text: str) -> int:
    with suppress(ValueError, OverflowError):
        return int(datetime.fromisoformat(text).timestamp())
    return 0
