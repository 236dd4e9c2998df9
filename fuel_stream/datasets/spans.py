"""The lengths of a dataset's examples, and parts of them, for a dataset that has no better way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.rows import ROWS_AT_ONCE, joined_spans
from fuel_stream.core.spec import declared_spec
from fuel_stream.core.values import Array, Item, batch_length, examples_of


def checked_lengths(dataset: Any, source: str) -> Array:
    if source not in dataset.sources:
        raise ValueError(f"The dataset has no source {source!r}, only {dataset.sources}.")
    shape = declared_spec(dataset)[source].shape or ()
    try:
        if None in shape and (axis := shape.index(None)):
            return read_lengths(dataset, source, axis)
        lengths: Array = dataset.lengths_in_source(source)
    except TypeError as error:
        raise ValueError(
            f"Source {source!r} has an example with no length ({error}). Choose a source of "
            "sequences."
        ) from error
    return lengths


def read_lengths(dataset: Any, source: str, axis: int | None = None) -> Array:
    """Read each example's size along an axis: by default, the first that is seen to vary."""
    column = dataset.sources.index(source)
    stream = dataset.stream(ROWS_AT_ONCE if dataset.takes_rows else None)
    try:
        values = (item[column] for item in stream)
        if not stream.produces_examples:
            values = (example for batch in values for example in examples_of(batch))
        # Each distinct shape's number, so that an example costs 8 bytes.
        shapes: dict[tuple[int, ...], int] = {}
        numbers = np.fromiter((shapes.setdefault(_shape(v), len(shapes)) for v in values), np.int64)
    finally:
        stream.close()
    if axis is None:
        sizes = enumerate(zip(*shapes, strict=False))
        axis = next((number for number, own in sizes if len(set(own)) > 1), 0)
    return np.array([shape[axis] for shape in shapes], np.int64)[numbers]


def _shape(example: Any) -> tuple[int, ...]:
    return tuple(getattr(example, "shape", ())) or (batch_length(example),)


def read_spans(dataset: Any, sources: Sequence[str], rows: Array, *bounds: Array) -> Item:
    distinct, places = np.unique(rows, return_inverse=True)
    batch = dataset[distinct if dataset.takes_arrays else distinct.tolist()]
    columns = (examples_of(batch[dataset.sources.index(name)]) for name in sources)
    return tuple([joined_spans(examples, places, *bounds) for examples in columns])
