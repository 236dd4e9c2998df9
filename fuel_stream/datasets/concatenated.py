"""Several datasets as one."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fuel_stream.core.categories import agreed_var_names, categories_of, recoded, shared_numbering
from fuel_stream.core.declarations import assignable
from fuel_stream.core.keys import joined_keys, set_apart
from fuel_stream.core.randomness import CarriedState, carried_by
from fuel_stream.core.spec import (
    Names,
    SourceSpec,
    Spec,
    common_spec,
    declared_spec,
    dtype_name,
    same_dtype,
)
from fuel_stream.core.values import Array, Item, object_array, row_number, row_numbers
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.default_steps import agreed_steps
from fuel_stream.datasets.rows import (
    ConcatenatedRows,
    DatasetRows,
    checked_datasets,
    first_alike,
)
from fuel_stream.exceptions import SpecError
from fuel_stream.schemes import SequentialExampleScheme
from fuel_stream.streams.source import BlockReader
from fuel_stream.transformers.lost_names import known_names, names_digest, refuse_join

# Attributes that say what a dataset's columns or label numbers stand for.
_MEANINGS = ("var_names", "classes")


class ConcatenatedDataset(Dataset):
    """The examples of several indexable datasets, one after another.

    A request is an int, a slice or a list of ints, and costs one read of each dataset that it
    touches. A source whose shape differs between datasets is ragged.

    Parameters
    ----------
    datasets
        They must have the same sources, in any order, and agree on the chosen ones' dtypes.
    **kwargs
        As for `Dataset`.

    Attributes
    ----------
    categories : dict
        The categories of all the datasets together, the first one's first. Each dataset's codes
        are translated to these. A source that is categorical in some datasets and text in others
        comes as text, with None where a code is missing.
    var_names, classes
        Those that the datasets have, if any.

    Raises
    ------
    SpecError
        If a source differs in dtype, in axis labels or in being sparse, or the datasets have
        different ``var_names``, or different ``classes`` that are not their `categories`.
    """

    takes_arrays = True
    var_names: Any
    classes: Any
    _recodings: list[dict[str, Array]]
    _spec: dict[str, SourceSpec]
    _is_ragged: dict[str, bool]
    _joined_rows: tuple[tuple[str, ...], ConcatenatedRows] | None = None

    def __init__(self, datasets: Iterable[Dataset], **kwargs: Any) -> None:
        self.datasets = _checked_datasets(datasets)
        self.provides_sources = self.datasets[0].sources
        super().__init__(**kwargs)
        self._edges = np.cumsum([0, *map(len, self.datasets)])
        self.num_examples = int(self._edges[-1])
        specs = list(map(declared_spec, self.datasets))
        # An empty list has no dtype or shape to agree with.
        filled = [number for number, dataset in enumerate(self.datasets) if len(dataset)] or [0]
        self._recodings = [{} for _ in self.datasets]
        self._spec = {}
        self._is_ragged = {}
        assigned = list(map(_assigned_categories, self.datasets))
        for name in self.provides_sources:
            own = {number: spec[name] for number, spec in enumerate(specs)}
            try:
                self._join(name, own, [(table or {}).get(name) for table in assigned], filled)
            except SpecError:
                if name in self.sources:
                    raise
        # A source that cannot be joined must not be chosen later either.
        self.provides_sources = tuple(self._spec)
        self._keep_attributes(specs, assigned)
        if any(_may_be_codes(self._spec[name]) for name in self.sources):
            _check_lost_names(self.datasets)

    @assignable
    def default_transformers(self) -> Any:
        return agreed_steps(self.datasets)

    @assignable
    def _example_iteration_scheme(self) -> Any:
        return SequentialExampleScheme(self.num_examples)

    def _join(
        self, name: str, specs: dict[int, SourceSpec], assigned: list[Any], filled: list[int]
    ) -> None:
        """Note the spec that a source has in all the datasets together."""
        categories = self._unite(name, specs, assigned)
        own = {number: specs[number] for number in filled}
        var_names = agreed_var_names(name, {f"dataset {n}": spec for n, spec in own.items()})
        self._spec[name] = replace(_agreed_spec(name, own)).with_names(categories, var_names)
        self._is_ragged[name] = len({spec.shape for spec in own.values()} - {None}) > 1

    def _unite(self, name: str, specs: dict[int, SourceSpec], assigned: list[Any]) -> Names | None:
        """Give a source's categories. Note what codes become, and what that does to `specs`."""
        for number, names in enumerate(assigned):
            specs[number] = specs[number].with_names(names)
        coded = {n: spec.categories for n, spec in specs.items() if spec.categories is not None}
        has_text = any(spec.dtype is str for n, spec in specs.items() if n not in coded)
        if has_text or (len(coded) < len(specs) and any(n is not None for n in assigned)):
            # Coding the other datasets' text would mean reading all of it now.
            for number, names in coded.items():
                self._recodings[number][name] = _text_table(name, number, names)
                specs[number] = SourceSpec(str, ())
            return None
        for number, dataset in enumerate(self.datasets):
            if coded and number not in coded and not len(dataset):
                specs[number] = specs[number].with_names(())
        categories, tables = shared_numbering(name, list(specs.values()))
        for recodings, table in zip(self._recodings, tables, strict=True):
            if table is not None:
                recodings[name] = table
        return categories

    def _keep_attributes(self, specs: Sequence[Spec], assigned: list[Any]) -> None:
        """Have the attributes that the datasets have for what their numbers mean."""
        united = categories_of(self._spec)
        if any(table is not None for table in assigned):
            self.categories = {}
            for name, names in united.items():
                own = [np.asarray(table[name]) for table in assigned if name in (table or ())]
                dtype = np.result_type(*own) if len(own) == len(assigned) else object
                self.categories[name] = np.array(names, dtype)
        pairs = zip(self.datasets, specs, strict=True)
        classes = [(d.classes, spec) for d, spec in pairs if hasattr(d, "classes")]
        are_translated = "targets" in united and all(
            np.array_equal(own, spec["targets"].categories or ()) for own, spec in classes
        )
        if classes and are_translated:
            self.classes = united["targets"]
        vars(self).update(_agreed_meanings(self.datasets, set(_MEANINGS) - set(vars(self))))

    def _fingerprint(self) -> dict[str, Any]:
        lengths = tuple(np.diff(self._edges).tolist())
        return {
            **super()._fingerprint(),
            "lengths": lengths,
            "categories": vars(self).get("categories"),
        }

    @property
    def stateless(self) -> bool:  # type: ignore[override]
        return all(dataset.stateless for dataset in self.datasets)

    @property
    def stored_block_rows(self) -> int | None:  # type: ignore[override]
        return max(self.datasets, key=len).stored_block_rows

    @property
    def calls_per_request(self) -> int:  # type: ignore[override]
        return sum(each.calls_per_request for each in self.datasets) if self.block_reader() else 1

    @property
    def gives_copies(self) -> bool:  # type: ignore[override]
        return all(dataset.gives_copies for dataset in self.datasets)

    def carried_state(self) -> CarriedState:
        return carried_by(self.datasets)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return self._spec

    @property
    def has_own_epochs(self) -> bool:
        return bool(_changing(self.datasets))

    def open(self) -> dict[int, Any] | None:
        # The state of each dataset that changes between epochs, by its number.
        return {n: self.datasets[n].open() for n in _changing(self.datasets)} or None

    def close(self, state: dict[int, Any] | None) -> None:
        for number, own in (state or {}).items():
            self.datasets[number].close(own)

    def reset(self, state: dict[int, Any] | None) -> dict[int, Any] | None:
        return state and {n: self.datasets[n].reset(own) for n, own in state.items()}

    def next_epoch(self, state: dict[int, Any] | None) -> dict[int, Any] | None:
        return state and {n: self.datasets[n].next_epoch(own) for n, own in state.items()}

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if request is None:
            raise ValueError(f"{type(self).__name__} needs a request. Use dataset.stream().")
        rows = self._rows_with(state) if state else self._all_rows()
        if isinstance(request, int | np.integer):
            return rows.example(row_number(int(request), self.num_examples))
        return rows.take(row_numbers(request, self.num_examples))

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        have_blocks = (dataset.block_reader() for dataset in self.datasets if len(dataset))
        return self.get_data if self.takes_arrays and all(have_blocks) else None

    def usual_row_bytes(self) -> int | None:
        sizes = (dataset.usual_row_bytes() for dataset in self.datasets)
        return max((size for size in sizes if size is not None), default=None)

    def prefetch_rows(self, rows: Array | range) -> None:
        self._all_rows().prefetch(rows)

    def row_keys(self, rows: Any) -> Array:
        def read(number: int, own: Array) -> Array:
            return set_apart(self.datasets[number].row_keys(own), self._first_alike[number])

        return joined_keys(row_numbers(rows, self.num_examples), self._edges, read)

    @cached_property
    def _first_alike(self) -> list[int]:
        return first_alike(self.datasets)

    def describe_origin(self, key: Any) -> str:
        row = range(self.num_examples)[key]
        number = int(self._edges.searchsorted(row, "right")) - 1
        own = self.datasets[number].describe_origin(row - int(self._edges[number]))
        return f"{own} (dataset {number})"

    def lengths_in_source(self, source: str) -> Array:
        return np.concatenate([dataset.lengths_in_source(source) for dataset in self.datasets])

    def get_spans(self, sources: Sequence[str], rows: Array, starts: Array, stops: Array) -> Item:
        if any(name in codes for codes in self._recodings for name in sources):
            return super().get_spans(sources, rows, starts, stops)
        owners = self._edges.searchsorted(rows, "right") - 1
        spans = np.empty((len(sources), len(rows)), object)
        for number in np.unique(owners).tolist():
            own = owners == number
            request = rows[own] - self._edges[number], starts[own], stops[own]
            cuts = (stops - starts)[own].cumsum()[:-1]
            for column, values in enumerate(self.datasets[number].get_spans(sources, *request)):
                spans[column, own] = object_array(np.split(values, cuts))
        return tuple([np.concatenate(parts.tolist()) for parts in spans])

    def _all_rows(self) -> ConcatenatedRows:
        # `sources` may be assigned at any time.
        if self._joined_rows is None or self._joined_rows[0] != self.sources:
            self._joined_rows = self.sources, self._rows_with({})
        return self._joined_rows[1]

    def _rows_with(self, states: Mapping[int, Any]) -> ConcatenatedRows:
        pairs = enumerate(zip(self.datasets, self._recodings, strict=True))
        parts = [_Part(d, self.sources, n, codes, states.get(n)) for n, (d, codes) in pairs]
        return ConcatenatedRows(parts, {name: self._is_ragged[name] for name in self.sources})


def _changing(datasets: Sequence[Dataset]) -> list[int]:
    """Give the numbers of the datasets whose examples may differ between epochs."""
    return [n for n, d in enumerate(datasets) if d.has_own_epochs and not d.stateless]


class _Part(DatasetRows):
    """One of the datasets, with its codes translated. With no state, each read opens it."""

    def __init__(
        self,
        dataset: Dataset,
        sources: Sequence[str],
        number: int,
        recodings: Mapping[str, Array],
        state: Any,
    ) -> None:
        super().__init__(dataset, sources)
        self._number, self._recodings, self._state = number, recodings, state

    def _read(self, request: Any) -> Item:
        try:
            if self._state is None:
                values = super()._read(request)
            else:
                values = self._chosen(self.dataset.get_data(self._state, request))
            return tuple(map(self._recoded, self.sources, values)) if self._recodings else values
        except Exception as error:
            error.add_note(f"While reading dataset {self._number} of a ConcatenatedDataset.")
            raise

    def _recoded(self, name: str, value: Any) -> Any:
        if (table := self._recodings.get(name)) is None:
            return value
        return table[value] if table.dtype.hasobject else recoded(value, table, name)


def _checked_datasets(given: Iterable[Dataset]) -> tuple[Dataset, ...]:
    datasets = checked_datasets(given, "ConcatenatedDataset", "one after another", "Concatenate")
    for number, dataset in enumerate(datasets):
        if set(dataset.sources) != set(datasets[0].sources):
            raise ValueError(
                f"Dataset {number} has the sources {dataset.sources}, but dataset 0 has "
                f"{datasets[0].sources}. Open each with the same sources=."
            )
    return datasets


def _may_be_codes(spec: SourceSpec) -> bool:
    is_whole = isinstance(spec.dtype, np.dtype) and spec.dtype.kind in "iu"
    return is_whole and spec.shape in ((), (1,)) and spec.categories is None


def _check_lost_names(datasets: Sequence[Dataset]) -> None:
    """Refuse stores whose codes lost different names on the way to them."""
    lost = list(map(_lost_in, datasets))
    if any(lost):
        known = (known_names(d).values() for d, own in zip(datasets, lost, strict=True) if not own)
        if len({names_digest(names) for names in known if names}.union(*lost)) > 1:
            refuse_join({}, "the other datasets")


def _lost_in(dataset: Any) -> set[str]:
    """Give the digests that the stores beneath a dataset keep of names that they lack."""
    if store := getattr(vars(dataset).get("_selection"), "store", None):
        return {store.manifest.pipelines[0].get("lost_names")} - {None}
    parts = vars(dataset).get("datasets")
    return set().union(*map(_lost_in, parts if type(parts) is tuple else ()))


def _agreed_meanings(datasets: Sequence[Dataset], names: set[str]) -> dict[str, Any]:
    agreed: dict[str, Any] = {}
    for name in names - set(datasets[0].provides_sources):
        found = [(n, getattr(d, name)) for n, d in enumerate(datasets) if hasattr(d, name)]
        for number, meanings in found:
            if not np.array_equal(meanings, agreed.setdefault(name, meanings)):
                raise SpecError(
                    f"Datasets {found[0][0]} and {number} have different {name}, so the same "
                    "number would mean different things. Give them the same, in the same order."
                )
    return agreed


def _agreed_spec(name: str, specs: Mapping[int, SourceSpec]) -> SourceSpec:
    known = [(number, spec) for number, spec in specs.items() if spec.dtype is not None]
    for number, spec in known[1:]:
        first_number, first = known[0]
        labels = {first.axis_labels, spec.axis_labels} - {None}
        fits = same_dtype(spec.dtype, first.dtype) and spec.sparse == first.sparse
        if not fits or len(labels) > 1 or (spec.sparse and spec.shape != first.shape):
            raise SpecError(
                f"Source {name!r} is {_described(first)} in dataset {first_number}, but "
                f"{_described(spec)} in dataset {number}. Convert one of them first, or leave it "
                "out with sources=."
            )
    return common_spec(list(specs.values()))


def _described(spec: SourceSpec) -> str:
    axes = f" with axes {spec.axis_labels}" if spec.axis_labels else ""
    return f"{'sparse ' * spec.sparse}{dtype_name(spec.dtype)} of shape {spec.shape}{axes}"


def _assigned_categories(dataset: Dataset) -> dict[str, Array] | None:
    """Give the dict that a dataset keeps as an attribute, as `AnnDataDataset` does."""
    is_derived = "categories" not in vars(dataset) and (
        inspect.getattr_static(dataset, "categories") is vars(Dataset)["categories"]
    )
    table = None if is_derived else getattr(dataset, "categories", None)
    return table if isinstance(table, dict) else None


def _text_table(source: str, number: int, names: Names) -> Array:
    if not all(isinstance(name, str) for name in names):
        raise SpecError(
            f"Source {source!r} is categorical in dataset {number} but not in all, and its "
            "categories are not text. Store it in the same way in all the datasets."
        )
    return object_array([*map(str, names), None])
