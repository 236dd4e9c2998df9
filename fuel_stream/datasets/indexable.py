"""A dataset over anything that can be indexed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fuel_stream.datasets.base import Dataset
from fuel_stream.schemes import IterationScheme, SequentialExampleScheme
from fuel_stream.spec import SourceSpec, spec_of_examples
from fuel_stream.values import Array, Item, batch_length, is_sparse, row_number, row_numbers


class IndexableDataset(Dataset):
    """Examples from arrays or lists, read in any order.

    A request is an int, a slice or a list of ints. Each source is also an attribute.

    Parameters
    ----------
    indexables
        A dict from source name to array or list, or one of them, which is named ``'data'``.
    start, stop
        Use only these rows.
    **kwargs
        As for `Dataset`.
    """

    stateless = True
    _takes_arrays = True
    _transient: tuple[str, ...] = ("_scanned",)

    def __init__(
        self, indexables: Any, start: int | None = None, stop: int | None = None, **kwargs: Any
    ) -> None:
        given = dict(indexables) if isinstance(indexables, Mapping) else {"data": indexables}
        self.provides_sources = tuple(given)
        super().__init__(**kwargs)
        self.start, self.stop = start, stop
        lengths = {name: _length(name, given[name]) for name in self.sources}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The sources must have one length, but they have {lengths}.")
        is_whole = start is None and stop is None
        self._indexables = {n: v if is_whole else v[start:stop] for n, v in given.items()}
        self.num_examples = batch_length(self.indexables[0])
        self._scanned: dict[str, SourceSpec] = {}

    @property
    def indexables(self) -> list[Any]:
        """The array or list of each of `sources`."""
        return [self._indexables[name] for name in self.sources]

    @property
    def _example_iteration_scheme(self) -> IterationScheme | None:
        return vars(self).get("_example_scheme") or SequentialExampleScheme(self.num_examples)

    @_example_iteration_scheme.setter
    def _example_iteration_scheme(self, scheme: IterationScheme | None) -> None:
        vars(self)["_example_scheme"] = scheme

    def __getattr__(self, name: str) -> Any:
        indexables = vars(self).get("_indexables", {})
        if name in indexables:
            return indexables[name]
        return object.__getattribute__(self, name)

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            raise ValueError(
                f"{type(self).__name__} needs a request and takes no state. Give its DataStream "
                "an iteration scheme, or use dataset.stream()."
            )
        try:
            if isinstance(request, int | np.integer):
                row = row_number(int(request), self.num_examples)
                return tuple([_example(indexable, row) for indexable in self.indexables])
            if isinstance(request, slice):
                return tuple([indexable[request] for indexable in self.indexables])
            rows = row_numbers(request, self.num_examples)
            return tuple([_batch(indexable, rows) for indexable in self.indexables])
        except StopIteration as error:
            raise RuntimeError("A source's __getitem__ raised StopIteration.") from error

    def _own_spec(self) -> Mapping[str, SourceSpec]:
        for name in set(self.sources) - set(self._scanned):
            self._scanned[name] = spec_of_examples(self._indexables[name])
        return self._scanned


def _length(name: str, indexable: Any) -> int:
    try:
        return batch_length(indexable)
    except TypeError:
        raise ValueError(
            f"Source {name!r} is a {type(indexable).__name__}, which has no length. "
            "Use IterableDataset for what can only be iterated."
        ) from None


def _example(indexable: Any, row: int) -> Any:
    if type(indexable) is not np.ndarray and is_sparse(indexable):
        return indexable[row : row + 1]
    return indexable[row]


def _batch(indexable: Any, rows: Array) -> Any:
    if isinstance(indexable, np.ndarray) or is_sparse(indexable):
        return indexable[rows]
    return [indexable[row] for row in rows.tolist()]
