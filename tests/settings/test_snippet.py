import classad2
import pytest

from gridmgr.backends.registry import BATCH_PREFIXES
from gridmgr.model.host import PIN, SELECTED
from gridmgr.settings import config
from gridmgr.settings.snippet import snippet

CLOUDS = ["ec2 https://example", "EC2", " \tgce  a b", "Azure\tx"]


@pytest.fixture
def selection(load):
    def configure(before="", after=""):
        load(before)
        load("\n".join([before, snippet(), after]))
        tree = classad2.ExprTree(f"string({config.text('GRIDMANAGER_SELECTION_EXPR')})")
        return lambda **attributes: tree.eval(classad2.ClassAd(attributes))

    return configure


def test_every_job_but_a_cloud_job_is_claimed_by_default(selection):
    select = selection()
    for resource in ("condor a b", "  ARC x", "Batch slurm", "pbs", "ec2x", "condor ec2 gce", "", 7):
        assert select(GridResource=resource) == SELECTED
    assert select() == SELECTED
    assert {select(GridResource=resource) for resource in CLOUDS} == {"stock"}


def test_a_job_that_needs_a_reverse_gahp_stays_with_stock(selection):
    assert selection()(GridResource="batch slurm login --rvgahp-socket /run/login.sock") == "stock"


def test_jobs_for_a_login_node_stay_with_stock_where_the_site_has_its_own_remote_gahp(selection):
    remote = [
        "batch slurm login",
        " BATCH\tpbs  me@login --rgahp-nokey",
        *(f"{kind} login" for kind in BATCH_PREFIXES),
    ]
    others = ["batch slurm ", "pbs", "condor a b", "arc slurm x", 7]
    select = selection()
    assert {select(GridResource=resource) for resource in remote + others} == {SELECTED}
    select = selection(after="REMOTE_GAHP = /opt/site/gahp")
    assert {select(GridResource=resource) for resource in remote} == {"stock"}
    assert {select(GridResource=resource) for resource in others} == {SELECTED}


@pytest.mark.parametrize("place", ["before", "after"])
def test_the_claim_may_be_set_in_any_file_and_a_pin_beats_it(selection, place):
    select = selection(**{place: 'gridmgr_claim = Owner == "alice" || Trial'})
    assert select(Owner="alice") == select(Trial=1) == SELECTED
    assert select(Owner="bob") == select(Owner=[]) == select(Owner="alice", GridResource="ec2") == "stock"
    assert select(Owner=[], GridResource="ec2", **{PIN: "owned"}) == SELECTED


@pytest.mark.parametrize("times", [1, 2])
def test_the_sites_own_expression_divides_the_unclaimed_jobs(selection, times):
    select = selection("GRIDMANAGER_SELECTION_EXPR = Group\nGRIDMGR_CLAIM = false", snippet() * (times - 1))
    assert [select(Group=value) for value in ("a", 3, "gridmgr2", "\n")] == ["a", "3", "gridmgr2", "\n"]
    assert (
        select()
        == select(Group="")
        == select(Group=SELECTED)
        == select(Group=classad2.Value.Error)
        == "stock"
    )


def test_a_sites_own_gridmanager_keeps_the_unclaimed_jobs(selection):
    selection("GRIDMANAGER = /opt/site/gridmanager")
    assert config.text("GRIDMGR_STOCK_GRIDMANAGER") == "/opt/site/gridmanager"
    assert "GRIDMGR_STOCK_GRIDMANAGER = /opt/site/gridmanager" in snippet()
