import os

import pytest
import structlog
from hypothesis import given
from hypothesis import strategies as st

from gridmgr.model.settings import Settings
from gridmgr.process import logs


@pytest.fixture
def log_to():
    def follow(**fields):
        logs.set_up()
        logs.follow(Settings(schedd_name="s", queue_log="q", state_dir="d", admin_socket="a", **fields))
        return structlog.get_logger()

    yield follow
    structlog.reset_defaults()


@given(st.text(st.characters()), st.text(st.characters()))
def test_any_text_gives_one_printable_line(event, value):
    assert logs.line({"event": event, "reason": value}).isprintable()


def test_a_value_cannot_pass_for_another_field():
    assert (
        logs.line({"event": "job", "job": "1.0", "reason": "x job=2.0"}) == "job job=1.0 reason='x job=2.0'"
    )


def test_a_huge_value_is_cut():
    assert len(logs.line({"reason": "x" * 10**6})) < 2 * logs.MAX_VALUE


def test_debug_lines_appear_only_when_asked_for(log_to, capfd):
    log_to().debug("hidden")
    log_to(debug=True).debug("shown")
    assert capfd.readouterr().err.endswith("Z debug shown\n")


def test_a_log_file_rotates_and_keeps_the_latest_lines(log_to, tmp_path):
    log = log_to(log_file=str(tmp_path / "log"), max_log_bytes=1000)
    for number in range(100):
        log.info("line", number=number)
    assert sorted(os.listdir(tmp_path)) == ["log", "log.old"]
    text = (tmp_path / "log.old").read_text() + (tmp_path / "log").read_text()
    numbers = [int(line.rpartition("=")[2]) for line in text.splitlines()]
    assert len(text) < 2100
    assert numbers == list(range(numbers[0], 100))


def test_a_log_that_cannot_be_written_stops_nothing(log_to, tmp_path, capfd):
    log_to(log_file="/dev/full").info("lost")
    log_to(log_file=str(tmp_path / "missing/log")).info("kept")
    first, second = capfd.readouterr().err.splitlines()
    assert "cannot open GRIDMGR_LOG" in first
    assert second.endswith("info kept")
