"""Checks a job's input files before they are sent: one that fails in transfer spoils its whole batch."""

import os
import stat

from gridmgr.backends import evaluate, sandbox
from gridmgr.backends.certificates import proxy_expiry
from gridmgr.backends.manifest import input_error
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError

_DEEPEST_FOLDER = 100


class Inputs:
    """Lives for one call, in which it looks at each file once."""

    def __init__(self) -> None:
        self._good: set[str] = set()
        self._expiries: dict[str, int] = {}

    def spell_out_folders(self, copy: Ad) -> None:
        """Makes TransferInput a plain list, with each `folder/` replaced by what is in it."""
        if not evaluate.text(copy, "TransferInput"):
            return
        entries = []
        for entry in sandbox.file_list(copy, "TransferInput"):
            if entry.endswith("/") and not sandbox.is_url(entry):
                entries += [entry + name for name in _contents(os.path.join(sandbox.iwd(copy), entry))]
            else:
                entries.append(entry)
        copy.set("TransferInput", quote(",".join(entries)))

    def check(self, copy: Ad) -> None:
        """Raises a final failure that names the first file that cannot be sent."""
        iwd = evaluate.text(copy, "Iwd")
        if not os.path.isabs(iwd):
            sandbox.iwd(copy)
        for name in _sent(copy):
            if name and not sandbox.is_url(name) and (path := os.path.join(iwd, name)) not in self._good:
                _check(path)
                self._good.add(path)
        self.proxy_expiry(copy)

    def proxy_expiry(self, copy: Ad) -> int:
        """When the job's proxy expires; 0 if it has none."""
        if not (name := sandbox.stream(copy, "x509userproxy")):
            return 0
        path = os.path.join(evaluate.text(copy, "Iwd"), name)
        if path not in self._expiries:
            self._expiries[path] = expiry_of(path)
        return self._expiries[path]


def _sent(copy: Ad) -> list[str]:
    names = sandbox.file_list(copy, "TransferInput") + sandbox.file_list(copy, "PublicInputFiles")
    names += [sandbox.stream(copy, "In"), sandbox.stream(copy, "x509userproxy")]
    if sandbox.flag(copy, "TransferExecutable", True):
        names.append(evaluate.text(copy, "Cmd"))
    plugins = evaluate.text(copy, "TransferPlugins").split(";")
    return names + [plugin.partition("=")[2].strip() for plugin in plugins]


def _unsendable(path: str, why: object) -> FailedError:
    return input_error(f"cannot read {path[:500]}: {why}")


def _contents(folder: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise _unsendable(folder, error.strerror) from None
    for name in names:
        if "," in name or not name.isprintable():
            raise _unsendable(ascii(folder + name), "a list of input files cannot hold its name")
    return names


def _check(path: str, depth: int = 0) -> None:
    try:
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode):
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        elif not stat.S_ISDIR(mode):
            if not stat.S_ISSOCK(mode):  # HTCondor leaves sockets out
                raise _unsendable(path, "it is not a regular file or a folder")
        elif os.path.islink(path):
            raise _unsendable(path, "HTCondor does not transfer a symbolic link to a folder")
        elif depth > _DEEPEST_FOLDER:
            raise _unsendable(path, f"it is more than {_DEEPEST_FOLDER} folders deep")
        else:
            for name in os.listdir(path):
                _check(os.path.join(path, name), depth + 1)
    except OSError as error:
        raise _unsendable(path, error.strerror) from None


def expiry_of(path: str) -> int:
    try:
        return proxy_expiry(path)
    except (OSError, ValueError):
        raise _unsendable(path, "it is not a proxy") from None
