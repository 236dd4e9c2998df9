"""Copies to a device, on a CUDA stream of their own so that they overlap the model's work."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from fuel_stream.core.buffers import BufferPool, aligned_memory, current_pool
from fuel_stream.core.copying import copied
from fuel_stream.core.values import Array, Item
from fuel_stream.pytorch.tensors import map_leaves, to_tensors, torch
from fuel_stream.streams.delegation import call_with

# The driver copies anything smaller at once, from any memory.
_LEAST_PINNED_BYTES = 1 << 16


@dataclass
class Uploaded:
    """A batch that the stages see as an array, though it is on the device already."""

    tensor: Any
    dtype: np.dtype[Any]

    @property
    def stand_in(self) -> Array:
        """An array of its shape and dtype that takes no memory, for a stage's checks."""
        return np.broadcast_to(np.zeros((), self.dtype), tuple(self.tensor.shape))


def _pinned_memory(device: Any, size: int) -> Array:
    with torch.cuda.device(device):
        memory: Array = torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()
    return memory


class Uploader:
    """Copies values to one device."""

    def __init__(self, device: Any, is_all_built_in: bool) -> None:
        self._given, self._is_all_built_in = torch.device(device), is_all_built_in
        self._is_cuda = self._given.type == "cuda"
        # Unlike `is_available`, this does not start CUDA, which a later fork could not use.
        if self._is_cuda and not torch.cuda.device_count():
            raise ValueError(
                f"device is {str(device)!r}, but PyTorch finds no CUDA device. Check the driver "
                'and the build of PyTorch, or use device="cpu".'
            )
        # The memory that copies under way are reading, which must not be reused yet.
        self._sources: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Uploader, (self._given, self._is_all_built_in)

    @cached_property
    def device(self) -> Any:
        """The device. Each thread has a current one of its own, so the loop's must ask first."""
        if self._is_cuda and self._given.index is None:
            return torch.device("cuda", torch.cuda.current_device())
        return self._given

    @cached_property
    def pool(self) -> BufferPool:
        # The user's code could start a copy of its own from pinned memory, and drop the array.
        is_pinned = self._is_cuda and self._is_all_built_in
        return BufferPool(partial(_pinned_memory, self.device) if is_pinned else aligned_memory)

    @cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream(self.device, priority=-1)

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """Give the context in which to work on what has been uploaded."""
        return torch.cuda.stream(self._stream) if self._is_cuda else contextlib.nullcontext()

    def upload(self, value: Any) -> Any:
        """Copy a value, with all that a tensor can hold as tensors on the device."""
        return map_leaves(self._upload_leaf, to_tensors(value))

    def _upload_leaf(self, value: Any) -> Any:
        if type(value) is Uploaded:
            return value.tensor
        if not isinstance(value, torch.Tensor):
            return copied(value)
        if self._given.type not in ("cuda", "cpu"):
            # MPS is not safe on several threads, so `hand_over` copies it on the loop's.
            # Only the user's code may refill its buffer before then.
            return value if self._is_all_built_in else value.clone()
        if value.device.type != "cpu" or value.layout is not torch.strided:
            # The stage that made it may still be working on it, on the default stream.
            moved = value.to(self.device, copy=True)
            if self._is_cuda and value.is_cuda:
                # This copy does not block, and `item_from` waits only for our own stream.
                self._stream.wait_stream(torch.cuda.current_stream(self.device))
            return moved
        with self.working():
            if self._is_cuda and value.nbytes >= _LEAST_PINNED_BYTES:
                # An expanded tensor cannot be pinned, as its elements share memory.
                value = (value.contiguous() if 0 in value.stride() else value).pin_memory()
            self._sources.append(value)
            return value.to(self.device, non_blocking=self._is_cuda, copy=True)

    def item_from(self, read: Callable[[], Item]) -> Item:
        """Read an item into pooled memory, upload it, and wait for all work on it to end."""
        with torch.cuda.device(self.device) if self._is_cuda else contextlib.nullcontext():
            try:
                return tuple(map(self.upload, call_with(current_pool, self.pool, read)))
            finally:
                if self._is_cuda:
                    # A blocking event sleeps, where a stream's own wait would keep a core busy.
                    self._stream.record_event(torch.cuda.Event(blocking=True)).synchronize()
                self._sources.clear()

    def hand_over(self, value: Any) -> Any:
        """Give a tensor to the calling thread. Its memory is not reused until that work ends."""
        if not isinstance(value, torch.Tensor):
            return value
        if not self._is_cuda:
            return value.to(self.device)
        for part in _dense_parts(value):
            part.record_stream(torch.cuda.current_stream(self.device))
        return value


def _dense_parts(tensor: Any) -> tuple[Any, ...]:
    """Give the tensors that hold one's memory. A sparse tensor has no `record_stream` itself."""
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    if tensor.layout is torch.sparse_coo:
        return tensor._indices(), tensor._values()
    return (tensor,) if tensor.layout is torch.strided else ()
