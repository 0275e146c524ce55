"""Which credential a back end is given, and when it is not asked at all."""

from pathlib import Path

import pytest

from gridmgr.model import calls
from gridmgr.model.ads import PackedAd
from gridmgr.model.failures import Cause, Severity
from gridmgr.model.remote import Handle, Parcel, Resource
from gridmgr.workers import remote
from tests.failures import failure_of

CE = Resource("condor", "condor ce.example ce.example")
PARCEL = Parcel(Handle("7.0", "local#7.0#1", None), PackedAd("", ""))


@pytest.fixture(autouse=True)
def backends(monkeypatch):
    """The open back ends."""
    opened = []

    class Backend:
        def __init__(self, resource, access):
            self.access = access
            opened.append(self)

        def ping(self):
            return self.access

        def close(self):
            opened.remove(self)

    monkeypatch.setattr(remote, "backend_class", lambda kind: Backend)
    yield opened
    remote.close_backends()
    assert not opened


def ping(owner, credential, resource=CE):
    return remote.serve_remote(calls.Ping(resource), owner.context(credential.identity))


def refusal(owner, credential):
    return failure_of(ping, owner, credential)


def test_the_kept_copy_serves_after_the_jobs_own_file_is_gone(owner, mint):
    credential = owner.read("token", token := mint())
    Path(credential.token_file).unlink()
    access = ping(owner, credential)
    assert (access.token.read_text().strip(), access.proxy) == (token, None)
    owner.forget_all_but()
    assert refusal(owner, credential).severity is Severity.FINAL


def test_an_expired_token_is_an_outage_that_names_its_file_even_beside_a_good_proxy(owner, mint, authority):
    files = owner.save(authority.proxy().pem), owner.save(mint(exp=1_700_000_000), "token")
    credential = owner.check(*files)
    failure = refusal(owner, credential)
    assert (failure.severity, failure.cause) == (Severity.OUTAGE, Cause.CREDENTIAL)
    assert f"https://localhost,alice expired at 2023-11-14 22:13:20 UTC: renew {files[1]}" in failure.reason
    owner.save(mint(), "token")
    owner.check(*files)
    assert ping(owner, credential).token


def test_an_expired_proxy_beside_a_good_token_delays_only_new_jobs(owner, mint, authority):
    credential = owner.check(owner.save(authority.proxy(lifetime=-1).pem), owner.save(mint()))
    assert ping(owner, credential).token
    (answer,) = remote.serve_remote(calls.Submit(CE, [PARCEL]), owner.context(credential.identity))
    assert answer.severity is Severity.BUSY and credential.proxy_file in answer.reason


def test_a_batch_system_is_reached_whatever_the_state_of_the_proxy(owner, authority):
    credential = owner.read("proxy", authority.proxy(lifetime=-1).pem)
    assert ping(owner, credential, Resource("batch", "batch slurm")).proxy


def test_a_worker_keeps_a_bounded_number_of_back_ends(owner, backends):
    for number in range(3 * remote.MAX_BACKENDS):
        ping(owner, owner.check())
        ping(owner, owner.check(), Resource("condor", f"condor ce{number} ce{number}"))
        if not number:
            busiest = backends[0]
    assert len(backends) == remote.MAX_BACKENDS and busiest in backends
