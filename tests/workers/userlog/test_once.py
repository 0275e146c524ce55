"""After a crash the core repeats its records, and each log gets only what it lacks."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridmgr.workers.userlog import files, stories
from tests.workers.jobs import entry, logging_job, numbers, read_events, write

LIFE = [27, (1, 1), 26, 29, 25, 30, (4, 1), (1, 2), (4, 2), (1, 3), 26, 25, 5]
NUMBERS = [step if isinstance(step, int) else step[0] for step in LIFE]
SYNTAXES = pytest.mark.parametrize("syntax", [0, 1, 2], ids=["text", "xml", "json"])
SUBMITTED = "000 (007.000.000) 2027-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>\n...\n"
RELEASED = "013 (007.000.000) 2027-01-01 00:00:00 Job was released.\n...\n"


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setattr(files, "SETTLE", 0)


def add(path, text):
    with path.open("a") as log:
        log.write(text)


@SYNTAXES
def test_each_step_of_a_life_is_written_once_however_often_it_is_repeated(tmp_path, syntax):
    jobs = [logging_job(tmp_path, proc, UserLogUseXML=syntax) for proc in range(2)]
    for step in LIFE:
        write(*(entry(job, step, recheck=True) for job in jobs * 2))
        write(*(entry(job, step, recheck=True) for job in jobs))
    events = read_events(tmp_path / "job.log")
    for proc in range(2):
        assert [int(event.type) for event in events if event.proc == proc] == NUMBERS


@pytest.mark.parametrize("written", range(5))
def test_records_that_were_partly_written_are_completed(tmp_path, written):
    records = [27, (1, 1), (4, 1), (1, 2)]
    write(entry(logging_job(tmp_path), *records[:written]))
    write(entry(logging_job(tmp_path), *records, recheck=True))
    assert numbers(tmp_path / "job.log") == [27, 1, 4, 1]


def test_a_crash_between_two_logs_leaves_neither_short_nor_doubled(tmp_path):
    write(entry(logging_job(tmp_path), 5))
    write(entry(logging_job(tmp_path, DAGManNodesLog='"nodes.log"'), 5, recheck=True))
    assert numbers(tmp_path / "job.log") == numbers(tmp_path / "nodes.log") == [5]


def test_a_new_copy_and_a_hold_after_a_release_are_news(tmp_path):
    write(entry(logging_job(tmp_path), 27, 12))
    add(tmp_path / "job.log", RELEASED)
    write(entry(logging_job(tmp_path, GridJobId='"condor ce pool 2.0"'), 27, 12, recheck=True))
    assert numbers(tmp_path / "job.log") == [27, 12, 13, 27, 12]


def test_an_earlier_job_with_the_same_id_hides_nothing(tmp_path):
    for _ in range(2):
        add(tmp_path / "job.log", SUBMITTED)
        write(entry(logging_job(tmp_path), 27, 1, 5, recheck=True))
    assert numbers(tmp_path / "job.log") == [0, 27, 1, 5] * 2


def test_a_log_that_was_emptied_is_read_afresh(tmp_path):
    for _ in range(2):
        write(entry(logging_job(tmp_path), 5, recheck=True))
    (tmp_path / "job.log").write_text(SUBMITTED.replace("007", "008") * 20)
    write(entry(logging_job(tmp_path), 5, recheck=True))
    assert numbers(tmp_path / "job.log") == [0] * 20 + [5]


def test_jobs_beyond_the_index_are_still_recognised(tmp_path, monkeypatch):
    monkeypatch.setattr(stories, "MAX_INDEXED_JOBS", 8)
    for _ in range(3):
        write(*(entry(logging_job(tmp_path, proc), 5, recheck=True) for proc in range(30)))
    assert numbers(tmp_path / "job.log") == [5] * 30


@SYNTAXES
def test_an_event_cut_short_anywhere_is_written_again_and_read_once(tmp_path, syntax):
    log, job = tmp_path / "job.log", logging_job(tmp_path, UserLogUseXML=syntax)
    write(entry(job, 27))
    start = log.stat().st_size
    write(entry(job, 5))
    whole = log.read_bytes()
    for cut in range(start, len(whole)):
        log.write_bytes(whole[:cut])
        assert write(entry(job, 5, recheck=True)) == [None]
        assert [number for number in numbers(log) if number != 8] == [27, 5], whole[start:cut]
        assert log.stat().st_size >= cut


def test_text_of_the_users_own_is_kept(tmp_path):
    (tmp_path / "job.log").write_text("my notes")
    write(entry(logging_job(tmp_path), 1))
    assert (tmp_path / "job.log").read_text().startswith("my notes\n001 (007.000.000) ")


PIECES = [
    b"\n...\n",
    b"\n</c>\n",
    b"\n}\n",
    b"005 (",
    b"8.0.0) ",
    b"9" * 12,
    b'{\n  "',
    b"<c>\n",
    b"\n",
    b"0",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=5), max_size=12).map(b"".join))
def test_whatever_a_log_holds_an_event_is_added_once(tmp_path_factory, junk):
    folder = tmp_path_factory.mktemp("log")
    (folder / "job.log").write_bytes(junk)
    for _ in range(2):
        assert write(entry(logging_job(folder), 9, recheck=True)) == [None]
    assert (folder / "job.log").read_bytes().count(b"Job was aborted") == 1
