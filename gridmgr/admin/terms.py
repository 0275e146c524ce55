"""The terms that the daemon and its clients share. Every command loads this, so it imports nothing."""

VERSION = 1
STAGES = ("waiting", "sending", "idle", "running", "finishing", "removing", "held")
JOB_ID = r"[1-9][0-9]{0,9}\.(0|[1-9][0-9]{0,9})"
MAX_ROWS = 5000


class RefusedError(Exception):
    """`code` is bad_request, version, too_large, busy, forbidden, not_found, ambiguous or failed."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
