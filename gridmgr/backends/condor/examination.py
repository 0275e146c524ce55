"""The way to an HTCondor CE, step by step."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import htcondor2

from gridmgr.backends.condor.connection import Connection, host_and_port
from gridmgr.backends.examination import Step, by_error, reach
from gridmgr.model.failures import FailedError
from gridmgr.model.inquiry import Check

_COLLECTOR = Step(
    "collector",
    "does not answer|fails a query",
    "it answers",
    "Check the port: an HTCondor-CE's collector listens on 9619.",
)
_SCHEDD = Step(
    "schedd",
    "Error locating schedd",
    "the collector knows it",
    "`condor_status -schedd -pool POOL` lists them.",
)
_SCHEDD_CONNECTION = Step(
    "schedd connection",
    r"Error connecting to schedd \S+ (?!it refused)",
    "the schedd answers",
    "The collector knows the schedd, but it is down or frozen, or a firewall hides its address.",
)
_SECURITY = (
    Step(
        "trust",
        "not trusted",
        "nothing in the CE's identity was refused",
        "Put the CE's CA in AUTH_SSL_CLIENT_CADIR, and name the pool as its certificate does.",
    ),
    Step(
        "authentication",
        "AUTHENTICATE:|authentication failed|@unmapped",
        "the CE knows who we are",
        "Give a --token or --proxy that the CE maps to an account, and have SCITOKENS or SSL in "
        "SEC_CLIENT_AUTHENTICATION_METHODS.",
    ),
    Step(
        "authorisation",
        "it refused",
        "the CE lets us submit",
        "Ask the CE's administrator to put this identity in ALLOW_READ and ALLOW_WRITE.",
    ),
)
_DISTRUST = re.compile(r"certificate verify failed|(does not|Unable to) match.*")
_DENIED = re.compile(r'"DENIED" from server for user (\S{1,200}) using method (\w{1,20})')
_FAILED_METHOD = re.compile(r"AUTHENTICATE: method \d+ \((\w+)\) failed")


def examine(connection: Connection) -> Iterator[Check]:
    _, schedd, pool = connection.resource.split()
    try:
        host, port = host_and_port(schedd if schedd.startswith("<") else pool.split(",")[0])
    except ValueError as error:
        yield Check("name", False, f"{pool} is not HOST[:PORT]: {error}", "Correct the resource.")
        return
    if not (yield from reach(host, port)):
        return
    # The collector can turn us away too, but that it does not says nothing about the schedd.
    steps = (_COLLECTOR, *_SECURITY, _SCHEDD)
    for check in by_error(partial(_explained, lambda: connection.location, "collector"), steps):
        if not check.passed or check.step in (_COLLECTOR.name, _SCHEDD.name):
            yield check
        if not check.passed:
            return
    yield from by_error(partial(_explained, connection.check, "schedd"), (_SCHEDD_CONNECTION, *_SECURITY))


def _explained(attempt: Callable[[], object], daemon: str) -> None:
    """Only the bindings' log tells a certificate that we refuse from a credential that the CE refuses."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        htcondor2.param["TOOL_LOG"], htcondor2.param["TOOL_DEBUG"] = str(log), "D_SECURITY"
        htcondor2.enable_log()
        try:
            attempt()
        except FailedError as error:
            reason = _reason(log.read_text(errors="replace") if log.exists() else "", daemon) or str(error)
            raise FailedError(error.failure.severity, error.failure.cause, reason) from None
        finally:  # the bindings end the process if their log's folder goes
            htcondor2.param["TOOL_LOG"] = os.devnull
            htcondor2.enable_log()


def _reason(log: str, daemon: str) -> str:
    if distrust := _DISTRUST.search(log):
        return f"The {daemon}'s certificate is not trusted: {distrust[0][:300]}"
    if denied := _DENIED.search(log):
        return f"The {daemon} takes us for {denied[1]} (by {denied[2]}), and it refused that identity"
    if methods := dict.fromkeys(_FAILED_METHOD.findall(log)) if "AUTHENTICATE:1003" in log else None:
        return f"The {daemon} does not know us: authentication failed with {', '.join(methods)}"
    return ""
