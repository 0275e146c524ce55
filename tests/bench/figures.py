"""What a benchmark measures, and how two measurements compare."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    target: float = 1  # times better than the peer
    resolution: float = 0.01  # anything smaller counts as this, so that a zero gives no endless ratio

    def ratio(self, ours, peer):
        """How many times better `ours` is. A rate is better high, anything else low."""
        ours, peer = max(ours, self.resolution), max(peer, self.resolution)
        return ours / peer if self.unit.endswith("/s") else peer / ours


class Limit(float):
    """A figure's value for a bare client, which does only the calls that the jobs need."""


@dataclass
class Row:
    figure: Figure
    values: dict[str, float]  # by manager, ours first
    limit: Limit | None = None

    @property
    def met(self):
        """Where a server is the limit, it is enough to come within 15% of a bare client."""
        ours = next(iter(self.values.values()))
        return self.ratio >= self.figure.target or (self.ratio >= 1 and ours >= 0.85 * (self.limit or inf))

    @property
    def ratio(self):
        return self.figure.ratio(*self.values.values()) if len(self.values) == 2 else None
