"""Batches of patches, gathered from an array's decoded chunks."""

import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuel_stream.core.cache import BlockCache
from fuel_stream.core.values import Array, ceil_div
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.padding import PadMode, padded_indices, runs_of
from fuel_stream.grids.tiles import Coords, TileCache

Spans: TypeAlias = Sequence[Sequence[int]]

# Patches this large are copied one by one, since fancy indexing would copy them twice.
_COPY_SINGLY_BYTES = 16 << 10


class PatchReader:
    """Reads patches of one shape from one array.

    The array is read and cached in *tiles*: on the axes that are cut, the fewest whole chunks
    that are as long as a patch, and on the others, everything.

    Parameters
    ----------
    array
        Where patches come from.
    axes
        The axes that are cut, in the order in which starts are given.
    extents
        A patch's length on each of them, halo included.
    pad_mode
        What lies beyond the edge.
    cache
        For tiles; several readers may share one, under different `key`s.
    """

    def __init__(
        self,
        array: GridArray,
        axes: Sequence[int],
        extents: Sequence[int],
        pad_mode: PadMode,
        cache: BlockCache,
        key: Hashable,
    ) -> None:
        self.array, self.axes, self.extents = array, tuple(axes), tuple(extents)
        self.pad_mode = pad_mode
        self.lengths = tuple(array.shape[axis] for axis in axes)
        self.shape = self.on_cut_axes(extents, array.shape)
        self.patch_bytes: int = math.prod(self.shape) * array.dtype.itemsize
        # Without chunks, tiles only keep the padded copies at the edges small.
        chunks = [array.chunks[axis] for axis in axes] if array.chunks else [8 * n for n in extents]
        self.tile_shape = tuple(
            ceil_div(n, size) * size for n, size in zip(extents, chunks, strict=True)
        )
        self._tiles = TileCache(array, axes, self.tile_shape, cache, key)
        self.is_cached = array.chunks is not None and self._tiles.has_room

    def on_cut_axes(
        self, values: Sequence[Any], others: Sequence[Any] | None = None
    ) -> tuple[Any, ...]:
        """Put a value on each axis that is cut; the rest get `others`, or a whole slice."""
        result = list(others or [slice(None)] * len(self.array.shape))
        for axis, value in zip(self.axes, values, strict=True):
            result[axis] = value
        return tuple(result)

    def read_one(self, spans: Spans) -> Array:
        """Read a patch of any size, given its start and stop on the axes that are cut."""
        return self._padded(spans).copy()

    def read(self, starts: Array) -> Array:
        """Read a batch, given each patch's start on the axes that are cut."""
        batch = np.empty((len(starts), *self.shape), self.array.dtype)
        if not batch.size:
            return batch
        if batch.dtype.kind == "T":  # NumPy makes no strided view of strings of varying length.
            for member, spans in enumerate(np.stack([starts, starts + self.extents], -1).tolist()):
                batch[member] = self._padded(spans)
            return batch
        groups = list(self._groups(starts))
        queue = self._tiles.missing(self._tiles_for(groups)) if self.is_cached else deque()
        for members, spans in groups:
            self._tiles.prefetch(queue)
            windows = self._windows(self._padded(spans))
            offsets = starts[members] - [start for start, _ in spans]
            if self.patch_bytes < _COPY_SINGLY_BYTES:
                batch[members] = windows[tuple(offsets.T)]
            else:
                for member, offset in zip(members.tolist(), offsets.tolist(), strict=True):
                    batch[member] = windows[tuple(offset)]
        return batch

    def read_ahead(self, starts: Array) -> None:
        """Start to decode, in the background, the first tiles that these patches will need."""
        if self.is_cached and len(starts):
            self._tiles.prefetch(self._tiles.missing(self._tiles_for(self._groups(starts))))

    def _tiles_for(self, groups: Iterable[tuple[Array, Spans]]) -> Iterator[Coords]:
        for _, spans in groups:
            sides = zip(spans, self.tile_shape, self.lengths, strict=True)
            ranges = [range(max(a, 0) // n, ceil_div(min(b, end), n)) for (a, b), n, end in sides]
            yield from itertools.product(*ranges)

    def _groups(self, starts: Array) -> Iterator[tuple[Array, Spans]]:
        """Group the patches that touch the same tiles, and give the spans that hold each group."""
        stops = starts + self.extents
        is_outside = (starts < 0) | (stops > self.lengths)
        # Patches share a key if they start and end in the same tiles, and need padding alike.
        keys = 2 * (starts // self.tile_shape + (stops - 1) // self.tile_shape) + is_outside
        if self.array.memory is not None:
            keys[~is_outside.any(axis=1)] = 0
        elif not self.is_cached and self.array.chunks is None:
            keys = starts  # Nothing is decoded, so reading between patches gains nothing.
        order = np.lexsort(keys.T[::-1])
        firsts = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
        bounds = np.concatenate([[0], firsts])
        lows = np.minimum.reduceat(starts[order], bounds)
        highs = np.maximum.reduceat(stops[order], bounds)
        spans = np.stack([lows, highs], axis=-1).tolist()
        ends = itertools.pairwise([*bounds.tolist(), len(order)])
        return zip((order[start:stop] for start, stop in ends), spans, strict=True)

    def _windows(self, block: Array) -> Array:
        """View a block so that indexing by an offset on each cut axis gives the patch there."""
        counts = [block.shape[axis] - self.shape[axis] + 1 for axis in self.axes]
        strides = [block.strides[axis] for axis in self.axes]
        return as_strided(block, (*counts, *self.shape), (*strides, *block.strides))

    def _padded(self, spans: Spans) -> Array:
        """Give a region that may stick out of the array, as if all of the array were padded."""
        for k, ((start, stop), length) in enumerate(zip(spans, self.lengths, strict=True)):
            if start >= 0 and stop <= length:
                continue
            axis = self.axes[k]
            if self.pad_mode == "constant":
                part = self._padded(
                    [*spans[:k], (max(start, 0), min(stop, length)), *spans[k + 1 :]]
                )
                widths = [(0, 0)] * part.ndim
                widths[axis] = max(-start, 0), max(stop - length, 0)
                return np.pad(part, widths, constant_values=np.zeros((), part.dtype))
            needed, copies = np.unique(
                padded_indices(start, stop, length, self.pad_mode), return_inverse=True
            )
            parts = [self._padded([*spans[:k], run, *spans[k + 1 :]]) for run in runs_of(needed)]
            return np.concatenate(parts, axis, dtype=self.array.dtype).take(copies, axis)
        return self._inside(spans)

    def _inside(self, spans: Spans) -> Array:
        """Give a region within the array; a view, if it lies in memory or in one tile."""
        if not self.is_cached:
            region, memory = self.on_cut_axes([slice(*span) for span in spans]), self.array.memory
            return self.array.read(region) if memory is None else memory[region]
        cuts = [_cuts(a, b, size) for (a, b), size in zip(spans, self.tile_shape, strict=True)]
        pieces = [tuple(zip(*piece, strict=True)) for piece in itertools.product(*cuts)]
        if len(pieces) == 1:
            view: Array = self._tiles[pieces[0][0]][self.on_cut_axes(pieces[0][1])]
            return view
        shape = self.on_cut_axes([stop - start for start, stop in spans], self.array.shape)
        block = np.empty(shape, self.array.dtype)
        for coords, in_tile, in_block in pieces:
            block[self.on_cut_axes(in_block)] = self._tiles[coords][self.on_cut_axes(in_tile)]
        return block


def _cuts(start: int, stop: int, size: int) -> list[tuple[int, slice, slice]]:
    """Cut a span at tile borders: each tile's number, and the slices in it and in the span."""
    cuts = []
    for index in range(start // size, ceil_div(stop, size)):
        origin = index * size
        low, high = max(start, origin), min(stop, origin + size)
        cuts.append((index, slice(low - origin, high - origin), slice(low - start, high - start)))
    return cuts
