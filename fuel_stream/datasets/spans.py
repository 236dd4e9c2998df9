"""One source of any dataset: its batches, its examples' lengths, and parts of its examples."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.batches import joined
from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.rows import joined_spans
from fuel_stream.core.spec import declared_spec, is_dense
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import Array, Item, batch_length, bytes_in, examples_of, stack
from fuel_stream.exceptions import SpecError

_BATCH_BYTES = 1 << 20
# The most rows in a batch, unless they are all of one known size.
_MOST_ROWS = 1024


def no_source(dataset: Any, source: str) -> str:
    hint = did_you_mean([source], dataset.sources)
    return f"The dataset has no source {source!r}, only {dataset.sources}.{hint}"


def check_source(dataset: Any, source: str) -> None:
    if source not in dataset.sources:
        raise ValueError(no_source(dataset, source))


def source_batches(dataset: Any, source: str, rows: int | None = None) -> Iterator[Any]:
    """Read one source, so many rows or about 1 MB at a time. Rows read in order come as lists."""
    check_source(dataset, source)
    dataset = dataset._narrowed((source,))
    column, count = dataset.sources.index(source), rows or 1
    if not dataset.takes_rows:
        with contextlib.closing(dataset.stream()) as stream:
            values = (item[column] for item in stream)
            while batch := list(itertools.islice(values, count)):
                yield batch
                count = rows or _next_count(count, bytes_in(batch), _MOST_ROWS)
        return
    is_even = dataset.block_reader() and all(map(is_dense, declared_spec(dataset).values()))
    with contextlib.closing(dataset.get_example_stream()) as stream:
        left = range(len(dataset))
        while left:
            request, left = left[:count], left[count:]
            item = stream.get_data(request if dataset.takes_arrays else list(request))
            yield item[column]
            size = sum(map(bytes_in, item))
            count = rows or _next_count(count, size, _BATCH_BYTES if is_even else _MOST_ROWS)


def _next_count(count: int, size: int, most: int) -> int:
    return max(1, min(4 * count, count * _BATCH_BYTES // max(size, 1), most))


def whole_source(dataset: Any, source: str) -> Any:
    """Read all of one source, as one batch."""
    is_one_read = dataset.takes_rows and _reads_only(dataset, source)
    parts = list(source_batches(dataset, source, dataset.length_if_known if is_one_read else None))
    if not parts:
        spec = declared_spec(dataset)[source]
        shape, dtype = (spec.shape or (), spec.dtype) if is_dense(spec) else ((), object)
        return np.empty((0, *shape), dtype)
    if dataset.takes_rows:
        # A dataset that stacks Python's numbers may give integers in one batch, floats in the next.
        with contextlib.suppress(SpecError):
            return joined(source, parts)
    return stack([example for part in parts for example in examples_of(part)])


def _reads_only(dataset: Any, source: str) -> bool:
    """Tell whether a source can be read without holding the others, also beneath a view."""
    beneath = vars(dataset).get("datasets", ()) if is_own_code(type(dataset)) else ()
    return dataset._narrowed((source,)).sources == (source,) and all(
        _reads_only(each, source) for each in beneath if source in each.sources
    )


def checked_lengths(dataset: Any, source: str) -> Array:
    check_source(dataset, source)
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
    values = (value for batch in source_batches(dataset, source) for value in examples_of(batch))
    # Each distinct shape's number, so that an example costs 8 bytes.
    shapes: dict[tuple[int, ...], int] = {}
    numbers = np.fromiter((shapes.setdefault(_shape(v), len(shapes)) for v in values), np.int64)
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
