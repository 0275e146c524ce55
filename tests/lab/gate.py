"""Payloads that count their starts, and run until the test lets them end."""

import fcntl

import pytest

from tests.lab.pool import new_folder
from tests.lab.waiting import wait_until


class Gate:
    """Give jobs `script`. Each is known by its first argument, and prints it once the gate is open."""

    def __init__(self):
        folder = new_folder(prefix="gate")
        self._starts = folder / "starts"
        self._starts.touch()
        self._starts.chmod(0o666)
        self._lock = self._starts.open()
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.wait = f"flock -s {self._starts} true"  # for a script of the test's own
        self.script = f'#!/bin/sh\necho "$1" >> {self._starts}\nexec flock -s {self._starts} echo ran "$1"\n'

    def submit(self, site, count=1, extra="", **options):
        """Jobs that are known by their ids."""
        return site.submit_many(
            count, f"arguments = $(Cluster).$(Process)\n{extra}", script=self.script, **options
        )

    def wait_for_start(self, *jobs):
        wait_until(lambda: {job.id for job in jobs} <= set(self.starts()), "the payloads start")

    def starts(self):
        return sorted(self._starts.read_text().split())

    def open(self):
        self._lock.close()


@pytest.fixture
def gate(lab):
    closed = Gate()
    yield closed
    closed.open()
