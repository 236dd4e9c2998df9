"""Datasets that show the rows of others: some of the rows, or several datasets side by side."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.declarations import assignable, left_out
from fuel_stream.core.randomness import CarriedState, carried_by
from fuel_stream.core.rows import RowNumbers, picked_rows, row_array
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.values import Array, Item, checked_rows, row_number
from fuel_stream.datasets.base import Dataset, row_bytes
from fuel_stream.datasets.concatenated import ConcatenatedDataset
from fuel_stream.datasets.default_steps import merged_steps
from fuel_stream.datasets.pairing import check_in_line, check_same_versions, has_own_keys
from fuel_stream.datasets.rows import DatasetRows, checked_datasets
from fuel_stream.schemes import SequentialExampleScheme
from fuel_stream.storage.reading.selection import Selection
from fuel_stream.streams.source import BlockReader


class DatasetView(Dataset):
    """The sources of `datasets` side by side. A subclass may renumber the rows."""

    takes_arrays = True
    _readers: tuple[tuple[str, ...], dict[int, DatasetRows]] | None = None

    def __init__(self, datasets: Sequence[Dataset], length: int, **kwargs: Any) -> None:
        self.datasets, self.num_examples = datasets, length
        self.provides_sources = [name for dataset in datasets for name in dataset.sources]
        self.example_iteration_scheme = SequentialExampleScheme(length)
        super().__init__(**kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return {**super()._fingerprint(), **left_out("length"), "datasets": self.datasets}

    @assignable
    def default_transformers(self) -> Any:
        if len(self.datasets) == 1 and self.sources == self.datasets[0].sources:
            return self.datasets[0].default_transformers
        return merged_steps(self.datasets, self.sources)

    def _translate(self, rows: RowNumbers) -> RowNumbers:
        return rows

    def _translate_one(self, row: int) -> int:
        return row

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if request is None:
            raise ValueError(f"{type(self).__name__} needs a request. Use dataset.stream().")
        if isinstance(request, int | np.integer):
            return self._read(state, self._translate_one(row_number(int(request), len(self))))
        return self._read(state, self._translate(checked_rows(request, len(self))))

    def get_padded(self, sources: Sequence[str], rows: Array | range) -> Item | None:
        # No state comes with a padded read, so none may be needed.
        if not self.stateless or not all(map(_needs_no_state, self.datasets)):
            return None
        return self._read(None, self._translate(checked_rows(rows, len(self))), sources)

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        datasets = [reader.dataset for reader in self._readers_by_number().values()]
        reads = [dataset.block_reader(packed=packed) for dataset in datasets]
        if not self.takes_arrays or None in reads:
            return None
        if not packed or not all(map(_needs_no_state, datasets)):
            return self.get_data

        def read(_: None, request: Any) -> Item:
            rows, values = self._translate(checked_rows(request, len(self))), dict[str, Any]()
            for dataset, own in zip(datasets, reads, strict=True):
                values.update(zip(dataset.sources, own(None, rows), strict=True))  # type: ignore[misc, arg-type]
            return tuple([values[name] for name in self.sources])

        return read

    def usual_row_bytes(self) -> int | None:
        datasets = [reader.dataset for reader in self._readers_by_number().values()]
        sizes = [dataset.usual_row_bytes() for dataset in datasets]
        if set(sizes) == {None}:
            return None
        return sum(n or row_bytes(declared_spec(d)) for n, d in zip(sizes, datasets, strict=True))

    def lengths_in_source(self, source: str) -> Array:
        owner = next(dataset for dataset in self.datasets if source in dataset.sources)
        return owner.lengths_in_source(source)[row_array(self._translate(range(len(self))))]

    def get_spans(self, sources: Sequence[str], rows: Array, starts: Array, stops: Array) -> Item:
        rows = row_array(self._translate(rows))
        spans: dict[str, Array] = {}
        for dataset in self.datasets:
            if own := [name for name in sources if name in dataset.sources]:
                spans.update(zip(own, dataset.get_spans(own, rows, starts, stops), strict=True))
        return tuple([spans[name] for name in sources])

    def prefetch_rows(self, rows: Array | range) -> None:
        for reader in self._readers_by_number().values():
            reader.prefetch(self._translate(rows))

    def _read(self, state: Any, rows: int | RowNumbers, padded: Sequence[str] = ()) -> Item:
        values: dict[str, Any] = {}
        for number, reader in self._readers_by_number().items():
            item = reader.read(state and state[number], rows, padded)
            values.update(zip(reader.sources, item, strict=True))
        return tuple([values[name] for name in self.sources])

    def _readers_by_number(self) -> dict[int, DatasetRows]:
        # `sources` may be assigned at any time.
        if self._readers is None or self._readers[0] != self.sources:
            wanted = ([name for name in d.sources if name in self.sources] for d in self.datasets)
            pairs = enumerate(zip(self.datasets, wanted, strict=True))
            self._readers = self.sources, {n: DatasetRows(d, own) for n, (d, own) in pairs if own}
        return self._readers[1]

    def open(self) -> Any:
        return _unless_empty([dataset.open() for dataset in self.datasets])

    def close(self, state: Any) -> None:
        for dataset, own in self._with_states(state):
            dataset.close(own)

    def reset(self, state: Any) -> Any:
        return _unless_empty([dataset.reset(own) for dataset, own in self._with_states(state)])

    def next_epoch(self, state: Any) -> Any:
        return _unless_empty([dataset.next_epoch(own) for dataset, own in self._with_states(state)])

    def _with_states(self, state: Any) -> Iterable[tuple[Dataset, Any]]:
        return zip(self.datasets, state or [None] * len(self.datasets), strict=True)

    @property
    def has_own_epochs(self) -> bool:
        return any(dataset.has_own_epochs for dataset in self.datasets)

    @property
    def stateless(self) -> bool:  # type: ignore[override]
        return all(dataset.stateless for dataset in self.datasets)

    @property
    def calls_per_request(self) -> int:  # type: ignore[override]
        most = max(each.calls_per_request for each in self.datasets)
        return most if most > 1 and self.block_reader() else 1

    @property
    def gives_copies(self) -> bool:  # type: ignore[override]
        return all(dataset.gives_copies for dataset in self.datasets)

    @property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        # Blocks are of a like size in bytes, so the shortest hold the rows that cost most to read.
        blocks = (reader.block_rows for reader in self._readers_by_number().values())
        return min(filter(None, blocks), default=None)

    def carried_state(self) -> CarriedState:
        return carried_by(self.datasets)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return {name: own for d in self.datasets for name, own in declared_spec(d).items()}

    def row_keys(self, rows: Any) -> Array:
        return self.datasets[0].row_keys(self._translate(checked_rows(rows, len(self))))

    def describe_origin(self, key: Any) -> str:
        if not -len(self) <= key < len(self):
            return super().describe_origin(key)
        row = self._translate_one(row_number(int(key), len(self)))
        return " and ".join(dict.fromkeys(d.describe_origin(row) for d in self.datasets))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_readers": None}


def _needs_no_state(dataset: Dataset) -> bool:
    if isinstance(dataset, DatasetView):
        return all(map(_needs_no_state, dataset.datasets))
    # A concatenation has a state only if it is not stateless.
    return type(dataset).open in (Dataset.open, ConcatenatedDataset.open) and dataset.gives_copies


def _unless_empty(states: list[Any]) -> list[Any] | None:
    return None if all(state is None for state in states) else states


class SelectedDataset(DatasetView):
    """What `Dataset.select` and `Dataset.split` give: some rows of a dataset, read on demand.

    Attributes
    ----------
    dataset
        The whole dataset.
    rows : array or range
        The number, in that dataset, of each row.
    """

    _public_name = "Dataset.select"
    rows: Array | range

    def __init__(self, dataset: Dataset, rows: Any) -> None:
        self.rows = _checked_selection(rows, indexable_length(dataset))
        # A checkpoint counts a long array only by its shape, which two splits may share.
        self._rows_digest = _digest(self.rows)
        # How `split` drew it, if it did: "keys" or "groups".
        self._drawn_by: str | None = None
        super().__init__((dataset,), len(self.rows))

    def _fingerprint(self) -> dict[str, Any]:
        return {**super()._fingerprint(), **left_out("datasets"), "rows": self._rows_digest}

    @property
    def dataset(self) -> Dataset:
        return self.datasets[0]

    def _translate(self, rows: RowNumbers) -> RowNumbers:
        return picked_rows(self.rows, rows)

    def _translate_one(self, row: int) -> int:
        return int(self.rows[row])

    @cached_property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        whole = super().stored_block_rows
        if whole is None or type(self.rows) is range or not len(self):
            return whole
        # So many neighbouring rows of the view lie in about one block.
        return -(-len(self) // int(np.count_nonzero(np.bincount(self.rows // whole))))


class MergedDataset(DatasetView):
    """The sources of several indexable datasets side by side. This is how a column is added.

    Row ``i`` is row ``i`` of each dataset, in whatever order the rows are read.

    Parameters
    ----------
    datasets
        They must have equal lengths, and no source name in common.
    strict
        Refuse datasets whose rows come from the same examples, but are not in line: in another
        order, with others left out, or from other versions of the same files.
    **kwargs
        As for `Dataset`.
    """

    def __init__(self, datasets: Iterable[Dataset], *, strict: bool = True, **kwargs: Any) -> None:
        datasets = checked_datasets(datasets, "MergedDataset", "side by side", "Merge")
        if len(set(lengths := list(map(len, datasets)))) > 1:
            raise ValueError(
                f"MergedDataset needs datasets of one length, but they have {lengths} examples. "
                "If rows were filtered or skipped in one, select the same rows of the others."
            )
        owners: dict[str, int] = {}
        for number, dataset in enumerate(datasets):
            for name in dataset.sources:
                if owners.setdefault(name, number) != number:
                    raise ValueError(
                        f"Datasets {owners[name]} and {number} both have the source {name!r}. "
                        "Leave it out of one of them with sources=."
                    )
        if strict:
            check_same_versions(list(_stores_in(datasets)))
            check_in_line(datasets)
        super().__init__(datasets, lengths[0], **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("strict")

    @cached_property
    def _keyed(self) -> Dataset:
        """The first dataset that knows its rows by more than their numbers."""
        return next(filter(has_own_keys, self.datasets), self.datasets[0])

    def row_keys(self, rows: Any) -> Array:
        return self._keyed.row_keys(rows)


def _stores_in(datasets: Iterable[Dataset]) -> Iterator[Dataset]:
    """Find the stores among merged datasets. One behind `select` may have been lined up by hand."""
    for dataset in datasets:
        if isinstance(dataset, MergedDataset):
            yield from _stores_in(dataset.datasets)
        elif isinstance(vars(dataset).get("_selection"), Selection):
            yield dataset


def indexable_length(dataset: Dataset) -> int:
    if not dataset.takes_rows:
        raise TypeError(
            f"{type(dataset).__name__} can only be read in order, so its rows cannot be picked. "
            "Call its save(path) and use the result, or choose rows with filter(predicate)."
        )
    return len(dataset)


def _checked_selection(given: Any, length: int) -> RowNumbers:
    if not isinstance(given, slice | range):
        given = np.array(given)
        if given.dtype.kind == "b" and given.shape != (length,):
            raise ValueError(
                f"A mask needs one value for each of the {length} examples, but this one has the "
                f"shape {given.shape}."
            )
        if given.ndim != 1 or (given.size and given.dtype.kind not in "biu"):
            raise TypeError(
                f"select takes a flat list of row numbers, a slice or a mask, not {given!r:.80}."
            )
    rows = checked_rows(given, length)
    if type(rows) is not range:
        rows.flags.writeable = False
    return rows


def _digest(rows: RowNumbers) -> str:
    if type(rows) is range:
        return repr(rows)
    return hashlib.sha256(np.ascontiguousarray(rows, "<i8").data).hexdigest()
