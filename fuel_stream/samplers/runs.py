"""A long sequence of rows, kept as runs of neighbours."""

from collections.abc import Sequence

import numpy as np

from fuel_stream.core.values import Array


class Runs:
    """Runs laid end to end. A *position* counts along them; a *row* counts in the dataset."""

    __slots__ = ("offsets", "starts")

    def __init__(self, starts: Array, lengths: Array) -> None:
        self.starts = starts
        self.offsets = np.zeros(len(starts) + 1, np.int64)
        np.cumsum(lengths, out=self.offsets[1:])

    @classmethod
    def of(cls, rows: Array) -> "Runs":
        """Find the runs in a sequence of rows."""
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
        return cls(rows[firsts], np.diff(firsts, append=len(rows)))

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.lengths for part in parts]),
        )

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    @property
    def stops(self) -> Array:
        stops: Array = self.starts + self.lengths
        return stops

    def between(self, start: int, stop: int) -> "Runs":
        """Give the part from one position up to another."""
        first = int(self.offsets.searchsorted(start, "right")) - 1
        last = int(self.offsets.searchsorted(stop)) if stop > start else first
        edges = self.offsets[first : last + 1].clip(start, stop)
        return Runs(self.starts[first:last] + edges[:-1] - self.offsets[first:last], np.diff(edges))

    def ascending(self) -> "Runs":
        order = self.starts.argsort(kind="stable")
        return Runs(self.starts[order], self.lengths[order])

    def rows(self) -> Array:
        shifts = np.repeat(self.starts - self.offsets[:-1], self.lengths)
        return shifts + np.arange(len(self))

    def rows_at(self, positions: Array) -> Array:
        runs = self.offsets.searchsorted(positions, "right") - 1
        rows: Array = self.starts[runs] + (positions - self.offsets[runs])
        return rows

    def slices(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), self.stops.tolist()))
