"""One explanation of a job."""

from msgspec import Struct


class Finding(Struct):
    verdict: str
    answer: str  # follows "Job 12.0 "
    seen: list[str] = []
    inferred: list[str] = []
    advice: list[str] = []
    needs_logs: bool = False  # whether the CE's logs would tell more
