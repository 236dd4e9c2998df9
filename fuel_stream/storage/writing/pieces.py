"""What one source of one item holds, in terms that do not depend on the format."""

from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, Literal

import numpy as np

from fuel_stream.core.spec import Shape, SourceSpec, dtype_name, is_fixed, widen
from fuel_stream.core.values import (
    Array,
    as_array,
    is_masked,
    is_object_array,
    is_sparse,
    is_untyped,
    leaf_types,
    object_array,
)
from fuel_stream.storage.dtypes import index_dtype, is_storable

_is_storable = lru_cache(maxsize=256)(is_storable)
_EXACT_TYPES = frozenset([bool, int, float, complex, str, bytes])


@dataclass(slots=True)
class Piece:
    """The examples in one value: one for an example, any number for a batch."""

    # "empty" is a batch with no examples and no dtype.
    kind: Literal["array", "text", "bytes", "sparse", "object", "empty"]
    # What a records file holds for it.
    value: Any
    count: int = 1
    # None if not an array, or if made of empty lists alone.
    dtype: Any = None
    # The narrowest shape that fits every example.
    shape: Shape | None = None
    # The examples as one array, if they came as one...
    stacked: Array | None = None
    # ...or else each by itself: arrays, or bytes for text and bytes.
    examples: list[Any] = field(default_factory=list)
    # For an "object", what it is.
    reason: str = ""
    # Masked arrays are kept as objects, but have a dtype that a spec may declare.
    masked: bool = False
    # Whether an "object" is a batch of numbers with several dtypes.
    mixed: bool = False

    @property
    def spec_dtype(self) -> Any:
        return {"text": str, "bytes": bytes, "object": object}.get(self.kind, self.dtype)

    @property
    def description(self) -> str:
        if self.kind == "object":
            return self.reason
        if self.spec_dtype is None:
            return "an empty list"
        return "sparse " * (self.kind == "sparse") + dtype_name(self.spec_dtype)


def _object(value: Any, example: Any, count: int = 1) -> Piece:
    if is_masked(example):
        # The masked constant is a float64, whatever array it came from.
        dtype = None if example is np.ma.masked else example.dtype
        reason = f"a MaskedArray of {example.dtype}"
        return Piece("object", value, count, dtype, reason=reason, masked=True)
    reason = f"a {type(example).__name__}"
    if type(example) in (list, tuple):
        reason += " that is not a rectangle of numbers of one type"
    elif type(example) is np.ndarray:
        reason = f"an array of dtype {example.dtype}"
    return Piece("object", value, count, reason=reason)


def _numbers(value: Any, declared: Any) -> tuple[Array, Any] | None:
    """Return a value as an array and its dtype (None for an empty list), or None if not numbers."""
    array = as_array(value)
    if array is None or not _is_storable(array.dtype):
        return None
    is_declared = isinstance(declared, np.dtype)
    # NumPy puts the scalars of a byte-swapped array, and stacks of its rows, in native order.
    if is_declared and not declared.isnative and declared.newbyteorder("=") == array.dtype:
        return array.astype(declared), declared
    if type(value) is np.ndarray:
        return array, array.dtype
    if not array.size and is_untyped(value):
        return (array.astype(declared), declared) if is_declared else (array, None)
    # A Python int has no width of its own, so it takes the declared one if it fits.
    if is_declared and declared.kind in "iu" and leaf_types(value) == {int}:
        limits = np.iinfo(declared)
        if limits.min <= int(array.min()) and int(array.max()) <= limits.max:
            array = array.astype(declared)
    return array, array.dtype


def _example_numbers(value: Any, declared: SourceSpec) -> tuple[Array, Any] | None:
    numbers = _numbers(value, declared.dtype)
    if numbers and declared.shape and type(value) in (list, tuple) and not value:
        # An empty list says nothing of its inner axes.
        return numbers[0].reshape(0, *(size or 0 for size in declared.shape[1:])), numbers[1]
    return numbers


def _strings(examples: list[Any], is_batch: bool) -> Piece | None:
    types = set(map(type, examples))
    if types <= {str, np.str_}:
        examples = [e if type(e) is str else str.__str__(e) for e in examples]
        kind, encoded = "text", [e.encode("utf-8", "surrogatepass") for e in examples]
    elif types <= {bytes, np.bytes_}:
        examples = [e if type(e) is bytes else bytes.__bytes__(e) for e in examples]
        kind, encoded = "bytes", examples
    else:
        return None
    value = object_array(examples) if is_batch else examples[0]
    return Piece(kind, value, len(examples), shape=(), examples=encoded)  # type: ignore[arg-type]


def _sparse(matrix: Any) -> Piece:
    if matrix.format != "csr" or matrix.ndim != 2:
        reason = f"a {matrix.ndim}-D {type(matrix).__name__} (only 2-D CSR is stored as sparse)"
        return Piece("object", matrix, matrix.shape[0], reason=reason)
    # The index type must follow from the width alone, to be the same in every item.
    matrix = matrix.copy()
    matrix.prune()
    matrix.indices = matrix.indices.astype(index_dtype(matrix.shape[1]), copy=False)
    return Piece("sparse", matrix, matrix.shape[0], matrix.dtype, matrix.shape[1:])


def example_piece(value: Any, declared: SourceSpec) -> Piece:
    # A fast path for the two most common types.
    if type(value) is str:
        return Piece("text", value, 1, None, (), None, [value.encode("utf-8", "surrogatepass")])
    is_numpy = type(value) is np.ndarray or isinstance(value, np.number)
    if is_numpy and value.dtype.kind in "biufc" and getattr(declared.dtype, "isnative", True):
        array = np.asarray(value)
        return Piece("array", array, 1, array.dtype, array.shape, array[np.newaxis])
    if isinstance(value, str | bytes):
        return _strings([value], False) or _object(value, value)
    if is_sparse(value):
        piece = _sparse(value)
        return piece if piece.count == 1 else _object(value, value)
    if (numbers := _example_numbers(value, declared)) is None:
        return _object(value, value)
    array, dtype = numbers
    record = value if dtype is None else array
    return Piece("array", record, 1, dtype, array.shape, stacked=array[np.newaxis])


def batch_size(value: Any) -> int | None:
    """Count the examples in a batch, or give None for a value that cannot be cut into any."""
    if isinstance(value, list | tuple):
        return len(value)
    shape = getattr(value, "shape", ())
    return int(shape[0]) if isinstance(shape, tuple) and shape else None


def batch_piece(value: Any, declared: SourceSpec, is_ragged: bool) -> Piece:
    """Describe a batch; `is_ragged` keeps a list whose examples happen to agree from stacking."""
    count = batch_size(value)
    if count is None:
        return _object(value, value, 0)
    if is_sparse(value):
        return _sparse(value)
    is_list = type(value) in (list, tuple)
    if not is_list and type(value) not in (np.ndarray, np.memmap):
        return _object(value, value, count)
    if is_list and not count:
        return Piece("empty", value, 0)
    may_stack = not is_list or (not is_ragged and (is_fixed(declared.shape) or not declared.shape))
    if may_stack and (numbers := _numbers(value, declared.dtype)):
        array, dtype = numbers
        record = value if dtype is None else array
        return Piece("array", record, count, dtype, array.shape[1:], stacked=array)
    if not count:
        return Piece("empty", value, 0)
    examples = list(value) if is_list or value.ndim > 1 else value.tolist()
    return _strings(examples, True) or _ragged(value, examples, declared)


def _ragged(value: Any, examples: list[Any], declared: SourceSpec) -> Piece:
    arrays = []
    dtypes: dict[Any, None] = {}
    for example in examples:
        if (numbers := _example_numbers(example, declared)) is None:
            return _object(value, example, len(examples))
        arrays.append(numbers[0])
        if numbers[1] is not None:
            dtypes[numbers[1]] = None
    if len(dtypes) > 1:
        reason = "a batch that mixes " + " and ".join(map(str, dtypes))
        return Piece("object", value, len(examples), reason=reason, mixed=True)
    dtype = next(iter(dtypes), None)
    shapes: set[Shape | None] = {array.shape for array in arrays}
    shape = reduce(widen, shapes)
    if shape == ():
        stacked = np.array(arrays, dtype)
        return Piece("array", stacked, len(arrays), dtype, (), stacked=stacked)
    if shape and declared.shape is None and is_object_array(value):
        # An object array is ragged by intent, even if its examples agree this once.
        shape = (None, *shape[1:])
    if dtype is not None:
        arrays = [
            np.require(a, dtype, ["C", "W"]) if a.size else np.empty(a.shape, dtype) for a in arrays
        ]
        value = object_array(arrays)
    return Piece("array", value, len(arrays), dtype, shape, examples=arrays)


def is_exact(piece: Piece, value: Any, is_batch: bool, in_records: bool) -> bool:
    """Check whether a value can be made again, type for type, from its flat form."""
    if not is_batch:
        if type(value) is np.ndarray:
            return value.ndim > 0
        return type(value) in _EXACT_TYPES or (piece.kind == "array" and np.isscalar(value))
    if type(value) is np.ndarray and value.dtype.kind not in "OUST":
        return True
    if type(value) is not np.ndarray if in_records else piece.kind == "sparse":
        return False
    # Stacking hides that a batch was an object array, and which of its floats were ints.
    if piece.stacked is not None and (is_object_array(value) or len(set(map(type, value))) > 1):
        return False
    return all(is_exact(piece, example, False, in_records) for example in value)
