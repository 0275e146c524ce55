"""`gridmgr why`: gathers what both ends know about a job, and says what it comes to."""

from gridmgr.admin.why.answer import why

__all__ = ["why"]
