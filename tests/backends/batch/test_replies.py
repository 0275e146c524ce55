"""Answers that the lab's Slurm cannot be made to give, from stand-ins for blahpd, squeue, sacct and tar."""

import io
import os
import tarfile
from pathlib import Path

import htcondor2
import pytest

from gridmgr.backends.batch import BatchBackend, download
from gridmgr.backends.batch.host import LocalHost
from gridmgr.backends.contract import Access, Job
from gridmgr.backends.manifest import Output
from gridmgr.model.ads import Ad, quote
from gridmgr.model.failures import FailedError, Failure, Severity
from gridmgr.model.remote import Handle, Missing, Phase, Resource
from tests.failures import outage_of

BLAHPD = r"""#!/bin/bash
echo '$GahpVersion: 1.8.0 $'
while read -r command request rest; do
  case $command in
    ASYNC*) echo S ;;
    RESULTS*) echo RESULTS >>"$(dirname "$0")/asked"; echo "S 1"; echo "$result" ;;
    *) echo "$command $rest" >>"$(dirname "$0")/asked"
       result="$request $(cat "$(dirname "$0")/$command")"; printf 'S\r\nR\r\n' ;;
  esac
done
"""
TAG = "ap#1.0#5"


class Tools:
    def __init__(self, folder):
        self.folder = folder

    def program(self, name, text):
        (self.folder / name).write_text(text if text.startswith("#!") else f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def answer(self, **replies):
        for command, reply in replies.items():
            (self.folder / f"BLAH_{command.upper()}").write_text(reply)

    def ask(self, lrms, method, *arguments):
        backend = BatchBackend(Resource("batch", f"batch {lrms}"), Access(None, None, self.folder))
        try:
            return getattr(backend, method)(*arguments)
        finally:
            backend.close()

    def job(self, lrms):
        attrs = {"ClusterId": "1", "Iwd": quote(str(self.folder)), "Cmd": '"/bin/true"'}
        return Job(Handle("1.0", TAG, f"batch {lrms} p_ap_1.0_5", intent_at=5), Ad.of(attrs))

    def status(self, lrms):
        return self.ask(lrms, "recover", [self.handle(lrms)])[0]

    def handle(self, lrms):
        return Handle("1.0", TAG, f"batch {lrms} p_ap_1.0_5 {lrms}/20240101/7")


@pytest.fixture
def tools(tmp_path, monkeypatch):
    tools = Tools(tmp_path)
    tools.program("blahpd", BLAHPD)
    tools.answer(ping="0 No\\ error", job_submit="1 Missing\\ gridtype N/A")
    (tmp_path / "libexec").mkdir()
    (tmp_path / "libexec/blah_load_config.sh").write_text(f"slurm_binpath={tmp_path}/\n")
    knobs = {"BATCH_GAHP": f"{tmp_path}/blahpd", "BLAHPD_LOCATION": str(tmp_path), "SPOOL": str(tmp_path)}
    monkeypatch.setattr(htcondor2, "param", knobs)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tools


def test_a_new_blahpd_has_read_one_ad_alone_before_it_gets_work(tools):
    tools.ask("pbs", "ping")
    asked = (tools.folder / "asked").read_text().splitlines()
    assert asked == ["BLAH_JOB_SUBMIT []", "RESULTS", "BLAH_PING pbs", "RESULTS"]


def test_blahps_status_gives_only_literals_that_stock_copies(tools):
    ad = '[ JobStatus = 4; ExitCode = 3; RemoteUserCpu = 1.5E+01; ExitReason = "a \\"b\\""; Owner = "root"; '
    tools.answer(job_status="0 No\\ error 4 " + (ad + "BytesSent = time(); ]").replace(" ", "\\ "))
    status = tools.status("pbs")
    assert (status.phase, status.word) == (Phase.COMPLETED, "COMPLETED")
    expected = {"ExitCode": "3", "ExitBySignal": "false", "RemoteUserCpu": "1.5E+01"}
    assert status.attrs == expected | {"ExitReason": quote('a "b"')}


def test_an_end_that_blahp_reports_counts_only_if_the_batch_system_answers(tools):
    tools.answer(job_status="0 No\\ error 4 [JobStatus=4;ExitCode=0]", ping="1 qstat\\ error")
    with pytest.raises(FailedError, match="qstat error") as raised:
        tools.status("pbs")
    assert raised.value.failure.severity is Severity.OUTAGE


@pytest.mark.parametrize("state", [6, 7])
def test_a_job_that_is_suspended_or_sends_its_output_counts_as_running(tools, state):
    tools.answer(job_status=f"0 No\\ error {state} [JobStatus={state}]")
    assert tools.status("lsf").phase is Phase.RUNNING


def test_a_job_in_a_state_that_blahp_has_no_word_for_is_waited_for(tools):
    tools.answer(job_status='0 No\\ error 0 [BatchJobId="7"]')
    assert tools.status("pbs").severity is Severity.BUSY


@pytest.mark.parametrize(
    ("words", "status", "done"),
    [
        ("Job <7>: No matching job found", "1 job\\ not\\ found 0 N/A", True),
        ("User permission denied", "1 job\\ not\\ found 0 N/A", False),
        ("User permission denied", "0 No\\ error 5 [JobStatus=5]", False),
        ("User permission denied", "0 No\\ error 4 [JobStatus=4]", True),
    ],
)
def test_a_refused_cancel_counts_only_if_the_job_has_left_the_queue(tools, words, status, done):
    tools.answer(job_cancel="255 " + words.replace(" ", "\\ "), job_status=status)
    (result,) = tools.ask("lsf", "cancel", [tools.handle("lsf")])
    assert isinstance(result, Failure) != done


def test_a_cancel_in_an_outage_is_no_refusal_whatever_status_is_cached(tools):
    tools.answer(job_cancel="1 Error", job_status="0 No\\ error 2 [JobStatus=2]", ping="1 qstat\\ error")
    outage_of(tools.ask, "pbs", "cancel", [tools.handle("pbs")])


@pytest.mark.parametrize("reply", ["1 job\\ not\\ found 0 N/A", "0 No\\ error 9 [JobStatus=9]", "x", "0 ok"])
def test_a_failed_or_senseless_status_is_tried_again(tools, reply):
    tools.answer(job_status=reply)
    assert tools.status("lsf").severity is Severity.RETRY


@pytest.mark.parametrize(
    "program",
    [
        "exit 1",
        "exec yes",
        "exec cat /dev/zero",
        "echo '$GahpVersion$'; exec yes S",
        "echo '$GahpVersion$'; echo S; exec yes R",
    ],
)
def test_a_blahpd_that_dies_or_floods_is_an_outage(tools, program):
    tools.program("blahpd", program)
    with pytest.raises(FailedError) as raised:
        tools.ask("pbs", "ping")
    assert raised.value.failure.severity is Severity.OUTAGE


@pytest.mark.parametrize(
    ("words", "severity", "never_started"),
    [
        ("qsub: Unknown queue", Severity.FINAL, True),
        ("sbatch: error: QOSMaxSubmitJobPerUserLimit", Severity.BUSY, True),
        ("qsub: cannot connect to server", Severity.BUSY, True),
        ("Failed in an LSF library call: LIM is down; try later", Severity.BUSY, True),
        ("Failed in sending/receiving a message. Job not submitted.", Severity.RETRY, False),
        ("qsub: Premature end of message", Severity.RETRY, False),
        ("30 seconds timeout expired, killing child process", Severity.RETRY, False),
    ],
)
def test_only_a_clear_refusal_proves_that_there_is_no_copy(tools, words, severity, never_started):
    tools.answer(job_submit="1 " + words.replace(" ", "\\ ") + " N/A")
    job = tools.job("pbs")
    (failure,) = tools.ask("pbs", "submit", [job])
    assert (failure.severity, failure.reason) == (severity, words)
    assert tools.ask("pbs", "recover", [job.handle])[0].never_started == never_started


def test_a_long_banner_does_not_hide_that_a_submit_timed_out(tools):
    tools.answer(job_submit="1 " + "Welcome\\ " * 500 + "Socket\\ timed\\ out N/A")
    (failure,) = tools.ask("pbs", "submit", [tools.job("pbs")])
    assert (failure.severity, len(failure.reason) <= 1000) == (Severity.RETRY, True)


def test_a_status_script_that_prints_several_lines_is_answered(tools):
    tools.program("blahpd", BLAHPD.replace('result="$request ', 'result="$request.0 '))
    tools.answer(job_status="0 No\\ error 2 [JobStatus=2]")
    assert tools.status("lsf").phase is Phase.RUNNING


def test_an_lsf_that_has_no_job_of_the_account_is_up(tools):
    tools.answer(ping="1 bhist\\ error:\\ No\\ matching\\ job\\ found")
    assert tools.ask("lsf", "ping") is None


def test_sges_wordless_failure_is_a_refusal_only_if_sge_answers(tools):
    job = tools.job("sge")
    tools.answer(job_submit="1 submission\\ command\\ failed N/A")
    assert tools.ask("sge", "submit", [job])[0].severity is Severity.FINAL
    assert tools.ask("sge", "recover", [job.handle])[0].never_started
    fails_at_submit = (
        """[ "${rest#*gridtype}" = "$rest" ] || echo '1 down' >"$(dirname "$0")/BLAH_PING"; case"""
    )
    tools.program("blahpd", BLAHPD.replace("case", fails_at_submit))
    with pytest.raises(FailedError, match="down"):
        tools.ask("sge", "submit", [job])
    assert not tools.ask("sge", "recover", [job.handle])[0].never_started


def test_nothing_is_sent_to_an_sge_that_is_down(tools):
    tools.answer(ping="1 qstat\\ error")
    outage_of(tools.ask, "sge", "submit", [tools.job("sge")])
    assert "gridtype" not in (tools.folder / "asked").read_text()


@pytest.mark.parametrize(
    "given",
    ["flux/20240101/ƒ2Ab", "condor/12/s@host/pool:9618", "slurm/20240101/7@other", "my_pbs2/20240101/7"],
)
def test_each_form_of_blahps_ids_is_accepted(tools, given):
    tools.answer(job_submit=f"0 No\\ error {given}")
    assert tools.ask("pbs", "submit", [tools.job("pbs")])[0].remote_id.endswith(f" {given}")


@pytest.mark.parametrize(
    ("row", "phase", "attrs"),
    [
        ("FAILED|768", Phase.COMPLETED, {"ExitCode": "3", "RemoteWallClockTime": "93784.0"}),
        ("FAILED|3:0", Phase.COMPLETED, {"ExitCode": "3", "CpusProvisioned": "8", "RemoteUserCpu": "62"}),
        (
            "TIMEOUT|0:15",
            Phase.COMPLETED,
            {"ExitSignal": "15", "ExitReason": '"Slurm ended the job: TIMEOUT"'},
        ),
        ("OUT_OF_MEMORY|0:125", Phase.COMPLETED, {"ExitBySignal": "true", "ExitSignal": "9"}),
        ("PREEMPTED|0:0", Phase.COMPLETED, {"ExitBySignal": "true", "ExitSignal": "9"}),
        ("NODE_FAIL|0:0", Phase.FAILED, {}),
        ("REQUEUE_HOLD|0:0", Phase.IDLE, {"NumRestarts": "1"}),
        ("SUSPENDED|0:0", Phase.RUNNING, {}),
    ],
)
def test_slurms_states_and_exits(tools, row, phase, attrs):
    tools.program("squeue", f"echo '7|{row}|1-02:03:04|8|1|node|bl_x|/tmp/bl_x|'")
    tools.program("sacct", "echo '7|FAILED|3:0|00:09|8|01:02.500|00:01'; echo '7.batch|FAILED|3:0|00:09|8||'")
    status = tools.status("slurm")
    assert status.phase is phase
    assert attrs.items() <= status.attrs.items()


def test_the_accounting_answers_for_a_job_that_has_left_the_queue(tools):
    tools.program("squeue", "true")
    tools.program("sacct", "echo '7|FAILED|3:0|00:00:09|8|00:02|00:01'")
    assert tools.status("slurm").attrs["ExitCode"] == "3"
    tools.program("sacct", "echo '7|CANCELLED by 0|0:0|00:00:09|8|00:02|00:01'")
    assert tools.status("slurm").phase is Phase.FAILED
    tools.program("sacct", "echo 'Connection refused' >&2; exit 1")
    assert tools.status("slurm").severity is Severity.BUSY
    tools.program("sacct", "true")
    assert isinstance(tools.status("slurm"), Missing)


def test_slurm_is_asked_where_blah_config_sends_the_jobs(tools):
    config = f"slurm_binpath={tools.folder}; export SLURM_CLUSTERS=other"  # an older blahp adds no slash
    (tools.folder / "libexec/blah_load_config.sh").write_text(config)
    row = "7|RUNNING|0:0|0:01|8|0|node|bl_x|/tmp/bl_x|"
    tools.program("squeue", f"echo CLUSTER: $SLURM_CLUSTERS; [ $SLURM_CLUSTERS = other ] && echo '{row}'")
    tools.program("sacct", "true")
    tools.answer(job_status="1 not\\ asked")
    assert tools.status("slurm").phase is Phase.RUNNING
    tools.program("squeue", "echo CLUSTER: other")
    assert isinstance(tools.status("slurm"), Missing)


def test_a_slurm_too_old_for_the_listing_is_left_to_blahp(tools):
    tools.program("squeue", "echo 'Invalid job format specification' >&2")
    tools.answer(job_status="0 No\\ error 2 [JobStatus=2]")
    assert tools.status("slurm").phase is Phase.RUNNING


def entry(name, kind=tarfile.REGTYPE, link=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, link, 4 * (kind == tarfile.REGTYPE)
    return member


FOLDER = entry("./box/made", tarfile.DIRTYPE)


@pytest.mark.parametrize(
    "members",
    [
        [entry("./box/other")],
        [entry("./box/../outside/file")],
        [FOLDER, entry("./box/made/../../outside/file")],
        [FOLDER, entry("./box/made/new", tarfile.SYMTYPE, "../../outside"), entry("./box/made/new/file")],
        [FOLDER, entry("./box/made/hard", tarfile.LNKTYPE, "../../outside/file")],
        [FOLDER, entry("./box/made/to_file")],
        [FOLDER, entry("./box/made/to_folder/file")],
        [FOLDER, entry("./box/made/to_folder", tarfile.DIRTYPE), entry("./box/made/to_folder/file")],
        [FOLDER, entry("./box/made/" + "n" * 1_000_000)],
        [entry("./box/_condor_stdout", tarfile.DIRTYPE)],
    ],
)
def test_a_host_can_write_only_what_the_ad_declares(tools, members):
    outside, job = tools.folder / "outside", tools.folder / "job"
    outside.mkdir()
    (outside / "file").write_text("kept")
    (job / "made").mkdir(parents=True)
    (job / "made/to_folder").symlink_to(outside)
    (job / "made/to_file").symlink_to(outside / "file")
    with tarfile.open(tools.folder / "sent.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for member in [*members, entry("./box/_condor_stdout")]:
            archive.addfile(member, io.BytesIO(b"evil"))
    tools.program("tar", f"exec cat {tools.folder}/sent.tar")
    outputs = [Output("_condor_stdout", job / "out", is_stream=True), Output("made", job / "made")]
    (result,) = download.fetch(LocalHost(tools.folder, "slurm"), [download.Collection("/", "box", outputs)])
    assert isinstance(result, Failure)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "kept"}
    written = {str(Path(root, name).relative_to(job)) for root, _, names in os.walk(job) for name in names}
    assert written <= {"out", "made/to_file"}
