"""Keeps the daemon's processes small."""

import ctypes
import gc


def give_back() -> None:
    """The C library otherwise keeps, for good, what a burst has freed."""
    _trim(0)


def share_with_children() -> None:
    """Each child's collector would write to, and so copy, every page."""
    gc.collect()
    gc.freeze()
    give_back()


_trim = ctypes.CDLL(None).malloc_trim
