"""A real systemd, in a namespace that shares the lab's files and loopback; and the built wheel."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.lab.pool import new_folder
from tests.lab.waiting import PATIENCE, wait_until

BOOT = """
mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/dev /run/systemd/system /run/systemd/system.control
mkdir -m 1777 /run/lock
ln -s /dev/null /run/systemd/system/sysinit.target
mount -t tmpfs -o mode=755 tmpfs /run/dev
for name in null zero full random urandom tty; do
  touch /run/dev/$name
  mount --bind /dev/$name /run/dev/$name
done
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev
printf '[Unit]\\nDefaultDependencies=no\\nWants=systemd-journald.socket systemd-journald.service\\n' \
  >/run/systemd/system/lab.target
hostname >/etc/hostname
mount --make-rshared /
exec env -i container=other SYSTEMD_GENERATOR_PATH=/nonexistent /usr/lib/systemd/systemd --unit=lab.target
"""


class Systemd:
    """Nothing but the journal is booted, so every unit needs `DefaultDependencies=no`."""

    def __init__(self, cleanup):
        hierarchy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["mount", "-t", "cgroup2", "cgroup2", hierarchy], check=True)
        cleanup.callback(subprocess.run, ["umount", hierarchy], check=True)
        self._cgroup = Path(tempfile.mkdtemp(prefix="gridmgr-lab-", dir=hierarchy))
        self._cgroup.chmod(0o755)
        cleanup.callback(self._remove_cgroup)
        enter = (
            f'echo $$ >{self._cgroup}/cgroup.procs; exec unshare -m -p -u -i -C -f --kill-child sh -ec "$0"'
        )
        self.process = subprocess.Popen(["sh", "-ec", enter, BOOT], stdin=subprocess.DEVNULL)
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        (self.init,) = wait_until(psutil.Process(self.process.pid).children, "systemd starts")
        wait_until(lambda: self.init.name() == "systemd", "systemd starts")
        ask = ("systemctl", "is-active", "systemd-journald")
        wait_until(lambda: not self.run(*ask, check=False).returncode, "the journal starts")

    def _remove_cgroup(self):
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), "systemd ends")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def run(self, *argv, check=True, env=None):
        command = ("nsenter", "-t", str(self.init.pid), "-m", "-p", "-r", "-w", *argv)
        done = subprocess.run(command, text=True, capture_output=True, timeout=PATIENCE, env=env)
        assert not (check and done.returncode), f"{argv}: {done.stdout}{done.stderr}{self.journal()[-5000:]}"
        return done

    def systemctl(self, *arguments):
        return self.run("systemctl", *arguments).stdout.strip()

    def show(self, unit, name):
        return self.systemctl("show", "--value", "-p", name, unit)

    def journal(self, *matches):
        return self.run("journalctl", "-o", "cat", *matches, check=False).stdout

    def write_unit(self, name, text):
        """It takes the place of any installed unit of that name."""
        path = Path(f"/proc/{self.init.pid}/root/run/systemd/system.control", name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        self.systemctl("daemon-reload")


@pytest.fixture
def systemd(lab):
    with ExitStack() as cleanup:
        yield Systemd(cleanup)


class Installation:
    """A virtual environment with the wheel that the sdist gives, and the lab's copies of its dependencies."""

    def __init__(self):
        self.dir = new_folder(prefix="installed")
        build = (sys.executable, "-m", "hatchling", "build", "-d", self.dir, "-t")
        subprocess.run([*build, "sdist"], check=True, capture_output=True)
        subprocess.run(["tar", "xf", *self.dir.glob("*.tar.gz"), "--no-same-owner"], cwd=self.dir, check=True)
        (source,) = self.dir.glob("gridmgr-*/")
        subprocess.run([*build, "wheel"], cwd=source, check=True, capture_output=True)
        self.venv = self.dir / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.venv], check=True)
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": self.venv}))
        (self.packages / "lab.pth").write_text("/opt/lab/packages\n")
        self.gridmgr = str(self.venv / "bin/gridmgr")
        self.install()

    def install(self):
        installer = (self.venv / "bin/python", "-m", "installer", "--overwrite-existing")
        subprocess.run([*installer, "--compile-bytecode=0", *self.dir.glob("*.whl")], cwd="/", check=True)


@pytest.fixture(scope="session")
def installation(lab):
    return Installation()
