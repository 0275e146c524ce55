"""A job owner's files, and the handlers as that owner's worker would call them."""

import os
from itertools import count

from gridmgr.model.ads import Ad, pack_all, quote
from gridmgr.model.calls import CheckCredentials, ForgetCredentials, Inspect
from gridmgr.model.host import Identity
from gridmgr.model.remote import Credential
from gridmgr.model.settings import Settings
from gridmgr.workers.context import Context
from gridmgr.workers.credentials import check_credentials, forget_credentials
from gridmgr.workers.inspection import inspect
from tests.lab.pki import write_secret

SETTINGS = Settings(schedd_name="local", queue_log="", state_dir="", admin_socket="")


class Owner:
    def __init__(self, folder):
        self.home, self.state = folder / "home", folder / "state"
        self.home.mkdir()
        self.state.mkdir()
        self.kept = self.state / "credentials"
        self._numbers = count()

    def context(self, identity=None):
        return Context(Identity("alice", identity), SETTINGS, self.state)

    def save(self, content, name=None):
        """Write a file that has been at rest for a while, and return its path."""
        path = write_secret(self.home / (name or f"file{next(self._numbers)}"), content)
        for settled in (path, self.home):
            os.utime(settled, (0, 0))
        return str(path)

    def check(self, proxy="", token=""):
        call = CheckCredentials([Credential(proxy_file=str(proxy), token_file=str(token))])
        return check_credentials(call, self.context())[0]

    def read(self, part, content):
        return self.check(**{part: self.save(content)})

    def copy(self, credential, part):
        return (self.kept / f"{credential.identity}.{part}").read_bytes()

    def forget_all_but(self, *credentials):
        forget_credentials(ForgetCredentials([each.identity for each in credentials]), self.context())

    def ad(self, **attrs):
        usual = {
            "ClusterId": "7",
            "ProcId": "0",
            "JobStatus": "1",
            "GlobalJobId": quote("local#7.0#1700000000"),
            "GridResource": quote("arc ce.example"),
            "Iwd": quote(str(self.home)),
        }
        return Ad.of(usual | attrs)

    def inspect_all(self, ads):
        return inspect(Inspect(pack_all(ads)), self.context())

    def inspect(self, **attrs):
        return self.inspect_all([self.ad(**attrs)])[0]
