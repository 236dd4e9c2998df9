"""Reads many examples at once, as a column for each source, where a dataset and its stages can."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.spec import declared_spec, is_dense
from fuel_stream.core.values import Array, Item, batch_length
from fuel_stream.schemes import SeekableRequests
from fuel_stream.streams.delegation import ErrorHandler
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import RowOrigins
from fuel_stream.streams.reading import DataStream

# Small enough that a block's float64 temporaries stay in the processor's cache.
_BLOCK_VALUES = 2**16


class Columns(NamedTuple):
    values: Item
    origins: RowOrigins


class ColumnSource:
    """The start of a chain, if its dataset can read many examples at once."""

    def __init__(self, iterator: DataIterator, *, packed: bool) -> None:
        self.iterator, stream = iterator, iterator.data_stream
        is_plain = type(stream) is DataStream and not (stream.stage_is_batched or iterator.watch)
        self._read = stream.dataset.block_reader(packed=packed) if is_plain else None
        if self._read is not None and self._read == stream.dataset.get_data:
            self._read = lambda _, rows: stream.get_data(rows)
        self.has_blocks = self._read is not None
        self.is_reader = self.has_blocks and stream.iteration_scheme is None
        # Seeking back may make a sampler reshuffle, so back off for longer after each failed block.
        self._pause = self._wait = 0

    def peek(self, count: int, *, is_exact: bool = False) -> Columns | None:
        """Read up to so many examples. If there are any, `advance` must come next."""
        iterator, stream = self.iterator, self.iterator.data_stream
        self._wait -= count
        if self._read is None or self._wait > 0 or iterator.delegate or iterator.get_data_override:
            return None
        if self.is_reader:
            reader = stream.data_state
            if (columns := self._read(reader, count)) is None:
                return None
            keys = zip(itertools.repeat(reader.part), reader.labels_ahead(len(columns[0])))
            return Columns(columns, RowOrigins(stream.dataset, list(keys)))
        if not isinstance(requests := iterator.request_iterator, SeekableRequests):
            return None
        self._start, self._rows = requests.tell(), requests.take(count)
        rows = self._rows
        if len(rows) >= (count if is_exact else 1) and (request := _as_request(rows)) is not None:
            # Reading one by one will raise it again, and name the example.
            with contextlib.suppress(Exception):
                if (columns := self._read(stream.data_state, request)) is not None:
                    return Columns(columns, RowOrigins(stream.dataset, rows))
        self.advance(0)
        return None

    def advance(self, count: int) -> None:
        """Move the dataset past the first so many of the examples that `peek` gave."""
        iterator: Any = self.iterator
        if self.is_reader:
            iterator.data_stream.data_state.pass_over(count)
            return
        if count < len(self._rows):
            iterator.request_iterator.seek(self._start)
            iterator.request_iterator.take(count)
            self._pause = self._wait = 2 * self._pause + len(self._rows)
        if count:
            iterator.request = self._rows[count - 1]


def _as_request(rows: Sequence[Any]) -> range | Array | None:
    if type(rows) is not range and set(map(type, rows)) != {int}:
        return None
    run = range(rows[0], rows[0] + len(rows))
    return run if rows == run or rows == list(run) else np.array(rows)


class ColumnChain:
    """Reads a chain whose stages can all work on whole columns."""

    def __init__(self, iterators: list[DataIterator], *, for_store: bool) -> None:
        self._iterators, self._for_store = iterators, for_store
        later = [each.data_stream for each in iterators[1:]]
        self._stages = [stage for stage in later if not isinstance(stage, ErrorHandler)]
        self._root = ColumnSource(iterators[0], packed=for_store and not self._stages)

    @classmethod
    def of(cls, last: Any, chain: list[Any], *, for_store: bool) -> "ColumnChain | None":
        """Give None unless columns are sure to hold the same values as single examples."""
        if not chain or chain[-1].stage_is_batched or not all(s.is_rowwise for s in chain[1:]):
            return None
        iterators = [*(stage.child_epoch_iterator for stage in chain[1:]), last]
        if not all(type(each) is DataIterator for each in iterators):
            return None
        if not (columns := cls(iterators, for_store=for_store))._root.has_blocks:
            return None
        if for_store and not columns._stages:
            return columns
        # The examples will meet any error in the spec again, and name their position.
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            if all(is_dense(spec) for stage in chain for spec in declared_spec(stage).values()):
                return columns
        return None

    def read(self, count: int) -> Columns | None:
        if any(each.delegate for each in self._iterators):
            return None
        if (columns := self._root.peek(count, is_exact=not self._for_store)) is None:
            return None
        size, count = batch_length(columns.values[0]), 0
        try:
            # Reading one by one will raise it again, and name the stage and the example.
            with contextlib.suppress(Exception):
                if self._stages:
                    columns = columns._replace(values=self._transformed(columns.values, size))
                count = size
        finally:
            self._root.advance(count)
        for each in self._iterators:
            each.stage_progress.position += count
        return columns if count else None

    def _transformed(self, columns: Item, size: int) -> Item:
        step = max(1, _BLOCK_VALUES * size // max(1, sum(column.size for column in columns)))
        batch: list[Array] = []
        for start in range(0, size, step):
            parts = tuple(column[start : start + step] for column in columns)
            for stage in self._stages:
                parts = stage.transform_batch(parts)
            batch = batch or [np.empty((size, *part.shape[1:]), part.dtype) for part in parts]
            for whole, part in zip(batch, parts, strict=True):
                whole[start : start + step] = part
        return tuple(batch)
