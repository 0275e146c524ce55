"""How jobs end under blahp's real scripts for PBS and SGE, over stand-ins for qsub, qstat and qdel.

Like the real ones, these forget a job as soon as it has left the queue.
"""

import subprocess
from pathlib import Path

import pytest

from gridmgr.model.remote import Done, Missing, Phase
from tests.backends.jobs import folder_of
from tests.lab.pool import new_folder
from tests.lab.site import SLEEPER
from tests.lab.sshd import PORT
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slurm  # for the login node

TOOLS = {
    "qsub": """
        cp "$1" $$.script; echo Q >$$.state
        if ! grep -q -- '-q closed' $$.script; then
          set -m
          { echo $BASHPID >$$.group; echo R >$$.state; env -C ~ bash $PWD/$$.script; rm $$.state; } &>log.$$ &
        fi
        echo "Your job $$ has been submitted"
    """,
    "qstat": """
        if [ "$1" != -xml ] && rm hiccup 2>/dev/null; then exit 1; fi
        case $# in
          0) echo job-ID state; for file in *.state; do echo "${file%.*} $(tr QR qr <$file)"; done ;;
          3) [ -e $3.state ] || exit 153; echo "Job Id: $3.server"; echo "job_state = $(<$3.state)" ;;
        esac
    """,
    "qdel": "rm $1.state && if [ -e $1.group ]; then kill -KILL -$(<$1.group); fi",
}


@pytest.fixture
def queue(cleanup):
    """The folder in which the stand-ins keep their jobs."""
    folder = new_folder(prefix="queue")
    folder.chmod(0o777)
    for name, script in TOOLS.items():
        tool = Path("/usr/local/bin", name)
        tool.write_text(f"#!/bin/bash\ncd {folder}\n{script}\n")
        tool.chmod(0o755)
        cleanup.callback(tool.unlink)
    return folder


@pytest.fixture(params=["pbs", "sge ssh"])
def driver(request, queue, sshd, make_driver):
    return make_driver("batch " + request.param.replace("ssh", f"{sshd.account}@localhost:{PORT}"))


def delete(job):
    """As the batch system's administrator, or its time limit."""
    subprocess.run(["qdel", job.handle.remote_id.rpartition("/")[2]], check=True)


def run_folders(job):
    return list(Path("/home").glob(f"*/home_bl_{job.handle.remote_id.split()[2]}"))


def test_the_exit_code_is_the_payloads(driver):
    jobs = [driver.job(f"#!/bin/sh\necho ran\nexit {code}\n") for code in (0, 3)]
    assert [status.attrs["ExitCode"] for status in driver.run(*jobs)] == ["0", "3"]
    assert [{path.name for path in folder_of(job).iterdir()} for job in jobs] == [
        {"job.sh", "out", "err"}
    ] * 2


def test_a_job_that_was_killed_or_never_started_is_no_success_and_leaves_nothing(driver):
    jobs = driver.started(driver.job(SLEEPER), driver.job(BatchQueue="closed"))
    wait_until(lambda: run_folders(jobs[0]), "the wrapper runs")
    for job in jobs:
        delete(job)
    killed, unstarted = driver.recover([job.handle for job in jobs])
    assert (killed.phase, killed.attrs["ExitBySignal"]) == (Phase.COMPLETED, "true")
    assert "ExitCode" not in killed.attrs
    assert (type(unstarted), unstarted.never_started) == (Missing, False)
    assert driver.cancel([job.handle for job in jobs]) == [Done(), Done()]
    assert not run_folders(jobs[0])


def test_blahp_is_believed_where_the_folder_is_not_shared(driver, configure_blahp):
    configure_blahp("blah_shared_directories=/nowhere")
    (job,) = driver.started(driver.job(BatchQueue="closed"))
    delete(job)
    assert driver.wait_for([job])[0].attrs["ExitCode"] == "0"


def test_one_failed_qstat_ends_no_job(queue, make_driver):
    driver = make_driver("batch sge")
    (job,) = driver.started(driver.job(BatchQueue="closed"))
    (queue / "hiccup").touch()
    assert driver.recover([job.handle])[0].phase is Phase.IDLE
    assert not (queue / "hiccup").exists()
