"""Orders of rows that are computed as they are read, and so take no memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuel_stream.core.values import Array

_ROUNDS = 8
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)


@dataclass(frozen=True)
class LazyRows:
    """The rows that `look_up` gives for some positions. A slice of them is lazy too."""

    positions: range
    look_up: Callable[[Array], Array]

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice) -> "LazyRows":
        return LazyRows(self.positions[part], self.look_up)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(rows_at(self, np.arange(len(self))), dtype)


def rows_at(rows: Array | range | LazyRows, positions: Array) -> Array:
    if isinstance(rows, LazyRows):
        return rows.look_up(rows_at(rows.positions, positions))
    return rows.start + positions * rows.step if isinstance(rows, range) else rows[positions]


def permuted(positions: Array, size: int | Array, key: int | Array) -> Array:
    """Give the row at each position of a random order of `size` rows, which `key` picks.

    The size and the key may be arrays, with one for each position.
    """
    rows = positions.astype(np.uint64)
    sizes, keys = (np.broadcast_to(np.asarray(v, np.uint64), rows.shape) for v in (size, key))
    rows = _scrambled(rows, sizes, keys)
    # Scrambling a row again until it is in range (cycle walking) keeps the order one-to-one.
    outside = np.flatnonzero(rows >= sizes)
    while len(outside):
        rows[outside] = _scrambled(rows[outside], sizes[outside], keys[outside])
        outside = outside[rows[outside] >= sizes[outside]]
    return rows.view(np.int64)


def _scrambled(rows: Array, sizes: Array, keys: Array) -> Array:
    """Permute the smallest square that is larger than each size, by a Feistel network."""
    side = np.sqrt(sizes).astype(np.uint64) + np.uint64(1)
    left, right = np.divmod(rows, side)
    for _ in range(_ROUNDS):
        keys = keys * _ODD[0] + _ODD[1]
        noise = (right ^ keys) * _ODD[0]
        noise = (noise ^ (noise >> _HALF)) * _ODD[1]
        left, right = right, (left + (noise >> _HALF)) % side
    scrambled: Array = left * side + right
    return scrambled
