"""Reading any dataset in batches, one source's lengths, and parts of its examples."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.batches import joined
from fuel_stream.core.declarations import is_own_code
from fuel_stream.core.rows import joined_spans
from fuel_stream.core.spec import declared_spec, is_dense
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.values import (
    Array,
    Item,
    batch_length,
    bytes_in,
    columns_of,
    examples_of,
    stack,
)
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


def read_batches(
    dataset: Any, next_count: Callable[[int, int], int], *, by_example: bool, count: int = 1
) -> Iterator[Sequence[Any]]:
    """Read all the rows in order, and yield batches that have a column for each source.

    `next_count` takes a batch's rows and bytes, and gives the rows of the next. If `by_example`,
    the rows are read one at a time, and each column is a list.
    """
    stream = dataset._as_stream() if by_example else dataset.get_example_stream()
    with contextlib.closing(stream):
        left: Any = iter(stream) if by_example else range(len(dataset))
        while rows := list(itertools.islice(left, count)) if by_example else left[:count]:
            if by_example:
                columns = columns_of(rows)
            else:
                columns = stream.get_data(rows if dataset.takes_arrays else list(rows))
                left = left[count:]
            yield columns
            count = max(1, next_count(count, sum(map(bytes_in, columns))))


def source_batches(dataset: Any, source: str, rows: int | None = None) -> Iterator[Any]:
    """Read one source, so many rows or about 1 MB at a time. Rows read in order come as lists."""
    check_source(dataset, source)
    dataset = dataset._narrowed((source,))
    has_blocks = dataset.takes_rows and dataset.block_reader()
    is_even = has_blocks and all(map(is_dense, declared_spec(dataset).values()))
    most, column = _BATCH_BYTES if is_even else _MOST_ROWS, dataset.sources.index(source)

    def next_count(count: int, size: int) -> int:
        return rows or min(4 * count, count * _BATCH_BYTES // max(size, 1), most)

    batches = read_batches(dataset, next_count, by_example=not dataset.takes_rows, count=rows or 1)
    for columns in batches:
        yield columns[column]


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
