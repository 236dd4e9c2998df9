"""What lies beyond an array's edge."""

from typing import Literal, TypeAlias

import numpy as np

from fuel_stream.core.values import Array

PadMode: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap", "constant"]


def padded_indices(start: int, stop: int, length: int, mode: PadMode) -> Array:
    """Give the indices that `numpy.pad` copies from to fill ``start:stop``; not for constant."""
    indices = np.arange(start, stop)
    if mode == "edge" or length == 1:
        return indices.clip(0, length - 1)
    if mode == "wrap":
        return indices % length
    period = 2 * length - 2 if mode == "reflect" else 2 * length
    indices %= period
    return np.where(indices < length, indices, period - indices - (mode == "symmetric"))


def runs_of(indices: Array) -> list[tuple[int, int]]:
    """Give the start and stop of each unbroken run in sorted, distinct indices."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]
