"""Who each process runs as, and how it stops being root."""

import os
import pwd
import re
from contextlib import suppress
from typing import NamedTuple

from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.settings import config

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "CONDOR_CONFIG", "X509_CERT_DIR")


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    home: str

    @classmethod
    def of(cls, entry: pwd.struct_passwd) -> "Account":
        return cls(entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir)


def daemon_account() -> Account:
    """As for HTCondor's own daemons: CONDOR_IDS or else condor; in a personal pool, whoever starts it."""
    ids = os.environ.get("CONDOR_IDS") or config.text("CONDOR_IDS")
    try:
        if os.geteuid():
            return Account.of(pwd.getpwuid(os.geteuid()))
        if not ids:
            account = Account.of(pwd.getpwnam("condor"))
        elif match := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", ids):
            account = Account.of(pwd.getpwuid(int(match[1])))._replace(gid=int(match[2]))
        else:
            raise config.bad_value("CONDOR_IDS", f"is {ids!r}, but must be UID.GID")
    except KeyError:
        raise config.ConfigError(
            "There is no account to run as: add user condor, or set CONDOR_IDS"
        ) from None
    if not account.uid:
        raise config.bad_value("CONDOR_IDS", "names root, and gridmgr's core never runs as root")
    return account


def owner_account(user: str) -> Account:
    try:
        account = Account.of(pwd.getpwnam(user))
    except (KeyError, ValueError):  # or the directory service is down
        reason = f"The job's owner {user[:100]!r} has no account on this host"
        raise FailedError(Severity.RETRY, Cause.BAD_JOB, reason) from None
    if not account.uid or not account.gid:
        reason = f"Nothing runs for a job whose owner has root's user or group id, as {user} has"
        raise FailedError(Severity.FINAL, Cause.BAD_JOB, reason)
    if os.geteuid() not in (0, account.uid):
        reason = f"gridmgr does not run as root, so it cannot act for the job's owner {user}"
        raise FailedError(Severity.FINAL, Cause.BAD_JOB, reason)
    return account


def become(account: Account) -> None:
    """For good. The kernel then keeps the account's other processes from tracing this one."""
    if not os.geteuid():
        os.setgroups([group for group in os.getgrouplist(account.name, account.gid) if group])
        os.setresgid(account.gid, account.gid, account.gid)
        os.setresuid(account.uid, account.uid, account.uid)
    os.environ.update(HOME=account.home, USER=account.name, LOGNAME=account.name)


def forget_environment() -> None:
    kept = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    os.environ.clear()
    os.environ.update(kept)


def offer_to_oom_killer() -> None:
    """A lost worker costs a retry, and a lost core much more."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("500")
