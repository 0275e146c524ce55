"""The copies that workers authenticate with."""

import os
import stat
from pathlib import Path

from gridmgr.model.calls import CheckCredentials
from gridmgr.model.failures import Severity
from gridmgr.workers.credentials import check_credentials, files


def test_copies_are_owner_only_whatever_the_umask(owner, authority, mint):
    paths = owner.save(authority.proxy().pem), owner.save(mint())
    before = os.umask(0)
    try:
        owner.check(*paths)
    finally:
        os.umask(before)
    assert stat.S_IMODE(owner.kept.stat().st_mode) == 0o700
    assert [stat.S_IMODE(path.stat().st_mode) for path in owner.kept.iterdir()] == [0o600] * 3


def test_the_longest_lasting_of_an_identitys_files_is_kept(owner, mint):
    short, long, endless = mint(lifetime=100), mint(lifetime=200), mint(exp=None)
    for offered, best in ((short, short), (long, long), (short, long), (endless, endless), (long, endless)):
        assert owner.copy(owner.read("token", offered), "token").decode().strip() == best


def test_a_replaced_file_wins_even_if_it_ends_sooner_but_not_if_it_has_ended(owner, mint):
    revoked, fresh, stale = mint(lifetime=900), mint(lifetime=100), mint(lifetime=-1)
    for saved, best in ((revoked, revoked), (fresh, fresh), (stale, fresh)):
        credential = owner.check(token=owner.save(saved, "token"))
        assert owner.copy(credential, "token").decode().strip() == best


def test_a_renewal_never_changes_a_copy_under_its_reader(owner, mint):
    old = mint()
    credential = owner.check(token=owner.save(old, "token"))
    (owner.kept / f"{credential.identity}.token.new").write_text("left by a crash")
    with open(owner.kept / f"{credential.identity}.token") as reader:
        owner.check(token=owner.save(new := mint(lifetime=9000), "token"))
        assert reader.read().strip() == old
    assert owner.copy(credential, "token").decode().strip() == new


def test_a_lost_copy_is_made_again(owner, mint):
    path = owner.save(mint())
    credential = owner.check(token=path)
    (owner.kept / f"{credential.identity}.token").unlink()
    assert owner.copy(owner.check(token=path), "token")


def test_a_check_skips_a_file_at_rest_but_notices_any_change(owner, mint, monkeypatch):
    monkeypatch.setattr(files, "SETTLE_SECONDS", 0)
    known = owner.check(token=owner.save(mint(exp=2_000_000_000), "token"))

    def check():
        return check_credentials(CheckCredentials([known]), owner.context())[0]

    assert check() is known
    owner.forget_all_but()
    assert owner.copy(check(), "token")
    owner.save(twin := mint(exp=2_000_000_000), "token")
    assert check() != known
    assert owner.copy(known, "token").decode().strip() == twin


def test_forgetting_deletes_only_our_own_copies_of_the_others(owner, mint):
    needed, spent = owner.read("token", mint("alice")), owner.read("token", mint("bob"))
    (owner.kept / "notes").touch()
    owner.forget_all_but(needed)
    assert {path.stem for path in owner.kept.iterdir()} == {needed.identity, "notes"}
    assert Path(spent.token_file).exists()


def test_trouble_with_the_state_folder_holds_no_job(owner, mint):
    owner.kept.touch()
    failure = owner.read("token", mint())
    assert failure.severity is Severity.BUSY
    assert str(owner.state) in failure.reason
