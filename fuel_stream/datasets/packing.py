"""Where each example goes in rows of one length. It is worked out from their lengths alone."""

import bisect
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuel_stream.core.values import Array, ceil_div


class Pieces(NamedTuple):
    """The parts of examples that make up some rows, in order."""

    examples: Array
    # Within the example.
    starts: Array
    sizes: Array
    # How many pieces each row has.
    counts: Array


@dataclass(frozen=True)
class Packing:
    """Spans of examples, on a tape that is cut into rows. Only a row's end may be empty."""

    length: int
    # Of each span: its example, its start in that, and its start and stop on the tape.
    examples: Array
    skips: Array
    starts: Array
    stops: Array

    def __len__(self) -> int:
        return ceil_div(int(self.stops[-1]), self.length) if len(self.stops) else 0

    def spans(self, rows: Array) -> tuple[Array, Array]:
        """Give the spans that reach into some rows, and how many each row has."""
        lows = rows * self.length
        firsts = self.stops.searchsorted(lows, "right")
        counts = self.starts.searchsorted(lows + self.length) - firsts
        return ranges(firsts, counts), counts

    def pieces(self, rows: Array) -> Pieces:
        spans, counts = self.spans(rows)
        lows = (rows * self.length).repeat(counts)
        starts = self.starts.take(spans)
        begins = np.maximum(starts, lows)
        sizes = np.minimum(self.stops.take(spans), lows + self.length) - begins
        skips = self.skips[spans] + (begins - starts)
        return Pieces(self.examples.take(spans), skips, sizes, counts)


def ranges(starts: Array | int, sizes: Array, dtype: type = np.int64) -> Array:
    """Join the ranges that have these starts and sizes."""
    numbers: Array = (starts - sizes.cumsum() + sizes).astype(dtype).repeat(sizes)
    numbers += np.arange(len(numbers), dtype=dtype)
    return numbers


def end_to_end(examples: Array, sizes: Array, length: int) -> Packing:
    edges = np.append(0, sizes.cumsum())
    return Packing(length, examples, np.broadcast_to(0, len(sizes)), edges[:-1], edges[1:])


def best_fit(examples: Array, sizes: Array, length: int) -> Packing:
    """Give each example as many whole rows as it fills, and fit the rest of it in with others."""
    whole_rows, rests = np.divmod(sizes, length)
    long, short = np.flatnonzero(whole_rows), np.flatnonzero(rests)
    bins, offsets, count = _bins(rests[short], length)
    # Rows follow the order of their first examples, not that of their sizes.
    firsts = np.full(count, len(sizes))
    np.minimum.at(firsts, bins, short)
    order = np.append(long, firsts).argsort(kind="stable")
    heights = np.append(whole_rows[long], np.ones(count, np.int64))[order]
    places = np.empty_like(order)
    places[order] = (heights.cumsum() - heights) * length
    starts = np.append(places[: len(long)], places[len(long) :][bins] + offsets)
    order = starts.argsort()
    filled = whole_rows * length
    skips = np.append(np.zeros_like(long), filled[short])[order]
    stops = (starts + np.append(filled[long], rests[short]))[order]
    return Packing(length, examples[np.append(long, short)[order]], skips, starts[order], stops)


def _bins(sizes: Array, length: int) -> tuple[Array, Array, int]:
    """Put each size, largest first, in the fullest bin that has room for it.

    Returns each one's bin and offset, and the number of bins. Equal sizes are placed together.
    """
    # NumPy sorts 16-bit numbers in linear time.
    order = (length - sizes).astype(np.min_scalar_type(length)).argsort(kind="stable")
    bins, offsets = np.empty_like(sizes), np.empty_like(sizes)
    shelf = _OpenBins(length)
    for waiting in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        while len(waiting):
            size = int(sizes[waiting[0]])
            room, chosen = shelf.take(size, len(waiting))
            # A bin that has taken one is then the best for the next too, while that fits.
            each = min(room // size, len(waiting))
            placed, waiting = waiting[: each * len(chosen)], waiting[each * len(chosen) :]
            numbers, turns = np.divmod(np.arange(len(placed)), each)
            bins[placed], offsets[placed] = chosen[numbers], length - room + turns * size
            full, spare = divmod(len(placed), each)
            shelf.put(room - each * size, chosen[:full])
            shelf.put(room - spare * size, chosen[full:])
    return bins, offsets, shelf.count


class _OpenBins:
    """The bins that are not full, by the room that is left in them."""

    def __init__(self, length: int) -> None:
        self.count, self._length = 0, length
        self._rooms: list[int] = []
        self._groups: dict[int, list[Array]] = defaultdict(list)

    def take(self, size: int, items: int) -> tuple[int, Array]:
        """Take bins with the least room that fits `size`, no more than so many items need."""
        index = bisect.bisect_left(self._rooms, size)
        room = self._rooms[index] if index < len(self._rooms) else self._length
        needed = ceil_div(items, room // size)
        if room == self._length:
            self.count += needed
            return room, np.arange(self.count - needed, self.count)
        group = self._groups[room].pop()
        if len(group) > needed:
            self._groups[room].append(group[needed:])
        elif not self._groups[room]:
            del self._rooms[index]
        return room, group[:needed]

    def put(self, room: int, bins: Array) -> None:
        if room and len(bins):
            if not self._groups[room]:
                bisect.insort(self._rooms, room)
            self._groups[room].append(bins)
