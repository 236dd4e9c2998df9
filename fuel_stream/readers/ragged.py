"""Fuel's ragged sources: flattened examples, with their shapes as a dimension scale."""

import math
from typing import Any

from fuel_stream.core.rows import RowNumbers, Rows
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, object_array
from fuel_stream.readers.base import ForeignArray
from fuel_stream.readers.hdf5 import HDF5Array
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.readers.splits import as_text


def _scale(dataset: Any, name: str) -> Any:
    return dict(dataset.dims[0].items()).get(name) if dataset.shape else None


def is_ragged(dataset: Any) -> bool:
    return _scale(dataset, "shapes") is not None


def source_labels(dataset: Any) -> tuple[str, ...]:
    """Give the label of each axis of a source, with ``""`` where there is none."""
    labels = tuple(axis.label for axis in dataset.dims)
    if (inner := _scale(dataset, "shape_labels")) is not None:
        return (*labels, *map(as_text, inner[...].tolist()))
    return labels


def open_source(file: HDF5File, name: str) -> Rows:
    """Wrap a dataset that may be one of Fuel's ragged sources."""
    values = HDF5Array(file, name)
    shapes = _scale(values.native, "shapes")
    return values if shapes is None else RaggedArray(values, HDF5Array(file, shapes.name))


class RaggedArray(ForeignArray):
    """Gives each example its shape back."""

    def __init__(self, values: HDF5Array, shapes: HDF5Array) -> None:
        self._values, self._shapes = values, shapes
        self.shape, self.dtype, self.chunks = values.shape, values.dtype, values.chunks
        if values.ndim != 1 or shapes.ndim not in (1, 2) or len(shapes) != len(values):
            raise ValueError(
                f"{values.where} has a 'shapes' scale, so it must be 1-D and the scale must have "
                f"a row for each example. Their shapes are {values.shape} and {shapes.shape}."
            )

    def example_spec(self) -> SourceSpec:
        axes = math.prod(self._shapes.shape[1:])
        return SourceSpec(self._values.example_spec().dtype, (None,) * axes)

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        examples = []
        shapes = self._shapes.take(rows).tolist()
        for row, flat, shape in zip(rows, self._values.take(rows), shapes, strict=True):
            try:
                examples.append(flat.reshape(shape))
            except ValueError:
                raise ValueError(
                    f"{self._values.where}: row {row} has {flat.size} values, but its shape is "
                    f"given as {shape}."
                ) from None
        return object_array(examples)

    def _fingerprint(self) -> dict[str, Any]:
        return {"values": self._values, "shapes": self._shapes}
