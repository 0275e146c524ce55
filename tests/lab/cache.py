"""What the lab builds once and keeps: Debian roots and Python packages.

This runs on a bare machine, so it uses the standard library alone.
"""

import fcntl
import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
LOCK_FILE = CHECKOUT / "requirements.lock"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "gridmgr-lab"

USERS = ["alice", "bob", "griduser", "ceuser", *(f"vo{number:02}" for number in range(1, 21))]
DEBIAN_PACKAGES = {
    "forky": [
        *("condor", "python3", "python3-venv", "python3-jwcrypto"),
        *("nordugrid-arc-arex", "nordugrid-arc-arcctl", "nordugrid-arc-client"),
        *("slurmctld", "slurmd", "slurm-client", "munge", "openssh-server", "openssh-client", "rsync"),
        *("systemd", "prometheus", "git", "man-db"),
        *("ca-certificates", "curl", "iproute2", "mount", "openssl", "procps", "strace", "util-linux-extra"),
    ],
    "trixie": ["condor"],
    "bookworm": ["nordugrid-arc-arex", "procps"],
}


def say(message):
    print(f"lab: {message}", file=sys.stderr, flush=True)


def step(title, *argv):
    """Run one step of a build, and show its output only if it fails."""
    say(f"{title} ...")
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.stderr.buffer.write(done.stdout[-8000:])
        sys.exit(f"lab: failed while {title}")


def cached(name, recipe, build):
    """The folder that `build` fills for this recipe. Only a build that ran to its end is ever used."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    stamp = folder.with_name(f"{folder.name}.built")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(folder.with_name(f"{folder.name}.lock"), "w") as lock:
        if not stamp.exists():
            say(f"preparing {folder}")
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and folder.exists()):
            started = time.monotonic()
            stamp.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.touch()
            say(f"{name} is ready after {time.monotonic() - started:.0f} s")
    return folder


def isolated(*argv):
    """A command whose mounts and processes all end with it, or with this process."""
    unshare = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
    return ["setpriv", "--pdeathsig", "KILL", *unshare, *argv]


def in_root(root, script):
    environment = ("PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive", "LANG=C.UTF-8")
    # ARC's installer needs a host name that resolves.
    named = "echo localhost >/proc/sys/kernel/hostname; echo 127.0.0.1 localhost >>/etc/hosts"
    command = ("sh", "-ec", f"mount -t proc proc /proc; {named}; {script}")
    return isolated("--uts", "env", "-i", *environment, "chroot", root, *command)


def debian_mirror():
    """The Debian mirror in this machine's apt configuration, if it has one."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    addresses = subprocess.check_output(listing, text=True).split()
    return next((a for a in addresses if a.startswith("http") and a.endswith("/debian/")), None)


def apt_install(*packages):
    # One unreachable source fails the update, but the packages may well come from another.
    subprocess.run(["apt-get", "update", "-qq"], stdout=sys.stderr, check=False)
    step(f"installing {', '.join(packages)} on this machine", "apt-get", "install", "-y", *packages)


def add_users_script():
    add = "id $user >/dev/null 2>&1 || useradd -m -p '*' -s /bin/bash $user"
    return f"for user in {' '.join(USERS)}; do {add}; done"


def debian_root(suite):
    packages = DEBIAN_PACKAGES[suite]

    def build(root):
        if not shutil.which("debootstrap"):
            apt_install("debootstrap", "debian-archive-keyring")
        mirror = debian_mirror()
        # sid's script serves every suite, also one newer than this debootstrap.
        source = (mirror, "sid") if mirror else ()
        bootstrap = isolated("debootstrap", "--variant=minbase", suite, root, *source)
        step(f"{suite} 1/2: fetching a minimal Debian", *bootstrap)
        no_autostart = root / "usr/sbin/policy-rc.d"
        no_autostart.write_text("#!/bin/sh\nexit 101\n")
        no_autostart.chmod(0o755)
        # No `apt-get update`: debootstrap's index is fresh, and apt refuses a mirror's expired copy.
        install = "apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io"
        script = f"{install} {' '.join(packages)}; apt-get clean; {add_users_script()}"
        step(f"{suite} 2/2: installing {packages[0]} and its neighbours", *in_root(root, script))

    return cached(suite, (packages, USERS), build)


def require_python(version):
    if [int(part) for part in version.split(".")] < [3, 11]:
        sys.exit(f"lab: needs Python 3.11 or later, and found {version}")


def host_venv():
    """A virtual environment for this machine's Python, with everything in the lock file."""
    require_python(f"{sys.version_info.major}.{sys.version_info.minor}")

    def build(venv):
        if not importlib.util.find_spec("ensurepip"):
            apt_install("python3-venv")
        step("creating a virtual environment", sys.executable, "-m", "venv", venv)
        step("installing the lock file", venv / "bin/pip", "install", "--no-compile", "-r", LOCK_FILE)

    return cached("venv", (LOCK_FILE.read_text(), sys.version), build)


def python_packages(root):
    """The lock file's packages for the Python in `root`, fetched from outside, where the index is set up."""
    version = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    require_python(version)

    def build(folder):
        pip = (host_venv() / "bin/pip", "install", "--no-compile", "--no-deps", "--only-binary=:all:")
        target = ("--python-version", version, "--target", folder)
        step(f"installing the lock file for Python {version}", *pip, *target, "-r", LOCK_FILE)
        compile_all = 'mount --bind "$1" "$0/mnt"; chroot "$0" /usr/bin/python3 -m compileall -q /mnt'
        step("compiling it", *isolated("sh", "-ec", compile_all, root, folder))

    return cached("packages", (LOCK_FILE.read_text(), version), build)


if __name__ == "__main__":
    print(host_venv())
