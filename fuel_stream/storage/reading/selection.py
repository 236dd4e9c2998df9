"""Some splits of a store, as one run of examples and of saved batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec, common_spec, is_fixed
from fuel_stream.core.values import Array, checked_rows, row_number
from fuel_stream.exceptions import StoreError
from fuel_stream.storage.reading.sources import ObjectReader, Rows, reader_for
from fuel_stream.storage.reading.store import Store
from fuel_stream.storage.reading.verification import verify_store


class SourceView(ABC):
    """One source of a selection. It can be indexed like an array, and reads only what is asked."""

    spec: SourceSpec
    length: int

    @abstractmethod
    def example(self, row: int) -> Any:
        """Read one row, which is in range."""

    @abstractmethod
    def batch(self, rows: Rows) -> Any:
        """Read rows that are in range; a range has a step of 1."""

    def padded(self, rows: Rows) -> Any:
        """Read a batch that is about to be padded: as `PaddedRows`, where that saves work."""
        return self.batch(rows)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, request: Any) -> Any:
        if isinstance(request, int | np.integer):
            return self.example(row_number(int(request), self.length))
        return self.batch(checked_rows(request, self.length))


class Selection(ABC):
    """What `PreprocessedDataset` reads."""

    views: dict[str, SourceView]
    splits: tuple[str, ...]
    attrs: dict[str, Any]
    # What tells this file from any that replaces it.
    identity: str
    # None if the examples cannot be told apart.
    examples: int | None
    # None if examples were saved.
    batches: int | None = None
    block_rows: int | None = None

    @abstractmethod
    def verify(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        """Check every byte, and raise a `CorruptStoreError` that lists all damage."""

    def saved_batch(self, number: int, sources: Sequence[str]) -> tuple[Any, ...]:
        raise NotImplementedError


class _StoredView(SourceView):
    def __init__(self, store: Store, splits: Sequence[str], name: str, allow_pickle: bool) -> None:
        manifest = store.manifest
        self.reader = reader_for(store, name, allow_pickle)
        self.spec = common_spec([manifest.spec(split, name) for split in splits])
        self._stacked = is_fixed(self.spec.shape)
        sizes = np.array([manifest.splits[split].examples or 0 for split in splits])
        starts = np.array([manifest.splits[split].parts[name].start for split in splits])
        self._ends = sizes.cumsum()
        self.length = int(self._ends[-1])
        # What to add to a row of each split to get the source's own row.
        self._shifts = starts - (self._ends - sizes)
        self._shift = int(starts[0]) if (self._shifts == starts[0]).all() else None

    def _own_rows(self, rows: Rows) -> Rows:
        if self._shift is None:
            rows = np.asarray(rows, np.int64)
            own: Array = rows + self._shifts[self._ends.searchsorted(rows, side="right")]
            return own
        if isinstance(rows, range):
            return range(rows.start + self._shift, rows.stop + self._shift)
        return rows + self._shift

    def example(self, row: int) -> Any:
        if self._shift is None:
            return self.reader.example(int(self._own_rows(range(row, row + 1))[0]))
        return self.reader.example(row + self._shift)

    def batch(self, rows: Rows) -> Any:
        return self.reader.batch(rows if self._shift == 0 else self._own_rows(rows), self._stacked)

    def padded(self, rows: Rows) -> Any:
        return self.reader.padded(rows if self._shift == 0 else self._own_rows(rows))


class StoreSelection(Selection):
    """The sources that the chosen splits share, with the splits' rows one after another."""

    def __init__(self, store: Store, which_sets: Sequence[str] | None, allow_pickle: bool) -> None:
        manifest, location = store.manifest, store.files.location
        self.store, self.identity = store, manifest.id
        self.splits, self.attrs = tuple(manifest.splits), manifest.attrs
        names = chosen_splits(which_sets, self.splits, location)
        self._chosen = chosen = [manifest.splits[name] for name in names]
        shared = [name for name in chosen[0].parts if all(name in s.parts for s in chosen)]
        if not shared:
            raise ValueError(f"The splits {names} of {location} have no source in common.")
        self._views = {name: _StoredView(store, names, name, allow_pickle) for name in shared}
        self.views = dict(self._views)
        counts = [split.examples for split in chosen]
        self.examples = None if None in counts else sum(count or 0 for count in counts)
        if all(split.batched for split in chosen):
            self.batches = sum(split.items for split in chosen)
        elif self.examples is None:
            raise StoreError(f"The splits {names} of {location} can only be opened one by one.")
        self.block_rows = self._block_rows(shared)

    def _block_rows(self, sources: Sequence[str]) -> int | None:
        """Give the examples in a block of the largest source."""
        manifest = self.store.manifest
        infos = [manifest.sources[name] for name in sources]
        stored = [(manifest.arrays.get(info.key("values")), info.rows) for info in infos]
        sizes = [
            array.block_rows * rows // array.rows for array, rows in stored if array and array.rows
        ]
        return max(min(sizes), 1) if sizes else None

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
            reader, first = self._views[name].reader, split.parts[name].start
            if isinstance(reader, ObjectReader):
                values.append(reader.record(split, number))
            else:
                values.append(reader.batch(range(first + start, first + stop), stacked[name]))
        return tuple(values)

    def verify(self, on_progress: Callable[[int, int], None] | None = None) -> None:
        verify_store(self.store, on_progress)


def chosen_splits(
    which_sets: Sequence[str] | None, splits: tuple[str, ...], location: str
) -> tuple[str, ...]:
    if which_sets is None and len(splits) == 1:
        return splits
    if which_sets is None:
        raise ValueError(
            f"{location} has the splits {splits}. Say which to read, as in "
            f"which_sets=({splits[0]!r},)."
        )
    if not which_sets or any(name not in splits for name in which_sets):
        raise ValueError(f"which_sets is {tuple(which_sets)}, but {location} has {splits}.")
    return tuple(dict.fromkeys(which_sets))
