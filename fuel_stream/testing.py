"""Checks for your own datasets, transformers and samplers."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import is_object_array, is_sparse
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.epochs import leave_succession

__all__ = ["assert_resumable"]


def _equal(first: Any, second: Any) -> bool:
    if is_sparse(first) or is_sparse(second):
        return is_sparse(first) == is_sparse(second) and _equal(first.toarray(), second.toarray())
    if np.ma.isMaskedArray(first) or np.ma.isMaskedArray(second):
        # What lies under a mask is arbitrary, so compare the masks and the visible values.
        parts = np.ma.getmaskarray, np.ma.compressed
        return all(_equal(part(first), part(second)) for part in parts)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) or (is_object_array(first) and first.ndim):
        alike = type(first) is type(second) and len(first) == len(second)
        return alike and all(map(_equal, first, second))
    if hasattr(first, "__array__") or isinstance(first, float):
        left, right = np.asarray(first), np.asarray(second)
        can_be_nan = left.dtype.kind in "fcmM"
        return left.dtype == right.dtype and np.array_equal(left, right, equal_nan=can_be_nan)
    return type(first) is type(second) and bool(first == second)


def _compare(actual: Sequence[Any], expected: Sequence[Any], where: str) -> None:
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=False)):
        if not _equal(got, wanted):
            raise AssertionError(f"{where}, item {position} is {got!r:.200}, not {wanted!r:.200}.")
    if len(actual) != len(expected):
        raise AssertionError(f"{where} has {len(actual)} items, not {len(expected)}.")


def assert_resumable(build: Callable[[], AbstractDataStream], epochs: int = 2) -> None:
    """Check that a stream can be checkpointed anywhere.

    A state is taken before every item and after each epoch's end, passed through JSON and
    loaded into a new stream. The rest of that epoch and all of the next must then equal those
    of a run that was never interrupted.

    Parameters
    ----------
    build
        Returns a new, identical stream each time. Keep its epochs short.
    epochs
        The number of epochs in which to take states.

    Raises
    ------
    AssertionError
        At the first difference, saying where the state was taken.
    """

    def built() -> AbstractDataStream:
        leave_succession(stream := build())
        return stream

    reference = built()
    expected = [list(reference) for _ in range(epochs + 1)]
    reference.close()

    stream, states = built(), []
    for epoch in range(epochs):
        iterator, seen = iter(stream), []
        states.append((epoch, 0, json.dumps(iterator.state_dict())))
        for item in iterator:
            seen.append(item)
            states.append((epoch, len(seen), json.dumps(iterator.state_dict())))
        states.append((epoch, len(seen), json.dumps(iterator.state_dict())))
        _compare(seen, expected[epoch], f"In a second run of build(), epoch {epoch}")
    stream.close()

    for epoch, position, state in states:
        stream = built()
        iterator = iter(stream)
        iterator.load_state_dict(json.loads(state))
        where = f"Restored after {position} items of epoch {epoch}"
        _compare(list(iterator), expected[epoch][position:], f"{where}: the remainder")
        _compare(list(stream), expected[epoch + 1], f"{where}: the next epoch")
        stream.close()
