"""Several datasets as one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.declarations import Transient
from fuel_stream.core.randomness import CarriedState
from fuel_stream.core.spec import SourceSpec, common_spec, declared_spec, dtype_name, same_dtype
from fuel_stream.core.values import Array, Item, object_array, row_number, row_numbers
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.rows import ConcatenatedRows, DatasetRows, checked_datasets
from fuel_stream.exceptions import SpecError

# Attributes that say what a dataset's columns or label numbers stand for.
_MEANINGS = ("var_names", "classes")


class ConcatenatedDataset(Dataset):
    """The examples of several indexable datasets, one after another.

    A request is an int, a slice or a list of ints, and costs one read of each dataset that it
    touches. A source whose shape differs between datasets is ragged.

    Parameters
    ----------
    datasets
        They must have the same sources, in any order, and agree on dtypes.
    **kwargs
        As for `Dataset`.

    Attributes
    ----------
    categories : dict of str to array
        The categories of all the datasets together, if they have any, as `AnnDataDataset` does.
        Each dataset's codes are translated to these. A source that is categorical in some
        datasets and text in others comes as text, with None where a code is missing.
    var_names, classes
        Those that the datasets have, if any.

    Raises
    ------
    SpecError
        If a source differs in dtype, in axis labels or in being sparse, or the datasets have
        different ``var_names`` or ``classes``.
    """

    takes_arrays = True
    var_names: Transient[Any]
    classes: Transient[Any]
    _recodings: Transient[list[dict[str, Array]]]
    _spec: Transient[dict[str, SourceSpec]]
    _is_ragged: Transient[dict[str, bool]]
    _joined_rows: Transient[tuple[tuple[str, ...], ConcatenatedRows] | None] = None

    def __init__(self, datasets: Iterable[Dataset], **kwargs: Any) -> None:
        self.datasets = _checked_datasets(datasets)
        vars(self).update(_agreed_meanings(self.datasets))
        self.provides_sources = self.datasets[0].sources
        super().__init__(**kwargs)
        self._edges = np.cumsum([0, *map(len, self.datasets)])
        self.num_examples = int(self._edges[-1])
        # An empty list has no dtype or shape to agree with.
        specs = {
            n: declared_spec(dataset) for n, dataset in enumerate(self.datasets) if len(dataset)
        }
        specs = specs or {0: declared_spec(self.datasets[0])}
        self.categories, self._recodings = _united_categories(self.datasets)
        self._spec = {}
        self._is_ragged = {}
        for name in self.provides_sources:
            own = {number: spec[name] for number, spec in specs.items()}
            if name not in self.categories:
                decoded = [number for number in own if name in self._recodings[number]]
                own |= dict.fromkeys(decoded, SourceSpec(str, ()))
            self._spec[name] = _agreed_spec(name, own)
            self._is_ragged[name] = len({spec.shape for spec in own.values()} - {None}) > 1

    @property
    def stateless(self) -> bool:  # type: ignore[override]
        return all(dataset.stateless for dataset in self.datasets)

    @property
    def rows_per_block(self) -> int | None:  # type: ignore[override]
        return max(self.datasets, key=len).rows_per_block

    @property
    def gives_copies(self) -> bool:  # type: ignore[override]
        return all(dataset.gives_copies for dataset in self.datasets)

    def carried_state(self) -> CarriedState:
        return CarriedState([rng for d in self.datasets for rng in d.carried_state().generators])

    def output_spec(self) -> Mapping[str, SourceSpec]:
        return self._spec

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            raise ValueError(
                f"{type(self).__name__} needs a request and takes no state. Use dataset.stream()."
            )
        if isinstance(request, int | np.integer):
            return self._all_rows().example(row_number(int(request), self.num_examples))
        return self._all_rows().take(row_numbers(request, self.num_examples))

    def prefetch_rows(self, rows: Array | range) -> None:
        self._all_rows().prefetch(rows)

    def describe_origin(self, key: Any) -> str:
        row = range(self.num_examples)[key]
        number = int(self._edges.searchsorted(row, "right")) - 1
        own = self.datasets[number].describe_origin(row - int(self._edges[number]))
        return f"{own} (dataset {number})"

    def example_lengths(self, source: str) -> Array:
        return np.concatenate([dataset.example_lengths(source) for dataset in self.datasets])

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
            pairs = enumerate(zip(self.datasets, self._recodings, strict=True))
            parts = [_Part(dataset, self.sources, n, codes) for n, (dataset, codes) in pairs]
            is_ragged = {name: self._is_ragged[name] for name in self.sources}
            self._joined_rows = self.sources, ConcatenatedRows(parts, is_ragged)
        return self._joined_rows[1]


class _Part(DatasetRows):
    """One of the datasets, with its codes translated."""

    def __init__(
        self, dataset: Dataset, sources: Sequence[str], number: int, recodings: Mapping[str, Array]
    ) -> None:
        super().__init__(dataset, sources)
        self._number, self._recodings = number, recodings

    def _read(self, request: Any) -> Item:
        try:
            values = super()._read(request)
            return tuple(map(self._recoded, self.sources, values)) if self._recodings else values
        except Exception as error:
            error.add_note(f"While reading dataset {self._number} of a ConcatenatedDataset.")
            raise

    def _recoded(self, name: str, value: Any) -> Any:
        return self._recodings[name][value] if name in self._recodings else value


def _checked_datasets(given: Iterable[Dataset]) -> tuple[Dataset, ...]:
    datasets = checked_datasets(given, "ConcatenatedDataset", "one after another", "Concatenate")
    for number, dataset in enumerate(datasets):
        if set(dataset.sources) != set(datasets[0].sources):
            raise ValueError(
                f"Dataset {number} has the sources {dataset.sources}, but dataset 0 has "
                f"{datasets[0].sources}. Choose the same ones with sources=."
            )
    return datasets


def _agreed_meanings(datasets: Sequence[Dataset]) -> dict[str, Any]:
    agreed: dict[str, Any] = {}
    for name in set(_MEANINGS) - set(datasets[0].provides_sources):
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
                f"{_described(spec)} in dataset {number}. Convert one of them first."
            )
    return common_spec(list(specs.values()))


def _described(spec: SourceSpec) -> str:
    axes = f" with axes {spec.axis_labels}" if spec.axis_labels else ""
    return f"{'sparse ' * spec.sparse}{dtype_name(spec.dtype)} of shape {spec.shape}{axes}"


def _united_categories(
    datasets: Sequence[Dataset],
) -> tuple[dict[str, Array], list[dict[str, Array]]]:
    """Give all the categories of each source, and what each dataset's own codes become.

    The code -1, for a missing value, picks the last entry of these tables.
    """
    found = [getattr(dataset, "categories", None) for dataset in datasets]
    tables = [table if isinstance(table, dict) else {} for table in found]
    united: dict[str, Array] = {}
    recodings: list[dict[str, Array]] = [{} for _ in datasets]
    for name in datasets[0].sources:
        coded = {number: table[name] for number, table in enumerate(tables) if name in table}
        if len(coded) < len(datasets):
            # Coding the other datasets' text would mean reading all of it now.
            for number, names in coded.items():
                recodings[number][name] = _text_table(name, number, names)
            continue
        codes: dict[Any, int] = {}
        for number, names in coded.items():
            own = [codes.setdefault(category, len(codes)) for category in names]
            if own != list(range(len(own))):
                recodings[number][name] = np.array([*own, -1])
        united[name] = np.array(list(codes), np.result_type(*coded.values()))
    return united, recodings


def _text_table(source: str, number: int, names: Array) -> Array:
    if not all(isinstance(name, str) for name in names):
        raise SpecError(
            f"Source {source!r} is categorical in dataset {number} but not in all, and its "
            "categories are not text. Store it in the same way in all the datasets."
        )
    return object_array([*map(str, names), None])
