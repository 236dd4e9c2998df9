"""Lays a column of examples out in flat arrays, so that it is written as a segment is."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Array, PackedStrings, examples_of, is_plain, is_sparse
from fuel_stream.storage.dtypes import dtype_to_json, index_dtype, is_storable
from fuel_stream.storage.manifest import SourceInfo
from fuel_stream.storage.writing.array_writer import as_bytes
from fuel_stream.storage.writing.rows import SourceRows

# Examples above this size cost less to write one by one than to join first.
_LARGE_BYTES = 32 << 10


def _read(flat: dict[str, Array], key: str, start: int, stop: int) -> Array:
    return flat[key.partition(".")[2]][start:stop]


class ColumnRows(SourceRows):
    """A column in memory. Its `kind` is None unless its examples are all of one flat type."""

    def __init__(self, column: Any, declared: SourceSpec) -> None:
        self._column = column
        self._flat: dict[str, Array] = {}
        self.info, self.python, self.exact = SourceInfo(0), True, True
        if type(column) is PackedStrings:
            self._of_strings(column)
        elif is_sparse(column):
            self._of_matrix(column)
        elif type(column) in (np.ndarray, np.memmap) and is_plain(column.dtype):
            self.python = False
            self._of_dense(column)
        elif isinstance(column, list | tuple | np.ndarray) and len(column):
            self._of_examples(column, declared)
        # A bound method would make a cycle, and keep each chunk until a garbage collection.
        super().__init__(self.info, partial(_read, self._flat), 0, self.python, self.exact)

    @cached_property
    def _examples(self) -> Sequence[Any]:
        return examples_of(self._column)

    def examples(self, start: int, stop: int) -> list[Any]:
        if self.kind == "sparse":
            return list(examples_of(self._column[start:stop]))
        some = self._examples[start:stop]
        # The caller may reuse an array, while a batcher still holds its last rows.
        return list(some.copy() if isinstance(some, np.ndarray) else some)

    def _hold(self, kind: Any, dtype: Any, **arrays: Array) -> None:
        if dtype is None or dtype.kind in "biufc" or is_storable(dtype):
            self.info.kind, self.info.dtype = kind, None if dtype is None else dtype_to_json(dtype)
            self._flat = {role: as_bytes(array) for role, array in arrays.items()}

    def _of_examples(self, examples: Any, declared: SourceSpec) -> None:
        types, first = set(map(type, examples)), examples[0]
        if len(types) > 1:
            return
        if types <= {str, bytes} and len(first) < _LARGE_BYTES:
            self._of_strings(PackedStrings.of(examples, str in types))
        elif types <= {bool, int, float}:
            if (numbers := _python_numbers(examples, type(first), declared)) is not None:
                self._of_dense(numbers)
        elif isinstance(first, np.generic) and _have_one_dtype(examples):
            self.python = False
            self._of_dense(np.fromiter(examples, first.dtype, len(examples)))
        elif types == {np.ndarray} and first.ndim and first.nbytes < _LARGE_BYTES:
            forms = set(map(attrgetter("dtype", "ndim"), examples))
            if len(forms) == 1 and first.dtype.kind in "biufc":
                self.python = False
                axes = np.fromiter(chain.from_iterable(map(attrgetter("shape"), examples)), "<i8")
                values = np.concatenate(list(examples), axis=None, dtype=first.dtype)
                self._of_ragged(values, axes.reshape(len(examples), -1))
        elif types == {list}:
            leaves = list(chain.from_iterable(examples))
            if (types := set(map(type, leaves))) in ({bool}, {int}, {float}) and (
                numbers := _python_numbers(leaves, types.pop(), declared)
            ) is not None:
                self.exact = False
                self._of_ragged(numbers, np.fromiter(map(len, examples), "<i8")[:, np.newaxis])

    def _of_strings(self, strings: PackedStrings) -> None:
        parts, offsets = strings.parts, strings.offsets.astype("<i8", copy=False)
        values = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.uint8), *parts])
        self._hold("text" if strings.is_text else "bytes", None, values=values, offsets=offsets)

    def _of_dense(self, values: Array) -> None:
        self.info.shape = list(values.shape[1:])
        self._hold("dense", values.dtype, values=values)

    def _of_ragged(self, values: Array, shapes: Array) -> None:
        self.info.rank = shapes.shape[1]
        offsets = np.append(0, shapes.prod(axis=1).cumsum())
        self._hold("ragged", values.dtype, values=values, offsets=offsets, shapes=shapes)

    def _of_matrix(self, matrix: Any) -> None:
        if matrix.format == "csr" and matrix.ndim == 2:
            self.info.shape = [matrix.shape[1]]
            indices = matrix.indices.astype(index_dtype(matrix.shape[1]), copy=False)
            offsets = matrix.indptr.astype("<i8")
            self._hold("sparse", matrix.dtype, values=matrix.data, indices=indices, offsets=offsets)


def _have_one_dtype(scalars: Any) -> bool:
    """Check whether NumPy scalars of one type are numbers, or times in one unit."""
    kind = scalars[0].dtype.kind
    return kind in "biufc" or (kind in "mM" and len(set(map(attrgetter("dtype"), scalars))) == 1)


def _python_numbers(numbers: Sequence[Any], kind: type, declared: SourceSpec) -> Array | None:
    """Return numbers of one type as an array, or None if one of them is too large for it."""
    dtype = np.dtype(kind)
    # A Python int has no width of its own, so it takes the declared one.
    if kind is int and isinstance(declared.dtype, np.dtype) and declared.dtype.kind in "iu":
        dtype = declared.dtype
    try:
        return np.fromiter(numbers, dtype, len(numbers))
    except OverflowError:
        return None
