"""A worker forks a sibling, since the bindings have no other way to share a security session."""

import ctypes
import mmap
import os
import socket
from contextlib import suppress

from gridmgr.workers.remote import can_fork


def divide(channel: socket.socket) -> int | None:
    """The sibling's id, or 0 if there is none. None in the sibling, where `channel` is then its own."""
    _, descriptors, _, _ = socket.recv_fds(channel, 1, 2)
    try:
        sibling = _fork_orphan() if len(descriptors) == 2 and can_fork() else 0
        if sibling is None:
            os.dup2(descriptors[0], channel.fileno(), inheritable=False)
            os.dup2(descriptors[1], 2)
        return sibling
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _fork_orphan() -> int | None:
    """Through a parent that exits at once, so that it passes to the top process."""
    shared = ctypes.c_int.from_buffer(mmap.mmap(-1, ctypes.sizeof(ctypes.c_int)))
    try:
        parent = os.fork()
    except OSError:
        return 0
    if not parent:
        with suppress(OSError):
            if not (orphan := os.fork()):
                return None
            os.setpgid(orphan, orphan)
            shared.value = orphan
        os._exit(0)
    os.waitpid(parent, 0)
    return shared.value
