"""The lengths of a dataset's examples, and parts of them, for a dataset that has no better way."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.rows import ROWS_AT_ONCE, joined_spans, lengths_of
from fuel_stream.core.values import Array, Item, examples_of


def checked_lengths(dataset: Any, source: str) -> Array:
    if source not in dataset.sources:
        raise ValueError(f"The dataset has no source {source!r}, only {dataset.sources}.")
    try:
        lengths: Array = dataset.lengths_in_source(source)
    except TypeError as error:
        raise ValueError(
            f"Source {source!r} has an example with no length ({error}). Choose a source of "
            "sequences."
        ) from error
    return lengths


def read_lengths(dataset: Any, source: str) -> Array:
    column = dataset.sources.index(source)
    stream = dataset.stream(ROWS_AT_ONCE if dataset.takes_rows else None)
    try:
        values = (item[column] for item in stream)
        if stream.produces_examples:
            return lengths_of(values)
        return lengths_of(example for batch in values for example in examples_of(batch))
    finally:
        stream.close()


def read_spans(dataset: Any, sources: Sequence[str], rows: Array, *bounds: Array) -> Item:
    distinct, places = np.unique(rows, return_inverse=True)
    batch = dataset[distinct if dataset.takes_arrays else distinct.tolist()]
    columns = (examples_of(batch[dataset.sources.index(name)]) for name in sources)
    return tuple([joined_spans(examples, places, *bounds) for examples in columns])
