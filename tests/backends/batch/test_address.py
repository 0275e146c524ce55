"""GridResource and GridJobId."""

import pytest

from gridmgr.backends.batch import BatchBackend, address
from gridmgr.backends.batch.address import CopyId, Login
from gridmgr.backends.batch.sandboxes import relative
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError

SANDBOX = "cm.example.org_9618_ap_host_12.3_1700000000"


def describe(resource, saved=""):
    attrs = {"GridResource": resource, "GridJobId": saved, "GlobalJobId": "ap@host#12.3#1700000000"}
    return BatchBackend.describe(Ad.of({name: quote(text) for name, text in attrs.items()}))


@pytest.mark.parametrize(
    ("text", "lrms", "login"),
    [
        ("batch slurm", "slurm", None),
        ("  BATCH   Slurm ", "slurm", None),
        ("pbs", "pbs", None),
        ("lsf login", "lsf", Login("login")),
        ("batch sge first.last@login.org:2222", "sge", Login("login.org", "first.last", "2222")),
        ("batch pbs me@realm@login", "pbs", Login("login", "me@realm")),
        ("batch pbs --rgahp-user a --rgahp-glite ~/g b@login", "pbs", Login("login", "b", glite="~/g")),
        ("batch condor login --rgahp-nokey --rgahp-nopass", "condor", Login("login", key="", passphrase="")),
        (
            "batch pbs login --rgahp-nobatchmode --rgahp-nologin",
            "pbs",
            Login("login", batch_mode="", login_shell=""),
        ),
        ("batch pbs login --rgahp-script $HOME/start", "pbs", Login("login", script="$HOME/start")),
    ],
)
def test_every_form_of_the_resource_is_read(text, lrms, login):
    assert address.parse(describe(text).resource) == (lrms, login)


def test_only_slurm_is_polled_faster_than_five_jobs_a_second():
    paces = [describe(f"batch {lrms}").resource.poll_seconds_per_job for lrms in ("slurm", "pbs", "condor")]
    assert paces == [0, 1 / 5, 1 / 5]


@pytest.mark.parametrize(
    ("resource", "saved", "complaint"),
    [
        ("batch", "", "GridResource is not set properly"),
        ("batch ../x", "", "GridResource is not set properly"),
        ("arc host", f"batch slurm {SANDBOX}", "GridResource is not set properly"),
        ("batch slurm -oPort=1", "", "unsupported option"),
        ("batch slurm login --rvgahp-socket /x", "", "unsupported option"),
        ("batch slurm login:99999", "", "in place of"),
        ("batch slurm login --rgahp-key", "", "no value"),
        ("batch slurm --rgahp-nokey", "", "names no host"),
        ("batch slurm login --rgahp-glite a'b", "", "not a plain name"),
        ("batch slurm", "x", "GridJobId"),
        ("batch slurm", "batch slurm pool_ap_host_12.4_1700000000 slurm/1/2", "this job's sandbox"),
        ("batch slurm", f"batch slurm ../{SANDBOX}", "GridJobId"),
        ("batch slurm", f"batch slurm {SANDBOX} /", "GridJobId"),
        ("batch slurm", f"batch slurm {SANDBOX} slurm/1/$HOME", "GridJobId"),
    ],
)
def test_a_bad_one_is_refused_with_its_cause(resource, saved, complaint):
    with pytest.raises(FailedError, match=complaint):
        describe(resource, saved)


@pytest.mark.parametrize(
    "blahp_id", ["", "pbs/20240101/77.head[].org", "condor/5//", "slurm/20240101/9@west"]
)
def test_a_saved_id_is_kept_and_names_the_batch_system(blahp_id):
    saved = f"batch pbs {SANDBOX} {blahp_id}".strip()
    target = describe("batch slurm login", saved)
    assert (target.remote_id, target.resource.name) == (saved, "batch pbs login")
    assert target.intent_id.endswith("_ap_host_12.3_1700000000")


def test_sandboxes_are_spread_over_folders_by_their_hash():
    assert relative(CopyId("slurm", "abc")) == "ba78/ba7816bf/abc"
