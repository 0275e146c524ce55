"""What is read from a job's ad before anything else touches it."""

import os

import pytest

from gridmgr.model.ads import NOT_UTF8, quote
from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.model.remote import Credential, Route
from gridmgr.workers import limits
from gridmgr.workers.credentials import files

SUBMITTED = {"GridJobId": quote("arc ce.example abc")}


@pytest.mark.parametrize("empty", ['""', '" "', "undefined", "NoSuchAttribute"])
def test_an_empty_value_means_no_credential(owner, empty):
    route = owner.inspect(x509userproxy=empty, SciTokensFile=empty)
    assert (route.credential, route.problem) == (Credential(), None)


@pytest.mark.parametrize("value", ['"token"', '" token "', 'strcat(Iwd, "/token")'])
def test_a_credentials_path_may_be_relative_or_an_expression(owner, mint, value):
    path = owner.save(mint(), "token")
    assert owner.inspect(scitokensfile=value).credential.token_file == path


def test_a_spooled_job_finds_its_token_among_its_input(owner, mint):
    path = owner.save(mint(), "token")
    route = owner.inspect(ScitokensFile='"/elsewhere/token"', SUBMIT_Iwd='"/elsewhere"')
    assert route.credential.token_file == path


def test_jobs_with_their_own_copies_of_a_proxy_share_one_identity_and_one_kept_copy(owner, authority):
    proxy = authority.proxy()
    paths = [owner.save(content) for content in (proxy.pem, proxy.pem, proxy.proxy(lifetime=60).pem)]
    routes = owner.inspect_all([owner.ad(x509userproxy=quote(path)) for path in paths])
    assert [route.credential.proxy_file for route in routes] == paths
    assert len({route.credential.identity for route in routes}) == 1
    assert len(list(owner.kept.glob("*.proxy"))) == 1


def test_a_job_whose_file_is_gone_keeps_the_identity_that_can_cancel_it(owner, mint):
    known = owner.read("token", mint())
    os.unlink(known.token_file)
    owner.save("")
    attrs = SUBMITTED | {"ScitokensFile": quote(known.token_file)}
    route = owner.inspect(GridmgrCredential=quote(known.identity), **attrs)
    assert route.credential.identity == known.identity
    assert known.token_file in route.problem.reason
    assert owner.inspect(GridmgrCredential='"../../bob/credentials/x"', **attrs).credential.identity == ""


def test_a_file_that_is_being_renewed_delays_a_job_but_not_its_removal(owner, monkeypatch):
    monkeypatch.setattr(files, "SETTLE_SECONDS", 600)
    os.utime(owner.save("", "token"))
    attrs = SUBMITTED | {"ScitokensFile": '"token"'}
    assert owner.inspect(**attrs).severity is Severity.RETRY
    assert owner.inspect(JobStatus="3", **attrs).target.remote_id == "arc ce.example abc"


@pytest.mark.parametrize(
    ("attrs", "why"),
    [
        ({"GridResource": "undefined"}, "GridResource is not set"),
        ({"GridResource": '"nordugrid ce.example"'}, "unknown grid type"),
        ({"GridResource": "{1, 2}"}, "GridResource must be a string"),
        ({"GridJobId": '"x"'}, "GridJobId"),
        ({"GlobalJobId": '"local#8.0#1700000000"'}, "is not this job's"),
        ({"Note": f'"caf{NOT_UTF8}"'}, "Note is not valid UTF-8"),
        ({"Note": quote("x" * limits.MAX_VALUE)}, "Note has 1,000,002 characters"),
        ({"Note": "(" * 101 + "1" + ")" * 101}, "Note is nested deeper"),
        ({"Note": "{" * 50_000 + "}" * 50_000}, "Note is nested deeper"),
        ({"Note": "1" + "+1" * 10_001}, "Note has more operators"),
        ({"Note": "!" * 10_001 + "true"}, "Note has more operators"),
        ({f"Note{n}": quote("x" * (900_000 + n)) for n in range(5)}, "largest attribute is Note4"),
    ],
)
def test_a_bad_ad_fails_alone_with_its_cause(owner, attrs, why):
    before, bad, after = owner.inspect_all([owner.ad(), owner.ad(**attrs), owner.ad()])
    assert isinstance(before, Route) and after == before
    assert isinstance(bad, Failure) and (bad.severity, bad.cause) == (Severity.FINAL, Cause.BAD_JOB)
    assert why in bad.reason and len(bad.reason) < 500


@pytest.mark.parametrize(
    "value",
    [
        quote("x" * 600_000),
        quote('(" +' * 20_000),
        "(" * 100 + "1" + ")" * 100,
        " || ".join(f'(Site == "s{n}")' for n in range(4000)),
        "1" + "+1" * 10_000,
    ],
    ids=["long", "brackets in a string", "nested", "many sites", "a long sum"],
)
def test_an_ad_within_the_limits_can_be_parsed(owner, value):
    route = owner.inspect(Note=value, GridResource='strcat("arc ", "ce.example")')
    assert route.problem is None


def test_a_job_that_is_edited_past_a_limit_can_still_be_cancelled(owner):
    route = owner.inspect(Note="(" * 500 + "1" + ")" * 500, **SUBMITTED)
    assert route.target.remote_id == "arc ce.example abc"
    assert "Note is nested" in route.problem.reason
