"""What the CE's ad holds, read from its queue log: the text that the schedd was sent."""

import classad2
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gridmgr.model.ads import Ad, quote
from tests.backends.condor.client import Client, handles, job, saved, short_id, tagged
from tests.lab.pool import new_folder

TRAPS = [
    *(
        "$(HOME)",
        "$ENV(PATH)",
        "$(DOLLAR)",
        "$(dollar)(Process)",
        "$$(Memory)",
        "$$([1+1])",
        "$$(DOLLAR)",
        "$$(",
        "$",
        "$(",
        ")",
    ),
    *("$RANDOM_CHOICE(a,b)", "$Fnx(Cmd)", "$(Process:7)", "$INT(1)", "$(MY.Cmd)", "\\", "\\n", '"', "'", "#"),
    *(",", ";", " ", "\t", "\x1f", "\x01", "=", "@=end", "queue 9", "é", "日本", "\u2028", "%s", "//", "/*"),
]
texts = st.lists(st.sampled_from(TRAPS) | st.text("abc (){}[]", max_size=4), max_size=6).map("".join)
strings = texts.map(lambda text: '"' + text.replace('"', '\\"') + '"')
atoms = st.one_of(
    strings.filter(lambda raw: not raw.endswith('\\"')),
    st.integers(-(2**63) + 1, 2**63 - 1).map(str),
    st.floats(-1e30, 1e30).map(lambda number: f"{number:.15E}"),
    st.sampled_from(["true", "undefined", "error", "Memory", "TARGET.Cpus", "MY.QDate", "time()"]),
)
FORMS = ["({} + {})", "({} =?= {})", "({} ?: {})", "strcat({},{})", "{{ {},{} }}", "[ a = {}; b = {} ]"]
expressions = st.recursive(
    atoms, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)
attributes = st.dictionaries(st.sampled_from(["A", "b", "Item", "Process", "Queue"]), strings | expressions)


def stored(ce, job):
    """The copy's ad, as expression text."""
    cluster, _, _ = short_id(job).partition(".")
    ads = {f"0{cluster}.-1": Ad(), short_id(job): Ad()}
    log = (ce.dir / "spool/job_queue.log").read_bytes()
    start = log.index(f"\n101 0{cluster}.-1 ".encode())  # other tests leave much before it
    for line in log[start:].decode(errors="replace").split("\n"):
        if line.startswith("103 ") and (words := line.split(" ", 3))[1] in ads:
            ads[words[1]].set(*words[2:])
    parent, ad = ads.values()
    ad.parent = parent
    return ad


def tree(raw):
    return repr(classad2.parseOne(f"x = {raw}\n", classad2.ParserType.Old).lookup("x"))


@settings(max_examples=40)
@given(attributes, st.lists(attributes, min_size=1, max_size=4))
@example({"A": '"' + "$(x)" * 100_000 + '"'}, [{"b": '"' + "x" * 600_000 + '"'}, {"b": '"ends in \\"'}])
@example({}, [{"A": f'"{trap}"'} for trap in TRAPS if trap != '"'])
def test_values_and_expressions_arrive_unchanged(ce, alice, shared, own):
    folder = new_folder("alice", {"job.sh": ""})
    jobs = alice.accepted([job(shared | attrs, folder=folder) for attrs in own])
    for attrs, sent in zip(own, jobs, strict=True):
        arrived = stored(ce, sent)
        for name in ("A", "b", "Item", "Process", "Queue"):
            raw = (shared | attrs).get(name)
            assert (arrived.raw(name) and tree(arrived.raw(name))) == (raw and tree(raw))
            assert arrived.string(name) == Ad.of(shared | attrs).string(name)
    alice.cancel(handles(jobs))


def test_submit_adds_nothing_that_changes_what_a_job_means(ce):
    bare = job(dict.fromkeys(["In", "Out", "Err", "RequestCpus", "RequestMemory", "RequestDisk"]))
    with Client(ce, knobs={"SUBMIT_ATTRS": "Site", "Site": "1", "APPEND_RANK": "Mips"}) as client:
        expected = {line.partition(" = ")[0].lower() for line in client.preview(bare).splitlines()}
        (bare,) = client.accepted([bare])
    added = {
        name: raw
        for name, raw in stored(ce, bare).items()
        if name.lower() not in expected and raw.lower() not in ("undefined", "0", "0.0", "false")
    }
    assert {name: added.pop(name) for name in ("In", "Out", "Err")} == dict.fromkeys(
        ("In", "Out", "Err"), '"/dev/null"'
    )
    assert added.keys() <= {
        *("ClusterId", "ProcId", "GlobalJobId", "MyType", "TargetType", "Owner", "User", "OsUser", "QDate"),
        *("JobStatus", "InitialJobStatus", "EnteredCurrentStatus", "HoldReason", "HoldReasonCode"),
        *("CondorVersion", "CondorPlatform", "SubmitVersion", "JobSubmitMethod", "TotalSubmitProcs"),
        *("SUBMIT_Cmd", "SUBMIT_Iwd", "MinHosts", "MaxHosts", "LastJobStatus", "StageInStart"),
    }


def test_local_attributes_stay_here_and_remote_ones_win(ce, alice):
    local = {"UserLog": '"job.log"', "OnExitHold": "true", "GridmgrPin": "1", "SUBMIT_Iwd": '"/"'}
    local |= {"AuthTokenSubject": '"me"', "x509userproxy": '""', "Env": '"A=1"', "NumRestarts": "3"}
    overrides = {"remote_RequestCpus": "4", "Remote_Environment": '"B=2"', "remote_remote_Queue": '"q"'}
    jobs = [job(local | overrides | {"Err": quote("/lab/a;b"), "JobLeaseDuration": "600"})]
    (accepted,) = alice.submit(jobs)
    (sent,) = saved(jobs, [accepted])
    ad = stored(ce, sent)
    for name in ("UserLog", "GridmgrPin", "AuthTokenSubject", "x509userproxy", "Env", "remote_RequestCpus"):
        assert ad.raw(name) is None
    expected = {"RequestCpus": "4", "Environment": '"B=2"', "remote_Queue": '"q"', "NumRestarts": "0"}
    expected |= {"JobUniverse": "5", "JobLeaseDuration": "2400", "Err": '"_condor_stderr"'}
    expected |= {"SubmitterId": '"local@localhost"', "SUBMIT_Iwd": sent.ad.raw("Iwd")}
    assert {name: ad.raw(name) for name in expected} == expected
    assert not ad.may_be_true("OnExitHold")
    assert accepted.lease == ad.integer("TimerRemove") > 0
    assert alice.renew_lease(handles([sent]), 2**32)[0].attrs == {"JobLeaseExpiration": str(2**32)}
    assert ce.jobs(tagged(sent))[0]["TimerRemove"] == 2**32


def test_a_job_cannot_change_its_tag_or_start_without_its_input(alice):
    refused = {
        "remote_SubmitterGlobalJobId": '"x"',
        "remote_JobStatus": "1",
        "remote_JobMaterializeLimit": "9",
    }
    results = alice.submit([job({name: raw}) for name, raw in refused.items()])
    assert [result.reason.split()[0] for result in results] == list(refused)
