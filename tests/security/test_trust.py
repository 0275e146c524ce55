"""What `gridmgr run` must be able to trust before it acts as root."""

import os
import pwd
import struct

import pytest

from gridmgr.process.root.accounts import Account
from gridmgr.process.root.trust import require_trusted
from gridmgr.settings.config import ConfigError
from tests.lab.pool import new_folder
from tests.process.test_daemon import refusal, unstarted  # noqa: F401


def check(path):
    require_trusted([str(path)], Account.of(pwd.getpwnam("condor")))


def test_every_link_on_the_way_counts(lab):
    ours, theirs = new_folder(files={"real": ""}), new_folder("alice")
    (ours / "direct").symlink_to("real")
    (ours / "loop").symlink_to(f"../{ours.name}/loop")
    check(ours / "direct")
    check(ours / "loop")

    (theirs / "file").symlink_to(ours / "real")
    (theirs / "folder").symlink_to(ours)
    (ours / "file").symlink_to(theirs / "file")
    (ours / "folder").symlink_to(theirs / "folder")
    for path in (ours / "file", ours / "folder/real"):
        with pytest.raises(ConfigError, match=f"can change {theirs}[.]"):
            check(path)


def test_an_access_list_counts(lab):
    path = new_folder(files={"file": ""}) / "file"
    path.chmod(0o664)
    check(path)
    # As `setfacl -m u:alice:rw`: the owner, a named user, the group, the mask and the others.
    entries = [(1, 6, -1), (2, 6, pwd.getpwnam("alice").pw_uid), (4, 4, -1), (16, 6, -1), (32, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, "system.posix_acl_access", acl)
    with pytest.raises(ConfigError, match="ACL"):
        check(path)


def test_programs_of_the_configuration_and_the_state_folder_count(unstarted):  # noqa: F811
    theirs = new_folder("alice", {"more.sh": "echo A = 1\n", "condor_config_val": "#!/bin/sh\n>$0.ran\n"})
    for line, culprit in [
        (f"include command : /bin/sh {theirs}/more.sh", theirs / "more.sh"),
        (f"BIN = {theirs}", theirs / "condor_config_val"),
        (f"GRIDMGR_STATE_DIR = {theirs}/state", theirs),
    ]:
        unstarted.local.configure(line)
        assert f"can change {culprit}." in refusal(unstarted)
    assert not list(theirs.glob("*.ran"))
