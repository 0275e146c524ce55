"""A real sshd in front of the lab's Slurm, with blahp installed as for a hosted CE."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.lab import processes
from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until

PORT = 2222
CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {dir}/host_key
PidFile none
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM no
MaxStartups 100
PerSourcePenalties no
"""
FT_GAHP = """\
BOSCO_SANDBOX_DIR=$ENV(HOME)/bosco/sandbox
LOG=$ENV(HOME)/bosco/glite/log
FT_GAHP_LOG=$(LOG)/FTGahpLog
SEC_CLIENT_AUTHENTICATION_METHODS = FS, PASSWORD
USE_SHARED_PORT = False
ENABLE_URL_TRANSFERS = False
"""
INSTALL = """
rm -rf bosco .ssh; mkdir -p bosco/glite/{bin,etc,log,libexec} bosco/sandbox; mkdir -m 700 .ssh
ln -s /usr/bin/blahpd /usr/sbin/condor_ft-gahp bosco/glite/bin/
ln -s /usr/libexec/blahp bosco/glite/libexec/
ln -s /etc/blah.config bosco/glite/etc/
cat >bosco/glite/etc/condor_config.ft-gahp
"""


def shell(user, script, text=""):
    identity = processes.as_user(user, os.environ)
    argv = ["bash", "-ec", f"cd; {script}"]
    return subprocess.run(argv, input=text, text=True, check=True, stdout=subprocess.PIPE, **identity).stdout


def _move_stocks_tunnel():
    """Stock picks its tunnel's port blindly, and holds the job if a recent connection has it."""
    script = Path(shutil.which("remote_gahp"))
    above_ephemeral_ports = "port=${RANDOM}%4000+61000"
    script.write_text(script.read_text().replace("port=${RANDOM}+32768", above_ephemeral_ports))
    assert above_ephemeral_ports in script.read_text()


class Sshd:
    """alice can log in as `account`, and knows the host's key."""

    account = "ceuser"
    resource = f"batch slurm {account}@localhost:{PORT}"
    sandbox_root = Path("/home", account, "bosco/sandbox")

    def __init__(self):
        self.dir = new_folder(prefix="sshd")
        self.listener = None
        Path("/run/sshd").mkdir(exist_ok=True)
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.dir / "host_key"], check=True)
        (self.dir / "config").write_text(CONFIG.format(dir=self.dir, port=PORT))
        shell(self.account, INSTALL, FT_GAHP)
        shutil.rmtree("/home/alice/.ssh", ignore_errors=True)
        self.add_key("alice", ".ssh/id_ed25519")
        self.make_known("alice")
        _move_stocks_tunnel()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def add_account(self, name):
        """Another account for alice to log in as."""
        subprocess.run(["useradd", "--badname", "-m", "-p", "*", "-s", "/bin/bash", name], check=True)
        shell(name, INSTALL, FT_GAHP)
        shell(name, "cat >.ssh/authorized_keys", shell(self.account, "cat .ssh/authorized_keys"))

    def add_key(self, user, path, passphrase=""):
        make = f"mkdir -pm 700 .ssh; rm -f {path}; ssh-keygen -qt ed25519 -N '{passphrase}' -f {path}"
        shell(self.account, "cat >>.ssh/authorized_keys", shell(user, f"{make}; cat {path}.pub"))

    def make_known(self, user):
        known = f"[localhost]:{PORT} {(self.dir / 'host_key.pub').read_text()}"
        shell(user, "cat >.ssh/known_hosts", known)

    def start(self):
        argv = ["/usr/sbin/sshd", "-D", "-f", self.dir / "config", "-E", self.dir / "log"]
        self.listener = subprocess.Popen(argv, env={processes.MARK: str(self.dir)}, stdin=subprocess.DEVNULL)

        def listens():
            assert self.listener.poll() is None, self.log()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", PORT)) == 0

        wait_until(listens, "sshd listens", interval=0.05)
        return self

    def sessions(self):
        """The processes that serve logins, and all that they have started."""
        return processes.alive(psutil.Process(self.listener.pid).children(recursive=True))

    def drop_links(self):
        processes.each(processes.select(self.sessions(), lambda p: "sshd" in p.name()), psutil.Process.kill)

    def stop(self):
        psutil.Process(self.listener.pid).suspend()
        self.drop_links()
        self.listener.kill()
        self.listener.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def log(self):
        return (self.dir / "log").read_text(errors="replace")

    def logins(self):
        return self.log().count("Accepted publickey")

    def sandbox(self, job):
        """The folder of a GridJobId, or None."""
        return next(self.sandbox_root.glob(f"*/*/{job.split()[2]}"), None)


@pytest.fixture(scope="session")
def sshd(slurm):
    """The lab's login node. Tests share it: leave it running."""
    with Sshd() as server:
        yield server
