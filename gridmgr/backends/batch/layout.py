"""Where a job's files are, as the machine that runs blahpd sees them."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gridmgr.backends import evaluate, manifest, sandbox
from gridmgr.backends.batch.address import CopyId
from gridmgr.backends.manifest import Input, Inputs, Output, input_error
from gridmgr.model.ads import Ad
from gridmgr.model.failures import bad_job

STREAM_PREFIX = "_condor_"


class Layout(NamedTuple):
    folder: str  # blahp's Iwd; the paths below may be relative to it
    command: str
    streams: dict[str, str]  # by attribute: In, Out and Err
    inputs: list[str]
    has_folders: bool  # among the inputs
    outputs: dict[str, str]  # where each name goes
    proxy: str


def proxy_file(ad: Ad) -> Path | None:
    name = evaluate.text(ad, "x509userproxy").strip()
    return sandbox.iwd(ad) / name if name else None


def proxy_link(folder: str, copy: CopyId) -> str:
    """blahp's wrapper ends by deleting the proxy that it was given, so it gets a link to the user's."""
    return f"{folder}/.{copy.sandbox}.proxy"


def exit_record(folder: str, copy: CopyId) -> str:
    return f"{folder}/.{copy.sandbox}.exit"


def chosen_folder(ad: Ad) -> str:
    """The job's own choice of a folder at the batch system, if any."""
    folder = evaluate.text(ad, "Remote_Iwd") or evaluate.text(ad, "RemoteIwd")
    if folder and not folder.startswith("/"):
        raise bad_job(f"RemoteIwd {folder[:200]!r} is not an absolute path")
    return folder


def local_folder(ad: Ad) -> str:
    return str(Path(chosen_folder(ad) or sandbox.iwd(ad)))


def in_place(ad: Ad) -> Layout:
    """For a blahpd on this machine, which uses the files where they are."""
    folder = Path(local_folder(ad))
    command = sandbox.executable(ad)
    streams = {
        name: str(folder / path) for name in ("In", "Out", "Err") if (path := sandbox.stream(ad, name))
    }
    entries = sandbox.file_list(ad, "TransferInput")
    _refuse_urls(entries)
    try:
        sources = [path for entry in entries for path in _sources(folder, entry)]
        needed = [folder, *([command] if sandbox.flag(ad, "TransferExecutable", True) else [])]
        # blahp's wrapper would run the payload without them, or not run it and report exit code 1.
        needed += [Path(path) if name == "In" else Path(path).parent for name, path in streams.items()]
        for place in needed:
            place.stat()
        for source in sources:
            os.close(os.open(source, os.O_RDONLY | os.O_NONBLOCK))
        # By any other path, a wrapper that runs in the folder takes the file for a copy, and deletes it.
        inputs = [path.name if path.parent.samefile(folder) else str(path) for path in sources]
    except OSError as error:
        raise input_error(error) from error
    proxy = str(proxy_file(ad) or "")
    has_folders = any(path.is_dir() for path in sources)
    return Layout(str(folder), str(command), streams, inputs, has_folders, _targets(ad, folder), proxy)


def in_sandbox(ad: Ad, folder: str, sent: Inputs) -> Layout:
    """For a blahpd at the other end of ssh. The names are the stock manager's."""
    command = sandbox.executable(ad)
    own = {command.name} if sandbox.flag(ad, "TransferExecutable", True) else set()
    streams = {name: path for name in ("In", "Out", "Err") if (path := sandbox.stream(ad, name))}
    program = f"{folder}/{command.name}" if own else str(command)
    if "In" in streams and sandbox.flag(ad, "TransferIn", True):
        streams["In"] = PurePosixPath(streams["In"]).name
        own.add(streams["In"])
    outputs = fetched(ad)
    for attribute, switch, _ in manifest.STREAMS:
        if attribute in streams and sandbox.flag(ad, switch, True):
            target = sandbox.iwd(ad) / streams[attribute]
            streams[attribute] = next(out.name for out in outputs if out.path == target)
    proxy = proxy_file(ad)
    declared = {PurePosixPath(entry).name for entry in sandbox.file_list(ad, "TransferInput")}
    own = (own | ({proxy.name} if proxy else set())) - declared
    names = [source.name for source in sent.files] + sent.empty_folders
    return Layout(
        folder,
        program,
        {name: os.path.join(folder, path) for name, path in streams.items()},
        [top for top in dict.fromkeys(name.partition("/")[0] for name in names) if top not in own],
        bool(sent.empty_folders) or any("/" in name for name in names),
        {output.name: output.name for output in outputs if not output.is_stream},
        f"{folder}/{proxy.name}" if proxy else "",
    )


def sent(ad: Ad) -> Inputs:
    found = manifest.inputs(ad)
    _refuse_urls([source.url for source in found.files])
    if proxy := proxy_file(ad):
        others = [source for source in found.files if source.name != proxy.name or source.path != proxy]
        if any(source.name == proxy.name for source in others):
            raise input_error(f"an input file has the name of the proxy, {proxy.name}")
        return found._replace(files=[*others, Input(proxy.name, proxy)])
    return found


def fetched(ad: Ad) -> list[Output]:
    outputs = manifest.outputs(ad, STREAM_PREFIX)
    _refuse_urls([output.url for output in outputs] + [evaluate.text(ad, "OutputDestination")])
    streams = [output for output in outputs if output.is_stream]
    if len(streams) == 2 and streams[0].path == streams[1].path:
        outputs.remove(streams[1])
    return outputs


def _refuse_urls(names: Iterable[str]) -> None:
    if url := next(filter(sandbox.is_url, names), None):
        raise bad_job(f"blahp cannot transfer the URL {url[:200]}")


def _sources(folder: Path, entry: str) -> list[Path]:
    return sorted((folder / entry).iterdir()) if entry.endswith("/") else [folder / entry]


def _targets(ad: Ad, folder: Path) -> dict[str, str]:
    rules, targets = sandbox.remaps(ad), {}
    for entry in sandbox.file_list(ad, "TransferOutput"):
        name = PurePosixPath(entry)
        # As under the stock manager, `a/b` stays `a/b`; but it is not dropped where there is no folder `a`.
        kept = str(name) if (folder / name).parent.is_dir() else name.name
        target = sandbox.remapped(rules, str(name)) or sandbox.remapped(rules, name.name) or kept
        targets[str(name)] = target
    _refuse_urls(targets.values())
    return targets
