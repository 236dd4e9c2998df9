"""Reading ahead of the user's function and writing behind it, where items are large.

The function itself stays on the caller's thread, since ``torch.no_grad`` and the like hold for
one thread only.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.buffers import BufferPool, current_pool
from fuel_stream.core.copying import IMMUTABLE
from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.threads import Task, submit
from fuel_stream.core.values import Item, PackedStrings, bytes_in, is_object_array, is_plain
from fuel_stream.parallel.prefetching import Prefetcher
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.streams.built_in import is_built_in
from fuel_stream.streams.delegation import ErrorHandler, ReadAheadStage, call_with
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.loop import Block
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.placement import reorders_state
from fuel_stream.streams.stage import Kind, Stage, stages
from fuel_stream.transformers.base import Transformer

_ITEMS_AHEAD = 2
# Smaller items are not worth handing to another thread.
_LEAST_BYTES_AHEAD = 1 << 20
_LEAST_BYTES_BEHIND = 1 << 18
_MOST_ARRAYS = 256


class _LargeItemPrefetcher(Prefetcher):
    """Prefetches a stage's inputs if the first is large, and otherwise removes itself."""

    def __init__(self, stage: Any) -> None:
        super().__init__(stage.child_epoch_iterator, _ITEMS_AHEAD)
        self._stage, self._pool, self._is_ahead = stage, BufferPool(), False

    def __next__(self) -> Any:
        if self._is_ahead:
            return call_with(current_pool, self._pool, super().__next__)
        if self._stage.child_epoch_iterator is not self:
            return next(self.source)  # A filter holds on to this until it keeps an item.
        item = next(self.source)
        self._is_ahead = bytes_in(item) >= _LEAST_BYTES_AHEAD
        call_with(current_pool, self._pool, self._resume if self._is_ahead else self.remove)
        return item

    @property
    def origins(self) -> Sequence[Origin]:
        return self.delivered.origins if self.delivered else self.source.origins

    def remove(self) -> None:
        if self._stage.child_epoch_iterator is self:
            self._stage.child_epoch_iterator = self.source


def _only_consumes_input(stage: Stage) -> bool:
    """Check whether a stage does nothing to its input stream but read it in order."""
    if isinstance(stage, ReadAheadStage | ErrorHandler) or len(stage.stage_inputs()) != 1:
        return False
    kinds = Kind.MAP, Kind.FILTER, Kind.SPLIT, Kind.BATCH
    return type(stage).get_data is Transformer.get_data or stage.stage_kind in kinds


def _first_users_stage(stream: Stage) -> Stage | None:
    """Find the first stage that runs the user's code, if all before it may be read ahead."""
    rest = list(itertools.dropwhile(is_built_in, stages(stream)))
    if not rest or not all(map(_only_consumes_input, rest)) or rest[0].is_rowwise:
        return None
    source = vars(rest[0]).get("child_epoch_iterator")
    if type(source) is not DataIterator or reorders_state(stream, source.data_stream):
        return None
    return rest[0]


@contextlib.contextmanager
def reading_ahead(stream: Stage) -> Iterator[None]:
    """Overlap the reading of a started chain with the user's code in it."""
    if (stage := _first_users_stage(stream)) is None:
        yield
        return
    reader = vars(stage)["child_epoch_iterator"] = _LargeItemPrefetcher(stage)
    try:
        yield
    finally:
        if reader.delivered is not None:
            reader.pause(urgently=True)
            reader.discard()
        reader.remove()


def _is_on_gpu(value: Any) -> bool:
    return is_tensor(value) and value.is_cuda


def _rows_of(chunk: Chunk) -> list[Item]:
    """Return a chunk's items, or its columns as one item. Return none unless they are tuples."""
    if not isinstance(block := chunk.rows, Block):
        return []
    rows = block.items if block.columns is None else [block.columns]
    return rows if rows and type(rows[0]) is tuple else []


def _are_plain(rows: list[Item]) -> bool:
    """Check whether rows can be written without running any of the user's code."""
    if set(map(type, rows)) != {tuple}:
        return False
    values = list(itertools.chain.from_iterable(rows))
    if IMMUTABLE.issuperset(map(type, values)):
        return True
    # Many small arrays are gathered with the GIL held, so a thread would only take turns.
    return len(values) <= _MOST_ARRAYS and all(map(_is_plain_value, values))


def _is_plain_value(value: Any) -> bool:
    if type(value) is list or (is_object_array(value) and value.ndim):
        return IMMUTABLE.issuperset(map(type, value))
    if is_tensor(value):
        return (value.is_cpu or value.is_cuda) and not value.requires_grad
    kind = type(value)
    return (
        kind in IMMUTABLE or kind is PackedStrings or (kind is np.ndarray and is_plain(value.dtype))
    )


class WriteBehind:
    """Writes a chunk that is large or on a GPU while the caller makes the next."""

    def __init__(self, write: Callable[[Chunk], None], format: str) -> None:
        # Records may pickle a tensor, and its device with it.
        self._write, self._keeps_devices = write, format == "records"
        self._task: Task[None] | None = None
        # A single item, such as a marked one, need not wait for the thread: it goes with the next.
        self._held: list[Chunk] = []

    def add(self, chunk: Chunk) -> None:
        """Write a chunk, by the next `wait` at the latest."""
        rows = _rows_of(chunk)
        is_on_gpu = bool(rows) and any(map(_is_on_gpu, rows[0]))
        is_large = bool(rows) and bytes_in(rows[0]) * len(rows) >= _LEAST_BYTES_BEHIND
        may_hold = self._task is not None and len(rows) == 1 and not self._held
        may_defer = not self._keeps_devices if is_on_gpu else is_large or may_hold
        if not (may_defer and _are_plain(rows)):
            self.wait()
            self._write(chunk)
        elif is_on_gpu or is_large:
            events = _start_download(chunk) if is_on_gpu else []
            chunks, self._held = [*self._held, chunk], []
            self.wait()
            self._task = submit(self._write_after, events, chunks)
        else:
            self._held.append(chunk)

    def _write_after(self, events: list[Any], chunks: list[Chunk]) -> None:
        for event in events:
            event.synchronize()
        for chunk in chunks:
            self._write(chunk)

    def wait(self) -> None:
        """Let the write end, and raise its error. Call it before any other use of the writer."""
        if self._task is not None:
            self._task.result()
            self._task = None
        while self._held:
            self._write(self._held.pop())

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel(block=True)


def _start_download(chunk: Chunk) -> list[Any]:
    """Replace a chunk's GPU tensors by host copies. Return the events that mark them complete."""
    block = chunk.rows
    assert isinstance(block, Block)
    events: list[Any] = []
    rows = [tuple([_downloaded(value, events) for value in row]) for row in _rows_of(chunk)]
    chunk.rows = Block(rows) if block.columns is None else Block(columns=rows[0])
    return events


def _downloaded(value: Any, events: list[Any]) -> Any:
    """Queue a copy to the host after the work that makes a tensor, and add its event."""
    if not _is_on_gpu(value):
        return value
    cuda = sys.modules["torch"].cuda
    copy = value.contiguous().to("cpu", non_blocking=True)
    events.append(cuda.current_stream(value.device).record_event(cuda.Event(blocking=True)))
    return copy
