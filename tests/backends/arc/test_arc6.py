"""The tests that most depend on the CE's version, against a real ARC 6. `LAB_ARC=6` runs all the others."""

import pytest

from tests.backends.arc.test_real_ce import (  # noqa: F401
    test_a_copy_whose_id_was_lost_is_cancelled_by_its_tag,
    test_a_non_zero_exit_completes_and_a_failure_of_the_ce_does_not,
    test_a_proxy_is_delegated_once_and_renewed,
    test_an_examination_stops_at_the_step_that_fails,
    test_cancel_and_suspend_leave_nothing_in_any_phase,
    test_files_and_folders_go_there_and_back,
    test_recovery_drops_only_half_staged_copies_and_says_so_again,
)
from tests.lab.arc import Arc6Ce

pytestmark = pytest.mark.arc


@pytest.fixture(scope="module")
def arc(pki):
    with Arc6Ce(pki) as ce:
        yield ce
