"""What one pass over a source tells: its statistics, and the first row with each value."""

import contextlib
import math
import numbers
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fuel_stream.core.spec import declared_spec
from fuel_stream.core.spelling import did_you_mean
from fuel_stream.core.tensors import with_arrays
from fuel_stream.core.values import (
    Array,
    as_array,
    examples_of,
    is_masked,
    is_object_array,
    is_sparse,
    to_numpy,
)
from fuel_stream.datasets.spans import check_source, source_batches
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.storage import nested

# Counts, means, sums of squared deviations, minima and maxima.
Moments: TypeAlias = tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Stats:
    """What `Dataset.stats` gives. Each figure is a number, or a vector along the chosen axis.

    Attributes
    ----------
    count
        The values that were counted. Where it is 0, the other figures are NaN.
    mean, std
        In float64. The std is that of the population, as in ``numpy.std``.
    min, max
        In the source's dtype.
    """

    count: np.int64 | NDArray[np.int64]
    mean: np.float64 | NDArray[np.float64]
    std: np.float64 | NDArray[np.float64]
    min: np.number[Any] | Array
    max: np.number[Any] | Array


def stats(dataset: Any, source: str, axis: str | int | None) -> Stats:
    """Do what `Dataset.stats` describes."""
    check_source(dataset, source)
    spec = declared_spec(dataset)[source]
    labels = spec.axis_labels or ()
    if axis is None and "channel" in labels:
        axis = "channel"
    if isinstance(axis, str) and axis not in labels:
        raise AxisLabelsMismatchError(
            f"Source {source!r} has no axis {axis!r}: its labels are {labels}. Give one of those, "
            f"or the number of an axis.{did_you_mean([axis], labels)}"
        )
    if axis is not None:
        axis = labels.index(axis) if isinstance(axis, str) else operator.index(axis)
    total = None
    for batch in source_batches(dataset, source):
        for part in _parts(batch, source, axis):
            own = _sparse_moments(part, axis is not None) if is_sparse(part) else _moments(part)
            if total and len(own[0]) != len(total[0]):
                raise ValueError(
                    f"Axis {axis} of source {source!r} has {len(total[0])} entries in one row and "
                    f"{len(own[0])} in another. Choose an axis whose size does not vary."
                )
            total = _merged(total, own) if total else own
    if not total:
        size = 1 if axis is None or not spec.shape else spec.shape[axis] or 0
        total = np.zeros(size, np.int64), *np.full((4, size), np.nan)
    count, mean, squares, low, high = total
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(low) & np.isfinite(high)
        mean = np.where(is_finite, mean, np.add(low, high, dtype=float))
        # Rounding must not give a constant a tiny std, which Normalize would divide by.
        std = np.where(low == high, 0, np.sqrt(squares / count))
    return Stats(*(own[0] if axis is None else own for own in (count, mean, std, low, high)))


@np.errstate(all="ignore")
def _merged(first: Moments, second: Moments) -> Moments:
    """Apply Chan's update, which subtracts no two large sums."""
    count, step = first[0] + second[0], second[1] - first[1]
    move = step * (second[0] / np.maximum(count, 1))
    squares = first[2] + second[2] + move * first[0] * step
    low, high = np.fmin(first[3], second[3]), np.fmax(first[4], second[4])
    return count, first[1] + move, squares, low, high


def _parts(batch: Any, source: str, axis: int | None) -> Iterator[Any]:
    """Give a batch as sparse rows, or as matrices with a row for each entry of the axis."""
    if is_sparse(batch):
        _check_axis(axis, batch.shape[1:], source)
        yield batch
        return
    if isinstance(batch, np.ndarray) and not is_object_array(batch):
        arrays = [batch]
    else:
        examples = [example for example in examples_of(batch) if not _is_null(example)]
        for example in filter(is_sparse, examples):
            yield from _parts(example, source, axis)
        examples = [example for example in examples if not is_sparse(example)]
        whole = as_array(examples)
        arrays = [to_numpy(example)[None] for example in examples] if whole is None else [whole]
    by_size: dict[int, list[Array]] = {}
    for array in (_numbers(array, source) for array in arrays if array.size):
        if axis is not None:
            _check_axis(axis, array.shape[1:], source)
        matrix = array.reshape(1, -1) if axis is None else array.swapaxes(0, axis + (axis >= 0))
        by_size.setdefault(len(matrix), []).append(matrix.reshape(len(matrix), -1))
    for matrices in by_size.values():
        matrix = np.hstack(matrices) if matrices[1:] else matrices[0]
        # NumPy is slow where the axis that is contiguous in memory is short.
        yield np.ascontiguousarray(matrix) if len(matrix) < matrix.shape[1] else matrix


def _is_null(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType"


def _check_axis(axis: int | None, shape: tuple[int, ...], source: str) -> None:
    if axis is not None and not -len(shape) <= axis < len(shape):
        raise ValueError(
            f"Source {source!r} has an example of shape {shape}, which has no axis {axis}. Count "
            "the axes of one example, with no batch axis."
        )


def _numbers(array: Any, source: str) -> Any:
    """Give a plain array of real numbers, with NaN for what is missing."""
    kinds = numbers.Real | Decimal | np.bool_ | None
    if is_object_array(array) and all(isinstance(value, kinds) for value in array.flat):
        array = array.astype(float)
    if array.dtype.kind != "f" and not np.can_cast(array.dtype, float):
        raise TypeError(
            f"stats needs real numbers, but source {source!r} holds {array.ravel()[:3]!r:.80}. "
            "Convert it first, or choose another source."
        )
    if is_masked(array):
        return array.astype(float).filled(np.nan) if array.mask.any() else array.data
    return array


@np.errstate(all="ignore")
def _moments(matrix: Array) -> Moments:
    """Sum up each row of a matrix."""
    values = matrix.astype(float)
    count, sums = np.full(len(values), values.shape[1]), values.sum(1)
    if has_gaps := np.isnan(sums).any():
        values[gaps := np.isnan(values)] = 0
        count, sums = count - gaps.sum(1), values.sum(1)
    mean = sums / np.maximum(count, 1)
    values -= mean[:, None]
    if has_gaps:
        values[gaps] = 0
    squares = np.einsum("ij,ij->i", values, values)
    return count, mean, squares, np.fmin.reduce(matrix, 1), np.fmax.reduce(matrix, 1)


@np.errstate(all="ignore")
def _sparse_moments(batch: Any, by_column: bool) -> Moments:
    """Sum up each column, or all together, counting the zeros that are not stored."""
    batch = batch.tocsr(copy=True)
    batch.sum_duplicates()
    size = batch.shape[1] if by_column else 1
    places, values = batch.indices * by_column, batch.data
    zeros = math.prod(batch.shape) // max(size, 1) - np.bincount(places, minlength=size)
    low = np.zeros(size, values.dtype)
    low[places] = values
    low[zeros > 0] = 0
    np.fmax.at(high := low.copy(), places, values)
    np.fmin.at(low, places, values)
    places, values = places[kept := ~np.isnan(values)], values[kept]
    count = zeros + np.bincount(places, minlength=size)
    mean = np.bincount(places, values, size) / np.maximum(count, 1)
    squares = np.bincount(places, (values - mean[places]) ** 2, size) + zeros * mean**2
    return count, mean, squares, low, high


def first_rows(dataset: Any, source: str) -> Array:
    """Give the row at which each distinct value first comes, in order."""
    from xxhash import xxh3_128_digest

    found = bytearray()
    for batch in source_batches(dataset, source):
        try:
            array = as_array(batch)
            is_numeric = array is not None and np.can_cast(array.dtype, float)
            rows = _encoded_rows(array) if is_numeric else map(_encoded, examples_of(batch))
            found += b"".join(map(xxh3_128_digest, rows))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"unique cannot compare the values of source {source!r}: {error}. Use a source of "
                "text, bytes, numbers, arrays, or lists and dicts of those."
            ) from error
    digests = np.frombuffer(found, np.uint64).reshape(-1, 2)
    order, is_first = np.lexsort(digests.T), np.arange(len(digests)) == 0
    for half in digests.T:
        is_first[1:] |= np.diff(half[order]) != 0
    return np.sort(order[is_first])


def _encoded_rows(batch: Any) -> list[bytes]:
    """Give bytes for each row that are the same for equal numbers, whatever their dtype."""
    values = batch.reshape(len(batch), math.prod(batch.shape[1:])).astype(float, order="C")
    # Zero has two forms, and NaN many.
    values += 0
    values[np.isnan(values)] = np.nan
    head, width = f"n{batch.shape[1:]}".encode(), values.shape[1] * values.itemsize
    pieces = values.view(f"V{width}").ravel().tolist() if width else [b""] * len(batch)
    rows = list(map(head.__add__, pieces))
    if batch.dtype.kind in "iu" and batch.itemsize == 8:
        for row in np.flatnonzero((abs(values) >= 2**53).any(1)).tolist():
            # Python compares ints with floats exactly, so this finds those that were rounded.
            if batch[row].ravel().tolist() != values[row].tolist():
                rows[row] = f"i{batch[row].tolist()}".encode()
    return rows


def _encoded(value: Any) -> bytes:
    """Give bytes that are the same for equal values, and differ for all others."""
    if isinstance(value, str):
        return b"t" + value.encode(errors="surrogatepass")
    if isinstance(value, bytes | bytearray):
        return b"b" + bytes(value)
    if isinstance(value, Mapping):
        return b"d" + _packed(sorted([_encoded(k), _encoded(v)] for k, v in value.items()))
    if is_sparse(value):
        value = value.tocsr(copy=True)
        value.sum_duplicates()
        value.eliminate_zeros()
        parts = value.shape, value.indptr, value.indices, value.data
        return b"s" + _packed(list(map(_encoded, parts)))
    array = as_array(value := with_arrays(value))
    if array is None:
        array = as_array(_as_floats(value))
    if array is not None and np.can_cast(array.dtype, float):
        return _encoded_rows(array[None])[0]
    if is_masked(value) or (isinstance(value, np.void) and value.dtype.names):
        return _encoded(value.tolist())
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return b"l" + _packed(list(map(_encoded, value)))
    return b"o" + _packed(value)


def _as_floats(value: Any) -> Any:
    """Replace each number in nested lists with the float that equals it, if there is one."""
    if isinstance(value, list | tuple) or (is_object_array(value) and value.ndim):
        return list(map(_as_floats, value))
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if isinstance(value, int | Fraction | Decimal):
        with contextlib.suppress(OverflowError):
            return float(value) if float(value) == value else value
    return value


def _packed(value: Any) -> bytes:
    return nested.encode([value])[0]
