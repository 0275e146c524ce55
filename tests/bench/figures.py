"""What a benchmark measures, and how two measurements compare."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Row:
    figure: Figure
    values: dict[str, float]  # by manager, ours first

    @property
    def ratio(self):
        return self.figure.ratio(*self.values.values()) if len(self.values) == 2 else None
