from contextlib import ExitStack, closing

import pytest

from gridmgr.backends.arc import removal
from tests.backends.arc.jobs import make_job, open_backend, with_id
from tests.backends.arc.mock_ce import MockCe
from tests.lab.pki import write_secret


@pytest.fixture(scope="module")
def trusted(authority, tmp_path_factory):
    """A folder with a grid CA folder, and a host's identity that it vouches for."""
    folder = tmp_path_factory.mktemp("trusted")
    authority.write_ca_folder(folder / "certificates")
    write_secret(folder / "host", authority.host().pem)
    return folder


@pytest.fixture
def make_mock(trusted, monkeypatch):
    monkeypatch.setenv("X509_CERT_DIR", str(trusted / "certificates"))
    with ExitStack() as stack:
        yield lambda identity=trusted / "host": stack.enter_context(MockCe(identity))


@pytest.fixture
def mock(make_mock):
    return make_mock()


@pytest.fixture
def client(mock, tmp_path, monkeypatch):
    """A back end for the mock CE, with a token."""
    monkeypatch.setattr(removal, "LATE_SECONDS", 0)
    token = write_secret(tmp_path / "token", "s3cret\n")
    with closing(open_backend(mock.resource, tmp_path, token=token)) as backend:
        yield backend


@pytest.fixture
def mock_job(mock, tmp_path):
    """Makes a job for the mock CE, which has a copy there if it is given an ARC id."""

    def make(arc_id=None, **attributes):
        job = make_job(tmp_path, resource=mock.resource, **attributes)
        return with_id(job, f"{mock.resource} {arc_id}") if arc_id else job

    return make


@pytest.fixture
def connect(arc, tmp_path, cleanup):
    """Makes a back end for the real CE."""

    def make(resource=arc.resource, **credentials):
        backend = open_backend(resource, tmp_path, **(credentials or {"token": arc.token_file()}))
        cleanup.callback(backend.close)
        return backend

    return make


@pytest.fixture
def backend(connect):
    return connect()
