import pytest

from gridmgr.core.endpoints.forwarding import cut


@pytest.mark.parametrize(
    ("full_size", "most_batches", "seconds_per_job", "expected"),
    [
        (250, 12, 0, (250, 3)),
        (250, 12, 0.005, (250, 3)),
        (250, 12, 0.1, (100, 7)),
        (250, 12, 1, (10, 12)),
        (250, 12, 3600, (10, 12)),
        (100, 3, 1, (10, 3)),
        (1, 12, 3600, (1, 3)),
        (100, 0, 1, (10, 1)),
    ],
)
def test_slow_jobs_go_in_more_and_smaller_batches(full_size, most_batches, seconds_per_job, expected):
    assert cut(full_size, most_batches, seconds_per_job) == expected
