"""One CE's schedd: where it is, who we are there, and whether a failed request means an outage."""

import os
import socket
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import classad2
import htcondor2

from gridmgr.backends.certificates import GRID_CA_FOLDER
from gridmgr.backends.contract import Access
from gridmgr.model.failures import Cause, FailedError, Severity, unreachable

R = TypeVar("R")

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_LONGEST_ERROR = 600
_COLLECTOR_PORT = 9618
_PROMPT = 5  # seconds; a slower failure is a time-out
_AUTHENTICATION = "SEC_CLIENT_AUTHENTICATION"


class RefusedError(FailedError):
    """The CE is up and knows us, but this request failed."""

    def __init__(self, reason: str) -> None:
        super().__init__(Severity.RETRY, Cause.REFUSED, reason)


def words(error: object) -> str:
    return " ".join(str(error).split())[:_LONGEST_ERROR]


def host_and_port(pool: str) -> tuple[str, int]:
    """Raises ValueError."""
    parts = urlsplit("//" + pool.strip("<>"))
    return parts.hostname or "", parts.port or _COLLECTOR_PORT


class Connection:
    def __init__(self, resource: str, access: Access) -> None:
        self.resource = resource
        _, self.name, self._pool = resource.split()
        self._access = access
        self._location: Any = None
        self._owner: str | None = None

    @property
    def schedd(self) -> Any:
        return htcondor2.Schedd(self.location)

    @property
    def location(self) -> Any:
        _present(self._access)
        if self._location is None:
            self._location = self._locate()
        return self._location

    @property
    def owner(self) -> str:
        """The account that the CE gives our credential. Nobody else's job can have it as its Owner."""
        return self._owner or self.check()

    def ask(self, what: str, request: Callable[[Any], R]) -> R:
        """Make a request that is safe to repeat. A restarted schedd has a new address, and no session."""
        try:
            return request(self.schedd)
        except htcondor2.HTCondorException:
            self.check()
        try:
            return request(self.schedd)
        except htcondor2.HTCondorException as error:
            raise RefusedError(f"Error {what} schedd {self.name}: {words(error)}") from None

    def check(self) -> str:
        """Our account at the CE, asked for afresh. Raises an outage unless the CE lets us write."""
        _present(self._access)
        reply = self._greet() if self._location is not None else None
        if reply is None:
            self._location = self._owner = None
            self._location = self._locate()
            if (reply := self._greet()) is None:
                raise self._why_not()
        user = str(reply.get("MyRemoteUserName", ""))
        account, _, domain = user.rpartition("@")
        if not account or domain in ("unmapped", "unmappeduser") or not reply.get("AuthorizationSucceeded"):
            method = reply.get("AuthMethods", "no method")
            raise self._refusal(f"it takes us for {user or 'nobody'} (by {method}), who may not submit")
        self._owner = account
        return account

    def _greet(self) -> Any:
        try:
            return htcondor2.ping(self._location, "WRITE")
        except htcondor2.HTCondorException:
            return None

    def _why_not(self) -> FailedError:
        """A ping does not say why it failed. This request, about no job, needs the same rights and does."""
        try:
            htcondor2.Schedd(self._location).unexport_jobs("false")
            detail = "it answers only at times"
        except htcondor2.HTCondorException as error:
            detail = words(error)
        if "AUTHENTICATE:" in detail or "DENIED" in detail:
            return self._refusal(detail)
        return unreachable(f"Error connecting to schedd {self.name}: {detail}")

    def _refusal(self, detail: str) -> FailedError:
        token, proxy = self._access.token, self._access.proxy
        credential = "token" if token else "proxy" if proxy else "owner, who has no token or proxy"
        reason = f"Error connecting to schedd {self.name}: it refused the job's {credential}: {words(detail)}"
        return FailedError(Severity.OUTAGE, Cause.CREDENTIAL_REFUSED, reason)

    def _locate(self) -> Any:
        if self.name.startswith("<"):
            return classad2.ClassAd({"MyAddress": self.name, "CondorVersion": htcondor2.version()})
        asked_at = time.monotonic()
        try:
            found = self._look_up(self.name) or self._look_up(self._full_name())
            if found and "MyAddress" in found and "CondorVersion" in found:
                return found
            detail = f"the collector {self._pool} has no schedd of that name"
        except htcondor2.HTCondorException as error:
            if time.monotonic() - asked_at < _PROMPT and self._collector_listens():
                hint = f"probably at its collector {self._pool}, whose port is open but fails a query"
                raise self._refusal(hint) from None
            detail = f"the collector {self._pool} does not answer: {words(error)}"
        raise unreachable(f"Error locating schedd {self.name}: {detail}")

    def _collector_listens(self) -> bool:
        """A query does not say whether it was turned down or never arrived."""
        try:
            socket.create_connection(host_and_port(self._pool), _PROMPT).close()
        except (OSError, ValueError):
            return False
        return True

    def _look_up(self, name: str) -> Any:
        return self.ask_collector(lambda collector: collector.locate(htcondor2.DaemonType.Schedd, name))

    def ask_collector(self, request: Callable[[Any], R]) -> R:
        # Many collectors answer anyone, and know nobody.
        htcondor2.param[_AUTHENTICATION] = _configured_authentication()
        try:
            return request(htcondor2.Collector(self._pool))
        finally:
            htcondor2.param[_AUTHENTICATION] = "REQUIRED"

    def _full_name(self) -> str:
        return self.name if "@" in self.name else socket.getfqdn(self.name)


@cache
def _configured_authentication() -> str:
    return str(htcondor2.param.get(_AUTHENTICATION) or "")


def _present(access: Access) -> None:
    """The bindings take their credential from the process, whose configuration may have been reloaded."""
    param = htcondor2.param
    _configured_authentication()
    param[_AUTHENTICATION] = "REQUIRED"  # so that one session, with our identity, serves every request
    if access.token:
        # With the proxy on offer too, a CE that refuses the token would take us for someone else.
        param["SCITOKENS_FILE"] = str(access.token)
        param["AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR"] = "false"
    elif access.proxy:
        os.environ["X509_USER_PROXY"] = str(access.proxy)
        param["AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR"] = "true"
    # The bindings bring their own OpenSSL, which does not know where the system keeps its CAs.
    if not param.get("AUTH_SSL_CLIENT_CADIR"):
        param["AUTH_SSL_CLIENT_CADIR"] = os.environ.get("X509_CERT_DIR", GRID_CA_FOLDER)
    if bundle := next(filter(os.path.exists, _SYSTEM_BUNDLES), None):
        os.environ.setdefault("SSL_CERT_FILE", bundle)
