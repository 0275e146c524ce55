"""Fixtures for tests on real daemons. docs/contributing.md describes them."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.lab import enter
from tests.lab.pool import Pool
from tests.lab.site import Site

# A module of the lab that sets up a server also holds that server's fixtures.
pytest_plugins = ["tests.lab.plugin"] + [
    f"tests.lab.{module.stem}"
    for module in sorted(Path(__file__).with_name("lab").glob("*.py"))
    if "@pytest.fixture" in module.read_text() and not module.name.startswith("test_")
]
pytest.register_assert_rewrite(*pytest_plugins)  # before one of them imports another

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def lab():
    """For every test that needs root, the test users or real daemons."""
    if not enter.inside():
        pytest.skip("needs the lab: run it with `make test`")


@pytest.fixture(scope="session")
def shared_site(lab):
    with Site(os.environ.get("LAB_MANAGER", "gridmgr")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    """A running site that tests share: leave its daemons and knobs alone. Its queues start empty."""
    yield shared_site
    shared_site.remove_all_jobs()


@pytest.fixture
def cleanup(lab):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_site(cleanup):
    """Starts a Site of the test's own, which it may break."""

    def make(*arguments, run_gridmgr=True, **options):
        site = Site(*arguments, **options)
        cleanup.callback(site.destroy)
        return site.start(run_gridmgr)

    return make


@pytest.fixture
def make_pool(cleanup):
    """Starts a Pool of the test's own."""

    def make(*arguments, **options):
        pool = Pool(*arguments, **options)
        cleanup.callback(pool.destroy)
        return pool.start()

    return make
