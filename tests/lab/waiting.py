"""Waiting on conditions."""

import time

PATIENCE = 90


def wait_until(condition, what="", timeout=PATIENCE, interval=0.2):
    """Return the first true value of `condition()`. `what` is a text, or a function that gives one."""
    deadline = time.monotonic() + timeout
    while True:
        last_try = time.monotonic() > deadline
        if value := condition():
            return value
        if last_try:
            code = getattr(condition, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
            raise TimeoutError(f"not within {timeout} s: {(what() if callable(what) else what) or place}")
        time.sleep(interval)
