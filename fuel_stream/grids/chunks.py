"""Every chunk of an array: where it lies, what it holds, and a function of it."""

import contextlib
import math
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, overload

import numpy as np

from fuel_stream.config_parser import config
from fuel_stream.core.threads import ordered_map
from fuel_stream.core.values import Array, ceil_div, whole_number
from fuel_stream.exceptions import SpecError
from fuel_stream.grids.arrays import GridArray, cast_exactly, refuse_masked
from fuel_stream.grids.grid import Grid, Region, region_of
from fuel_stream.grids.tiles import read_ahead_depth


class Regions(Sequence[Region]):
    """The regions of an array's blocks in row-major order, made when asked for."""

    def __init__(self, shape: Sequence[int], block: Sequence[int]) -> None:
        self._grid = Grid.of_blocks(shape, block)

    def __len__(self) -> int:
        return len(self._grid)

    @overload
    def __getitem__(self, index: int) -> Region: ...
    @overload
    def __getitem__(self, index: slice) -> list[Region]: ...
    def __getitem__(self, index: int | slice) -> Region | list[Region]:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"Chunk {index} is out of range: there are {len(self)}.")
        return region_of(self._grid.box(index % len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        return f"<{len(self)} regions, in a grid of {self._grid.counts}>"

    def _at(self, coords: Any) -> Region:
        counts = self._grid.counts
        try:
            coords = tuple(map(operator.index, coords if np.ndim(coords) else (coords,)))
        except TypeError:
            raise TypeError(f"Chunk coordinates must be whole numbers, not {coords!r}.") from None
        pairs = list(zip(coords, counts, strict=False))
        if len(coords) != len(counts) or not all(-count <= at < count for at, count in pairs):
            raise IndexError(f"There is no chunk at {coords}: the chunks form a grid of {counts}.")
        axes = zip(self._grid.axes, pairs, strict=True)
        return region_of(axis.bounds(at % count) for axis, (at, count) in axes)


def chunk_regions(array: Any, *, shards: bool = False) -> Sequence[Region]:
    """Say where each chunk of an array lies, reading nothing.

    Parameters
    ----------
    array
        A zarr, h5py or NumPy array. One that has no chunks is cut into contiguous slabs of at
        most 16 MiB.
    shards
        Give the shards of a sharded zarr array, and not the chunks inside them.

    Returns
    -------
    sequence of tuples of slices
        In row-major order, clipped at the array's edges.
    """
    source = GridArray(array, "array")
    return Regions(source.shape, source.block(shards))


def get_chunk(array: Any, coords: Sequence[int]) -> Array:
    """Read one chunk, by its place in the grid of chunks: ``(0, 2)`` is the third of row 0."""
    source = GridArray(array, "array")
    return source.read(Regions(source.shape, source.block())._at(coords))


def iter_chunks(
    array: Any, order: Iterable[Sequence[int]] | None = None, *, shards: bool = False
) -> Iterator[tuple[Region, Array]]:
    """Yield ``(region, data)`` for each chunk, while threads read the next few.

    Parameters
    ----------
    array, shards
        As for `chunk_regions`.
    order
        The coordinates of the chunks to read: any chunks, in any order. By default, all.
    """
    source = GridArray(array, "array")
    block = source.block(shards)
    regions = Regions(source.shape, block)
    wanted = regions if order is None else [regions._at(coords) for coords in order]
    room = config.cache_bytes // max(1, math.prod(block) * source.dtype.itemsize)
    depth = read_ahead_depth(source, room)
    return ordered_map(lambda region: (region, source.read(region)), wanted, depth)


def map_chunks(fn: Callable[[Array], Any], array: Any, out: Any = None, *, workers: int = 0) -> Any:
    """Apply a function to each chunk, and write the results in the same places.

    Parameters
    ----------
    fn
        Takes one chunk of `array` and returns an array of the same shape. A result is converted
        to the output's dtype only if that changes no value, beyond rounding a float.
    array
        As for `chunk_regions`.
    out
        An array of the same shape, chunked in any way. None writes into `array`.
    workers
        The number of threads. No two ever write to one shard or chunk at once.

    Returns
    -------
    The array that was written to.
    """
    workers = whole_number(workers, "workers", 0)
    source = GridArray(array, "array")
    target = source if out is None else GridArray(out, "out")
    if target.shape != source.shape:
        raise ValueError(f"out has the shape {target.shape}, but the array has {source.shape}.")
    target.check_writable()

    # A task is enough whole chunks of the input to fill one of the output's files.
    chunk = source.block()
    unit = target.shards or target.chunks or (1,) * len(chunk)
    task = [ceil_div(u, c) * c for u, c in zip(unit, chunk, strict=True)]
    cuts_files = any(t % u and t < n for t, u, n in zip(task, unit, source.shape, strict=True))
    write_lock = threading.Lock() if cuts_files else contextlib.nullcontext()

    def run(region: Region) -> None:
        data = source.read(region)
        results = np.empty(data.shape, target.dtype)
        for part in Regions(data.shape, chunk):
            origin = tuple(a.start + b.start for a, b in zip(region, part, strict=True))
            key: Any = (*part, ...)  # An array even when it has no axes.
            results[key] = _checked_result(fn, data[key], target.dtype, origin)
        with write_lock:
            target.write(region, results)

    try:
        with ThreadPoolExecutor(workers or 1, "fuel_stream-worker") as executor:
            for _ in ordered_map(run, Regions(source.shape, task), workers, executor):
                pass
    except Exception as error:
        error.add_note("map_chunks stopped part way: earlier chunks of the output are written.")
        raise
    return array if out is None else out


def _checked_result(
    fn: Callable[[Array], Any], data: Array, dtype: Any, origin: tuple[int, ...]
) -> Array:
    what = f"The result for the chunk that starts at {origin}"
    try:
        result = fn(data)
    except StopIteration as error:
        name = getattr(fn, "__qualname__", fn)
        raise RuntimeError(f"{name} raised StopIteration on the chunk at {origin}.") from error
    except Exception as error:
        error.add_note(f"Raised on the chunk that starts at {origin}.")
        raise
    refuse_masked(result, what)
    if result is None or np.shape(result) != data.shape:
        got = "is None" if result is None else f"has the shape {np.shape(result)}"
        raise SpecError(f"{what} {got}. Return an array of the chunk's shape, {data.shape}.")
    return cast_exactly(
        np.asarray(result), dtype, what, "Cast it in the function, or give another out."
    )
