"""Reads the rows of many partitions as the joined store would give them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.keys import joined_keys
from fuel_stream.core.rows import RowNumbers, Rows, by_block, row_array
from fuel_stream.core.spec import SourceSpec, is_fixed
from fuel_stream.core.values import Array, examples_of, object_array, stack
from fuel_stream.storage.manifest import SplitInfo
from fuel_stream.storage.partitioned.partition import SPLIT, Partition
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.reading.provenance import stored_keys
from fuel_stream.storage.reading.selection import StoreSelection
from fuel_stream.storage.reading.sources import SourceReader, reader_for
from fuel_stream.storage.reading.store import Store

_ARRAYS = ("dense", "ragged")


class JoinedReader(SourceReader):
    """One source, with the rows of all partitions of all splits."""

    store: PartitionedStore

    @cached_property
    def _partitions(self) -> list[tuple[Partition, str]]:
        """The partitions that have rows of this source, each with its split."""
        splits = (n for n, split in self.store.manifest.splits.items() if self.name in split.parts)
        return [(each, n) for n in splits for each in self.store.partitions(n)]

    @cached_property
    def _starts(self) -> Array:
        """The first row of each partition, and then the number of rows."""
        return np.cumsum([0, *(partition.rows for partition, _ in self._partitions)])

    def _reader(self, number: int) -> SourceReader:
        store, readers = self.store.opened(*self._partitions[number])
        if (key := (self.name, self._allow_pickle)) not in readers:
            spec = store.manifest.spec(SPLIT, self.name)
            readers[key] = reader_for(store, self.name, spec, self._allow_pickle)
        return readers[key]

    def _groups(self, rows: RowNumbers) -> Iterator[tuple[int, RowNumbers, Any]]:
        """Yield each partition that has some of the rows, its own rows, and their places."""
        starts = self._starts
        if not len(rows):
            return
        if isinstance(rows, range):
            first, last = starts.searchsorted([rows[0], rows[-1]], side="right") - 1
            for number in range(first, last + 1):
                start = int(starts[number])
                low, high = max(rows.start, start), min(rows.stop, int(starts[number + 1]))
                places = slice(low - rows.start, high - rows.start)
                yield number, range(low - start, high - start), places
            return
        for number, chosen, own in by_block(starts, rows):
            yield number, own, chosen

    @cached_property
    def _is_stacked(self) -> bool:
        return self.info.kind in _ARRAYS and is_fixed(self._spec.shape)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Any:
        if self.info.kind == "sparse":
            return self._sparse(rows)
        if not self._is_stacked:
            return self._examples(rows)
        groups = list(self._groups(rows))
        if len(groups) == 1 and self.info.kind == "dense":
            return self._reader(groups[0][0]).take(groups[0][1], out)
        if out is None:
            sizes: Any = self._spec.shape
            out = np.empty((len(rows), *sizes), self._value_dtype)
        for number, own, places in groups:
            out[places] = self._reader(number).take(own)
        return out

    def example(self, row: int) -> Any:
        if self.info.kind == "ragged":
            return self._examples(range(row, row + 1))[0]
        return super().example(row)

    def _examples(self, rows: RowNumbers) -> Array:
        """Read rows as a 1-D object array."""
        examples = np.empty(len(rows), object)
        for number, own, places in self._groups(rows):
            reader = self._reader(number)
            found = examples_of(reader.take(own))
            if reader.info.kind in _ARRAYS:
                if self._value_dtype is object and self._was_python(number):
                    found = [example.tolist() for example in found]
                elif reader.info.dtype is None and self.info.dtype is not None:
                    found = [np.empty(example.shape, self._value_dtype) for example in found]
            examples[places] = object_array(found)
        return examples

    def _was_python(self, number: int) -> bool:
        partition, split = self._partitions[number]
        position = list(self.store.manifest.splits[split].parts).index(self.name)
        return partition.sources[position].python

    def _sparse(self, rows: RowNumbers) -> Any:
        sparse = require("scipy.sparse", "sparse", f"Reading the sparse source {self.name!r}")
        kind = sparse.csr_matrix if self.info.matrix else sparse.csr_array
        if not (groups := list(self._groups(rows))):
            return kind((0, *(self.info.shape or ())), dtype=self._value_dtype)
        pieces = [self._reader(number).take(own) for number, own, _ in groups]
        if len(pieces) == 1:
            return kind(pieces[0])
        joined = kind(sparse.vstack(pieces, format="csr"))
        if isinstance(rows, range):
            return joined
        return joined[np.concatenate([places for *_, places in groups]).argsort()]

    def saved_batch(self, split: SplitInfo, number: int, rows: range, stacked: bool) -> Any:
        if self.info.kind == "sparse" or (stacked and (self._is_stacked or not rows)):
            return self.take(rows)
        examples = self._examples(rows)
        return stack(list(examples)) if stacked else examples

    def take_padded(self, rows: RowNumbers) -> Any:
        if self.info.kind != "ragged":
            return self.take(rows)
        if len(groups := list(self._groups(rows))) == 1:
            reader = self._reader(groups[0][0])
            if (reader.info.kind, reader.info.dtype) == ("ragged", self.info.dtype):
                return reader.take_padded(groups[0][1])
        return self._examples(rows)

    def lengths(self, rows: RowNumbers) -> Array:
        if not self.info.rank:
            return super().lengths(rows)
        lengths = np.empty(len(rows), np.int64)
        for number, own, places in self._groups(rows):
            lengths[places] = self._reader(number).lengths(own)
        return lengths

    def take_spans(self, rows: Array, starts: Array, stops: Array) -> Array:
        if self.info.kind != "dense" and self.info.rank != 1:
            return Rows.take_spans(self, rows, starts, stops)
        # A partition of empty lists has no values to read from.
        has_values = stops > starts
        rows, starts, stops = rows[has_values], starts[has_values], stops[has_values]
        sizes = stops - starts
        ends = sizes.cumsum()
        values = np.empty(int(sizes.sum()), self._value_dtype)
        for number, own, places in self._groups(rows):
            found = self._reader(number).take_spans(row_array(own), starts[places], stops[places])
            if len(found) == len(values):
                return found
            shifts = ends[places] - sizes[places].cumsum()
            values[shifts.repeat(sizes[places]) + np.arange(len(found))] = found
        return values

    def prefetch(self, rows: RowNumbers) -> None:
        # Opening a partition is left to its first read, which may be in another process.
        for number, own, _ in self._groups(rows):
            if self.store.is_open(self._partitions[number][0]):
                self._reader(number).prefetch(own)

    @cached_property
    def block_rows(self) -> int | None:
        return self._reader(0).block_rows if self._partitions else None


class PartitionedSelection(StoreSelection):
    """Some splits of a partitioned store."""

    store: PartitionedStore

    def _reader_for(self, name: str, spec: SourceSpec, allow_pickle: bool) -> SourceReader:
        return JoinedReader(self.store, name, self.store.manifest.sources[name], spec, allow_pickle)

    def _stored_keys(self, split: str, rows: Array) -> Array:
        found = self.store.partitions(split)

        def read(number: int, own: Array) -> Array:
            return stored_keys(self.store.opened(found[number], split)[0], SPLIT, own)

        return joined_keys(rows, np.cumsum([0, *(each.rows for each in found)]), read)

    @cached_property
    def rows_at_once(self) -> int:
        """How many examples to read together, estimated from the first partition."""
        every = ((each, name) for name in self.names for each in self.store.partitions(name))
        if (first := next(every, None)) is None:
            return 1
        return StoreSelection(self.store.opened(*first)[0], None, False).rows_at_once

    @cached_property
    def calls_per_source(self) -> int:  # type: ignore[override]
        partitions = sum(len(self.store.partitions(name)) for name in self.names)
        return partitions * super().calls_per_source

    def verify(self) -> None:
        self.store.verify_all()


def select_splits(store: Store, names: Sequence[str] | None, allow_pickle: bool) -> StoreSelection:
    """Choose splits of a store of either form."""
    kind = PartitionedSelection if store.manifest.partitioned else StoreSelection
    return kind(store, names, allow_pickle)
