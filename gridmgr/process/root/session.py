"""One life of the core: its process, the children that it asks for, and its messages."""

import os
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from gridmgr.model.settings import Settings
from gridmgr.process import messages
from gridmgr.process.messages import (
    Adopt,
    Answer,
    FromTop,
    Kill,
    Measure,
    Progress,
    Reload,
    RetireStock,
    Spawn,
)
from gridmgr.process.root.accounts import Account
from gridmgr.process.root.children import Child, Sibling, bytes_moved, ending
from gridmgr.process.root.entries import enter_core, enter_worker
from gridmgr.process.root.stock import retire_stock


class Session:
    def __init__(self, settings: Settings, daemon: Account, listener: socket.socket, pulse: float) -> None:
        self.settings = settings
        self._daemon = daemon
        self._children: dict[int, Child] = {}  # by the serial of the request that each one's exit answers
        self._errands: set[int] = set()
        self.outbox: deque[bytes] = deque()
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.control.setblocking(False)
        self.connected = True
        with theirs:
            main = partial(enter_core, theirs, listener, settings, daemon, pulse)
            self.core = Child("gridmgr-core", main, [theirs.fileno(), listener.fileno()])
        self.heard = time.monotonic()

    def tell(self, message: FromTop) -> None:
        self.outbox.append(messages.encode(message))
        self.flush()

    def flush(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while self.outbox:
                self.control.send(self.outbox[0])
                self.outbox.popleft()

    def receive(self) -> Iterator[Progress | Reload]:
        """Serve the next message, or yield it if it concerns the whole service."""
        try:
            packet, descriptors, _, _ = socket.recv_fds(self.control, messages.MAX_PACKET, 2)
        except BlockingIOError:
            return
        except ConnectionError:
            packet, descriptors = b"", []
        if not packet:
            self.connected = False
            return
        try:
            match message := messages.decode_from_core(packet):
                case Spawn(serial, user) if len(descriptors) == 2:
                    channel, errors = descriptors
                    main = partial(enter_worker, channel, errors, self.settings, self._daemon, user)
                    self._fork(serial, "gridmgr-worker", main, descriptors)
                case Spawn(serial):
                    self.tell(Answer(serial, "had no descriptors"))
                case Adopt(serial, worker, pid):
                    self._adopt(serial, worker, pid)
                case RetireStock(serial, selection, user):
                    errand = partial(retire_stock, self.settings.queue_log, self._daemon, selection, user)
                    self._errands.add(serial)
                    self._fork(serial, "gridmgr-retire", errand)
                case Kill(worker):
                    if worker in self._children:
                        self._children[worker].kill()
                case Measure(serial, worker):
                    child = self._children.get(worker)
                    self.tell(Answer(serial, str(bytes_moved(child.pid)) if child else ""))
                case Progress() | Reload():
                    yield message
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def child_exited(self, pid: int, code: int) -> None:
        for serial, child in self._children.items():
            if child.pid == pid:
                child.tether.cut()
                self.tell(Answer(serial, "" if serial in self._errands and not code else ending(code)))
                self._errands.discard(serial)
                del self._children[serial]
                return

    def end(self) -> None:
        """Once the core has exited."""
        self.core.tether.cut()
        self.control.close()
        for child in self._children.values():
            child.kill()

    def _fork(self, serial: int, name: str, main: Callable[[], int | None], keep: Sequence[int] = ()) -> None:
        try:
            self._children[serial] = Child(name, main, keep)
        except OSError as error:
            self._errands.discard(serial)
            self.tell(Answer(serial, f"could not be forked ({error.strerror})"))

    def _adopt(self, serial: int, worker: int, pid: int) -> None:
        if worker in self._children and all(child.pid != pid for child in self._children.values()):
            with suppress(OSError, OverflowError):
                self._children[serial] = Sibling(self._children[worker], pid)
                return
        self.tell(Answer(serial, "is not the sibling of a worker"))
