import pytest

from tests.backends.batch.driver import Driver
from tests.lab.sshd import shell


@pytest.fixture
def make_driver(cleanup):
    """Its back end has been pinged, as the core does before any intent."""

    def make(resource, *, ping=True, **options):
        driver = Driver(resource, **options)
        cleanup.callback(driver.kill, restart=False)
        if ping:
            driver.ping()
        return driver

    return make


@pytest.fixture
def local(slurm, make_driver):
    return make_driver(slurm.resource)


@pytest.fixture
def remote(sshd, make_driver):
    return make_driver(sshd.resource)


@pytest.fixture(params=["local", "remote"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def configure_blahp(sshd, cleanup):
    """Sets a line of blah.config, here and on the login node."""

    def configure(line):
        for user in ("alice", sshd.account):
            shell(user, "mkdir -p .blah; cat >>.blah/user.config", f"{line}\n")
            cleanup.callback(shell, user, "rm -rf .blah")

    return configure
