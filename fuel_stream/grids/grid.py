"""A lazy N-D grid of boxes, which serves chunks, patches and xarray windows.

A *box* is an int64 array of shape ``(axes, 2)`` that holds a start and a stop for each axis.
"""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from fuel_stream.core.values import Array, ceil_div, whole_number

Edge: TypeAlias = Literal["shift", "pad", "partial", "drop"]
Region: TypeAlias = tuple[slice, ...]


def _at_most(values: Any, limit: int) -> Any:
    return np.minimum(values, limit) if isinstance(values, np.ndarray) else min(values, limit)


def region_of(box: Any) -> Region:
    return tuple(slice(int(start), int(stop)) for start, stop in box)


def hull(boxes: Array) -> Array:
    """Give the smallest box that holds all of `boxes`."""
    return np.stack([boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)], axis=-1)


def check_choice(value: Any, choices: Any, name: str) -> None:
    """Check an argument against its `Literal` type."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}.")


def per_axis(
    given: Mapping[Any, int] | None, name: str, known: Iterable[Hashable], minimum: int
) -> dict[Any, int]:
    """Check an argument that gives a number for some of the `known` axes."""
    given, known = {} if given is None else given, tuple(known)
    if not isinstance(given, Mapping):
        raise TypeError(f"{name} must be a dict from axis label to number, not {given!r}.")
    for label in given:
        if label not in known:
            raise ValueError(f"{name} names the axis {label!r}, which is not one of {known}.")
    return {label: whole_number(n, f"{name}[{label!r}]", minimum) for label, n in given.items()}


@dataclass(frozen=True)
class Axis:
    """Windows of `size`, one every `step`, along an axis of `length`."""

    length: int
    size: int
    step: int
    edge: Edge
    # Windows start at multiples of this, on the pixels of a coarser array. A shifted window may
    # therefore need padding.
    unit: int = 1

    @classmethod
    def checked(
        cls, label: Hashable, length: int, size: int, overlap: int, edge: Edge, unit: int = 1
    ) -> "Axis":
        if overlap >= size:
            raise ValueError(
                f"The overlap on axis {label!r} is {overlap}, not less than the size, {size}."
            )
        if size > length and edge in ("shift", "drop"):
            raise ValueError(
                f"The size on axis {label!r} is {size}, but the axis is only {length} long. "
                'Choose a smaller size, or a grid with edge="pad" or edge="partial".'
            )
        if edge == "partial" and size > length > 0:
            size, overlap = length, 0
        return cls(length, size, size - overlap, edge, unit)

    @property
    def count(self) -> int:
        if self.length <= self.size:
            return min(self.length, 1)
        spare = self.length - self.size
        return 1 + int(spare // self.step if self.edge == "drop" else ceil_div(spare, self.step))

    @property
    def end(self) -> int:
        """The end of the last window, within the axis."""
        return int(self.bounds(self.count - 1)[1]) if self.count else 0

    @property
    def is_ragged(self) -> bool:
        """Whether the last window is shorter than the others."""
        return self.edge == "partial" and (self.length - self.size) % self.step != 0

    @property
    def last_overlaps(self) -> bool:
        """Whether the last window is shifted or padded, and so repeats some of the one before."""
        is_uneven = self.count > 1 and (self.length - self.size) % self.step != 0
        return is_uneven and self.edge in ("shift", "pad")

    def extent(self, start: int, stop: int) -> int:
        """Give the length of the window with these bounds, padding included."""
        return min(stop - start, self.size) if self.edge == "partial" else self.size

    def bounds(self, windows: Any) -> tuple[Any, Any]:
        """Give the starts and stops of windows, by number. A stop never passes the edge."""
        starts = windows * self.step
        if self.edge == "shift":
            starts = _at_most(starts, ceil_div(self.length - self.size, self.unit) * self.unit)
        return starts, _at_most(starts + self.size, self.length)


class Grid:
    """Every combination of one window from each axis, numbered without being listed.

    The numbers run in row-major order; with `tiles`, they run through all the boxes that start
    in one tile of that shape before they go on to the next tile.
    """

    def __init__(self, axes: Iterable[Axis], tiles: Sequence[int] | None = None) -> None:
        self.axes, self.tiles = tuple(axes), tiles
        self.counts = tuple(axis.count for axis in self.axes)
        if math.prod(self.counts) >= 2**63:
            raise ValueError(f"A grid of {self.counts} boxes is too large to number.")

    @classmethod
    def of_blocks(cls, shape: Sequence[int], block: Sequence[int]) -> "Grid":
        """Cut `shape` into blocks that do not overlap, clipped at the edges."""
        return cls(Axis(n, size, size, "partial") for n, size in zip(shape, block, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __getitem__(self, numbers: Array) -> Array:
        """Give the boxes with these numbers."""
        boxes = np.empty((len(numbers), len(self.axes), 2), np.int64)
        if len(numbers):
            for k, windows in enumerate(self._windows(numbers)):
                boxes[:, k, 0], boxes[:, k, 1] = self.axes[k].bounds(windows)
        return boxes

    def box(self, number: int) -> list[tuple[int, int]]:
        """Give one box. This is much faster than indexing with an array of one number."""
        return [axis.bounds(at) for axis, at in zip(self.axes, self._windows(number), strict=True)]

    def _windows(self, numbers: Any) -> list[Any]:
        """Give, for each axis, the window that each of the numbered boxes has on it."""
        firsts: list[Any] = [0] * len(self.axes)
        widths: list[Any] = list(self.counts)
        for k, tile in enumerate(self.tiles or ()):
            # Narrow the search to one tile on this axis. The tiles before it hold `layer` boxes
            # for each of their windows, however unevenly the windows fall into tiles.
            step, layer = self.axes[k].step, math.prod(widths[:k] + widths[k + 1 :])
            origin = numbers // layer * step // tile * tile
            firsts[k] = ceil_div(origin, step)
            widths[k] = _at_most(ceil_div(origin + tile, step), self.counts[k]) - firsts[k]
            numbers = numbers - firsts[k] * layer
        windows = []
        for first, width in zip(firsts[::-1], widths[::-1], strict=True):
            numbers, within = divmod(numbers, width)
            windows.append(first + within)
        return windows[::-1]
