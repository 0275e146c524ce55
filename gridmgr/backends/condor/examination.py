"""The way to an HTCondor CE, step by step."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import htcondor2

from gridmgr.backends.condor.connection import Connection
from gridmgr.backends.examination import Step, by_error, reach
from gridmgr.model.failures import FailedError
from gridmgr.model.inquiry import Check

COLLECTOR_PORT = 9618
_STEPS = (
    Step(
        "collector",
        "Error locating schedd .* does not answer",
        "it answers",
        "Check the port: an HTCondor-CE listens on 9619. Its ALLOW_READ must include this host.",
    ),
    Step(
        "schedd",
        "Error locating schedd",
        "the collector knows it",
        "`condor_status -schedd -pool POOL` lists them.",
    ),
    Step(
        "schedd connection",
        r"Error connecting to schedd \S+ (?!it refused)",
        "the schedd answers",
        "The collector knows the schedd, but it is down or frozen, or a firewall hides its address.",
    ),
    Step(
        "trust",
        "not trusted",
        "nothing in the CE's identity was refused",
        "Put the CE's CA in AUTH_SSL_CLIENT_CADIR, and name the pool as its certificate does.",
    ),
    Step(
        "authentication",
        "AUTHENTICATE:",
        "the CE knows who we are",
        "Give a current token or proxy that the CE maps, and have SCITOKENS or SSL in "
        "SEC_CLIENT_AUTHENTICATION_METHODS.",
    ),
    Step(
        "authorisation",
        "it refused",
        "the CE lets us submit",
        "Ask the CE's administrator to map this identity to an account that is in ALLOW_WRITE.",
    ),
)
_DISTRUST = ("Error with certificate", "certificate verify failed", "does not match", "Unable to match")


def examine(connection: Connection) -> Iterator[Check]:
    _, schedd, pool = connection.resource.split()
    try:
        address = urlsplit("//" + (schedd if schedd.startswith("<") else pool.split(",")[0]).strip("<>"))
        host, port = address.hostname or "", address.port or COLLECTOR_PORT
    except ValueError as error:
        yield Check("name", False, f"{pool} is not HOST[:PORT]: {error}", "Correct the resource.")
        return
    if (yield from reach(host, port)):
        yield from by_error(lambda: _check(connection), _STEPS)


def _check(connection: Connection) -> None:
    """Only the bindings' log tells a certificate that we refuse from a credential that the CE refuses."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        htcondor2.param["TOOL_LOG"], htcondor2.param["TOOL_DEBUG"] = str(log), "D_SECURITY"
        htcondor2.enable_log()
        try:
            connection.check()
        except FailedError as error:
            lines = log.read_text(errors="replace").splitlines() if log.exists() else []

            if line := next((line for line in lines if any(sign in line for sign in _DISTRUST)), None):
                reason = f"The CE's certificate is not trusted: {line.split(' ', 2)[-1][:300]}"
                raise FailedError(error.failure.severity, error.failure.cause, reason) from None
            raise
