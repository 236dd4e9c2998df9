"""Writes items, columns and segments into one split of a staged store."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, Item, columns_of
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.manifest import Manifest, SourceInfo, SplitInfo, SplitSource
from fuel_stream.storage.writing.array_writer import ArrayWriter
from fuel_stream.storage.writing.batches import Batches
from fuel_stream.storage.writing.checks import Mismatch
from fuel_stream.storage.writing.columns import ColumnRows
from fuel_stream.storage.writing.container import ArrayWriters
from fuel_stream.storage.writing.copying import Inexact, is_lossy, write_rows
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.storage.writing.record_copier import RecordCopier
from fuel_stream.storage.writing.rows import SourceRows
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.source import SourceWriter

_INT64 = np.dtype("<i8")


class SplitWriter:
    """Adds items to the last split of a store."""

    def __init__(
        self,
        name: str,
        manifest: Manifest,
        spec: Mapping[str, SourceSpec],
        arrays: ArrayWriters,
        settled: Collection[str] = (),
    ) -> None:
        self._settled = settled
        self.name, self.info = name, manifest.splits[name]
        self.sources = [
            SourceWriter(source, manifest.sources[source], part, spec[source], arrays)
            for source, part in self.info.parts.items()
        ]
        self._arrays, self._body = arrays, arrays.body
        self._records = arrays.get(self.info.key("records"))
        self._batches = arrays.get(self.info.key("batches"))
        self.count_from(name, 0)

    def count_from(self, split: str, first: int) -> None:
        """Have errors name items as those of a split that has so many before these."""
        self._where, self._first = f" of split {split!r}" if split != "train" else "", first

    @property
    def nbytes(self) -> int:
        """The size of the store's arrays so far, before compression."""
        return sum(array.nbytes for array in self._arrays.values())

    def lossy_sources(self, segment: Segment) -> list[str]:
        """Name the sources for which `append` would raise `Inexact`."""
        pairs = zip(self.sources, segment.sources.values(), strict=False)
        return [own.name for own, rows in pairs if is_lossy(own, rows, segment.start, segment.stop)]

    def add(self, item: Sequence[Any], python: Sequence[bool] = ()) -> None:
        """Write one example or batch, which is copied before this returns.

        `python` says of each source of a batch whether it is Python's own numbers, stacked.
        """
        info, body, records = self.info, self._body, self._records
        self.check_item(item)
        size = self._size_of(item) if info.batched else 1
        stacked = []
        for source, value, is_python in zip(
            self.sources, item, python or repeat(False), strict=False
        ):
            try:
                if info.batched:
                    stacked.append(source.add_batch(value, is_python))
                else:
                    source.add_example(value)
            except Mismatch as mismatch:
                raise self._error(source, mismatch) from mismatch.__cause__
            if body is not None and records is not None:
                records.append_bytes(body.nbytes.to_bytes(8, "little"))
        info.items += 1
        if info.examples is not None:
            info.examples += size
        if self._batches is not None:
            self._batches.append_ints([info.examples or 0, *stacked])

    def add_items(self, items: Sequence[Item]) -> None:
        """Write many examples, column by column; or in a batched split, many batches."""
        if self.info.batched or not self.are_items(items):
            for item in items:
                self.add(item)
        elif items:
            self.add_examples(columns_of(items))

    def add_examples(self, columns: Sequence[Any]) -> None:
        """Write examples, given as a column for each source, into a split of examples."""
        self._write_rows(self.rows_of(columns), 0, self._size_of(columns))

    def append(self, segment: Segment) -> None:
        """Copy in a segment's examples, or in a batched split its batches.

        Raise `Inexact`, with nothing written, if its rows must be computed again instead.
        """
        rows = self.admit(segment, keeps_form=True)
        if self.info.batched:
            self.write_batches(segment.batches(), segment.is_even)
        else:
            self._write_rows(rows, segment.start, segment.stop)

    def are_items(self, items: Sequence[Any]) -> bool:
        """Check whether each item has a value for each source."""
        return set(map(type, items)) <= {tuple, list} and set(map(len, items)) <= {
            len(self.sources)
        }

    def rows_of(self, columns: Sequence[Any]) -> list[SourceRows]:
        pairs = zip(columns, self.sources, strict=True)
        return [ColumnRows(column, source.declared) for column, source in pairs]

    def admit(self, segment: Segment, keeps_form: bool) -> list[SourceRows]:
        """Check that a segment can be written, and give its rows.

        `keeps_form` is false if the rows are about to be stacked, which makes arrays of tensors.
        """
        if tuple(segment.sources) != tuple(self.info.parts):
            raise SpecError(
                f"expected the sources {tuple(self.info.parts)}, got {tuple(segment.sources)}."
            )
        pairs = list(zip(self.sources, segment.sources.values(), strict=True))
        if lossy := self.lossy_sources(segment):
            raise Inexact(lossy[0])
        for source, rows in pairs if keeps_form and len(segment) else ():
            # Declared objects that are stored as arrays were tensors or images.
            if rows.at(segment.start, segment.stop)[0].kind in ("dense", "ragged"):
                source.may_begin_flat = True
        return [rows for _, rows in pairs]

    def _write_rows(self, columns: list[SourceRows], start: int, stop: int) -> None:
        if self._body is None:
            for source, rows in zip(self.sources, columns, strict=True):
                try:
                    write_rows(source, rows, start, stop)
                except Mismatch as mismatch:
                    raise self._error(source, mismatch) from mismatch.__cause__
            self._count(stop - start, stop - start)
            return
        step, most = 1, min(rows.decoded_at_once for rows in columns)
        while start < stop:
            if count := self._copier.write_examples(columns, start, stop):
                self._count(count, count)
                step = 1
            else:
                count, step = min(step, stop - start), min(8 * step, most)
                for item in zip(*(c.examples(start, start + count) for c in columns), strict=True):
                    self.add(item)
            start += count

    def write_batches(self, columns: list[Batches], may_copy: bool = True) -> None:
        """Write batches that every source cuts at the same rows."""
        bounds, number = columns[0].bounds, 0
        if self._body is None and may_copy:
            flags = []
            for source, batches in zip(self.sources, columns, strict=True):
                try:
                    flags.append(batches.write(source))
                except Mismatch as mismatch:
                    raise self._error(source, mismatch) from mismatch.__cause__
            self._count_batches(bounds, flags)
            return
        while number < len(bounds) - 1:
            if may_copy and (flags := self._copier.copy_batches(columns, number)):
                self._count_batches(bounds[number : number + len(flags[0]) + 1], flags)
                number += len(flags[0])
            else:
                self.add(*zip(*(batches.batch(number) for batches in columns), strict=True))
                number += 1

    @cached_property
    def _copier(self) -> RecordCopier:
        assert self._body is not None
        return RecordCopier(self._body, self._arrays[self.info.key("records")], self.sources)

    def _count(self, items: int, examples: int) -> None:
        self.info.items += items
        if self.info.examples is not None:
            self.info.examples += examples

    def _count_batches(self, bounds: Array, flags: list[Array]) -> None:
        assert self._batches is not None
        before = self.info.examples
        ends = bounds[1:] * 0 if before is None else bounds[1:] + (before - bounds[0])
        self._batches.append(np.column_stack([ends, *flags]).astype(_INT64, copy=False))
        self._count(len(ends), int(bounds[-1] - bounds[0]))

    def _error(self, source: SourceWriter, mismatch: Mismatch) -> SpecError:
        item = self._first + self.info.items + mismatch.item
        return SpecError(f"source {source.name!r}, item {item}{self._where}: {mismatch}")

    def check_item(self, item: Any) -> None:
        info = self.info
        if not isinstance(item, tuple | list) or len(item) != len(self.sources):
            found = f"{len(item)} values" if isinstance(item, tuple | list) else type(item).__name__
            raise SpecError(
                f"item {self._first + info.items}{self._where}: expected a tuple with a value for "
                f"each of {tuple(info.parts)}, got {found}."
            )

    def add_failures(self, failures: Sequence[Skipped]) -> None:
        """Add to the list of skipped examples, which is lines of JSON."""
        if lines := "".join(json.dumps(failure) + "\n" for failure in failures):
            self.own_array("failures", np.dtype(np.uint8)).append_bytes(lines.encode())

    def has_own_array(self, role: str) -> bool:
        return self.info.key(role) in self._arrays

    def own_array(
        self, role: str, dtype: np.dtype[Any], row_shape: tuple[int, ...] = ()
    ) -> ArrayWriter:
        """Return an array that describes the split as a whole, starting it if need be."""
        key = self.info.key(role)
        return self._arrays.get(key) or self._arrays.create(key, dtype, row_shape)

    def _size_of(self, batch: Sequence[Any]) -> int:
        sizes = [batch_size(value) for value in batch]
        if sizes[0] is not None and sizes.count(sizes[0]) == len(sizes):
            return sizes[0]
        is_settled = any(source.name in self._settled for source in self.sources)
        if is_settled or self._body is None:
            lengths = ", ".join(
                f"{name!r} is a {type(value).__name__}" if size is None else f"{name!r} has {size}"
                for name, value, size in zip(self.info.parts, batch, sizes, strict=True)
            )
            raise SpecError(
                f"item {self.info.items}{self._where}: the sources of a batch must hold equally "
                f"many examples, but {lengths}.\nSave to a {'new ' * is_settled}.records file, "
                "which replays any batch."
            )
        for source in self.sources:
            source.hold_objects()
        self.info.examples = None
        return 0


def open_split(
    arrays: ArrayWriters,
    name: str,
    spec: Mapping[str, SourceSpec],
    batched: bool,
    settled: Collection[str] = (),
) -> SplitWriter:
    """Start a split in a store's arrays, or continue the last."""
    manifest = arrays.manifest
    if name not in manifest.splits:
        parts = {}
        for source, own in spec.items():
            info = manifest.sources.setdefault(source, SourceInfo(len(manifest.sources)))
            labels = None if own.axis_labels is None else list(map(str, own.axis_labels))
            parts[source] = SplitSource(info.rows, axis_labels=labels)
        split = manifest.splits[name] = SplitInfo(len(manifest.splits), batched, parts)
        if batched:
            arrays.create(split.key("batches"), _INT64, (1 + len(parts),))
        if (body := arrays.body) is not None:
            records = arrays.create(split.key("records"), _INT64)
            records.append_ints([body.nbytes])
    return SplitWriter(name, manifest, spec, arrays, settled)
