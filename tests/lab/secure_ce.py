"""A CE that, like a real HTCondor-CE, knows its users only by their tokens and proxies."""

import pytest

from tests.lab import knobs
from tests.lab.issuer import ANY_AUDIENCE
from tests.lab.pki import CA_FOLDER, HOST_CERT, HOST_KEY
from tests.lab.pool import Pool

# The CE's account for each token subject and certificate name. It refuses all others.
ACCOUNTS = {"alice": "ceuser", "bob": "griduser"}

# For the local pool. The lab's pools otherwise offer only FS.
CLIENT = f"""
SEC_CLIENT_AUTHENTICATION_METHODS = FS, SCITOKENS, SSL
AUTH_SSL_CLIENT_CADIR = {CA_FOLDER}
AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR = true
"""

SERVER = f"""
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_READ_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = SCITOKENS, SSL, FS
AUTH_SSL_SERVER_CERTFILE = {HOST_CERT}
AUTH_SSL_SERVER_KEYFILE = {HOST_KEY}
AUTH_SSL_SERVER_CADIR = {CA_FOLDER}
AUTH_SSL_ALLOW_CLIENT_PROXY = true
AUTH_SSL_REQUIRE_CLIENT_MAPPING = true
CERTIFICATE_MAPFILE = $(LOCAL_DIR)/mapfile
CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS = true
SCITOKENS_SERVER_AUDIENCE = {ANY_AUDIENCE} localhost
SEC_SCITOKENS_CACHE = auto
# FS is for the CE's own daemons and for the test, which is root.
LAB_INSIDERS = root@localhost, condor@*
ALLOW_READ = $(LAB_INSIDERS), {", ".join(f"{account}@localhost" for account in ACCOUNTS.values())}
ALLOW_WRITE = $(ALLOW_READ)
ALLOW_DAEMON = $(LAB_INSIDERS)
ALLOW_NEGOTIATOR = $(LAB_INSIDERS)
ALLOW_ADMINISTRATOR = $(LAB_INSIDERS)
"""


class SecureCe(Pool):
    def __init__(self, issuer, name="secure", config="", *, slots=16, **options):
        super().__init__(name, SERVER + knobs.as_text(config), slots=slots, **options)
        # A client checks the host certificate against the name that it asked for, so it needs a name.
        self.address = f"localhost:{self.port}"
        self.resource = f"condor {self.schedd_name} {self.address}"
        (self.dir / "mapfile").write_text(
            "".join(
                f'SCITOKENS "{issuer.url},{user}" {account}\nSSL "/O=Lab/CN={user}" {account}\n'
                for user, account in ACCOUNTS.items()
            )
        )


@pytest.fixture(scope="session")
def secure_ce(issuer):
    """Shared: leave its daemons and configuration alone. Give the local pool CLIENT."""
    with SecureCe(issuer) as ce:
        yield ce
