"""Which parts of the input go into one partition."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.parts.derived import EvenParts
from fuel_stream.storage.reading.provenance import IDENTITY
from fuel_stream.streams.cloning import dataset_of
from fuel_stream.streams.stage import stages

# A smaller file is never cut, however small the partitions are to be.
_LEAST_CUT_BYTES = 1 << 20


def boundaries(ranks: Array, sizes: Array, most: int) -> Array:
    """Cut a list into groups of at most so many bytes, or of one member. Return their bounds.

    A group that is too large is cut before its member of the lowest rank. The ranks are hashes, so
    a new member seldom moves any cut, and never a distant one.
    """
    offsets, found, pending = np.append(0, sizes.cumsum()), [len(sizes)], [(0, len(sizes))]
    while pending:
        start, stop = pending.pop()
        if stop - start < 2 or offsets[stop] - offsets[start] <= most:
            found.append(start)
            continue
        inner = ranks[start + 1 : stop]
        lowest = np.flatnonzero(inner == inner.min())
        cut = start + 1 + int(lowest[len(lowest) // 2])
        pending += [(start, cut), (cut, stop)]
    return np.unique(found)


class Partitioning:
    """Groups of parts, each of which gives one partition.

    A part that is too large for one, and a stream with no parts, is cut by the size of its output.

    Attributes
    ----------
    chain
        What traces rows to parts, if anything does.
    """

    def __init__(self, stream: Any, chain: InOrderChain | None, nbytes: int) -> None:
        self.nbytes, self.chain = nbytes, chain or _in_even_parts(stream, nbytes)
        self._starts, self._is_large = np.array([0]), np.array([], bool)
        if self.chain is not None:
            parts, sizes = self.chain.parts, self.chain.parts.sizes
            # Groups come out about half as large as they may be.
            most = nbytes if isinstance(parts, EvenParts) else 2 * nbytes
            self._starts = boundaries(parts.table[:, IDENTITY][:, 0], sizes, most)
            self._is_large = np.add.reduceat(sizes, self._starts[:-1]) > max(most, _LEAST_CUT_BYTES)

    def group_of(self, parts: Array) -> Array:
        return self._starts.searchsorted(parts, "right") - 1

    def cut_at(self, group: int | None) -> int | None:
        """Return the size at which a group's output is cut; None if it is one partition."""
        return self.nbytes if group is None or self._is_large[group] else None

    def between(self, first: int, stop: int) -> Iterator[tuple[range, bool, int | None]]:
        """Cut a run of parts at the groups. Give each piece, whether it is whole, and `cut_at`."""
        low, high = self.group_of(np.array([first, stop - 1])).tolist()
        for group in range(low, high + 1):
            start, end = self._starts[group : group + 2].tolist()
            is_whole = first <= start and end <= stop
            yield range(max(start, first), min(end, stop)), is_whole, self.cut_at(group)

    def spans(self, numbers: Array | None = None) -> list[range]:
        """List the files or rows of each group that one task can save, in a run over some parts."""
        chain = self.chain
        # A function's batches must be those of the joined store, which run across partitions.
        if chain is None or chain.has_functions_of_batches:
            return []
        numbers = np.arange(len(chain.parts)) if numbers is None else numbers
        places = numbers.searchsorted(self._starts)
        is_whole = (np.diff(places) == np.diff(self._starts)) & ~self._is_large
        if (ends := chain.parts.ends) is not None:
            places = np.append(0, np.diff(ends, prepend=0)[numbers].cumsum())[places]
        spans = itertools.starmap(range, itertools.pairwise(places.tolist()))
        return list(filter(None, itertools.compress(spans, is_whole)))


def _in_even_parts(stream: Any, nbytes: int) -> InOrderChain | None:
    root = stages(stream)[0]
    dataset = dataset_of(root)
    # Measuring reads a few rows, which must not run the user's code.
    if dataset is None or not dataset.takes_rows or root.users_code() or not root.stateless:
        return None
    found = InOrderChain.of(stream, EvenParts(dataset, nbytes)) if dataset.length_if_known else None
    return found if isinstance(found, InOrderChain) else None
