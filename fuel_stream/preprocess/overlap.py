"""Reading ahead of the user's function and writing behind it, where either takes long.

The function itself stays on the caller's thread, since ``torch.no_grad`` and the like hold for
one thread only.
"""

import contextlib
import itertools
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from fuel_stream.core.buffers import BufferPool, current_pool
from fuel_stream.core.copying import copied
from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.threads import Task, submit
from fuel_stream.core.values import is_object_array, is_plain
from fuel_stream.parallel.prefetching import Prefetcher
from fuel_stream.storage.writing.example_buffer import ExampleBuffer
from fuel_stream.streams.built_in import is_all_built_in, is_built_in
from fuel_stream.streams.delegation import ErrorHandler, ReadAheadStage, call_with
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.placement import reorders_state
from fuel_stream.streams.stage import Kind, Stage, stages
from fuel_stream.transformers.base import Transformer

# An item that takes less than this is not worth handing from one thread to another.
SLOW_SECONDS = 0.0005
# Reading is slow if so many items, or fewer, take as long as so many slow ones.
_ITEMS_TIMED = 64
_ITEMS_AHEAD = 2
_LEAST_BYTES_AHEAD = 1 << 23
_LEAST_BYTES_BEHIND = 1 << 18


class _AdaptivePrefetcher(Prefetcher):
    """Times a stage's first inputs. Then it reads the rest on a thread, or steps out of the way."""

    def __init__(self, stage: Any) -> None:
        super().__init__(stage.child_epoch_iterator, _ITEMS_AHEAD)
        self._stage, self._pool = stage, BufferPool()
        self._items, self._seconds, self._is_ahead = 0, 0.0, False

    def __next__(self) -> Any:
        if self._is_ahead:
            return call_with(current_pool, self._pool, super().__next__)
        if self._items == _ITEMS_TIMED:
            self.remove()
            return next(self.source)
        began = perf_counter()
        item = next(self.source)
        if self._items:
            self._seconds += perf_counter() - began
            self._is_ahead = self._seconds >= _ITEMS_TIMED * SLOW_SECONDS
        else:
            # The first read also opens files and imports modules, so its time tells nothing.
            size = sum(value.nbytes for value in item if type(value) is np.ndarray)
            self._is_ahead = size >= _LEAST_BYTES_AHEAD
        self._items += 1
        if self._is_ahead:
            call_with(current_pool, self._pool, self._resume)
        return item

    @property
    def origins(self) -> Sequence[Origin]:
        return self.delivered.origins if self.delivered else self.source.origins

    def remove(self) -> None:
        if self._stage.child_epoch_iterator is self:
            self._stage.child_epoch_iterator = self.source


def _only_reads_on(stage: Stage) -> bool:
    """Tell a stage that does nothing to the chain before it but take its items in order."""
    if isinstance(stage, ReadAheadStage | ErrorHandler) or len(stage.stage_inputs()) != 1:
        return False
    kinds = Kind.MAP, Kind.FILTER, Kind.SPLIT, Kind.BATCH
    return type(stage).get_data is Transformer.get_data or stage.stage_kind in kinds


def _first_users_stage(stream: Stage) -> Stage | None:
    """Find the first stage that runs the user's code, if all before it may be read ahead."""
    rest = list(itertools.dropwhile(is_built_in, stages(stream)))
    if not rest or not all(map(_only_reads_on, rest)) or rest[0].is_rowwise:
        return None
    source = vars(rest[0]).get("child_epoch_iterator")
    if type(source) is not DataIterator or reorders_state(stream, source.data_stream):
        return None
    return rest[0]


@contextlib.contextmanager
def reading_ahead(stream: Stage) -> Iterator[None]:
    """Overlap the reading of a started chain with the user's code in it, if that gains time."""
    if (stage := _first_users_stage(stream)) is None:
        yield
        return
    reader = vars(stage)["child_epoch_iterator"] = _AdaptivePrefetcher(stage)
    try:
        yield
    finally:
        if reader.delivered is not None:
            reader.pause(urgently=True)
            reader.discard()
        reader.remove()


def _is_on_gpu(value: Any) -> bool:
    return is_tensor(value) and value.is_cuda


def _plain_bytes(value: Any) -> int | None:
    """Give the size of a value, unless a copy of it might be written otherwise or run user code."""
    if type(value) is list or (is_object_array(value) and value.ndim):
        return 0 if set(map(type, value)) <= {str, bytes} else None
    if type(value) is np.ndarray:
        return value.nbytes if is_plain(value.dtype) and value.flags.c_contiguous else None
    if is_tensor(value) and (value.is_cpu or value.is_cuda) and not value.requires_grad:
        return int(value.nbytes) if value.is_cuda or value.is_contiguous() else None
    return 0 if type(value) in (int, float, str, bytes) or isinstance(value, np.number) else None


def _start_download(tensor: Any) -> tuple[Any, Any]:
    """Queue a copy to the host after the work that makes a tensor. Give it, and its event."""
    cuda = sys.modules["torch"].cuda
    copy = tensor.contiguous().to("cpu", non_blocking=True)
    return copy, cuda.current_stream(tensor.device).record_event(cuda.Event(blocking=True))


class WriteBehind:
    """Writes a block, or an item that is large or on a GPU, while the caller makes the next."""

    def __init__(self, buffer: ExampleBuffer, stream: Stage, format: str) -> None:
        self._buffer, self._stream = buffer, stream
        # Records may pickle a tensor, and its device with it.
        self._keeps_devices = format == "records"
        self.task: Task[None] | None = None
        self._held: list[Any] = []

    @cached_property
    def _must_copy(self) -> bool:
        return not is_all_built_in(self._stream)

    def add(self, item: Any, was_slow: bool) -> None:
        """Do what the buffer's `add` does, by the next `wait` at the latest."""
        if not self._is_worth_a_thread(item, was_slow):
            self.wait()
            self._buffer.add(item)
            return
        copies = [self._copy(value) for value in item]
        self.wait()
        self.task = submit(self._write, copies)

    def add_after_block(self, item: Any) -> None:
        """Keep the item between two blocks for the second, so as not to wait for the first."""
        if self.task is None:
            # The caller may now write by itself or refill the item, so it cannot be held.
            self._buffer.write(item)
        else:
            self._held.append(item)

    def add_block(self, block: Any) -> None:
        """Write examples that have come as one batch, by the next `wait` at the latest."""
        held, self._held = self._held, []
        self.wait()
        # Lists are written with the GIL held, so a thread would only take turns with this one.
        if self._must_copy or list in map(type, block):
            self._write_block(held, block)
        else:
            self.task = submit(self._write_block, held, block)

    def _write_block(self, held: list[Any], block: Any) -> None:
        for item in held:
            self._buffer.write(item)
        self._buffer.write_block(block)

    def _is_worth_a_thread(self, item: Any, was_slow: bool) -> bool:
        sizes: Any = list(map(_plain_bytes, item)) if type(item) is tuple else [None]
        if None in sizes:
            return False
        if any(map(_is_on_gpu, item)):
            return not self._keeps_devices
        # No more time can be won than the next item takes to make.
        return was_slow and bool(sum(sizes) >= _LEAST_BYTES_BEHIND)

    def _copy(self, value: Any) -> tuple[Any, Any]:
        if _is_on_gpu(value):
            return _start_download(value)
        return copied(value) if self._must_copy else value, None

    def _write(self, copies: list[tuple[Any, Any]]) -> None:
        for _, event in copies:
            if event is not None:
                event.synchronize()
        self._buffer.add(tuple(value for value, _ in copies))

    def wait(self) -> None:
        """Let the write end, and raise its error. Call it before any other use of the writer."""
        if self.task is not None:
            self.task.result()
            self.task = None
        while self._held:
            self._buffer.write(self._held.pop(0))

    def close(self) -> None:
        if self.task is not None:
            self.task.cancel(block=True)
