"""Some splits of a store, as one run of examples and of saved batches."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.keys import NO_KEY, joined_keys, number_keys, shifted
from fuel_stream.core.rows import RowNumbers, Rows, RowView, row_array
from fuel_stream.core.spec import SourceSpec, common_spec
from fuel_stream.core.values import Array
from fuel_stream.exceptions import CorruptStoreError, StoreError
from fuel_stream.storage.manifest import SplitInfo
from fuel_stream.storage.reading.provenance import (
    StoredParts,
    parts_without_keys,
    read_failures,
    read_parts,
    stored_keys,
)
from fuel_stream.storage.reading.sources import SourceReader, reader_for
from fuel_stream.storage.reading.store import Store
from fuel_stream.storage.reading.verification import verify_store

_BYTES_AT_ONCE = 8 << 20
# A call that decodes takes as long to set up as this many that only copy.
_CALLS_PER_DECODE = 8
_MOST_ROWS_AT_ONCE = 4096


class Selection(ABC):
    """What `PreprocessedDataset` reads."""

    views: Mapping[str, Rows]
    splits: Collection[str]
    attrs: dict[str, Any]
    # What tells this file from any that replaces it.
    identity: str
    # None if the examples cannot be told apart.
    examples: int | None
    # None if examples were saved.
    batches: int | None = None
    block_rows: int | None = None
    calls_per_source = 1

    @property
    def rows_at_once(self) -> int:
        """How many examples to read together on a pass over them all."""
        return _MOST_ROWS_AT_ONCE

    @abstractmethod
    def verify(self) -> None:
        """Check every byte, and raise a `CorruptStoreError` that lists all damage."""

    def saved_batch(self, number: int, sources: Sequence[str]) -> tuple[Any, ...]:
        raise NotImplementedError

    def failures(self) -> list[Skipped]:
        """List the examples that were skipped while the chosen splits were saved."""
        return []

    def parts(self) -> StoredParts | None:
        """Return which rows came from which input file, if the store records that."""
        return None

    def keys(self, rows: Array) -> Array:
        return number_keys(rows)


class _ScatteredSplits(RowView):
    """The rows of splits that do not follow one another in the source."""

    def __init__(self, array: Rows, starts: Array, sizes: Array) -> None:
        self._ends = sizes.cumsum()
        super().__init__(array, range(int(self._ends[-1])))
        # What to add to a row of each split to get the source's own row.
        self._shifts = starts - (self._ends - sizes)

    def _translate(self, rows: RowNumbers) -> Array:
        rows = row_array(rows)
        own: Array = rows + self._shifts[self._ends.searchsorted(rows, side="right")]
        return own

    def example(self, row: int) -> Any:
        return self.array.example(int(self._translate(range(row, row + 1))[0]))

    def _fingerprint(self) -> dict[str, Any]:
        return {"array": self.array, "ends": self._ends, "shifts": self._shifts}


def _rows_of(reader: SourceReader, splits: Sequence[SplitInfo]) -> Rows:
    sizes = np.array([split.examples or 0 for split in splits])
    starts = np.array([split.parts[reader.name].start for split in splits])
    if (np.diff(starts) != sizes[:-1]).any():
        return _ScatteredSplits(reader, starts, sizes)
    rows = range(int(starts[0]), int(starts[0] + sizes.sum()))
    return reader if rows == range(reader.shape[0]) else reader.select(rows)


class StoreSelection(Selection):
    """The sources that the chosen splits share, with the splits' rows one after another."""

    def __init__(self, store: Store, which_sets: Sequence[str] | None, allow_pickle: bool) -> None:
        manifest, location = store.manifest, store.files.location
        self.store, self.identity = store, manifest.id
        self.splits, self.attrs = manifest.splits, manifest.attrs
        self.names = names = chosen_splits(which_sets, self.splits, location)
        self._chosen = chosen = [manifest.splits[name] for name in names]
        shared = [name for name in chosen[0].parts if all(name in s.parts for s in chosen)]
        if not shared:
            raise ValueError(f"The splits {names} of {location} have no source in common.")
        specs = {name: common_spec([manifest.spec(s, name) for s in names]) for name in shared}
        self._readers = {n: self._reader_for(n, spec, allow_pickle) for n, spec in specs.items()}
        self.views = {name: _rows_of(reader, chosen) for name, reader in self._readers.items()}
        counts = [split.examples for split in chosen]
        self.examples = None if None in counts else sum(count or 0 for count in counts)
        if all(split.batched for split in chosen):
            self.batches = sum(split.items for split in chosen)
        elif self.examples is None:
            raise StoreError(f"The splits {names} of {location} can only be opened one by one.")

    def _reader_for(self, name: str, spec: SourceSpec, allow_pickle: bool) -> SourceReader:
        return reader_for(self.store, name, spec, allow_pickle)

    @cached_property
    def block_rows(self) -> int | None:  # type: ignore[override]
        # The largest source has the fewest rows in a block.
        sizes = [reader.block_rows for reader in self._readers.values()]
        return min(filter(None, sizes), default=None)

    @property
    def calls_per_source(self) -> int:  # type: ignore[override]
        return _CALLS_PER_DECODE if self.store.manifest.compression else 1

    def saved_batch(self, number: int, sources: Sequence[str]) -> tuple[Any, ...]:
        for split in self._chosen:
            if number < split.items:
                break
            number -= split.items
        entries = self.store.column(split.key("batches")).between(max(number - 1, 0), number + 1)
        stop, *flags = entries[-1].tolist()
        start = int(entries[0, 0]) if number else 0
        if split.examples is not None and not 0 <= start <= stop <= split.examples:
            raise self.store.damage("", f"batch {number} has absurd bounds")
        stacked = dict(zip(split.parts, flags, strict=True))
        values = []
        for name in sources:
            first = split.parts[name].start
            rows = range(first + start, first + stop)
            values.append(self._readers[name].saved_batch(split, number, rows, stacked[name]))
        return tuple(values)

    def failures(self) -> list[Skipped]:
        return [failure for name in self.names for failure in read_failures(self.store, name)]

    def parts(self) -> StoredParts | None:
        # The rows can be read without it.
        with contextlib.suppress(CorruptStoreError):
            return read_parts(self.store, self.names)
        return None

    def keys(self, rows: Array) -> Array:
        edges = np.cumsum([0, *(split.examples or 0 for split in self._chosen)])

        def read(number: int, own: Array) -> Array:
            keys = self._stored_keys(self.names[number], own)
            return shifted(np.where(keys == NO_KEY, number_keys(own), keys), edges[number])

        return joined_keys(rows, edges, read)

    def _stored_keys(self, split: str, rows: Array) -> Array:
        parts = self._parts_without_keys[split]
        return stored_keys(self.store, split, rows) if parts is None else parts.numbered_keys(rows)

    @cached_property
    def _parts_without_keys(self) -> dict[str, StoredParts | None]:
        return {name: parts_without_keys(self.store, name) for name in self.names}

    @cached_property
    def batch_ends(self) -> Array:
        """The row at which each saved batch ends."""
        ends, start = [], 0
        for split in self._chosen:
            ends.append(
                start + self.store.column(split.key("batches")).between(0, split.items)[:, 0]
            )
            start += split.examples or 0
        return np.concatenate(ends)

    @cached_property
    def rows_at_once(self) -> int:
        manifest = self.store.manifest
        nbytes = sum(array.rows * array.row_bytes for array in manifest.arrays.values())
        rows = sum(split.examples or 0 for split in manifest.splits.values())
        return min(max(_BYTES_AT_ONCE * rows // max(nbytes, 1), 1), _MOST_ROWS_AT_ONCE)

    def verify(self) -> None:
        verify_store(self.store)


def chosen_splits(
    which_sets: Sequence[str] | None, splits: Collection[str], location: str
) -> tuple[str, ...]:
    if which_sets is None and len(splits) == 1:
        return tuple(splits)
    if which_sets is None:
        raise ValueError(
            f"{location} has the splits {tuple(splits)}. Say which to read, as in "
            f"which_sets=({next(iter(splits))!r},)."
        )
    if not which_sets or any(name not in splits for name in which_sets):
        raise ValueError(f"which_sets is {tuple(which_sets)}, but {location} has {tuple(splits)}.")
    return tuple(dict.fromkeys(which_sets))
