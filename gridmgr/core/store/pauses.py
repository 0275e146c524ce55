"""The CEs to which an operator has stopped new jobs."""

from msgspec import Struct

from gridmgr.core.store.database import Database
from gridmgr.core.store.table import KeyedTable


class Pause(Struct, frozen=True):
    by: str
    at: float
    reason: str = ""
    draining: bool = False


class Pauses:
    def __init__(self, database: Database) -> None:
        self.current: dict[str, Pause] = {}  # by Resource.name
        self._table = KeyedTable(database, "pauses", Pause, self.current.items)

    def set(self, resource: str, pause: Pause | None) -> None:
        if pause is None:
            self.current.pop(resource, None)
        else:
            self.current[resource] = pause
        self._table.put(resource, pause)
        self.flush()

    def flush(self) -> None:
        self.current |= self._table.load()
        self._table.flush()
