"""The machine that runs blahpd: this one, or a login node."""

import os
import pwd
import secrets
import shlex
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import htcondor2

from gridmgr.backends.batch.address import Login
from gridmgr.backends.batch.child import Child, outage
from gridmgr.backends.batch.scratch import SUBMIT_FILES, Scratch
from gridmgr.backends.disk import write_whole

PATIENCE = 150  # blahpd gives a script 30 s, and 20 s more to die; a loaded login node is slow
_FAILED_START = "Failed to start GAHP"
_SSH_FAILED = 255
_MOST_OUTPUT = 64 << 20
# A script arrives before its input. What login scripts print comes before the mark.
_MARK = "gridmgr-begins"
_READ_SCRIPT = f'IFS= read -r -d "" script && echo && echo {_MARK} && eval "$script"'
# sbatch and its like hand their whole environment to the payload.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ")
_SSH_OPTIONS = (
    *("StrictHostKeyChecking=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes"),
    *("ConnectTimeout=20", "ServerAliveInterval=15", "ServerAliveCountMax=3", "AddKeysToAgent=no"),
)
# blahp would write each batch script, with the job's environment, into /tmp for all to read.
_IN_PRIVATE = (
    "GAHP_TEMP=$(mktemp -d -t {name}.XXXXXXXX) || exit; export GAHP_TEMP; {command}; "
    'for file in {files}; do [ -e "$file" ] && exit; done; rm -rf "$GAHP_TEMP"'
)
# blahpd sleeps for a second if it wakes before a script has quite exited. A batch process never cuts in so.
_AS_BATCH_WORK = "chrt --batch --pid 0 $$ 2>/dev/null"
_ASKPASS = (
    '#!/bin/sh\ncase $1 in "Enter passphrase for key"*) exec cat "$SSH_PASSPHRASE_FILE" ;; esac\nexit 1\n'
)


class Outcome(NamedTuple):
    code: int
    lines: list[str]
    errors: str


class Host(ABC):
    location: str  # where blahp is installed, as shell text
    is_plain: bool  # whether its blahpd is HTCondor's own, started with no script of the site's

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._scratch: Scratch | None = None
        self._temporary = ""  # blahpd's GAHP_TEMP, as shell text; empty where a site's program picks it
        account = pwd.getpwuid(os.geteuid())
        self._home = account.pw_dir
        self._env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self._env |= {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}

    @abstractmethod
    def _start_blahp(self, session: str, scratch: Path) -> Child: ...

    @abstractmethod
    def _start_shell(self, profile: bool, patience: float | None) -> Child: ...

    def start_blahp(self, session: str) -> Child:
        """`session` shows in the command line of the shell that waits for it."""
        self.close()
        try:
            self._scratch = Scratch(self._folder / "sessions", session)
            return self._start_blahp(session, self._scratch.path)
        except OSError as error:
            raise outage(f"{_FAILED_START}: {error}") from error

    def delete_temporary(self, pattern: str) -> None:
        """Files of the running blahpd."""
        if self._temporary:
            self.run(f"rm -f {self._temporary}/{pattern}", profile=True)

    def close(self) -> None:
        if self._scratch:
            self._scratch.remove()
            self._scratch = None

    def start(self, script: str, *, profile: bool = False, patience: float | None = PATIENCE) -> Child:
        """Run a bash script; with `profile`, in the environment that blahpd has."""
        child = self._start_shell(profile, patience)
        try:
            child.write(os.fsencode(script) + b"\0")
            if _MARK not in (child.line() for _ in range(1000)):
                child.exit_code()
                raise child.lost()
        except BaseException:
            child.close()
            raise
        return child

    def finish(self, child: Child) -> int:
        if (code := child.exit_code()) == _SSH_FAILED or code < 0:
            raise child.lost()
        return code

    def run(self, script: str, *, profile: bool = False) -> Outcome:
        with self.start(script, profile=profile) as child:
            child.end_input()
            lines, size = [], 0
            while (line := child.line()) is not None:
                lines.append(line)
                if (size := size + len(line) + 64) > _MOST_OUTPUT:
                    raise child.lost("it says too much")
            return Outcome(self.finish(child), lines, child.errors)


class LocalHost(Host):
    def __init__(self, folder: Path, lrms: str) -> None:
        super().__init__(folder)
        param = htcondor2.param
        own = None if lrms == "condor" else param.get(f"{lrms}_GAHP")  # CONDOR_GAHP is another program
        self._program = own or param.get("BATCH_GAHP") or "blahpd"
        self.is_plain = Path(self._program).name == "blahpd"
        location = param.get("BLAHPD_LOCATION") or param.get("GLITE_LOCATION") or "/usr"
        self.location = shlex.quote(location)
        if location != "/usr":
            self._env["BLAHPD_LOCATION"] = location
        if lrms == "condor" and "CONDOR_CONFIG" in os.environ:  # for its tools; the payload does not get it
            self._env["CONDOR_CONFIG"] = os.environ["CONDOR_CONFIG"]

    def _start_blahp(self, session: str, scratch: Path) -> Child:
        # sbatch hands its limits on to the payload, which must not get the worker's.
        script = f'ulimit -S -c hard -d hard; {_AS_BATCH_WORK}; "$1"; exit'
        argv = ["/bin/bash", "-c", script, session, self._program]
        self._temporary = shlex.quote(str(scratch))
        return Child(_FAILED_START, argv, self._env | {"GAHP_TEMP": str(scratch)}, Path("/"), PATIENCE)

    def _start_shell(self, profile: bool, patience: float | None) -> Child:
        return Child("A shell failed", ["/bin/bash", "-c", _READ_SCRIPT], self._env, Path("/"), patience)


class SshHost(Host):
    """blahpd's connection is the ssh master of every other. A new one has a new socket."""

    def __init__(self, folder: Path, login: Login) -> None:
        super().__init__(folder)
        self._login = login
        self.location = login.glite
        self.is_plain = login.script in ("", "blahpd", "batch_gahp")

    def _start_blahp(self, session: str, scratch: Path) -> Child:
        _refuse_own_remote_gahp()
        glite, script = self.location, self._login.script
        program = f"{glite}/bin/{script or 'blahpd'}" if self.is_plain else script
        command = f"BLAHPD_LOCATION={glite} GLITE_LOCATION={glite} {program}"
        if self.is_plain:
            files = " ".join(f'"$GAHP_TEMP"/{pattern}' for pattern in SUBMIT_FILES)
            name = f"gridmgr-{secrets.token_hex(6)}"
            command = _IN_PRIVATE.format(command=command, files=files, name=name)
            self._temporary = f'"${{TMPDIR:-/tmp}}"/{name}.*'
        argv = self._argv(f"{_AS_BATCH_WORK}; {command}; exit; {session}", profile=True, master=True)
        return Child(_FAILED_START, argv, self._env, self._folder, PATIENCE)

    def _start_shell(self, profile: bool, patience: float | None) -> Child:
        argv = self._argv(_READ_SCRIPT, profile, master=False)
        return Child(f"Lost the connection to {self._login.host}", argv, self._env, self._folder, patience)

    def _argv(self, command: str, profile: bool, master: bool) -> list[str]:
        # Relative, since a socket's path is limited to about 100 bytes.
        socket = self._scratch.path.relative_to(self._folder) / "ssh" if self._scratch else "none"
        shared = [f"ControlPath={socket}", f"ControlMaster={'yes' if master else 'no'}"]
        options = [*_SSH_OPTIONS, *([] if self._has_own_master else [*shared, "ControlPersist=no"])]
        shell = "/bin/bash -l" if profile and self._login.login_shell else "/bin/bash"
        return [
            *("ssh", "-T", *(f"-o{option}" for option in options), *self._authentication()),
            *self._destination(),
            f"{shell} -c '{command}'",
        ]

    def _destination(self) -> list[str]:
        user, port = self._login.user, self._login.port
        return [*(["-l", user] if user else []), *(["-p", port] if port else []), "--", self._login.host]

    def _authentication(self) -> list[str]:
        """A passphrase reaches ssh through SSH_ASKPASS, so there is no agent to leave behind."""
        key, passphrase = self._file(self._login.key), self._file(self._login.passphrase)
        options = ["-i", key] if key else []
        if not (key and passphrase):
            return [*options, "-oBatchMode=yes"] if self._login.batch_mode else options
        askpass = self._folder / "askpass"
        if not askpass.exists():
            write_whole(askpass, _ASKPASS.encode(), askpass.with_suffix(f".{os.getpid()}"), mode=0o700)
        self._env |= {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": "none"}
        self._env["SSH_PASSPHRASE_FILE"] = passphrase
        options.append("-oBatchMode=no")
        if self._login.batch_mode:
            options += ["-oPasswordAuthentication=no", "-oKbdInteractiveAuthentication=no"]
        return options

    def _file(self, name: str) -> str:
        path = os.path.join(self._home, name.removeprefix("~/"))
        return path if os.path.isfile(path) else ""

    @cached_property
    def _has_own_master(self) -> bool:
        """Where a login takes a second factor, the owner's ssh configuration names a standing master."""
        argv = ["ssh", "-G", *self._destination()]
        with Child(_FAILED_START, argv, self._env, self._folder, PATIENCE) as child:
            return any(line.startswith("controlpath ") for line in iter(child.line, None))


def _refuse_own_remote_gahp() -> None:
    """Such a program may reach the host in some other way than ssh, or with other rights."""
    stock = os.path.realpath(f"{htcondor2.param.get('SBIN')}/remote_gahp")
    if (program := htcondor2.param.get("REMOTE_GAHP")) and os.path.realpath(program) != stock:
        raise outage(
            f"REMOTE_GAHP is {program}, but gridmgr can only log in with ssh. Unset it, "
            "or leave these jobs to the stock gridmanager with GRIDMGR_CLAIM"
        )
