"""Cropping and mirroring a batch that is one array, in few passes over its memory."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuel_stream.core.buffers import batch_memory
from fuel_stream.core.values import Array, is_plain

# From this size on, a Python step for each picture costs less than a second copy of it.
_LARGE_PICTURE_BYTES = 1 << 14


def window_at(images: Array, top: int, left: int, size: tuple[int, int]) -> Array:
    return images[..., top : top + size[0], left : left + size[1]]


def _is_vectorised(batch: Array) -> bool:
    # A subclass, such as a masked array, has more to copy than its memory.
    return type(batch) is np.ndarray and batch[0].nbytes < _LARGE_PICTURE_BYTES


def _empty(like: Array, shape: tuple[int, ...]) -> Array:
    if type(like) in (np.ndarray, np.memmap) and is_plain(like.dtype):
        return np.ndarray(shape, like.dtype, batch_memory(math.prod(shape) * like.itemsize))
    return np.empty_like(like, shape=shape, order="C")


def cropped(batch: Array, offsets: Array, size: tuple[int, int]) -> Array:
    """Copy a window from each picture, at its ``(top, left)``."""
    if _is_vectorised(batch) and batch.strides[-1] == batch.itemsize:
        return _rows_at(batch, offsets, size)
    result = _empty(batch, (*batch.shape[:-2], *size))
    for row, (top, left) in enumerate(offsets.tolist()):
        result[row] = window_at(batch[row], top, left, size)
    return result


def _rows_at(batch: Array, offsets: Array, size: tuple[int, int]) -> Array:
    windows: Any = sliding_window_view(batch, size, axis=(-2, -1))
    # NumPy copies a row faster as one item than as a run of values.
    rows = windows.view(f"V{size[1] * batch.itemsize}")
    picked = rows[np.arange(len(batch)), ..., offsets[:, 0], offsets[:, 1], :, :]
    return np.ascontiguousarray(picked).view(batch.dtype)


def mirrored(images: Array, axis: int) -> Array:
    """Mirror into a copy, because PyTorch refuses negative strides."""
    is_bytes = type(images) is np.ndarray and images.itemsize == images.strides[-1] == 1
    if axis != -1 or not is_bytes or not images.size:
        return np.flip(images, axis).copy()
    # A change of byte order mirrors up to 8 pixels in one step.
    step = math.gcd(images.shape[-1], 8)
    return images.view(f"<u{step}")[..., ::-1].astype(f">u{step}", "C").view(images.dtype)


def flip_in_place(batch: Array, flips: Array, axis: int) -> Array:
    """Mirror the pictures for which `flips` is true, and give the batch back."""
    for rows in [flips] if _is_vectorised(batch) else np.flatnonzero(flips).tolist():
        batch[rows] = mirrored(batch[rows], axis)
    return batch


def flipped(batch: Array, flips: Array, axis: int) -> Array:
    result = _empty(batch, batch.shape)
    result[...] = batch
    return flip_in_place(result, flips, axis)
