"""ARC compute elements, over their REST interface."""

from gridmgr.backends.arc.backend import ArcBackend

__all__ = ["ArcBackend"]
