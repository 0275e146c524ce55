"""The failure that a call raises."""

import pytest

from gridmgr.model.failures import FailedError, Severity


def failure_of(call, *arguments):
    with pytest.raises(FailedError) as raised:
        call(*arguments)
    return raised.value.failure


def outage_of(call, *arguments):
    failure = failure_of(call, *arguments)
    assert failure.severity is Severity.OUTAGE, (call, failure)
    return failure
