"""Forwards HTCondor grid-universe jobs to compute elements, each in its own supervised task."""

__version__ = "0.1.0"
