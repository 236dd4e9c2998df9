"""Choosing boxes without reading data: by a mask, or at random."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuel_stream.core.randomness import SCHEME_STAGE, keyed_rng
from fuel_stream.core.values import Array, ceil_div
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.grid import Axis, Grid, hull, region_of

_BOXES_AT_ONCE = 1 << 16
_PIXELS_AT_ONCE = 1 << 22
_MOST_FAILED_DRAWS = 1 << 20
_ROUNDING = 1e-12


class Mask:
    """Selects the boxes in which enough of a mask is true, stretching it over the whole array.

    Parameters
    ----------
    array
        An array that is nonzero where to keep data. It is read a part at a time.
    axes
        For each of its axes, the axis of the boxes that it lies along; None for an extra axis
        of length 1.
    lengths
        The length of the data on each axis of the boxes.
    min_coverage
        The share of a box in which the mask must be true. Even at 0, some of it must be.
    """

    _public_name = "mask"

    def __init__(
        self,
        array: GridArray,
        axes: Sequence[int | None],
        lengths: Sequence[int],
        min_coverage: float,
    ) -> None:
        self.array, self.min_coverage = array, min_coverage
        self.axes = [axis for axis in axes if axis is not None]
        self._dims = [dim for dim, axis in enumerate(axes) if axis is not None]
        self.lengths = np.array(lengths)[self.axes, None]
        self.shape = np.array(array.shape)[self._dims, None]

    def _fingerprint(self) -> dict[str, Any]:
        axes = dict(zip(self._dims, self.axes, strict=True))
        return {"array": self.array.data, "axes": axes, "min_coverage": self.min_coverage}

    def select(self, grid: Grid, sizes: Array | None = None) -> Array:
        """List the grid's boxes that pass `accepts`."""
        kept = [grid[np.arange(0)]]
        for start in range(0, len(grid), _BOXES_AT_ONCE):
            boxes = grid[np.arange(start, min(start + _BOXES_AT_ONCE, len(grid)))]
            kept.append(boxes[self.accepts(boxes, sizes)])
        return np.concatenate(kept)

    def accepts(self, boxes: Array, sizes: Array | None = None) -> Array:
        """Test each box's coverage, as a share of its own extents or else of `sizes`."""
        extents = boxes[..., 1] - boxes[..., 0] if sizes is None else sizes
        volumes = np.prod(extents[..., self.axes] * (self.shape / self.lengths).T, axis=-1)
        shares = self._count_true(boxes[:, self.axes] * self.shape) / volumes
        accepted: Array = (shares > 0) & (shares >= self.min_coverage - _ROUNDING)
        return accepted

    def _count_true(self, scaled: Array) -> Array:
        """Count the true pixels in each box. Bounds are multiplied by `lengths`, to be ints."""
        bounds = hull(scaled)
        first, last = bounds[:, 0] // self.lengths[:, 0], ceil_div(bounds[:, 1], self.lengths[:, 0])
        wanted = np.zeros(len(scaled))
        if len(scaled) > 1 and math.prod((last - first).tolist()) > _PIXELS_AT_ONCE:
            starts = scaled[..., 0]
            spread = np.ptp(starts, axis=0) / self.lengths[:, 0]
            # Splitting the boxes in two reads less at once, unless they nearly coincide.
            if (spread > (last - first) / 4).any():
                widest = np.argmax(np.where(spread > (last - first) / 4, spread, 0))
                for half in np.array_split(np.argsort(starts[:, widest]), 2):
                    wanted[half] = self._count_true(scaled[half])
                return wanted
        box = np.tile([0, 1], (len(self.array.shape), 1))
        box[self._dims] = np.stack([first, last], axis=-1)
        table = _summed_area_table(self.array.read(region_of(box)).reshape(last - first))
        scaled = scaled - first[:, None] * self.lengths
        pieces = [_pieces(scaled[:, k], length) for k, length in enumerate(self.lengths[:, 0])]
        for combination in itertools.product(*pieces):
            spans, weights = zip(*combination, strict=True)
            wanted += _box_sums(table, spans) * math.prod(weights)
        return wanted


def _summed_area_table(array: Array) -> Array:
    """Make a summed-area table of the nonzero pixels, with a row of zeros before each axis."""
    if array.dtype.kind in "fc" and np.isnan(array).any():
        raise ValueError("The mask holds NaN. Give a boolean array that is True where to keep.")
    table = np.pad(array != 0, [(1, 0)] * array.ndim).astype(np.min_scalar_type(-array.size - 1))
    for axis in range(table.ndim):
        np.cumsum(table, axis, out=table)
    return table


def _pieces(spans: Array, unit: int) -> list[tuple[tuple[Array, Array], Array]]:
    """Cut intervals into whole pixels and a partial one at each end, with their weights."""
    starts, stops = spans.T
    low = ceil_div(starts, unit)
    high = np.maximum(stops // unit, low)
    pieces = [
        ((starts // unit, low), (np.minimum(low * unit, stops) - starts) / unit),
        ((low, high), (high > low).astype(float)),
        ((high, ceil_div(stops, unit)), np.maximum(stops - high * unit, 0) / unit),
    ]
    return [piece for piece in pieces if piece[1].any()]


def _corners(spans: Sequence[Any]) -> Iterator[tuple[tuple[Array, ...], int]]:
    """Yield the corners of boxes, each with a sign that flips with every stop in it."""
    for ends in itertools.product((0, 1), repeat=len(spans)):
        yield tuple(span[end] for span, end in zip(spans, ends, strict=True)), (-1) ** sum(ends)


def _box_sums(table: Array, spans: Sequence[Any]) -> Any:
    return abs(sum(sign * table[corner].astype(np.int64) for corner, sign in _corners(spans)))


@dataclass(frozen=True)
class RandomBoxes:
    """Seeded boxes for any epoch, sorted by the tile in which they start."""

    axes: Sequence[Axis]
    count: int
    mask: Mask | None
    seed: int
    tiles: Sequence[int] | None

    def draw(self, epoch: int) -> Array:
        # Shuffles use position 0, so these draws differ from those of a shuffle with this seed.
        rng = keyed_rng(self.seed, SCHEME_STAGE, epoch=epoch, position=1)
        boxes = _draw(self.axes, self.count, self.mask, rng)
        return boxes[np.lexsort((boxes[..., 0] // self.tiles).T[::-1])] if self.tiles else boxes


def _draw(axes: Sequence[Axis], count: int, mask: Mask | None, rng: "np.random.Generator") -> Array:
    """Draw boxes uniformly, with replacement, from all that fit and that the mask accepts."""
    sizes = np.array([axis.size for axis in axes])
    units = np.array([axis.unit for axis in axes])
    choices = (np.array([axis.length for axis in axes]) - sizes) // units + 1

    def boxes_at(starts: Array) -> Array:
        return np.stack([starts, starts + sizes], axis=-1)

    if mask is None:
        return boxes_at(rng.integers(choices, size=(count, len(axes))) * units)

    # Drawing from the whole array would hardly ever hit a sparse mask, so first find the
    # neighbourhoods that hold enough for one box.
    sides = np.minimum(sizes, choices * units)
    around = [
        Axis(axis.length, axis.size + side - 1, side, "partial")
        for axis, side in zip(axes, sides.tolist(), strict=True)
    ]
    origins = mask.select(Grid(around), sizes)[..., 0]
    found, total, failures = [], 0, 0
    while total < count:
        if not len(origins) or failures >= _MOST_FAILED_DRAWS:
            raise ValueError(
                f"Found no dim where the mask covers a share of {mask.min_coverage} of a patch, "
                "and more than none. Lower min_coverage, or choose a smaller size."
            )
        tries = min(2 * count + 256 + failures, _BOXES_AT_ONCE)
        starts = rng.choice(origins, tries)
        starts += rng.integers(sides // units, size=(tries, len(axes))) * units
        boxes = boxes_at(starts[(starts < choices * units).all(axis=1)])
        found.append(boxes[mask.accepts(boxes)] if len(boxes) else boxes)
        total += len(found[-1])
        failures = 0 if len(found[-1]) else failures + tries
    return np.concatenate(found)[:count]


def union_volume(boxes: Array) -> float:
    """Count the elements that lie in at least one of the boxes."""
    boxes = boxes[(boxes[..., 0] < boxes[..., 1]).all(axis=1)]
    if not len(boxes):
        return 0.0
    cuts = [np.unique(boxes[:, k]) for k in range(boxes.shape[1])]
    counts = [len(places) for places in cuts]
    if math.prod(counts) > min(_PIXELS_AT_ONCE, _BOXES_AT_ONCE + 64 * len(boxes)):
        k = int(np.argmax(counts))
        middle, below, above = cuts[k][counts[k] // 2], boxes.copy(), boxes.copy()
        below[:, k], above[:, k] = np.minimum(boxes[:, k], middle), np.maximum(boxes[:, k], middle)
        return union_volume(below) + union_volume(above)
    depth = np.zeros(counts, np.int64)
    for corner, sign in _corners([at.searchsorted(boxes[:, k].T) for k, at in enumerate(cuts)]):
        np.add.at(depth, corner, sign)
    for axis in range(depth.ndim):
        np.cumsum(depth, axis, out=depth)
    volume = depth > 0
    for places in cuts[::-1]:
        volume = volume[..., :-1] @ np.diff(places).astype(float)
    return float(volume)
