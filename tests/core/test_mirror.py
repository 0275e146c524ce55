import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmgr.core.queue import mirror as mirror_module
from gridmgr.core.queue.log_file import QueueLogFile
from gridmgr.core.queue.mirror import Mirror
from gridmgr.core.queue.table import Table
from gridmgr.model.ads import NOT_UTF8

HEADER = b"107 1 CreationTimestamp 1\n101 0.0 Job Machine\n"


def cluster(number, universe=9, procs=1):
    key = f"0{number}.-1"
    lines = [f"101 {key} Job Machine", f'103 {key} Owner "alice"', f'103 {key} User "alice@site"']
    for proc in range(procs):
        lines += [f"101 {number}.{proc} Job Machine", f"103 {number}.{proc} JobStatus 1"]
    return "\n".join(["105 ", *lines, f"103 {key} JobUniverse {universe}", "106 \n"]).encode()


class Queue:
    def __init__(self, path):
        self.path, self.changes = path, []
        path.write_bytes(HEADER)
        self.mirror = Mirror(
            QueueLogFile(str(path)), lambda job, ad: self.changes.append((job, ad is not None))
        )

    async def append(self, data):
        with self.path.open("ab") as log:
            log.write(data)
        return await self.sync()

    async def replace(self, data):
        self.path.with_suffix(".tmp").write_bytes(data)
        self.path.with_suffix(".tmp").rename(self.path)
        return await self.sync()

    async def sync(self):
        self.changes = []
        await self.mirror.sync()
        return self.changes


@pytest.fixture
async def queue(tmp_path):
    queue = Queue(tmp_path / "job_queue.log")
    await queue.sync()
    return queue


async def test_a_transaction_shows_only_once_it_is_whole(queue):
    records = cluster(1, procs=2)
    for byte in records[:-1]:
        assert await queue.append(bytes([byte])) == []
    assert await queue.append(records[-1:]) == [("1.0", True), ("1.1", True)]
    assert queue.mirror.get("1.1").string("owner") == "alice"


async def test_a_transaction_may_be_larger_than_a_read(queue, monkeypatch):
    monkeypatch.setattr(mirror_module, "_CHUNK", 64)
    assert len(await queue.append(cluster(1, procs=50) + cluster(2))) == 51


async def test_other_universes_are_skipped_until_they_become_grid_jobs(queue):
    assert await queue.append(cluster(1, universe=5)) == []
    assert await queue.append(b"103 1.0 JobUniverse 9\n") == [("1.0", True)]
    assert queue.mirror.get("1.0").integer("JobStatus") == 1


async def test_an_edit_to_a_cluster_changes_each_of_its_jobs(queue):
    await queue.append(cluster(1, procs=2))
    assert await queue.append(b"103 01.-1 Note 1 + 2\n102 1.0\n") == [("1.1", True), ("1.0", False)]
    assert queue.mirror.get("1.1").raw("note") == "1 + 2"


async def test_compaction_reports_only_differences_and_keeps_each_ad(queue):
    await queue.append(cluster(1, procs=3))
    kept = queue.mirror.get("1.0")
    records = cluster(1, procs=2).splitlines(keepends=True)[1:-1]
    procs_first = sorted(records, key=lambda record: b" 01.-1" in record)
    changes = await queue.replace(HEADER + b"".join(procs_first) + b"103 1.1 JobStatus 5\n")
    assert sorted(changes) == [("1.1", True), ("1.2", False)]
    assert queue.mirror.get("1.0") is kept
    assert kept.string("Owner") == "alice"


async def test_a_missing_or_empty_log_is_not_an_empty_queue(queue):
    await queue.append(cluster(1))
    queue.path.unlink()
    assert await queue.sync() == []
    assert await queue.replace(b"") == []
    assert queue.mirror.problem and queue.mirror.get("1.0")
    assert await queue.append(HEADER) == [("1.0", False)]


async def test_bytes_that_are_not_utf8_spoil_only_their_value(queue):
    await queue.append(cluster(1) + b'103 1.0 Note "caf\xe9"\n')
    assert queue.mirror.get("1.0").string("Note") == f"caf{NOT_UTF8}"


async def test_the_account_comes_from_the_schedds_record_and_never_from_the_job(queue):
    await queue.append(cluster(1) + b'103 1.0 OsUser "bob"\n')
    assert queue.mirror.account(queue.mirror.get("1.0")) == "alice"
    await queue.append(b'101 0.2 Owner (empty)\n103 0.2 User "alice@site"\n103 0.2 OsUser "pool7"\n')
    assert queue.mirror.account(queue.mirror.get("1.0")) == "pool7"


WORDS = [
    b"101",
    b"102",
    b"103",
    b"104",
    b"1.0",
    b"01.-1",
    b"0.0",
    b"1.-2",
    b"JobUniverse",
    b"9",
    b"",
    b"\xff",
]


@given(st.lists(st.lists(st.sampled_from(WORDS) | st.binary(max_size=3), max_size=5).map(b" ".join)))
def test_no_record_disturbs_another_cluster(lines):
    table, records = Table(), cluster(7) + b"\n".join(lines) + b"\n"
    table.look_ahead(records)
    table.apply(records)
    assert table.ads["7.0"].string("Owner") == "alice"
