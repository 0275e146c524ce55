"""HTCondor CEs, and any other remote schedd, through the htcondor2 bindings."""

from gridmgr.backends.condor.backend import CondorBackend

__all__ = ["CondorBackend"]
