"""Built-in stages as tensor operations, so that a batch is copied as bytes and not as floats.

Each operation checks its input with the stage's own code. It returns None to leave the batch to the
CPU: for a dtype outside `DTYPES`, a cast that may lose values, or scaling to integers or float16.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuel_stream.core.values import Array, Item
from fuel_stream.pytorch.tensors import torch
from fuel_stream.pytorch.uploading import Uploaded, Uploader
from fuel_stream.streams.delegation import Delegate
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import Stage
from fuel_stream.transformers import Cast, Normalize, ScaleAndShift
from fuel_stream.transformers.image import CenterCrop, RandomFixedSizeCrop, RandomFlip

# The devices and dtypes for which the tests compare the values with NumPy's.
_DEVICE_TYPES = ("cpu", "cuda")
DTYPES = tuple(map(np.dtype, ("u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8")))
_WORKING_DTYPES = (np.dtype("f4"), np.dtype("f8"))


class _PendingUpload:
    """One source's batch. It is uploaded only when an operation asks for the tensor."""

    def __init__(self, value: Any, array: Array, name: str, uploader: Uploader) -> None:
        self._value, self.array, self.name, self.upload = value, array, name, uploader.upload

    def tensor(self) -> Any:
        return self.upload(self._value)


def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def _cast(stage: Any, batch: _PendingUpload) -> Uploaded | None:
    old, new = batch.array.dtype, stage.dtype
    # Devices differ in what they make of a number that an integer cannot hold.
    if new not in DTYPES or not (new.kind == "f" or np.can_cast(old, new)):
        return None
    result = (values := batch.tensor()).to(_torch_dtype(new))
    # The check waits for the device, so it is made only where a number could overflow.
    if _largest(old) > _largest(new) and (lost := result.isinf() & values.isfinite()).any():
        stage.transform_any_source(values[lost].cpu().numpy(), batch.name)
    return Uploaded(result, new)


def _largest(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).max if dtype.kind == "f" else np.iinfo(dtype).max)


def _scale_and_shift(stage: Any, batch: _PendingUpload) -> Uploaded | None:
    if max(np.ndim(stage.scale), np.ndim(stage.shift)) >= batch.array.ndim:
        return None
    dtype = stage.transform_any_source(batch.array[:0], batch.name).dtype
    if dtype not in _WORKING_DTYPES or (batch.array[:0] * stage.scale).dtype != dtype:
        return None
    scale, shift = (batch.upload(np.array(v, dtype, ndmin=1)) for v in (stage.scale, stage.shift))
    return Uploaded(batch.tensor().to(scale.dtype) * scale + shift, dtype)


def _normalize(stage: Any, batch: _PendingUpload) -> Uploaded | None:
    dtype = stage.transform_source_batch(batch.array[:0], batch.name).dtype
    mean, std = stage._statistics(batch.array, batch.name)
    if dtype not in DTYPES:
        return None
    # PyTorch promotes dtypes as NumPy does only for tensors with at least one axis.
    mean, std = batch.upload(np.atleast_1d(mean)), batch.upload(np.atleast_1d(std))
    return Uploaded((batch.tensor() - mean).div_(std).to(_torch_dtype(dtype)), dtype)


def _center_crop(stage: Any, batch: _PendingUpload) -> Uploaded:
    stage._checked_images(batch.array, batch.name)
    down, across = stage._room(batch.array.shape, stage.window_shape, batch.name)
    height, width = stage.window_shape
    window = batch.tensor().narrow(-2, down // 2, height).narrow(-1, across // 2, width)
    return Uploaded(window.contiguous(), batch.array.dtype)


def _random_crop(stage: Any, batch: _PendingUpload) -> Uploaded:
    stage._checked_images(batch.array, batch.name)
    count, size, (height, width) = len(batch.array), batch.array.shape[-2:], stage.window_shape
    offsets = stage._draw_offsets(count, size, batch.name)
    indices = batch.upload(np.vstack((np.arange(count), offsets.T)))
    # A view of every window, with the axes (example, top, left, ..., height, width).
    windows = batch.tensor().unfold(-2, height, 1).unfold(-2, width, 1).movedim((-4, -3), (1, 2))
    return Uploaded(windows[tuple(indices)].contiguous(), batch.array.dtype)


def _random_flip(stage: Any, batch: _PendingUpload) -> Uploaded:
    stage._checked_images(batch.array, batch.name)
    flips = stage._draw_flips(len(batch.array))
    images = batch.tensor()
    chosen = batch.upload(flips.reshape(-1, *[1] * (images.ndim - 1)))
    flipped = images.flip(-1 if stage.axis == "width" else -2)
    return Uploaded(torch.where(chosen, flipped, images), batch.array.dtype)


_OPERATIONS: dict[type, Callable[[Any, _PendingUpload], Uploaded | None]] = {
    Cast: _cast,
    ScaleAndShift: _scale_and_shift,
    Normalize: _normalize,
    CenterCrop: _center_crop,
    RandomFixedSizeCrop: _random_crop,
    RandomFlip: _random_flip,
}


def device_stages(stream: Any, device: Any) -> list[Stage]:
    """List the stages at a chain's end that can run on a device. A subclass cannot."""
    found = []
    while type(stream) in _OPERATIONS and stream.stage_is_batched:
        found.append(stream)
        stream = stream.data_stream
    return found if torch.device(device).type in _DEVICE_TYPES else []


class OnDevice(Delegate):
    """Computes one stage's batches on the device. Its iterator counts them as it always does."""

    def __init__(self, stage: Any, uploader: Uploader) -> None:
        self._stage, self._uploader = stage, uploader

    def attach(self, iterator: DataIterator) -> None:
        iterator.delegate = self

    def cursor(self) -> None:
        return None

    def discard_read_ahead(self) -> None:
        """Nothing is read ahead here."""

    def next_item(self) -> Item:
        stage = self._stage
        item = next(stage.child_epoch_iterator)
        values = dict(zip(stage.data_stream.sources, item, strict=False))
        arrays = tuple(value.stand_in if type(value) is Uploaded else value for value in item)
        result = stage._apply_sourcewise(
            arrays, lambda array, name: self._transform(values[name], array, name)
        )
        parts = zip(item, arrays, result, strict=True)
        return tuple(value if new is array else new for value, array, new in parts)

    def _transform(self, value: Any, array: Any, name: str) -> Any:
        stage = self._stage
        with self._uploader.working():
            if type(array) is np.ndarray and array.ndim and array.size and array.dtype in DTYPES:
                batch = _PendingUpload(value, array, name, self._uploader)
                if (result := _OPERATIONS[type(stage)](stage, batch)) is not None:
                    return result
            if type(value) is Uploaded:
                value = value.tensor.cpu().numpy()
        # On our own CUDA stream, this would read a model's output before it has been computed.
        if type(stage) in (Cast, ScaleAndShift):
            return stage._transform_arrays(value, name)
        return stage.transform_source_batch(value, name)
