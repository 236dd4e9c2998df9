"""A short cut for `Batch`: read its rows at once, and run the stages before it on blocks."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import UNKNOWN, SourceSpec, declared_spec, is_fixed
from fuel_stream.core.values import Array, Item, is_object_array
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.iterator import DataIterator

# Small enough that a block's float64 temporaries stay in the processor's cache.
_BLOCK_VALUES = 2**16


def _is_dense(spec: SourceSpec) -> bool:
    is_numeric = isinstance(spec.dtype, np.dtype) and spec.dtype.isnative
    return is_numeric and is_fixed(spec.shape) and not spec.sparse


def _gives_arrays(dataset: Any) -> bool:
    # Describing a list means going through all of it, which would delay the first batch.
    held = vars(dataset).get("_indexables", {}).values()
    if any(isinstance(value, list | tuple | range) or is_object_array(value) for value in held):
        return False
    own = dataset.output_spec() if dataset.takes_arrays else {}
    return all(_is_dense(own.get(name, UNKNOWN)) for name in dataset.sources)


def is_rowwise(stream: AbstractDataStream) -> bool:
    """Tell whether a chain of examples gives the same values when it is run on many at once."""
    stage: Any = stream
    if type(stream) is DataStream:
        return stream.stateless and _gives_arrays(stream.dataset)
    if not getattr(stream, "_is_rowwise", False) or not is_rowwise(stage.data_stream):
        return False
    try:
        return all(map(_is_dense, declared_spec(stream).values()))
    except (OverflowError, TypeError, ValueError):
        return False  # The examples will meet the same error, with their position.


def read_batch(examples: DataIterator, size: int) -> Item | None:
    """Read and stack `size` examples of a chain that `is_rowwise`, or else consume nothing."""
    iterators: list[Any] = [examples]
    while type(iterators[0].data_stream) is not DataStream:
        if not hasattr(iterators[0].data_stream, "child_epoch_iterator"):
            return None  # Workers run the chain, and deliver its examples.
        iterators.insert(0, iterators[0].data_stream.child_epoch_iterator)
    root, *stages = (iterator.data_stream for iterator in iterators)
    requests = iterators[0].request_iterator
    if not hasattr(requests, "seek"):
        return None
    start = requests.tell()
    try:
        rows = list(itertools.islice(requests, size))
        if len(rows) == size and set(map(type, rows)) == {int}:
            run = range(rows[0], rows[0] + size)
            request = run if rows == list(run) else np.array(rows)
            batch = _transformed(root.dataset.get_data(root.data_state, request), stages)
            for iterator in iterators:
                iterator._epoch_progress.position += size
            return batch
    except Exception:
        pass  # Reading one by one will raise it again, naming the stage and the item.
    requests.seek(start)
    return None


def _transformed(columns: Sequence[Array], stages: Sequence[Any]) -> Item:
    if not stages:
        return tuple(columns)
    size = len(columns[0])
    step = max(1, _BLOCK_VALUES * size // max(1, sum(column.size for column in columns)))
    batch: list[Array] = []
    for start in range(0, size, step):
        block = tuple(column[start : start + step] for column in columns)
        for stage in stages:
            block = stage.transform_batch(block)
        batch = batch or [np.empty((size, *part.shape[1:]), part.dtype) for part in block]
        for whole, part in zip(batch, block, strict=True):
            whole[start : start + step] = part
    return tuple(batch)
