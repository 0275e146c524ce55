import time

import pytest

from gridmgr.model.failures import Cause, FailedError, Severity
from gridmgr.model.remote import Phase
from tests.backends.condor.client import Client, job, runnable, tagged
from tests.lab.pki import CA_FOLDER, write_secret
from tests.lab.pool import new_folder
from tests.lab.secure_ce import SecureCe

KNOBS = {"AUTH_SSL_CLIENT_CADIR": str(CA_FOLDER), "SEC_CLIENT_AUTHENTICATION_METHODS": "SCITOKENS, SSL"}


def secret(content):
    return new_folder("alice", {"secret": content}) / "secret"


def test_a_token_wins_over_the_proxy_and_fetches_output(secure_ce, issuer, pki):
    credentials = {"token": secret(issuer.token("bob")), "proxy": secret(pki.proxy("alice").pem)}
    with Client(secure_ce, knobs=KNOBS, **credentials) as client:
        jobs = client.forward([runnable("echo hi")])
        client.wait_for(jobs)
        assert secure_ce.jobs(tagged(jobs[0]))[0]["Owner"] == "griduser"
        client.stage_out(jobs)
    with open(jobs[0].ad.string("Iwd") + "/out") as output:
        assert output.read() == "hi\n"


def test_a_refused_token_is_named_and_a_renewed_one_works_at_once(secure_ce, issuer, pki):
    token = secret(issuer.token("stranger"))
    with Client(secure_ce, knobs=KNOBS, token=token, proxy=secret(pki.proxy("alice").pem)) as client:
        for request in (client.ping, lambda: client.submit([job()])):
            with pytest.raises(FailedError, match=r"secure@localhost.* refused the job's token: .") as raised:
                request()
            failure = raised.value.failure
            assert (failure.severity, failure.cause) == (Severity.OUTAGE, Cause.CREDENTIAL_REFUSED)
        write_secret(token, issuer.token("alice"), "alice")
        client.forward([job()])


def test_a_session_in_which_we_are_nobody_does_not_outlast_the_tokens_renewal(issuer):
    token = secret(issuer.token("stranger"))
    config = "ALLOW_READ = *\nALLOW_WRITE = *\nAUTH_SSL_REQUIRE_CLIENT_MAPPING = false"
    knobs = KNOBS | {"SEC_CLIENT_SESSION_DURATION": "1800"}
    with SecureCe(issuer, "open", config, slots=0) as ce, Client(ce, knobs=knobs, token=token) as client:
        for _ in range(2):
            with pytest.raises(FailedError, match=r"takes us for \S+@unmapped"):
                client.ping()
        write_secret(token, issuer.token("alice"), "alice")
        client.ping()
        jobs = client.accepted([job()])
        assert [status.remote_id for status in client.poll([jobs[0].handle])] == [jobs[0].handle.remote_id]


@pytest.mark.parametrize(
    ("knobs", "attrs", "lifetimes"),
    [
        ({"DELEGATE_JOB_GSI_CREDENTIALS_LIFETIME": "3000"}, {}, (3000, 3000)),
        ({}, {"DelegateJobGSICredentialsLifetime": "5000"}, (5000, 5000)),
        ({}, {"DelegateJobGSICredentialsLifetime": "0"}, (100_000, 200_000)),
        ({"DELEGATE_JOB_GSI_CREDENTIALS": "false"}, {}, (100_000, 200_000)),
    ],
)
def test_a_proxy_is_delegated_and_renewed_for_the_time_asked(secure_ce, pki, knobs, attrs, lifetimes):
    def assert_lasts(done, lifetime):
        said = int(done.attrs["DelegatedProxyExpiration"])
        assert said == pytest.approx(time.time() + lifetime, abs=300)
        assert secure_ce.jobs(tagged(jobs[0]))[0]["x509UserProxyExpiration"] == pytest.approx(said, abs=300)

    proxy = secret(pki.proxy("alice", 100_000).pem)
    with Client(secure_ce, knobs=KNOBS | knobs, proxy=proxy) as client:
        jobs = client.accepted([job({"x509userproxy": f'"{proxy}"', **attrs})])
        (done,) = client.stage_in(jobs)
        client.wait_for(jobs, Phase.IDLE)
        assert_lasts(done, lifetimes[0])
        write_secret(proxy, pki.proxy("alice", 200_000).pem, "alice")
        assert_lasts(client.refresh_proxy(jobs)[0], lifetimes[1])
