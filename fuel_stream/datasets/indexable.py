"""A dataset over anything that can be indexed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.labels import Labels, labels_of
from fuel_stream.core.randomness import CarriedState
from fuel_stream.core.rows import MemoryRows, Rows, row_array
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import (
    Array,
    Item,
    batch_length,
    checked_rows,
    is_object_array,
    is_plain,
    is_sparse,
    is_table,
    row_number,
)
from fuel_stream.datasets.base import Dataset
from fuel_stream.fingerprint.origins import is_users
from fuel_stream.readers import wrap
from fuel_stream.readers.arrow import arrow_columns, is_arrow_table
from fuel_stream.readers.files import refuse_path
from fuel_stream.readers.pandas import TableIndex
from fuel_stream.schemes import IterationScheme, SequentialExampleScheme
from fuel_stream.streams.source import BlockReader


class IndexableDataset(Dataset):
    """Examples from arrays or lists, read in any order.

    A request is an int, a slice or a list of ints. Each source is also an attribute.

    h5py datasets, zarr arrays, memory maps and pandas columns are read on demand, and those in
    files pickle as their paths. Their axis labels are picked up.

    Parameters
    ----------
    indexables
        A dict from source name to array or list, or one of them, which is named ``'data'``.
        A pandas, Arrow or Polars table gives a source for each column, and an h5py or zarr group
        for each array.
    start, stop
        Use only these rows.
    **kwargs
        As for `Dataset`.
    """

    stateless = True
    takes_arrays = gives_copies = True
    _example_scheme: IterationScheme | None
    _scanned: dict[str, SourceSpec]
    _rows_by_source: Mapping[str, Rows] = MappingProxyType({})

    def __init__(
        self, indexables: Any, start: int | None = None, stop: int | None = None, **kwargs: Any
    ) -> None:
        given = _by_name(indexables)
        for values in given.values():
            refuse_path(values, self)
        self.provides_sources = tuple(given)
        super().__init__(**kwargs)
        self.start, self.stop = start, stop
        self._hold({name: _by_position(value) for name, value in given.items()})
        self._index = TableIndex.of(given.values(), slice(start, stop))
        if start is not None or stop is not None:
            rows = slice(start, stop)
            self._hold({name: _window(value, rows) for name, value in self._indexables.items()})
        if kwargs.get("axis_labels") is None:
            lazy = {n: v for n, v in self._indexables.items() if isinstance(v, Rows)}
            labelled = {n: v.example_spec() for n, v in lazy.items() if v.axis_labels}
            self._adopt_labels(labels_of(labelled, True))

    def _fingerprint(self) -> dict[str, Any]:
        # The data stands for any argument of a subclass that only says where to find it.
        return super()._fingerprint() | {
            "indexables": vars(self).get("_indexables"),
            "example_iteration_scheme": vars(self).get("_example_scheme"),
        }

    def _adopt_labels(self, labels: Labels) -> None:
        # Assigned labels, unlike the spec, survive in a subclass that overrides get_data.
        if labels and isinstance(type(self).axis_labels, property):
            self.axis_labels = {**labels, **labels_of(self._given_spec, True)}

    def _hold(self, indexables: dict[str, Any]) -> None:
        lengths = {name: _length(name, indexables[name]) for name in self.sources}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The sources must have one length, but they have {lengths}.")
        self._indexables, self._rows_by_source = indexables, _NotPickled()
        self.num_examples = lengths[self.sources[0]]
        self._scanned = {}

    def _wrap_sources(self) -> Mapping[str, Rows]:
        wrapped = {name: _as_rows(values) for name, values in self._indexables.items()}
        self._rows_by_source = _NotPickled(wrapped)
        return wrapped

    @property
    def indexables(self) -> list[Any]:
        """The array or list of each of `sources`."""
        return _Indexables(self)

    @indexables.setter
    def indexables(self, values: Sequence[Any]) -> None:
        given = dict(zip(self.sources, map(_by_position, values), strict=True))
        self._hold({**vars(self).get("_indexables", {}), **given})

    @property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        arrays = [self._indexables[name] for name in self.sources]
        chunked = [a for a in arrays if isinstance(a, Rows) and a.block_rows]
        # The source with the largest rows is the one whose reading costs most.
        return max(chunked, key=lambda array: array.row_bytes).block_rows if chunked else None

    @property
    def _example_iteration_scheme(self) -> IterationScheme | None:
        return vars(self).get("_example_scheme") or SequentialExampleScheme(self.num_examples)

    @_example_iteration_scheme.setter
    def _example_iteration_scheme(self, scheme: IterationScheme | None) -> None:
        vars(self)["_example_scheme"] = scheme

    def __getattr__(self, name: str) -> Any:
        indexables = vars(self).get("_indexables", {})
        if name in indexables:
            return _unwrapped(indexables[name])
        return object.__getattribute__(self, name)

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            raise ValueError(
                f"{type(self).__name__} needs a request and takes no state. Give its DataStream "
                "an iteration scheme, or use dataset.stream()."
            )
        readers = self._rows_by_source or self._wrap_sources()
        try:
            if isinstance(request, int | np.integer):
                row = row_number(int(request), self.num_examples)
                return tuple([readers[name].example(row) for name in self.sources])
            if isinstance(request, slice):
                return tuple([self._indexables[name][request] for name in self.sources])
            rows = checked_rows(request, self.num_examples)
            return tuple([readers[name].take(rows) for name in self.sources])
        except StopIteration as error:
            raise RuntimeError("A source's __getitem__ raised StopIteration.") from error

    def carried_state(self) -> CarriedState:
        own, held = super().carried_state(), vars(self).get("_indexables", {}).values()
        # A sequence of the user's own may do anything when it is indexed.
        return replace(own, code=[*own.code, *(each for each in held if is_users(type(each)))])

    def row_keys(self, rows: Any) -> Array:
        index = vars(self).get("_index")
        if index is None or len(index) != self.num_examples:
            return super().row_keys(rows)
        return index.keys[row_array(rows)]  # type: ignore[no-any-return]

    def prefetch_rows(self, rows: Array | range) -> None:
        readers = self._rows_by_source or self._wrap_sources()
        for name in self.sources:
            readers[name].prefetch(rows)

    def lengths_in_source(self, source: str) -> Array:
        return _as_rows(self._indexables[source]).lengths(range(len(self)))

    def get_spans(self, sources: Sequence[str], rows: Array, starts: Array, stops: Array) -> Item:
        readers = [_as_rows(self._indexables[name]) for name in sources]
        return tuple([reader.take_spans(rows, starts, stops) for reader in readers])

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        # Describing a list means going through all of it, which would delay the first batch.
        held = vars(self).get("_indexables", {}).values()
        has_lists = any(isinstance(v, list | tuple | range) or is_object_array(v) for v in held)
        if not has_lists:
            return super().block_reader()
        # A store takes a list as a column, where `Batch` would have stacked its values.
        is_plain_table = all(
            type(v) is list or (type(v) is np.ndarray and is_plain(v.dtype)) for v in held
        )
        return self.get_data if packed and is_plain_table else None

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        for name in set(self.sources) - set(self._scanned):
            self._scanned[name] = _as_rows(self._indexables[name]).example_spec()
        return self._scanned


class _NotPickled(dict[str, Rows]):
    """Pickles empty, so that a subclass can leave its data out of a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


class _Indexables(list[Any]):
    """Assigning to an item replaces that source, as in Fuel."""

    def __init__(self, owner: IndexableDataset) -> None:
        super().__init__(_unwrapped(owner._indexables[name]) for name in owner.sources)
        self._owner = owner

    def __setitem__(self, index: Any, value: Any) -> None:
        held = [self._owner._indexables[name] for name in self._owner.sources]
        held[index] = value
        self._owner.indexables = held
        super().__setitem__(index, value)


def _by_name(indexables: Any) -> dict[str, Any]:
    if is_instance(indexables, "zarr", "Group"):
        return dict(sorted(indexables.arrays()))
    if is_instance(indexables, "h5py", "Group"):
        nodes = indexables.items()
        return {name: node for name, node in nodes if is_instance(node, "h5py", "Dataset")}
    if is_arrow_table(indexables):
        return arrow_columns(indexables)
    if isinstance(indexables, Mapping) or is_table(indexables):
        return dict(indexables)
    return {"data": indexables}


def _by_position(indexable: Any) -> Any:
    """Give a form of a source that is indexed by row position."""
    if is_instance(indexable, "pyarrow", "Table", "RecordBatch"):
        raise TypeError("An Arrow table cannot be one source. Pass it in place of the dict.")
    return indexable.tocsr() if is_sparse(indexable) else wrap(indexable)


def _unwrapped(indexable: Any) -> Any:
    return indexable.native if isinstance(indexable, Rows) else indexable


def _length(name: str, indexable: Any) -> int:
    try:
        return batch_length(indexable)
    except TypeError:
        raise ValueError(
            f"Source {name!r} is a {type(_unwrapped(indexable)).__name__}, which has no length. "
            "Use IterableDataset for what can only be iterated."
        ) from None


def _window(indexable: Any, rows: slice) -> Any:
    if isinstance(indexable, Rows):
        return indexable.select(range(len(indexable))[rows]) if indexable.shape else indexable
    return indexable[rows]


def _as_rows(indexable: Any) -> Rows:
    return indexable if isinstance(indexable, Rows) else MemoryRows(indexable)
