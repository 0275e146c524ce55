"""Run a command as root in the lab: python3 -m tests.lab.enter [--disk] COMMAND ...

The lab is a throw-away view of a cached root, with its own mounts, processes, host name and loopback.
It can be entered again from inside, which gives another one just like it. Standard library only.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import cache

PARTS = Path("/opt/lab")
ASSEMBLE = Path(__file__).with_name("assemble.sh")
PASSED_ON = ("TERM", "COLUMNS", "NO_COLOR", "FORCE_COLOR", "CI", "LAB_", "PYTEST_", "HYPOTHESIS_")


def inside():
    return (PARTS / "base").is_dir()


def prepare():
    """The base root, its Python packages, the roots with older HTCondor and ARC, and a spare mount point."""
    if inside():
        return [PARTS / name for name in ("base", "packages", "old", "arc6", "spare")]
    if os.geteuid():
        sys.exit("lab: needs root, for its namespaces and test users. Try again with sudo.")
    os.umask(0o022)
    spare = cache.CACHE / "spare"
    if not spare.exists():
        cache.say(f"the first run needs the network, a few minutes and 2 GB in {cache.CACHE}")
        spare.mkdir(parents=True, exist_ok=True)
    if not shutil.which("pivot_root", path=environment()["PATH"]):
        cache.apt_install("util-linux-extra")
    if shutil.which("condor_master") and not os.environ.get("LAB_DEBIAN"):
        cache.say("using this machine's HTCondor, in a throw-away view of this machine")
        return [Path("/"), cache.python_packages(Path("/")), spare, spare, spare]
    base = cache.debian_root("forky")
    return [
        base,
        cache.python_packages(base),
        cache.debian_root("trixie"),
        cache.debian_root("bookworm"),
        spare,
    ]


def environment():
    passed = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    return {
        **passed,
        "PATH": "/opt/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LANG": "C.UTF-8",
        "HOME": "/root",
        "CONDOR_CONFIG": "/dev/null",
    }


def run(command, disk):
    parts = prepare()
    on_disk = (
        tempfile.TemporaryDirectory(prefix="run-", dir=cache.CACHE) if disk else contextlib.nullcontext("")
    )
    with on_disk as work:
        script = ("bash", ASSEMBLE, *parts, cache.CHECKOUT, work, cache.add_users_script(), *command)
        lab = subprocess.Popen(cache.isolated("--net", "--uts", "--ipc", *script), env=environment())
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command gets Ctrl-C itself, and ends the lab
        signal.signal(signal.SIGTERM, lambda *_: lab.kill())
        return lab.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disk", action="store_true", help="keep pools on disk instead of in memory")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    sys.exit(run(options.command or ["bash"], options.disk))


if __name__ == "__main__":
    main()
