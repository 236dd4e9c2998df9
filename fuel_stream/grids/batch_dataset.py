"""The batches of a `BatchGenerator` as an ordinary dataset."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.keys import KEY
from fuel_stream.core.spec import UNKNOWN, SourceSpec, is_fixed, widen
from fuel_stream.core.values import Array, Item, is_plain, object_array, row_numbers
from fuel_stream.datasets.base import Dataset
from fuel_stream.schemes import SequentialExampleScheme


class XarrayBatches(Protocol):
    """What a dataset or a save needs of a `BatchGenerator`."""

    concat_input_dims: bool

    def __len__(self) -> int: ...
    def __getitem__(self, index: int) -> Any: ...
    def _zero_batch(self, number: int) -> Any: ...
    def _overlaps(self) -> bool: ...


class Field(NamedTuple):
    """A data variable or a coordinate."""

    name: Hashable
    variable: Any
    is_coord: bool


def is_dataset(data: Any) -> bool:
    return is_instance(data, "xarray", "Dataset")


def stacked_levels(data: Any) -> dict[Hashable, list[Hashable]]:
    """Give the levels of each dimension that has a stacked index."""
    indexes = ((dim, data.indexes[dim]) for dim in data.sizes if dim in data.xindexes)
    return {dim: list(index.names) for dim, index in indexes if hasattr(index, "levels")}


def fields_of(data: Any) -> dict[str, Field]:
    """List a Dataset's or DataArray's variables by source name; a stacked index by its levels."""
    stacked, variables = stacked_levels(data), data.coords.variables
    coords = {str(n): Field(n, v, True) for n, v in variables.items() if n not in stacked}
    if is_dataset(data):
        return {str(n): Field(n, data.variables[n], False) for n in data} | coords
    source = "data" if data.name is None else str(data.name)
    while source in coords:
        source += "_values"
    return {source: Field(data.name, data.variable, False)} | coords


def describe_xarray(data: Any) -> dict[str, Any]:
    """Give what stands for a Dataset or DataArray in a fingerprint. Lazy data is not read."""
    fields = {f"variable {name}": tuple(field) for name, field in sorted(fields_of(data).items())}
    return fields | {"attrs": data.attrs, "stacked": stacked_levels(data), "type": type(data)}


class BatchDataset(Dataset):
    """Example `i` holds the variables of batch `i`."""

    _public_name = "BatchGenerator.as_dataset"
    stateless = True
    takes_arrays = gives_copies = True

    def __init__(self, generator: XarrayBatches, sources: Sequence[str] | None = None) -> None:
        self.generator, self.num_examples = generator, len(generator)
        if not self.num_examples:
            raise ValueError("There are no batches: the data is empty on a dimension that is cut.")
        self.example_iteration_scheme = SequentialExampleScheme(self.num_examples)
        # The last batch is the smallest on every axis.
        samples = [generator._zero_batch(row) for row in (0, self.num_examples - 1)]
        self._spec = self._describe(*samples)
        self.provides_sources = tuple(self._spec)
        data = [name for name, field in fields_of(samples[0]).items() if not field.is_coord]
        super().__init__(data if sources is None else sources)

    def _describe(self, first: Any, last: Any) -> dict[str, SourceSpec]:
        spec, smallest = {}, fields_of(last)
        for source, field in fields_of(first).items():
            dtype, dims = field.variable.dtype, tuple(map(str, field.variable.dims))
            if not isinstance(dtype, np.dtype) or not is_plain(dtype):
                spec[source] = UNKNOWN
            elif self._may_change_dims(first, field):
                spec[source] = SourceSpec(dtype)
            else:
                shape = widen(field.variable.shape, smallest[source].variable.shape)
                spec[source] = SourceSpec(dtype, shape, dims)
        return spec

    def _may_change_dims(self, batch: Any, field: Field) -> bool:
        """A coordinate gains a dimension in just those batches where its windows differ."""
        is_unindexed = field.is_coord and field.variable.ndim and field.name not in batch.xindexes
        return bool(is_unindexed and self.generator.concat_input_dims)

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if isinstance(request, int | np.integer):
            return self._example(int(request))
        examples = [self._example(row) for row in row_numbers(request, self.num_examples).tolist()]
        columns = [[example[k] for example in examples] for k in range(len(self.sources))]
        return tuple(map(_joined, columns, (self._spec[name] for name in self.sources)))

    def row_keys(self, rows: Any) -> Array:
        # Batches that share values share a key, so that a split keeps them together.
        return np.zeros(len(rows), KEY) if self.generator._overlaps() else super().row_keys(rows)

    def _example(self, row: int) -> Item:
        fields = fields_of(self.generator[row])
        return tuple([np.array(fields[name].variable.values, order="C") for name in self.sources])

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return self._spec


def _joined(examples: list[Any], spec: SourceSpec) -> Array:
    if not is_fixed(spec.shape) or not isinstance(spec.dtype, np.dtype):
        return object_array(examples)
    shape: Any = spec.shape
    return np.stack(examples) if examples else np.empty((0, *shape), spec.dtype)
