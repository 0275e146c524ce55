import pytest

from tests.backends.condor.client import Client
from tests.lab.pool import Pool

RULES = """
CONDOR_Q_ONLY_MY_JOBS = false
SUBMIT_REQUIREMENT_NAMES = Polite
SUBMIT_REQUIREMENT_Polite = Rude =!= true
SUBMIT_REQUIREMENT_Polite_REASON = "no rude jobs"
"""


@pytest.fixture(scope="session", params=[None, "23.9.6"], ids=["new", "old"])
def ce(request, lab):
    with Pool("ce", RULES, slots=12, version=request.param) as pool:
        yield pool


@pytest.fixture(scope="session")
def alice(ce):
    with Client(ce) as client:
        yield client
