import pytest

from tests.lab.issuer import Issuer
from tests.workers.owner import Owner


@pytest.fixture
def owner(tmp_path):
    return Owner(tmp_path)


@pytest.fixture(scope="session")
def mint():
    """Makes tokens that no server knows. It needs no lab."""
    return Issuer().token
