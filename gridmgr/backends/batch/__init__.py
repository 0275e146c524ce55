"""Batch systems, through HTCondor's blahp, on this machine or over ssh."""

from gridmgr.backends.batch.backend import BatchBackend

__all__ = ["BatchBackend"]
