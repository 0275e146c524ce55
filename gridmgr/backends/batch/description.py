"""The ad that blahpd is given for a job."""

import re
from typing import Any

import classad2

from gridmgr.backends import evaluate, sandbox
from gridmgr.backends.batch import wrapper
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.batch.blahp import LONGEST_COMMAND, escape
from gridmgr.backends.batch.exits import NOTING
from gridmgr.backends.batch.layout import Layout, exit_record
from gridmgr.model.ads import Ad, enquote, words
from gridmgr.model.failures import bad_job

_COPIED = """
    GridResource RequestMemory NodeNumber HostNumber SMPGranularity WholeNodes HostSMPSize StageCmd
    BatchExtraSubmitArgs BatchProject BatchRuntime GPUNumber GPUMode GPUModel MICNumber
    """.split()  # noqa: SIM905
_QUOTING = dict.fromkeys(("queue", "batchproject", "gpumode"), wrapper.word)
_QUOTING |= dict.fromkeys(("batchextrasubmitargs", "gpumodel"), wrapper.quoted)
_FILES = (
    "cmd",
    "in",
    "out",
    "err",
    "transferinput",
    "transferoutput",
    "transferoutputremaps",
    "x509userproxy",
)
_SWITCHES = (
    ("cmd", "TransferExecutable"),
    ("in", "TransferIn"),
    ("out", "TransferOut"),
    ("err", "TransferErr"),
)
_REMOTE = re.compile(r"remote_(\w+)", re.IGNORECASE | re.ASCII)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_ESCAPED = re.compile(r'["\\\x00-\x1f]')


def with_remote_files(ad: Ad) -> Ad:
    """The ad of a job whose files stay in place, where Remote_X can name other ones."""
    return _overlaid(ad, _FILES)


def with_unsent_remote_files(ad: Ad) -> Ad:
    """The same over ssh, for those that are not transferred."""
    return _overlaid(ad, tuple(name for name, switch in _SWITCHES if not sandbox.flag(ad, switch, True)))


def describe(ad: Ad, copy: CopyId, layout: Layout, name: str) -> str:
    """`name` becomes the name of the batch script and, unless the site says otherwise, of the job."""
    if not wrapper.PLAIN.fullmatch(layout.folder):
        raise bad_job(f"blahp cannot run a job in {layout.folder[:200]!r}: the name has special characters")
    values: dict[str, Any] = {attribute: evaluate.value(ad, attribute) for attribute in _COPIED}
    values["Queue"] = evaluate.text(ad, "BatchQueue") or None
    if isinstance(gpus := evaluate.value(ad, "RequestGPUs"), int | float) and gpus >= 1:
        values["GPUNumber"] = int(gpus)
    if not sandbox.flag(ad, "TransferExecutable", True):
        values["StageCmd"] = False
    attributes = {"cerequirements": ("CERequirements", _requirements(ad))}
    own = {"gridtype": copy.lrms, "JobDirectory": copy.job_directory, "ClientJobId": name}
    handled = {*_FILES, *sandbox.ALTERNATIVES[0], *sandbox.ALTERNATIVES[1]}
    remote = {key: value for key, value in _remote(ad).items() if key.lower() not in handled}
    for key, value in [*values.items(), *remote.items()]:
        quote = _QUOTING.get(key.lower()) if isinstance(value, str) else None
        attributes[key.lower()] = key, _literal(quote(value) if quote else value)
    if ad.has("Remote_CERequirements"):  # this one blahp gets as it is written
        attributes["cerequirements"] = "CERequirements", _unevaluated(ad, "Remote_CERequirements")
    for key, text in (_payload(ad, copy, layout) | own).items():
        attributes[key.lower()] = key, _literal(text or None)
    described = "[ " + "; ".join(f"{key} = {text}" for key, text in attributes.values() if text) + " ]"
    if len(escape(described).encode(errors="replace")) > LONGEST_COMMAND:
        raise bad_job(f"The job's description is over blahp's limit of {LONGEST_COMMAND:,} bytes")
    return described


def names_cluster(ad: Ad) -> bool:
    """Whether the job goes to another Slurm cluster than the login node's own."""
    queues = " ".join(str(evaluate.value(ad, name)) for name in ("BatchQueue", "Remote_Queue"))
    extra = " ".join(str(evaluate.value(ad, f"{prefix}BatchExtraSubmitArgs")) for prefix in ("", "Remote_"))
    return "@" in queues or "-M" in extra or "--cluster" in extra


def _payload(ad: Ad, copy: CopyId, layout: Layout) -> dict[str, str]:
    ad = _overlaid(ad, *sandbox.ALTERNATIVES)
    script = wrapper.SubmitFile() if copy.lrms == "condor" else wrapper.Wrapper()
    attributes = {name: script.stream(path) for name, path in layout.streams.items()}
    if (errors := layout.streams.get("Err")) and errors == layout.streams.get("Out"):
        attributes["Err"] = script.joined_stream(errors)
    outputs = {_no_option(name): _no_option(target) for name, target in layout.outputs.items()}
    moved = {name: target for name, target in outputs.items() if name != target}
    attributes |= {
        "Iwd": layout.folder,
        "Cmd": script.command(layout.command),
        "Args": script.arguments(sandbox.arguments(ad)),
        "TransferInput": ",".join(map(script.listed, layout.inputs)),
        "TransferOutput": ",".join(map(script.listed, outputs)),
        "TransferOutputRemaps": ";".join(f"{script.listed(a)}={script.listed(b)}" for a, b in moved.items()),
        "x509userproxy": layout.proxy,
    }
    if not wrapper.PLAIN.fullmatch(layout.proxy):
        raise bad_job(f"blahp cannot take the proxy {layout.proxy[:200]!r}: the name has special characters")
    if layout.has_folders:
        script.copy_folders()
    if outputs:
        script.move_into_place()
    if copy.lrms in NOTING:
        script.record_exit(exit_record(layout.folder, copy))
    return attributes | script.environment(sandbox.environment(ad))


def _no_option(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _remote(ad: Ad) -> dict[str, Any]:
    names = (match for name, _ in ad.items() if (match := _REMOTE.fullmatch(name)))
    return {match[1]: evaluate.value(ad, match[0]) for match in names if _NAME.fullmatch(match[1])}


def _overlaid(ad: Ad, *groups: tuple[str, ...]) -> Ad:
    """The ad with Remote_X in place of X, for the names in `groups`."""
    changes: dict[str, str] = {}
    for group in groups:
        given = {name: evaluate.text(ad, f"Remote_{name}") for name in group if ad.has(f"Remote_{name}")}
        if given and group in sandbox.ALTERNATIVES:
            changes |= dict.fromkeys(group, "undefined")
        changes |= {name: enquote(text) for name, text in given.items()}
    if not changes:
        return ad
    changed = Ad.of(dict(ad.own_items()), ad.parent)
    for name, raw in changes.items():
        changed.set(name, raw)
    return changed


def _requirements(ad: Ad) -> str:
    """blahp turns each `Name == value` into a variable for the site's submit-attribute script."""
    wanted = evaluate.value(ad, "CERequirements")
    if isinstance(wanted, str):
        pairs = [(name, evaluate.value(ad, name)) for name in words(wanted)]
    elif isinstance(wanted, classad2.ClassAd):
        whole = evaluate.to_classad(ad)  # its values may refer to the job's attributes
        names = filter(_NAME.fullmatch, wanted)
        pairs = [(name, classad2.ExprTree(f"CERequirements.'{name}'").eval(whole)) for name in names]
    else:
        return _unevaluated(ad, "CERequirements")
    terms = [
        f"{name} == {text}" for name, value in pairs if _NAME.fullmatch(name) and (text := _literal(value))
    ]
    return " && ".join(terms)


def _unevaluated(ad: Ad, name: str) -> str:
    return repr(evaluate.to_classad(ad).lookup(name)) if ad.has(name) else ""


def _literal(value: Any) -> str:
    """In the new ClassAd syntax; empty for what blahp cannot use."""
    if isinstance(value, str):
        return '"' + _ESCAPED.sub(_escaped, value) + '"'
    return str(value).lower() if type(value) in (bool, int, float) and abs(value) < 1e19 else ""


def _escaped(match: re.Match[str]) -> str:
    return f"\\{ord(match[0]):03o}" if match[0] < " " else f"\\{match[0]}"
