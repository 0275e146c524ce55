"""What the tests of every back end ask of a job."""

from pathlib import Path


def folder_of(job):
    return Path(job.ad.string("Iwd"))
