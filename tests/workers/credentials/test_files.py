"""Token and proxy files: as people save them, damaged, and not files at all."""

import os
import random
import socket
import subprocess
import sys
from base64 import urlsafe_b64encode
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat

from gridmgr.model.failures import Cause, Failure, Severity
from gridmgr.workers.credentials.files import MAX_FILE_BYTES

PHRASES = {"token": "Failed to provide GAHP with token", "proxy": "Failed to get expiration time of proxy"}
SAVED = {
    "windows line ends": lambda text: text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "blank lines": lambda text: f"\n\n{text}\n\n",
    "byte order mark": lambda text: f"\ufeff{text}",
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "indented": lambda text: "".join(f"  {line}" for line in text.splitlines(keepends=True)),
    "a comment": lambda text: f"# für die Piloten\n{text}",
}


@pytest.fixture(scope="module")
def proxy(authority):
    return authority.proxy(fqans=["/lab/Role=pilot", "/lab"])


@pytest.fixture(scope="module")
def clean(proxy, mint):
    return {"proxy": proxy.pem.decode(), "token": mint() + "\n"}


def assert_refused(failure, part, why):
    assert (failure.severity, failure.cause) == (Severity.FINAL, Cause.CREDENTIAL)
    assert failure.reason.startswith(PHRASES[part])
    assert why in failure.reason


@pytest.mark.parametrize("part", PHRASES)
@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_as_a_clean_one(owner, clean, part, way):
    wanted = owner.check(**{part: owner.save(clean[part], "file")})
    copy = owner.copy(wanted, part)
    owner.forget_all_but()
    assert owner.check(**{part: owner.save(SAVED[way](clean[part]), "file")}) == wanted
    assert owner.copy(wanted, part) == copy


def test_the_order_of_a_proxy_file_does_not_matter(owner, proxy):
    wanted = owner.read("proxy", proxy.pem)
    copy = owner.copy(wanted, "proxy")
    owner.forget_all_but()
    assert owner.read("proxy", proxy.chain_pem + proxy.key_pem + proxy.cert_pem).identity == wanted.identity
    assert owner.copy(wanted, "proxy") == copy


def test_a_proxy_stands_for_its_person_and_roles_however_often_it_is_delegated(owner, authority, proxy):
    first = owner.read("proxy", proxy.pem)
    delegated = owner.read("proxy", proxy.proxy(lifetime=99 * 3600).pem)
    assert first.subject == "proxy /O=Lab/CN=alice,/lab/Role=pilot"
    assert (delegated.identity, delegated.proxy_expires) == (first.identity, proxy.expires)
    others = authority.proxy(), authority.proxy(fqans=["/lab"]), authority.proxy("bob")
    assert len({first.identity, *(owner.read("proxy", other.pem).identity for other in others)}) == 4


def test_a_token_stands_for_its_issuer_subject_and_rights(owner, mint):
    first = owner.read("token", mint(scope="a b", exp=2_000_000_000))
    assert (first.subject, first.token_expires) == ("token https://localhost,alice", 2_000_000_000)
    assert owner.read("token", mint(scope="b a")).identity == first.identity
    changes = {"sub": "bob", "iss": "https://other", "aud": "ce", "scope": "a", "wlcg.groups": ["/g"]}
    others = {
        owner.read("token", mint(**{"scope": "a b", name: to})).identity for name, to in changes.items()
    }
    assert len(others | {first.identity}) == len(changes) + 1


def test_what_is_wrong_with_a_proxy_is_named(owner, authority, proxy):
    locked = proxy.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"word"))
    for content, why in {
        proxy.cert_pem + proxy.chain_pem: "no private key",
        proxy.key_pem: "no certificate",
        proxy.cert_pem + locked + proxy.chain_pem: "encrypted",
        proxy.cert_pem + proxy.key_pem: "lacks the certificate",
        proxy.cert_pem + authority.root.key_pem + proxy.chain_pem: "belongs to none",
        proxy.pem[:-100]: "cut short",
    }.items():
        assert_refused(owner.read("proxy", content), "proxy", why)


def test_what_is_wrong_with_a_token_is_named(owner, mint):
    token = mint()
    header, _, signature = token.split(".")
    nested = urlsafe_b64encode(b'{"iss":"x","y":' + b"[" * 50_000).decode().rstrip("=")
    for content, why in {
        "# nothing\n": "no token",
        token[:-8]: "cut short",
        f"{token[:80]}\n{token[80:]}": "alone on one line",
        f'{{"access_token": "{token}"}}': "alone on one line",
        token.encode("utf-16"): "UTF-8",
        mint(exp="tomorrow"): "$.exp",
        mint(exp=10**30): "$.exp",
        f"{header}.{nested}.{signature}": "damaged",
    }.items():
        assert_refused(owner.read("token", content), "token", why)


@pytest.mark.parametrize("part", PHRASES)
def test_what_is_no_credential_file_is_refused_without_blocking(owner, part, monkeypatch):
    monkeypatch.chdir(owner.home)
    os.mkfifo("fifo")
    os.mkdir("folder")
    os.symlink("/dev/zero", "endless")
    os.symlink("nowhere", "dangling")
    os.symlink("loop", "loop")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    Path("empty").touch()
    with open("huge", "wb") as huge:
        huge.truncate(1 << 36)
    for name in (*os.listdir(), "."):
        if not os.path.islink(name):
            os.utime(name, (0, 0))
    whys = dict.fromkeys(("fifo", "folder", "socket"), "not a regular file") | {
        "missing": "No such file",
        "dangling": "No such file",
        "loop": "symbolic links",
        "x" * 300: "too long",
        "empty": "it is empty",
        "huge": f"limit of {MAX_FILE_BYTES:,} bytes",
    }
    for name, why in whys.items():
        failure = owner.check(**{part: owner.home / name})
        assert_refused(failure, part, why)
        assert str(owner.home / name) in failure.reason
    assert "not a regular file" in owner.check(**{part: owner.home / "endless"}).reason


def test_a_link_is_followed_afresh_each_time(owner, mint):
    link = owner.home / "current"
    for subject in ("alice", "bob"):
        link.unlink(missing_ok=True)
        link.symlink_to(owner.save(mint(subject)))
        assert owner.check(token=link).subject.endswith(subject)


def test_a_file_that_is_being_rewritten_is_tried_again(owner, clean, monkeypatch):
    monkeypatch.setattr("gridmgr.workers.credentials.files.SETTLE_SECONDS", 600)
    path = owner.save(clean["proxy"][:900])
    os.utime(path)
    assert owner.check(proxy=path).severity is Severity.RETRY


@pytest.mark.parametrize("part", PHRASES)
@pytest.mark.filterwarnings("ignore:.*(serial number|Attribute's length|Country names)")
def test_a_damaged_file_never_raises_and_is_never_quoted(owner, clean, part):
    chance = random.Random(1)
    original = clean[part]
    outcomes = set()
    for _ in range(1500):
        at = chance.randrange(len(original))
        junk = chance.choice(["", "\0", "\n", "é", ".", "=", *chance.choices("AQgw/z09", k=12)])
        outcome = owner.read(part, original[:at] + junk + original[at + chance.choice([1, 1, 1, 64, 9999]) :])
        outcomes.add(type(outcome))
        said = outcome.reason if isinstance(outcome, Failure) else repr(outcome)
        assert not any(said[start : start + 20] in original for start in range(len(said) - 20))
    assert len(outcomes) == 2


def test_only_a_worker_that_meets_a_proxy_loads_cryptography(owner, clean):
    program = """
import sys
import gridmgr.workers.inspection, gridmgr.workers.remote
from gridmgr.workers.credentials.files import read_proxy, read_token
read_token(sys.argv[1])
print("cryptography" in sys.modules)
read_proxy(sys.argv[2])
print("cryptography" in sys.modules)
"""
    command = [sys.executable, "-c", program, owner.save(clean["token"]), owner.save(clean["proxy"])]
    assert subprocess.check_output(command, text=True).split() == ["False", "True"]
