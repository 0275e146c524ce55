"""Tokens and proxies, at a CE that knows its users by nothing else."""

import os
import pwd
import time
from contextlib import suppress
from pathlib import Path

import pytest
from cryptography import x509

from tests.lab.issuer import COMPUTE, Issuer
from tests.lab.job import COMPLETED, IDLE, REMOVED, RUNNING
from tests.lab.pki import HOUR, write_secret
from tests.lab.secure_ce import ACCOUNTS, CLIENT, SecureCe
from tests.lab.site import SLEEPER, Site
from tests.lab.waiting import wait_until

COMMANDS = {"token": "scitokens_file", "proxy": "x509userproxy"}
EAGER = "GRIDMANAGER_CHECKPROXY_INTERVAL = 1\nGRIDMANAGER_PROXY_REFRESH_INTERVAL = 1"


@pytest.fixture(scope="module")
def secure_site(issuer):
    with SecureCe(issuer) as ce, Site(os.environ.get("LAB_MANAGER", "gridmgr"), CLIENT, ces=[ce]) as site:
        yield site


@pytest.fixture
def usual(secure_site):
    """Reads healthy files again only after ten minutes, which is longer than any test waits."""
    yield secure_site
    secure_site.remove_all_jobs()


@pytest.fixture
def eager(usual):
    usual.local.configure(EAGER)
    usual.reload_gridmgr()
    yield usual
    usual.local.configure("")
    usual.reload_gridmgr()


def submit(site, extra="", *, token=None, proxy=None, **options):
    files = {name: text for name, text in (("token", token), ("proxy", proxy and proxy.pem)) if text}
    lines = [f"{COMMANDS[name]} = {name}" for name in files]
    return site.submit("\n".join([*lines, extra]), files=files, **options)


def renew(job, name, content):
    write_secret(job.folder / name, content, job.user)


def wait_for_log(site, *words):
    def logged():
        return any(all(word in line for word in words) for line in site.log().splitlines())

    wait_until(logged, f"one line of the log has {words}")


def contents(paths):
    """The bytes of each file. The daemons may delete one at any moment."""
    found = {}
    for path in filter(Path.is_file, paths):
        with suppress(FileNotFoundError):
            found[path] = path.read_bytes()
    return found


def expiry_at_ce(job):
    copy = job.wait_until_staged()
    delegated = x509.load_pem_x509_certificate(Path(copy["Iwd"], copy["x509userproxy"]).read_bytes())
    return delegated.not_valid_after_utc.timestamp()


def wait_for_proxy_at_ce(job, wanted):
    wait_until(lambda: wanted(expiry_at_ce(job)), "the CE has the new proxy")


def test_each_job_reaches_the_ce_as_its_own_identity_and_never_as_a_siblings(usual, issuer, pki):
    accepted = [
        (submit(usual, token=issuer.token("alice")), "alice"),
        (submit(usual, token=issuer.token("bob")), "bob"),
        (submit(usual, proxy=pki.proxy("alice")), "alice"),
        (submit(usual, '+ScitokensFile = ""', proxy=pki.proxy("bob")), "bob"),
        (submit(usual, '+x509userproxy = ""', token=issuer.token("bob"), user="bob"), "bob"),
    ]
    for job, _ in accepted:
        job.wait_until_staged()
    refused = [
        submit(usual, token=issuer.token("mallory")),
        submit(usual, proxy=pki.proxy("mallory")),
        submit(usual),
    ]
    for job, person in accepted:
        job.wait_for(COMPLETED)
        assert (job.remote_ad()["Owner"], job.output()) == (ACCOUNTS[person], "ran 0\n")
    for job in refused:
        job.wait_for_event(26)
        assert job.status() == IDLE
        assert not job.remote_ads() + job.remote_history()


def test_with_both_the_token_authenticates_and_the_proxy_is_delegated(usual, issuer, pki):
    script = '#!/bin/sh\nopenssl x509 -in "$X509_USER_PROXY" -noout -subject -nameopt compat\n'
    both = submit(usual, token=issuer.token("alice"), proxy=pki.proxy("bob"), script=script)
    refused = submit(usual, token=issuer.token("trudy"), proxy=pki.proxy("bob"))
    both.wait_for(COMPLETED)
    assert both.remote_ad()["Owner"] == ACCOUNTS["alice"]
    assert "/O=Lab/CN=bob/CN=" in both.output()
    refused.wait_for_event(26)
    wait_for_log(usual, "token", "trudy", "refused", usual.ce.schedd_name)
    assert not refused.remote_ads() + refused.remote_history()


def test_a_collector_that_is_down_is_not_said_to_refuse(usual, issuer, make_pool):
    (gone := make_pool("gone")).stop()
    submit(usual, token=issuer.token(), ce=gone)
    wait_for_log(usual, gone.address, "does not answer")


def test_a_refused_file_is_tried_again_as_soon_as_it_is_replaced(usual, issuer):
    forged = submit(usual, token=Issuer(issuer.url).token("alice"), user="vo01")
    stranger = submit(usual, token=issuer.token("mallory"), user="vo02")
    for job in (forged, stranger):
        job.wait_for_event(26)
        renew(job, "token", issuer.token("alice"))
    for job in (forged, stranger):
        job.wait_until_gone()
        assert job.events() == [0, 26, 25, 27, 1, 5]


def test_an_expired_credential_leaves_its_payload_alone_until_it_is_renewed(usual, issuer, pki, gate):
    with_token = submit(usual, "arguments = t", token=issuer.token(), script=gate.script, user="vo03")
    with_proxy = submit(usual, "arguments = p", proxy=pki.proxy(), script=gate.script, user="vo04")
    jobs = with_token, with_proxy
    for job in jobs:
        job.wait_for(RUNNING)
    usual.stop_gridmgr()
    lifetime = 20  # gridmgr must start within it: a file that has ended does not displace a good kept copy
    renew(with_token, "token", issuer.token(lifetime=lifetime))
    renew(with_proxy, "proxy", pki.proxy(lifetime=lifetime).pem)
    usual.start_gridmgr()
    for job, name in zip(jobs, ("token", "proxy"), strict=True):
        wait_for_log(usual, "expired", str(job.folder / name))
        assert job.status() == job.remote_ad()["JobStatus"] == RUNNING

    gate.open()
    renew(with_token, "token", issuer.token())
    renew(with_proxy, "proxy", pki.proxy().pem)
    for job in jobs:
        job.wait_for(COMPLETED)
    assert gate.starts() == ["p", "t"]


def test_each_renewal_of_a_jobs_own_proxy_is_forwarded_and_that_file_outlives_the_job(eager, pki, gate):
    job = submit(eager, proxy=pki.proxy("bob", lifetime=HOUR), script=gate.script, user="vo05")
    # Of the same identity, and so in the kept copy, but not for that job to have.
    sibling = submit(eager, proxy=pki.proxy("bob", lifetime=9 * HOUR), user="vo05")
    sibling.wait_until_staged()
    job.wait_for(RUNNING)
    for hours in (2, 3):
        proxy = pki.proxy("bob", lifetime=hours * HOUR)
        renew(job, "proxy", proxy.pem)
        wait_for_proxy_at_ce(job, lambda expires, proxy=proxy: abs(expires - proxy.expires) < 60)
        job.wait_for(lambda ad, proxy=proxy: ad["DelegatedProxyExpiration"] == proxy.expires)
    gate.open()
    assert job.wait_until_gone()["JobStatus"] == COMPLETED
    assert (job.read("proxy"), gate.starts()) == (proxy.pem.decode(), ["0"])


def test_a_job_goes_on_with_a_token_for_other_rights_and_leaves_no_orphan(eager, issuer, gate):
    job = submit(eager, token=issuer.token(), script=gate.script, user="vo06")
    job.wait_for(RUNNING)
    renew(job, "token", issuer.token("mallory"))
    job.wait_for_event(26)
    renew(job, "token", issuer.token(scope=f"{COMPUTE} storage.read:/"))
    job.wait_for_event(25)
    renew(job, "token", issuer.token("bob"))
    for holds in (1, 2):  # a release must not send it again, as bob
        held = job.wait_for(lambda ad, n=holds: (ad.get("NumSystemHolds"), ad["Managed"]) == (n, "Schedd"))
        assert f"still at the CE as user {ACCOUNTS['alice']}" in held["HoldReason"]
        if holds == 2:
            renew(job, "token", issuer.token())
        job.release()
    gate.open()
    assert job.wait_until_gone()["JobStatus"] == COMPLETED
    assert (job.output(), gate.starts()) == ("ran 0\n", ["0"])
    kept = eager.state_dir / f"users/{pwd.getpwnam(job.user).pw_uid}/credentials"
    wait_until(lambda: not any(kept.iterdir()), "the kept copies are deleted")
    assert eager.cli("orphans").stdout == "No orphans.\n"


def test_a_short_delegation_is_made_again_before_it_ends_even_if_the_file_is_gone(eager, pki):
    proxy = pki.proxy(lifetime=48 * HOUR)
    lifetimes = [
        "delegate_job_GSI_credentials_lifetime = 30",
        "delegate_job_GSI_credentials_lifetime = 0",
        "",
    ]
    short, whole, default = (submit(eager, line, proxy=proxy, script=SLEEPER) for line in lifetimes)
    for job, hours in ((short, 0), (whole, 48), (default, 24)):
        assert round((expiry_at_ce(job) - time.time()) / HOUR) == hours
    first = short.wait_for(lambda ad: "DelegatedProxyExpiration" in ad)["DelegatedProxyExpiration"]
    (short.folder / "proxy").unlink()
    wait_for_proxy_at_ce(short, lambda expires: expires > first + 5)


def test_a_job_whose_credential_is_deleted_is_cancelled_and_no_secret_stays_behind(eager, issuer, pki):
    token, proxy = issuer.token(), pki.proxy()
    job = submit(eager, token=token, proxy=proxy, script=SLEEPER)
    damaged = submit(eager, token=token[:-9])
    job.wait_for(RUNNING)
    assert damaged.wait_for(lambda ad: "HoldReason" in ad)["HoldReason"].startswith("Failed to provide GAHP")
    tokens = contents(eager.state_dir.rglob("*.token"))
    (kept,) = (path for path, data in tokens.items() if token.encode() in data)
    assert (kept.owner(), kept.stat().st_mode & 0o777) == ("alice", 0o600)
    # A key's first line is much like any other's, and its later ones depend on the layout.
    key = kept.with_suffix(".proxy").read_text().partition("PRIVATE KEY-----")[2].split()[3]
    secrets = [token.split(".")[2][:40], key, proxy.key_pem.decode().splitlines()[4]]

    eager.stop_gridmgr()
    for name in COMMANDS:
        (job.folder / name).unlink()
    job.remove()
    eager.start_gridmgr()
    assert job.wait_until_gone()["JobStatus"] == REMOVED
    wait_until(lambda: not job.remote_ads(), "the copy leaves the CE")
    wait_until(lambda: not any(kept.parent.glob(f"{kept.stem}.*")), "the kept copies are deleted")

    written = [job.folder / "job.log", damaged.folder / "job.log", *eager.local.dir.rglob("*")]
    for path, data in contents(written).items():
        if path.parent.name != "credentials":
            assert not any(secret.encode() in data for secret in secrets), path
