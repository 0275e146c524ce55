import classad2
from hypothesis import given
from hypothesis import strategies as st

from gridmgr.core.endpoints.vetting import vet
from gridmgr.core.queue.edits import plan
from gridmgr.core.queue.table import QueuedAd
from gridmgr.lifecycle.messages import Save
from gridmgr.model.calls import Edit
from gridmgr.model.failures import Failure
from gridmgr.model.remote import Accepted, Phase, RemoteStatus
from gridmgr.model.settings import Settings

SETTINGS = Settings(schedd_name="s", queue_log="", state_dir="", admin_socket="")


def queued(job, **attrs):
    ad = QueuedAd(job, {})
    for name, raw in attrs.items():
        ad.set(name, raw)
    return ad


def test_equal_values_share_an_edit_and_stages_keep_their_order():
    save = Save(({"A": "1", "Gone": "undefined"}, {"B": "2"}, {"A": "0"}))
    edits = plan([(queued("1.0"), save), (queued("1.1", A="0", B="2"), save)])
    assert edits == [Edit(["1.0", "1.1"], "A", "1"), Edit(["1.0"], "B", "2"), Edit(["1.0", "1.1"], "A", "0")]


@given(st.integers(0, 500), st.integers(0, 500), st.integers(1, 20))
def test_provisional_ids_evaluate_to_each_jobs_own(first, remote_first, count):
    wanted = {f"3.{first + n}": f"condor ce pool 12.{remote_first + n}" for n in range(count)}
    edits = plan(
        (queued(job), Save(({"GridJobId": f'"{to}"'},), provisional=True)) for job, to in wanted.items()
    )
    assert len(edits) == (1 if count >= 8 else count)
    values = {
        job: classad2.ExprTree(edit.raw).eval(classad2.ClassAd({"ProcId": int(job.split(".")[1])}))
        for edit in edits
        for job in edit.jobs
    }
    assert values == wanted


def test_a_worker_can_set_only_the_attributes_that_are_mirrored():
    attrs = {"Owner": '"bob"', "Managed": "1", "ChirpA B": "1", "ImageSize": "1\nOwner = 2", "ChirpOk": "1"}
    status = RemoteStatus("condor a b 1.0", Phase.IDLE, "IDLE", attrs=attrs | {"exitcode": "3"}, code=2**40)
    vetted = vet(status, SETTINGS)
    assert vetted.attrs == {"ChirpOk": "1", "exitcode": "3"}
    assert vetted.code == 2**31 - 1
    assert isinstance(vet(Accepted("a\nb"), SETTINGS), Failure)
