"""Cropping and mirroring a batch that is one array, in few passes over its memory."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuel_stream.core.values import Array

# From this size on, a Python step for each picture costs less than a second copy of it.
_LARGE_PICTURE_BYTES = 1 << 14


def window_at(images: Array, top: int, left: int, size: tuple[int, int]) -> Array:
    return images[..., top : top + size[0], left : left + size[1]]


def _is_vectorised(batch: Array) -> bool:
    # A subclass, such as a masked array, has more to copy than its memory.
    return type(batch) is np.ndarray and batch[0].nbytes < _LARGE_PICTURE_BYTES


def _empty(like: Array, shape: tuple[int, ...]) -> Array:
    return np.empty_like(like, shape=shape, order="C", subok=not isinstance(like, np.memmap))


def cropped(batch: Array, offsets: Array, size: tuple[int, int]) -> Array:
    """Copy a window from each picture, at its ``(top, left)``."""
    if _is_vectorised(batch) and batch.strides[-1] == batch.itemsize:
        return _rows_at(batch, offsets, size)
    result = _empty(batch, (*batch.shape[:-2], *size))
    for row, (top, left) in enumerate(offsets.tolist()):
        result[row] = window_at(batch[row], top, left, size)
    return result


def _rows_at(batch: Array, offsets: Array, size: tuple[int, int]) -> Array:
    windows: Any = sliding_window_view(batch, size, axis=(-2, -1))  # type: ignore[call-overload]
    # NumPy copies a row faster as one item than as a run of values.
    rows = windows.view(f"V{size[1] * batch.itemsize}")
    picked = rows[np.arange(len(batch)), ..., offsets[:, 0], offsets[:, 1], :, :]
    return np.ascontiguousarray(picked).view(batch.dtype)


def mirror(images: Array, axis: int) -> Array:
    """Mirror into a copy, because PyTorch refuses negative strides."""
    result = _empty(images, images.shape)
    _mirror_into(result, images, axis)
    return result


def _mirror_into(result: Array, images: Array, axis: int) -> None:
    is_bytes = type(images) is np.ndarray and images.itemsize == images.strides[-1] == 1
    if axis == -1 and is_bytes and images.size:
        # A change of byte order mirrors up to 8 pixels in one step.
        step = math.gcd(images.shape[-1], 8)
        result, images = result.view(f">u{step}"), images.view(f"<u{step}")
    result[...] = images[..., ::-1] if axis == -1 else images[..., ::-1, :]


def flipped(batch: Array, flips: Array, axis: int) -> Array:
    """Copy a batch, with the pictures mirrored for which `flips` is true."""
    if _is_vectorised(batch):
        result = batch.copy()
        result[flips] = mirror(batch[flips], axis)
        return result
    result = _empty(batch, batch.shape)
    for row, flip in enumerate(flips.tolist()):
        if flip:
            _mirror_into(result[row], batch[row], axis)
        else:
            result[row] = batch[row]
    return result
