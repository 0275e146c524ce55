"""A real ARC CE that runs jobs on this machine. A lab has room for one."""

import fcntl
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import zlib
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import jwt
import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.backends.arc.mock_ce import MockCe, as_json
from tests.lab import processes
from tests.lab.issuer import Issuer
from tests.lab.pki import HOUR, write_secret
from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until

PORT = 8443
SCRIPTS = Path("/usr/share/arc")
ARC6_USR = Path("/opt/lab/arc6/usr")
SERVICES = ("arc-arex-start", "arc-arex-ws-start")  # the job manager, and the REST interface
CONFIG = """\
[common]
hostname = localhost
{blocks}
[authgroup:lab]
file = {dir}/subjects
authtokens = * {issuer} * * *
[mapping]
map_to_user = lab griduser:griduser
[lrms]
lrms = fork
[arex]
controldir = {dir}/control
sessiondir = {dir}/session
runtimedir = {dir}/rte
logfile = {dir}/arex.log
wakeupperiod = 1
{arex}
[arex/data-staging]
maxtransfertries = 1
logfile = {dir}/staging.log
[arex/ws]
wsurl = https://localhost:{port}/arex
logfile = {dir}/ws.log
[arex/ws/jobs]
allowaccess = lab
[infosys]
loglevel = 1
[infosys/glue2]
[infosys/cluster]
[queue:fork]
[queue:long]
"""
# The job sees LAB_RTE, with the options that it gave.
RUNTIME_ENVIRONMENT = 'if [ "$1" = 1 ]; then shift; export LAB_RTE="on $*"; fi\n'
ENDED = "/run/lock/arc-job-ended"
SCAN_AGAIN = f"""for _ in $(seq 30); do [ -e {ENDED} ] && break; sleep 0.3; done; rm -f {ENDED}
kill -0 $PPID && exec "$0" --config "$ARC_CONFIG" "$@\""""
# The payload may have yet to make its process group.
KILL_PAYLOAD = "payload=$(pgrep -P $joboption_jobid); kill -9 -$payload || kill -9 $payload"
NO_VALIDATION = (r"^validate >>.*", "true")  # it would ask a time server
# ARC has no settings for these: its fixed waits, and a cancel that leaves the payload running.
EDITS = {
    "scan-fork-job": [(r"^sleep 10$", SCAN_AGAIN)],
    "submit-fork-job": [
        (r"sleep 1$", "sleep 0.1"),
        (r'^ *"\$1" > "\$2"', 'setsid "$1" > "$2"'),
        (r"kill -9 \$JOB_ID.*", f"kill -9 -$JOB_ID 2>/dev/null; touch {ENDED}"),
    ],
    "cancel-fork-job": [
        (r"kill -TERM \$joboption_jobid", KILL_PAYLOAD),
        (r"sleep 5$", "sleep 0.5"),
    ],
    "arc-arex-start": [NO_VALIDATION],
    "arc-arex-ws-start": [NO_VALIDATION],
}


def _edit_script(script, pattern, replacement):
    script.write_text(re.sub(pattern, replacement, script.read_text(), flags=re.MULTILINE))


class ArcCe:
    """`arex` is more lines for that block of arc.conf. Its records are rewritten every `info_seconds`."""

    endpoint = f"localhost:{PORT}"
    resource = f"arc {endpoint}"
    users = ("alice", "bob")
    newest_interface = "1.1"
    _blocks = _mark_prefix = ""
    _wrapper = ()

    def __init__(self, authority, arex="", info_seconds=2, issuer=None):
        self.authority = authority
        self.issuer = issuer or Issuer("https://localhost/arc/testjwt/lab")
        self.dir = new_folder(prefix="arc")
        self.services = []
        self._configure(arex, info_seconds)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        processes.kill_all(self.processes)

    def _configure(self, arex, info_seconds):
        shutil.rmtree("/etc/arc.conf.d", ignore_errors=True)
        config = CONFIG.format(
            dir=self.dir, port=PORT, issuer=self.issuer.url, arex=arex, blocks=self._blocks
        )
        Path("/etc/arc.conf").write_text(config)
        (self.dir / "subjects").write_text("".join(f'"{self.authority.user(u).dn}"\n' for u in self.users))
        for name in ("ENV/LAB", "APPS/PILOT"):
            (self.dir / "rte" / name).parent.mkdir(parents=True)
            (self.dir / "rte" / name).write_text(RUNTIME_ENVIRONMENT)
            (self.dir / "control/rte/enabled" / name).parent.mkdir(parents=True)
            (self.dir / "control/rte/enabled" / name).symlink_to(self.dir / "rte" / name)
        (self.dir / "control/rte/enabled/ENV/PROXY").symlink_to(SCRIPTS / "rte/ENV/PROXY")
        trusted = self.dir / f"control/tokenissuers/{zlib.crc32(self.issuer.url.encode()):x}"
        trusted.mkdir(parents=True)
        (trusted / "issuer").write_text(self.issuer.url)
        (trusted / "keys").write_text(json.dumps(self.issuer.keys))
        (trusted / "metadata").write_text(json.dumps(self.issuer.metadata))
        # Else ARC spends minutes of CPU on parameters of its own.
        group = ["-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048"]
        subprocess.run(["openssl", "genpkey", *group, "-out", self.dir / "control/dhparam.pem"], check=True)
        scripts = self._scripts()
        for name, edits in EDITS.items():
            for edit in edits:
                _edit_script(scripts / name, *edit)
        period = f"<arex:InfoproviderWakeupPeriod>{info_seconds * 10}</arex:InfoproviderWakeupPeriod>"
        _edit_script(scripts / SERVICES[0], r"(</arex:gmconfig>).*", rf"\1{period}")

    def _scripts(self):
        return SCRIPTS

    def start(self):
        env = {"PATH": "/usr/sbin:/usr/bin", processes.MARK: str(self.dir)}
        with open(self.dir / "services.log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.services = [
                subprocess.Popen([*self._wrapper, SCRIPTS / name, "-f"], env=env, **streams)
                for name in SERVICES
            ]

        def listens():
            assert all(service.poll() is None for service in self.services), self.log()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", PORT)) == 0 and (self.dir / "control/gm.fifo").exists()

        wait_until(listens, "ARC listens", interval=0.1)
        return self

    def stop(self):
        """SIGKILL the services. Jobs run on, and `start` brings the CE back."""
        for service in self.services:
            service.kill()
            service.wait()
        self.services = []

    def restart(self):
        self.stop()
        self.start()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Connections are accepted, and nothing is answered."""
        interface = psutil.Process(self.services[-1].pid)
        interface.suspend()
        try:
            # Its threads answer until one of them has run and taken the signal.
            wait_until(lambda: interface.status() == psutil.STATUS_STOPPED, "ARC stops", interval=0.01)
            yield
        finally:
            interface.resume()

    def processes(self):
        return processes.marked(str(self.dir))

    def log(self, name="services.log"):
        return (self.dir / name).read_text(errors="replace")

    def requests(self):
        """How many REST requests the CE has had."""
        return self.log().count("] Connection from ") // 2  # each is logged twice

    def jobs(self):
        """The job manager's own state of each job that the CE holds, by ARC id.

        It is None for a moment: ARC deletes the state from one folder before it writes it to the next.
        """
        states = dict.fromkeys(self._ids())
        for status in self.dir.glob("control/*/*.status"):
            with suppress(FileNotFoundError):
                states[status.stem.removeprefix("job.")] = status.read_text().strip()
        return states

    def _ids(self):
        return ["".join(path.parts[-5:-1]) for path in self.dir.glob("control/jobs/*/*/*/*/description")]

    def session(self, job):
        """The job's folder at the CE. `job` is an ARC id or a whole GridJobId, here and below."""
        return self.dir / "session" / job.split()[-1]

    def control_file(self, job, name):
        return self._spread("jobs", job.split()[-1]) / name

    def delegation(self, job):
        """The file that holds the job's delegated proxy."""
        with open(self.control_file(job, "local")) as file:
            fcntl.lockf(file, fcntl.LOCK_SH)  # ARC rewrites it in place, under a lock
            local = file.read()
        return self._spread("delegations", self._stored_as(re.search("(?m)^delegationid=(.+)", local)[1]))

    def _stored_as(self, delegation):
        return delegation

    def _spread(self, folder, name):
        return self.dir.joinpath("control", folder, *re.findall("...", name[:9]), name[9:])

    def description(self, job):
        return self.control_file(job, "description").read_text()

    def remove(self, *jobs):
        """Kill and delete jobs, as the CE's administrator would, and wait until they are gone."""
        ids = [job.split()[-1] for job in jobs]
        for arc_id in ids:
            for mark in ("cancel", "clean"):
                (self.dir / f"control/accepting/{self._mark_prefix}{arc_id}.{mark}").touch()
        wait_until(lambda: not self.jobs().keys() & ids, lambda: f"ARC drops {ids}, but has {self.jobs()}")

    def proxy_file(self, user="alice", lifetime=12 * HOUR):
        """A new file that belongs to `user`. Only the proxies of `users` are let in."""
        return self._secret(user, self.authority.proxy(user, lifetime).pem)

    def token_file(self, user="alice", lifetime=HOUR, subject=None):
        return self._secret(user, self.issuer.token(subject or user, lifetime) + "\n")

    def _secret(self, user, content):
        return write_secret(new_folder(user, prefix="credential") / "credential", content, user)


class RsaIssuer(Issuer):
    """ARC 6 cannot read EC keys."""

    def __init__(self, url):
        super().__init__(url)
        self._rsa = rsa.generate_private_key(65537, 2048)

    def token(self, *arguments, **claims):
        payload = jwt.decode(super().token(*arguments, **claims), options={"verify_signature": False})
        return jwt.encode(payload, jwt.Key.load(self._rsa, "RS256"), "RS256", headers={"kid": "lab"})

    @property
    def keys(self):
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self._rsa.public_key(), as_dict=True)
        return {"keys": [key | {"kid": "lab"}]}


class Arc6Ce(ArcCe):
    """ARC 6.17, which with its jobs sees Debian 12's /usr. It asks the token's issuer at each request."""

    newest_interface = "1.0"
    _blocks = "[authtokens]"
    _mark_prefix = "job."

    def __init__(self, authority):
        if not ARC6_USR.exists():
            pytest.skip("needs ARC 6: `make test LAB_DEBIAN=1` has it")
        self._keys = MockCe(write_secret(new_folder() / "issuer", authority.host().pem))
        issuer = RsaIssuer(f"https://localhost:{self._keys.server_port}")
        self._keys.on("/openid-configuration$", as_json(issuer.metadata))
        self._keys.on("/keys$", as_json(issuer.keys))
        super().__init__(authority, issuer=issuer)
        # A short job ends before this version looks out for it.
        _edit_script(self.dir / "scripts/scan-fork-job", "seq 30", "seq 3")
        mounts = f"mount --bind {self.dir}/scripts {ARC6_USR}/share/arc; mount --rbind {ARC6_USR} /usr"
        self._wrapper = ("unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$0" "$@"')

    def __exit__(self, *_):
        super().__exit__()
        self._keys.__exit__()

    def _scripts(self):
        return shutil.copytree(ARC6_USR / "share/arc", self.dir / "scripts", symlinks=True)

    def _ids(self):
        return [path.name.split(".")[1] for path in self.dir.glob("control/job.*.description")]

    def control_file(self, job, name):
        return self.dir / f"control/job.{job.split()[-1]}.{name}"

    def _stored_as(self, delegation):
        with closing(sqlite3.connect(self.dir / "control/delegations/list")) as index:
            return index.execute("SELECT uid FROM rec WHERE id = ?", [delegation]).fetchone()[0]


@pytest.fixture(scope="module")
def arc(pki):
    """An ARC CE that a module's tests share: leave it running. Even idle, it costs CPU."""
    with (Arc6Ce if os.environ.get("LAB_ARC") == "6" else ArcCe)(pki) as ce:
        yield ce
