"""A dataset over another library's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.declarations import assignable
from fuel_stream.core.randomness import CarriedState
from fuel_stream.core.values import (
    Array,
    Item,
    as_tuple,
    object_array,
    row_number,
    row_numbers,
    stack,
)
from fuel_stream.datasets.base import Dataset
from fuel_stream.exceptions import SpecError
from fuel_stream.readers.files import refuse_path

# So many examples at the start are tried, to find one that tells the sources.
_FIRST_EXAMPLES = 100
_USUAL_SOURCES = {1: ("data",), 2: ("features", "targets")}


class WrappedDataset(Dataset):
    """The examples of anything with ``len`` and ``[i]``, such as a torch or Hugging Face dataset.

    As with PyTorch's ``DataLoader``, each worker reads its own copy.

    Parameters
    ----------
    dataset
        Gives a dict, a tuple or a single value for each example.
    sources
        For dicts, the keys to read; one that an example lacks is None. By default the first
        example's keys, and then an example with any other raises `SpecError`. For tuples, a name
        for each value: by default ``features`` and ``targets``, or ``data`` for a single value.
    stateful
        As for `Mapping`. By default, `dataset` is watched as a mapping's function is.
    **kwargs
        As for `Dataset`.
    """

    takes_arrays = True
    stateful: bool | None = None

    @assignable
    def stateless(self) -> bool:
        return not self.stateful

    def __init__(
        self,
        dataset: Any,
        sources: Sequence[str] | None = None,
        *,
        stateful: bool | None = None,
        **kwargs: Any,
    ) -> None:
        refuse_path(dataset, self)
        kind = type(dataset)
        if is_instance(dataset, "pandas", "DataFrame", "Series"):
            raise TypeError(
                f"A pandas {kind.__name__} takes [i] for a label, not a row. Use IndexableDataset."
            )
        if isinstance(dataset, str):
            raise TypeError(f"WrappedDataset takes a dataset, not its name. Load {dataset!r:.80}.")
        takes_rows = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
        if not takes_rows or isinstance(dataset, Mapping):
            raise TypeError(
                f"WrappedDataset needs len() and [i], which a {kind.__name__} lacks. Choose one "
                "split of a dict of splits, or use IterableDataset for what can only be iterated."
            )
        self.dataset, self.num_examples = dataset, len(dataset)
        self._has_chosen_sources, self.stateful = sources is not None, stateful
        self.provides_sources = self._first_sources() if sources is None else as_tuple(sources)
        super().__init__(**kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        chosen = {"the use of sources=": self._has_chosen_sources or None}
        return super()._fingerprint() | chosen | {"stateful": self.stateful or None}

    def carried_state(self) -> CarriedState:
        return replace(super().carried_state(), code=[self])

    def row_keys(self, rows: Any) -> Array:
        inner = self.dataset
        while is_instance(inner, "torch.utils.data", "Subset"):
            inner, rows = inner.dataset, [int(inner.indices[row]) for row in rows]
        if isinstance(inner, Dataset):
            return inner.row_keys(row_numbers(rows, len(inner)))
        return super().row_keys(rows)

    def _first_sources(self) -> tuple[str, ...]:
        first_error = None
        for row in range(min(self.num_examples, _FIRST_EXAMPLES)):
            try:
                example = self.dataset[row]
            except (OSError, ValueError) as error:
                first_error = first_error or error
                continue
            if isinstance(example, Mapping):
                return tuple(example)
            size = len(example) if isinstance(example, tuple) else 1
            if names := getattr(example, "_fields", None) or _USUAL_SOURCES.get(size):
                return tuple(names)
            raise ValueError(f"The examples have {size} values. Name them with sources=.")
        raise ValueError("No example tells the sources: pass sources=.") from first_error

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is not None or request is None:
            raise ValueError(
                f"{type(self).__name__} needs a request and takes no state. Use dataset.stream()."
            )
        dataset = self.dataset
        try:
            if isinstance(request, int | np.integer):
                row = row_number(int(request), self.num_examples)
                return self._values(dataset[row], row)
            if not (rows := row_numbers(request, self.num_examples).tolist()):
                return tuple(object_array([]) for _ in self.sources)
            read_many = getattr(dataset, "__getitems__", None)
            examples = read_many(rows) if read_many else [dataset[row] for row in rows]
        except StopIteration as error:
            raise RuntimeError("The wrapped dataset raised StopIteration.") from error
        items = [self._values(*pair) for pair in zip(examples, rows, strict=True)]
        return tuple([stack(list(values)) for values in zip(*items, strict=True)])

    def _values(self, example: Any, row: int) -> Item:
        names = self.provides_sources
        if isinstance(example, Mapping):
            if not self._has_chosen_sources and (new := [k for k in example if k not in names]):
                raise SpecError(
                    f"Example {row} has {new[0]!r}, which the first lacks. Name all that you want "
                    "with sources=."
                )
            return tuple(map(example.get, self.sources))
        # A list may be one value, such as a sentence's ids, or stand for a tuple.
        is_several = isinstance(example, tuple) or (isinstance(example, list) and len(names) > 1)
        values = example if is_several else (example,)
        if len(values) != len(names):
            raise SpecError(f"Example {row} does not have a value for each of the sources {names}.")
        return self.filter_sources(values)
