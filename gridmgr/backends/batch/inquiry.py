"""What a batch system says about one job, and the way to it step by step."""

from collections.abc import Callable, Iterator

from gridmgr.backends.batch import slurm
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.slurm import Slurm
from gridmgr.backends.examination import Step, by_error
from gridmgr.backends.results import Seen
from gridmgr.model.failures import Failure
from gridmgr.model.inquiry import Barrier, Check, Obstacle, Removal, Testimony
from gridmgr.model.remote import Missing, Phase

_FIELDS = ("State", "Partition", "NumCPUs", "MinMemory", "RestartCnt", "EndTime", "Reason")
_BUSY = ("Resources", "Priority")
_NEVER = ("PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "BadConstraints")
_LOGIN = (
    Step(
        "name", "Could not resolve hostname", "the login node's name resolves", "Check its spelling, and DNS."
    ),
    Step(
        "connection",
        "connect to host|kex_exchange|banner exchange",
        "sshd answers",
        "Check the port, that sshd runs, and the firewalls on the way.",
    ),
    Step(
        "trust",
        "Host key verification failed",
        "the host's key is known",
        "As the job's owner, log in once with ssh and check the key, so that it is in ~/.ssh/known_hosts.",
    ),
    Step(
        "authentication",
        r"Permission denied \(",
        "the login is accepted",
        "Put the owner's public key in the remote account's ~/.ssh/authorized_keys.",
    ),
)
_SYSTEM = (
    Step(
        "blahp",
        "Failed to start GAHP",
        "blahpd starts",
        "Install blahp: BATCH_GAHP names it here, and `condor_remote_cluster --add` puts it on a login node.",
    ),
    Step(
        "batch system",
        "does not answer",
        "it answers",
        "Check its name in the resource, that it runs, and the path of its commands in blah.config.",
    ),
)


def examine(ping: Callable[[], None], *, over_ssh: bool) -> Iterator[Check]:
    return by_error(ping, (*_LOGIN, *_SYSTEM) if over_ssh else _SYSTEM)


def testify(seen: Seen, direct: Slurm | None, host: str) -> Testimony:
    if isinstance(seen, Failure):
        raise seen.as_error()
    batch_id = CopyId(*seen.remote_id.split()[1:]).blahp
    job = slurm.number(batch_id)
    records = f"`sacct --duplicates -j {job}`, and slurmctld.log" if job else f"the records of {batch_id}"
    testimony = Testimony(logs=f"On {host} or its batch server: {records}.")
    if isinstance(seen, Missing):
        testimony.seen.append("The batch system no longer knows the job.")
        return testimony
    testimony.word = seen.word
    testimony.host = seen.notes.get("host", "") if seen.phase is Phase.RUNNING else ""
    if job and direct and (fields := direct.details(job, _FIELDS)):
        _add_slurm(testimony, job, fields)
    else:
        testimony.seen.append(f"The batch system says {seen.word}.")
    return testimony


def _add_slurm(testimony: Testimony, job: str, fields: dict[str, str]) -> None:
    state, reason, partition = fields["State"], fields["Reason"], fields["Partition"]
    asked = f"cores: {fields['NumCPUs']}, memory: {fields['MinMemory']}"
    testimony.seen.append(f"Slurm says that job {job} is {state} in partition {partition} ({asked}).")
    if fields["RestartCnt"] not in ("", "0"):
        testimony.seen.append(f"Slurm's count of its restarts is {fields['RestartCnt']}.")
    if state == "CANCELLED":
        at = int(fields["EndTime"]) if fields["EndTime"].isdecimal() else 0
        testimony.removal = Removal(at, "Slurm says CANCELLED")
        testimony.unseen.append("Who cancelled it, which Slurm's queue does not keep.")
    if state == "PENDING" and reason != "None":
        barrier = (
            Barrier.BUSY if reason in _BUSY else Barrier.NO_MATCH if reason in _NEVER else Barrier.QUEUED
        )
        summary = f"it is pending in Slurm's partition {partition}, for the reason {reason}"
        testimony.obstacle = Obstacle(barrier, summary, "`man squeue` explains it, under JOB REASON CODES.")
