"""The ad that a job's copy has at the CE: the stock gridmanager's rule."""

import os
from functools import lru_cache

from gridmgr.backends import evaluate, sandbox
from gridmgr.backends.contract import Job
from gridmgr.model.ads import UNDEFINED, Ad, quote
from gridmgr.model.failures import bad_job

STDOUT, STDERR = "_condor_stdout", "_condor_stderr"

_DEFAULT_LEASE = "2400"
_UNIVERSES_WITH_SHADOWS = ("5", "10", "11", "13")
# The way in which a copy is found, and is kept from starting, is not the job's to change.
_RESERVED = frozenset(
    "clusterid procid owner user jobstatus holdreasoncode stageinstart stageinfinish "  # noqa: SIM905
    "submitterid submitterglobaljobid".split()
)
_LOCAL = _RESERVED | frozenset(
    """
    OsUser GridResource GridJobId GridJobStatus LastRemoteStatusUpdate Managed FileSystemDomain
    UserLog UserLogUseXML DAGManNodesLog NotifyUser OnExitHold OnExitRemove PeriodicHold PeriodicRelease
    PeriodicVacate AllowedJobDuration AllowedExecuteDuration ServerTime GlobalJobId CondorPlatform
    CondorVersion HoldReason HoldReasonSubCode LastHoldReason LastHoldReasonCode LastHoldReasonSubCode
    ReleaseReason LastReleaseReason JobStatusOnRelease LastJobLeaseRenewal JobLeaseDuration TimerRemove
    JobLeaseExpiration AutoClusterId AutoClusterAttrs TotalSubmitProcs JobSetId QDate EnteredCurrentStatus
    LastJobStatus StageOutStart StageOutFinish SpooledOutputFiles JobFinishedHookDone
    x509UserProxySubject x509UserProxyExpiration x509UserProxyEmail x509UserProxyVOName
    x509UserProxyFirstFQAN x509UserProxyFQAN
    """.lower().split()
)
_FACTORY = "jobmaterialize"  # in a cluster's ad, these would have the CE make jobs of its own
_LOCAL_PREFIXES = ("gridmgr", "submit_", "remote_", "authtoken", _FACTORY)
_FRESH = Ad.of(
    {
        "JobUniverse": "5",
        "JobNotification": "0",
        "ExitBySignal": "false",
        "LeaveJobInQueue": "JobStatus == 4",
        "PeriodicRemove": "(StageInFinish > 0) =!= true && time() > QDate + 28800",
        **dict.fromkeys(("RemoteWallClockTime", "RemoteUserCpu", "RemoteSysCpu"), "0.0"),
        **dict.fromkeys(
            """
        CurrentHosts ExitStatus NumCkpts NumRestarts NumSystemHolds CommittedTime CommittedSlotTime
        CumulativeSlotTime TotalSuspensions LastSuspensionTime CumulativeSuspensionTime
        CommittedSuspensionTime
        """.split(),  # noqa: SIM905
            "0",
        ),
    }
)

_Attributes = dict[str, str]  # expression text, by name in lower case


class Translator:
    """Lives for one call, in which it does the work that jobs have in common only once."""

    def __init__(self, now: int) -> None:
        self._now = now
        self._spelling = dict(_FRESH.spelling)
        self._clusters: dict[Ad | None, tuple[_Attributes, _Attributes]] = {}
        self._programs: dict[tuple[str | None, str, str], str] = {}

    def translate(self, job: Job) -> Ad:
        local, copy = job.ad, Ad(spelling=self._spelling)
        if local.parent not in self._clusters:
            self._clusters[local.parent] = self._divide(local.parent or Ad(), _FRESH.own, {})
        copy.own, overrides = self._divide(local, *self._clusters[local.parent])
        copy.set("Cmd", self._program(local))
        _rename_streams(local, copy)
        if expires := self.lease(local):
            copy.set("TimerRemove", str(expires))
            copy.set("LeaveJobInQueue", "JobStatus == 4 && (time() < TimerRemove)")
        if overrides:
            self._override(copy, overrides)
        if "jobleaseduration" not in copy.own and copy.own["jobuniverse"] in _UNIVERSES_WITH_SHADOWS:
            copy.set("JobLeaseDuration", _DEFAULT_LEASE)
        if "x509userproxy" in copy.own and not evaluate.text(copy, "x509userproxy").strip():
            del copy.own["x509userproxy"]
        copy.set("SubmitterId", quote(job.handle.tag.partition("#")[0]))
        copy.set("SubmitterGlobalJobId", quote(job.handle.tag))
        return copy

    def lease(self, local: Ad) -> int:
        """When the CE may remove the copy unless it hears from us; 0 for never."""
        duration = evaluate.value(local, "JobLeaseDuration")
        return self._now + int(duration) if isinstance(duration, int | float) and 0 < duration < 1e10 else 0

    def _divide(self, ad: Ad, sent: _Attributes, overrides: _Attributes) -> tuple[_Attributes, _Attributes]:
        """Adds the ad's own attributes to those that are sent as they are, and those that `remote_` sets."""
        sent, overrides = sent.copy(), overrides.copy()
        for key, raw in ad.own.items():
            if _is_sent(key):
                sent[key] = raw
                self._spelling[key] = ad.spelling[key]
            elif key.startswith("remote_"):
                overrides[ad.spelling[key][len("remote_") :]] = raw
        return sent, overrides

    def _program(self, local: Ad) -> str:
        key = local.raw("ClusterId"), evaluate.text(local, "Iwd"), evaluate.text(local, "Cmd")
        if key not in self._programs:
            self._programs[key] = quote(str(sandbox.executable(local)))
        return self._programs[key]

    def _override(self, copy: Ad, overrides: _Attributes) -> None:
        keys = {name.lower() for name in overrides}
        for alternatives in sandbox.ALTERNATIVES:
            if not keys.isdisjoint(alternatives):
                for key in alternatives:
                    copy.own.pop(key, None)
        for name, raw in overrides.items():
            if name.lower() not in _RESERVED and not name.lower().startswith(_FACTORY):
                copy.set(name, raw)
            elif raw.lower() != UNDEFINED:
                raise bad_job(f"remote_{name} cannot be set: {name} is set for the job at the CE")


@lru_cache(maxsize=4096)
def _is_sent(key: str) -> bool:
    return key not in _LOCAL and key not in _FRESH.own and not key.startswith(_LOCAL_PREFIXES)


def _rename_streams(local: Ad, copy: Ad) -> None:
    """A stream with a folder in its path has a plain name at the CE, and a remap for the way back."""
    names: dict[str, str] = {}
    for attribute, name in (("Out", STDOUT), ("Err", STDERR)):
        if os.sep in (path := sandbox.stream(local, attribute)):
            copy.set(attribute, quote(names.setdefault(path, name)))  # one file for both stays one file
    if names:
        rules = [name + "=" + path.replace(";", r"\;") for path, name in names.items()]
        remaps = filter(None, [evaluate.text(local, "TransferOutputRemaps"), *rules])
        copy.set("TransferOutputRemaps", quote(";".join(remaps)))
