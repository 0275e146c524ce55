"""What a worker knows about itself, passed to every handler."""

from pathlib import Path

from msgspec import Struct

from gridmgr.model.host import Identity
from gridmgr.model.settings import Settings


class Context(Struct, frozen=True):
    identity: Identity
    settings: Settings
    folder: Path  # in the state folder; only this worker's user can enter it
