"""The global event log: its forms and its rotation."""

import re

import pytest

from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until
from tests.workers.jobs import configured, entry, logging_job, numbers, read_events, write

FORMS = pytest.mark.parametrize(("options", "start"), [("", "008 ("), ("xml", "<c>"), ("JSON, utc", "{")])


def knobs(folder, **others):
    return {"EVENT_LOG": folder / "events", "EVENT_LOG_ROTATION_LOCK": folder / "lock", **others}


def log_jobs(folder, procs, event=27, **options):
    for proc in procs:
        assert write(entry(logging_job(folder, proc), event, **options), event_log=True) == [None]


def oldest_first(folder):
    return [*sorted(folder.glob("events.*"), key=lambda path: -int(path.suffix[1:])), folder / "events"]


def header(path):
    return {name: int(n) for name, n in re.findall(r"(\w+)=(\d+) ", read_events(path)[0]["Info"])}


@FORMS
def test_rotation_loses_nothing_and_chains_the_headers(tmp_path, options, start):
    limits = {"EVENT_LOG_MAX_SIZE": 1500, "EVENT_LOG_MAX_ROTATIONS": 30, "EVENT_LOG_COUNT_EVENTS": True}
    with configured(knobs(tmp_path, EVENT_LOG_FORMAT_OPTIONS=options, **limits)):
        log_jobs(tmp_path, range(40))
    paths = oldest_first(tmp_path)
    assert len(paths) > 3
    assert [event.proc for path in paths for event in read_events(path)[1:]] == list(range(40))
    offset = events = 0
    for sequence, path in enumerate(paths, 1):
        assert path.read_text().startswith(start)
        assert header(path).items() >= {"sequence": sequence, "offset": offset, "event_off": events}.items()
        offset, events = offset + path.stat().st_size, events + len(read_events(path)) - 1
    assert not (tmp_path / "job.log").exists()


@pytest.mark.parametrize(("size", "kept"), [(500, ["events", "events.old"]), (0, ["events"])])
def test_one_old_file_is_kept_and_a_size_of_zero_never_rotates(tmp_path, size, kept):
    with configured(knobs(tmp_path, EVENT_LOG_MAX_SIZE=size)):
        log_jobs(tmp_path, range(20))
    assert sorted(path.name for path in tmp_path.glob("events*")) == kept


def test_an_event_in_a_rotated_file_is_not_repeated(tmp_path):
    with configured(knobs(tmp_path, EVENT_LOG_MAX_SIZE=1500, EVENT_LOG_MAX_ROTATIONS=30)):
        log_jobs(tmp_path, range(10), 5)
        log_jobs(tmp_path, range(12), 5, recheck=True)
    assert [e.proc for path in oldest_first(tmp_path) for e in read_events(path)[1:]] == list(range(12))


def test_a_rotation_that_fails_costs_no_event(tmp_path):
    with configured(knobs(tmp_path, EVENT_LOG_MAX_SIZE=500, EVENT_LOG_ROTATION_LOCK=tmp_path / "no/lock")):
        log_jobs(tmp_path, range(9))
    assert numbers(tmp_path / "events") == [8] + [27] * 9


def test_the_schedd_and_we_follow_each_others_rotations(make_pool):
    folder = new_folder("condor", {"events": "", "lock": ""})
    shared = knobs(folder, EVENT_LOG_MAX_SIZE=1500, EVENT_LOG_MAX_ROTATIONS=30)
    pool = make_pool("rotating", shared)

    def written(number):
        return sum(numbers(path).count(number) for path in oldest_first(folder))

    for turn in (1, 2):
        pool.submit("executable = /bin/true\nqueue 20")
        wait_until(lambda turn=turn: written(0) == 20 * turn)
        with configured(shared):
            log_jobs(folder, range(20))
        (folder / "events").chmod(0o666)  # the daemon writes as condor, but this test as root
    assert (written(0), written(27)) == (40, 40)
    sequence = [header(path)["sequence"] for path in oldest_first(folder)]
    assert len(sequence) > 4
    assert sequence == list(range(1, len(sequence) + 1))
