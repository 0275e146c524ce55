"""A job's command line, environment and files, read from its ad by HTCondor's rules."""

import os
import re
from pathlib import Path

import htcondor2

from gridmgr.backends import evaluate
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.")
_V1_WORD = re.compile(r"[^ \t\r\n]+")
_V2_WORD = re.compile(r"(?:'[^']*'|[^ \t\r\n'])++")
_V2_QUOTED = re.compile(r"'((?:[^']|'')*+)'")
_MOST_REMAPS = 128
# Remote_X for one of a group replaces them all.
ALTERNATIVES = (("args", "arguments"), ("env", "envdelim", "environment"))


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def flag(ad: Ad, name: str, default: bool) -> bool:
    result = evaluate.value(ad, name)
    return bool(result) if isinstance(result, int | float) else default


def iwd(ad: Ad) -> Path:
    folder = Path(evaluate.text(ad, "Iwd"))
    if not folder.is_absolute():
        raise bad_job("Iwd not defined, or not an absolute path")
    return folder


def executable(ad: Ad) -> Path:
    """The copy that `copy_to_spool` made, if there is one; else Cmd."""
    cluster = ad.integer("ClusterId")
    spooled = Path(htcondor2.param["SPOOL"], str(cluster % 10000), f"cluster{cluster}.ickpt.subproc0")
    if os.access(spooled, os.X_OK):
        return spooled
    if not (command := evaluate.text(ad, "Cmd")):
        raise bad_job("Cmd not defined")
    return iwd(ad) / command


def stream(ad: Ad, name: str) -> str:
    """The file that In, Out or Err names; empty for none."""
    path = evaluate.text(ad, name)
    return "" if path == os.devnull else path


def file_list(ad: Ad, name: str) -> list[str]:
    return [entry for part in evaluate.text(ad, name).split(",") if (entry := part.strip())]


def arguments(ad: Ad) -> list[str]:
    if evaluate.value(ad, "Arguments") is None:
        return _V1_WORD.findall(evaluate.text(ad, "Args"))
    return _split_v2(evaluate.text(ad, "Arguments"), "arguments")


def environment(ad: Ad) -> dict[str, str]:
    if evaluate.value(ad, "Environment") is None:
        delimiter = evaluate.text(ad, "EnvDelim")[:1] or ";"
        entries = [entry for part in evaluate.text(ad, "Env").split(delimiter) if (entry := part.lstrip())]
    else:
        entries = _split_v2(evaluate.text(ad, "Environment"), "environment")
    variables = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        if not (name and equals):
            raise bad_job(f"Failed to read job environment: {entry[:80]!r} is not NAME=value")
        variables[name] = text
    return variables


def remaps(ad: Ad) -> dict[str, str]:
    """TransferOutputRemaps. Of two rules for one name, the first counts."""
    rules: dict[str, str] = {}
    for rule in re.split(r"(?<!\\);", evaluate.text(ad, "TransferOutputRemaps")):
        sides = re.split(r"(?<!\\)=", rule, maxsplit=1)
        if len(sides) == 2:
            rules.setdefault(sides[0].strip().replace("\\=", "="), sides[1].strip().replace("\\;", ";"))
    return rules


def remapped(rules: dict[str, str], name: str, depth: int = 0) -> str | None:
    """Where the rules send a file, if anywhere. They chain, and a folder's rule covers what is in it."""
    if depth > _MOST_REMAPS:
        raise bad_job(f"TransferOutputRemaps loops at {name[:80]!r}")
    if (target := rules.get(name)) is not None:
        return target if target == name else remapped(rules, target, depth + 1) or target
    parent, _, entry = name.rpartition("/")
    moved = remapped(rules, parent, depth + 1) if parent else None
    return f"{moved}/{entry}" if moved else None


def _split_v2(text: str, what: str) -> list[str]:
    if text.count("'") % 2:
        raise bad_job(f"Failed to read job {what}: unbalanced quote")
    words = _V2_WORD.findall(text)
    return [_V2_QUOTED.sub(lambda quoted: quoted[1].replace("''", "'"), word) for word in words]
