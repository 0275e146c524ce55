import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from gridmgr.model.settings import Settings, SubmitLimit
from gridmgr.settings.config import ConfigError
from gridmgr.settings.knobs import KNOBS
from gridmgr.settings.read import read_settings
from tests.settings.knob_tables import PAGE, updated_page

LIMIT = "GRIDMANAGER_MAX_SUBMITTED_JOBS_PER_RESOURCE"


@pytest.fixture
def read(load):
    def read(text, schedd=""):
        load(text, schedd)
        return read_settings()

    return read


def test_the_manual_has_the_current_tables():
    assert PAGE.read_text() == updated_page(), "run `python -m tests.settings.knob_tables`"


def test_every_knob_that_the_code_names_is_in_the_manual():
    code = "".join(path.read_text() for path in Path("gridmgr").rglob("*.py"))
    names = set(
        re.findall(r'"((?:GRIDMANAGER_|GRIDMGR_|GAHP_SSL_|BATCH_GAHP|BLAHPD_|ARC_GAHP)[A-Z_]*)"', code)
    )
    assert {name for name in names if f"`{name}`" not in PAGE.read_text()} == {"GRIDMGR_SCRATCH"}


def test_the_documented_defaults_are_the_real_ones(read):
    empty = read("")
    documented = [it for it in KNOBS if it.field and it.default and "'" not in it.default]
    spelled_out = read("\n".join(f"{knob.name} = {knob.default}" for knob in documented))
    assert spelled_out.job_probe_interval("arc") == empty.job_probe_interval("arc")
    assert replace(spelled_out, job_probe_intervals={}) == empty
    paths = {name: getattr(empty, name) for name in ("schedd_name", "queue_log", "state_dir", "admin_socket")}
    assert replace(empty, submit_limits={}) == Settings(**paths)


def test_submit_limits_go_by_type_and_by_site(read):
    settings = read(f"{LIMIT} = 500, slow.example, 5, slow.example:9619 7\n{LIMIT}_arc = 0 big 2000")
    assert settings.submit_limit("condor", "condor ce.example pool") == 500
    assert settings.submit_limit("condor", "condor slow.example pool") == 5
    assert settings.submit_limit("batch", "batch slurm slow.example:9619") == 7
    assert settings.submit_limit("arc", "arc slow.example") == SubmitLimit().default
    assert settings.submit_limit("arc", "arc big.example") == 2000


def test_probe_intervals_have_stocks_order_of_precedence(read):
    def intervals(text):
        settings = read(f"CONDOR_JOB_POLL_INTERVAL = 11\nINFN_JOB_POLL_INTERVAL = 12\n{text}")
        return [settings.job_probe_interval(kind) for kind in ("condor", "batch", "arc")]

    assert intervals("GRIDMANAGER_JOB_PROBE_INTERVAL = 0") == [11, 12, 60]
    assert intervals("GRIDMANAGER_JOB_PROBE_INTERVAL = 20\nGRIDMANAGER_JOB_PROBE_INTERVAL_ARC=5") == [
        20,
        20,
        5,
    ]


def test_letter_case_spacing_line_ends_and_arithmetic_do_not_matter(read):
    clean = read(f"GRIDMGR_REMOVE_GRACE = 120\n{LIMIT} = 9, a, 3\nMAX_GRIDMANAGER_LOG = 2048")
    typed = f"  gridmgr_Remove_grace=2 * 60 \r\n{LIMIT.lower()}\t=\t9 ,a  3,\r\nmax_gridmanager_log = 2 kB\r"
    assert read(typed) == clean


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GRIDMGR_REMOVE_GRACE", "-1"),
        ("GRIDMGR_REMOVE_GRACE", "5 minutes"),
        ("GRIDMGR_REMOVE_GRACE", 'real("NaN")'),
        ("GRIDMGR_STATE_DIR", "state"),
        ("GRIDMGR_STATE_DIR", "/srv/state  # big disk"),
        ("GRIDMGR_CLAIM", "Owner = 1"),
        ("GRIDMGR_CLAIM", '"true"'),
        ("GRIDMGR_CLAIM", "Yes"),
        ("GRIDMANAGER_PER_JOB", "True"),
        ("PERIODIC_EXPR_INTERVAL", "true"),
        ("DELEGATE_JOB_GSI_CREDENTIALS_REFRESH", "25"),
        ("CONDORC_ATTRS_TO_COPY", "ExitCode; Cmd"),
        ("EVENT_LOG_FSYNC", "perhaps"),
        (LIMIT, "10, ce.example"),
        (f"{LIMIT}_ARC", "many"),
        ("GRIDMANAGER.GRIDMANAGER_GAHP_CALL_TIMEOUT", "long"),
    ],
)
def test_a_bad_value_names_its_knob(read, name, value):
    with pytest.raises(ConfigError, match=rf"^{name} \("):
        read(f"{name} = {value}")


def test_a_schedd_with_a_local_name_has_its_own_files(read):
    text = """
        SPOOL = /spool
        SCHEDD_NAME = first@host
        SCHEDD.Second.SCHEDD_NAME = second
        SECOND.JOB_QUEUE_LOG = $(SPOOL)/queue
        SECOND.SPOOL = $(SPOOL)/second
    """
    first, second = read(text), read(text, "second")
    assert (first.schedd_name, first.queue_log) == ("first@host", "/spool/job_queue.log")
    assert second.schedd_name.startswith("second@")
    assert second.queue_log == "/spool/second/queue"
    assert (first.state_dir, second.state_dir) == ("/var/lib/gridmgr/spool", "/var/lib/gridmgr/spool-second")
