"""GridResource and GridJobId, in the stock manager's forms."""

import re
from typing import NamedTuple

import htcondor2

from gridmgr.backends import evaluate
from gridmgr.backends.registry import BATCH_PREFIXES
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job
from gridmgr.model.remote import Handle, Resource, Target

# A call ends when its slowest submit does, and a removal waits for its call.
BATCH_SIZE = 50
# Except with Slurm, each job's status takes a script. This is the stock manager's pace for those.
POLL_SECONDS_PER_JOB = 0.2
# These reach a shell, here or in blahp's scripts.
BLAHP_ID = re.compile(r"[a-z][a-z0-9_]{0,30}/[\w./@:\[\]-]{1,200}")  # Flux's begin with ƒ
_LRMS = re.compile(r"[a-z][a-z0-9_]{0,30}")
_SANDBOX = re.compile(r"[A-Za-z0-9_.\[\]=+-]{1,230}")
_PROGRAM = re.compile(r"[A-Za-z0-9_./~${}@:=+-]+")
_LOGIN = re.compile(r"(?:(\w[\w.@-]*)@)?([A-Za-z0-9][A-Za-z0-9._-]*)(?::([0-9]{0,5}))?", re.ASCII)

_WITH_VALUE = {f"--rgahp-{name}": name for name in ("user", "key", "glite", "script")} | {
    "--rgahp-pass": "passphrase"
}
_SWITCHES = {
    "--rgahp-nokey": "key",
    "--rgahp-nopass": "passphrase",
    "--rgahp-nobatchmode": "batch_mode",
    "--rgahp-nologin": "login_shell",
}


class Login(NamedTuple):
    """The arguments of remote_gahp. An empty value switches a thing off."""

    host: str = ""
    user: str = ""
    port: str = ""
    key: str = "~/.ssh/bosco_key.rsa"
    passphrase: str = "~/.bosco/.pass"  # the file that holds it
    glite: str = "~/bosco/glite"
    script: str = ""
    batch_mode: str = "yes"
    login_shell: str = "yes"

    @property
    def name(self) -> str:
        return f"{self.user}@{self.host.lower()}:{self.port}".strip("@:")


class CopyId(NamedTuple):
    lrms: str
    sandbox: str
    blahp: str = ""  # empty in an intent

    def __str__(self) -> str:
        return f"batch {self.lrms} {self.sandbox} {self.blahp}".rstrip()

    @property
    def job_directory(self) -> str:
        """Where blahp's wrapper runs the payload, under the job's folder."""
        return f"home_bl_{self.sandbox}"


def copy_id(handle: Handle) -> CopyId:
    return CopyId(*(handle.remote_id or "").split()[1:])


def describe(ad: Ad) -> Target:
    lrms, arguments = _split(evaluate.text(ad, "GridResource"))
    _login(arguments)
    job = _plain(ad.string("GlobalJobId") or "")
    saved = _saved_id(evaluate.text(ad, "GridJobId"), job)
    lrms = saved.lrms if saved else lrms
    pace = 0 if lrms == "slurm" else POLL_SECONDS_PER_JOB
    resource = Resource("batch", " ".join(["batch", lrms, *arguments]), BATCH_SIZE, poll_seconds_per_job=pace)
    pool = re.split(r"[?, \t]", htcondor2.param.get("COLLECTOR_HOST") or "NoPool")[0]
    intent = CopyId(lrms, f"{_plain(pool)}_{job}"[-230:])
    return Target(resource, str(saved) if saved else None, str(intent))


def parse(resource: Resource) -> tuple[str, Login | None]:
    lrms, arguments = _split(resource.name)
    return lrms, _login(arguments)


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.=+-]", "_", text)


def _split(text: str) -> tuple[str, list[str]]:
    words = text.split()
    kind = words[0].lower() if words else ""
    rest = words[1:] if kind == "batch" else words if kind in BATCH_PREFIXES else []
    if not (rest and _LRMS.fullmatch(rest[0].lower())):
        expected = "expected 'batch SYSTEM [[USER@]HOST[:PORT] [OPTIONS]]'"
        raise bad_job(f"GridResource is not set properly in the job ad: {expected}, not {text[:200]!r}")
    return rest[0].lower(), rest[1:]


def _login(arguments: list[str]) -> Login | None:
    if not arguments:
        return None
    fields: dict[str, str] = {}
    words = iter(arguments)
    for word in words:
        if word in _SWITCHES:
            fields[_SWITCHES[word]] = ""
        elif word in _WITH_VALUE:
            if (value := next(words, None)) is None:
                raise bad_job(f"GridResource has no value after {word}")
            fields[_WITH_VALUE[word]] = value
        elif word.startswith("-"):
            raise bad_job(f"GridResource has the unsupported option {word[:80]!r}")
        elif "host" not in fields:
            fields |= _destination(word)
        elif fields.setdefault("script", word) != word:
            raise bad_job(f"GridResource has the unexpected word {word[:80]!r}")
    login = Login(**fields)
    if not login.host:
        raise bad_job("GridResource has options, but names no host")
    for value in filter(None, (login.glite, login.script, login.user, login.key, login.passphrase)):
        if not _PROGRAM.fullmatch(value):
            raise bad_job(f"GridResource has {value[:200]!r}, which is not a plain name or path")
    return login


def _destination(word: str) -> dict[str, str]:
    if not (parts := _LOGIN.fullmatch(word)) or not 0 < int(parts[3] or 22) < 65536:
        raise bad_job(f"GridResource has {word[:200]!r} in place of [USER@]HOST[:PORT]")
    return {name: part for name, part in zip(("user", "host", "port"), parts.groups(), strict=True) if part}


def _saved_id(text: str, job: str) -> CopyId | None:
    if not (words := text.split()):
        return None
    if words[0].lower() == "batch" and len(words) in (3, 4):
        saved = CopyId(words[1].lower(), words[2], *words[3:])
        # The sandbox is deleted by this name, so it must be this job's own.
        own = _SANDBOX.fullmatch(saved.sandbox) and _plain(saved.sandbox).endswith(f"_{job}"[-230:])
        if own and _LRMS.fullmatch(saved.lrms) and (not saved.blahp or BLAHP_ID.fullmatch(saved.blahp)):
            return saved
    raise bad_job(f"GridJobId {text[:200]!r} is not 'batch SYSTEM SANDBOX [ID]' with this job's sandbox")
