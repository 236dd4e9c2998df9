"""What examples and batches are made of, and how one becomes the other without loss."""

import itertools
import mmap
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fuel_stream.core.tensors import with_arrays

Array: TypeAlias = NDArray[Any]
Item: TypeAlias = tuple[Any, ...]

_Whole = TypeVar("_Whole", int, Array)

_PYTHON_NUMBERS = (bool, int, float, complex)
_EXACT_IN_FLOAT64 = 2**53


def whole_number(value: Any, name: str, minimum: int = 1) -> int:
    """Check an argument that counts something."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    return number


def as_tuple(names: Any) -> tuple[Any, ...]:
    """Take an argument that is one name or several."""
    return (names,) if isinstance(names, str) else tuple(names)


def ceil_div(numerator: _Whole, denominator: Any) -> _Whole:
    """Divide and round up, exactly."""
    quotient: _Whole = -(-numerator // denominator)
    return quotient


def is_sparse(value: Any) -> bool:
    """Tell a SciPy sparse array or matrix, without importing SciPy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def is_masked(value: Any) -> bool:
    """Tell a masked array, without importing ``numpy.ma``."""
    return type(value).__name__.startswith("Masked")


def is_table(value: Any) -> bool:
    """Tell a pandas DataFrame, without importing pandas. Iterating one gives its column names."""
    return isinstance(value, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def mapped_root(array: Any) -> "np.memmap[Any, Any] | None":
    """Find the map that an array views, if its file shows the same values."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    is_map = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap)
    return root if is_map and root.filename is not None and root.mode != "c" else None


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Tell a dtype whose values are numbers or records that their bytes fully describe."""
    return not dtype.hasobject and dtype.kind not in "UST" and dtype.itemsize > 0


def is_object_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "O"


def object_array(values: Sequence[Any]) -> Array:
    """Make a 1-D object array, even of values that NumPy would stack."""
    return np.fromiter(values, dtype=object, count=len(values))


def _leaves(values: Iterable[Any], depth: int = 64) -> Iterator[Any]:
    """Flatten lists, down to the most axes that an array can have."""
    for value in values:
        if depth and type(value) in (list, tuple):
            yield from _leaves(value, depth - 1)
        else:
            yield value


def leaf_types(value: Any) -> set[Any]:
    """Collect what a value or nested list is made of: Python types, and dtypes for NumPy's."""
    values = value if type(value) in (list, tuple) else (value,)
    types: set[Any] = set(map(type, values))
    if types.issubset(_PYTHON_NUMBERS) or types == {str}:
        return types
    return {
        leaf.dtype
        if type(leaf) in (np.ndarray, np.memmap) or isinstance(leaf, np.generic)
        else type(leaf)
        for leaf in _leaves(values)
    }


def as_array(value: Any) -> Array | None:
    """View a number, an array or a rectangular list of them as NumPy, if nothing is lost."""
    if type(value) is np.ndarray:
        return value if is_plain(value.dtype) else None
    types = leaf_types(value)
    dtypes = [kind for kind in types if isinstance(kind, np.dtype)]
    if not (len(types) == 1 if dtypes else types.issubset(_PYTHON_NUMBERS)):
        return None
    if not dtypes and bool in types and len(types) > 1:
        return None
    try:
        array = np.asarray(value, dtype=dtypes[0] if dtypes else None)
    except ValueError:
        return None
    if not is_plain(array.dtype):
        return None
    if not dtypes and int in types and array.dtype.kind in "fc":
        rounded = (type(n) is int and abs(n) > _EXACT_IN_FLOAT64 for n in _leaves(value))
        return None if any(rounded) else array
    return array


def is_untyped(value: Any) -> bool:
    """Tell an empty Python list, or a list of them: it has no dtype, whatever NumPy guesses."""
    return type(value) in (list, tuple) and next(_leaves(value), is_untyped) is is_untyped


def is_python(value: Any) -> bool:
    """Tell whether numbers are Python's own, going by the first, since `as_array` mixes none."""
    while (type(value) in (list, tuple) or (is_object_array(value) and value.ndim)) and len(value):
        value = value[0]
    return not isinstance(value, np.ndarray | np.generic)


def rounds_integers(examples: Sequence[Any], joined: Array) -> bool:
    """Tell whether joining examples as float64 has rounded a large integer among them."""
    if joined.dtype != np.float64:
        return False
    others = [example for example in examples if getattr(example, "dtype", int) != joined.dtype]
    if not others or not (np.abs(joined) >= _EXACT_IN_FLOAT64).any():
        return False
    leaves = map(np.asarray, _leaves(others))
    whole = (n for leaf in leaves if leaf.dtype.kind in "iu" for n in leaf.ravel().tolist())
    return any(float(number) != number for number in whole)


def shared_dtype(arrays: Sequence[Any]) -> np.dtype[Any] | None:
    """Give the arrays' one dtype if joining them would change its byte order, or else None."""
    first = arrays[0]
    if not isinstance(first, np.ndarray) or first.dtype.isnative:
        return None
    return first.dtype if all(getattr(a, "dtype", None) == first.dtype for a in arrays) else None


def stack(examples: Sequence[Any]) -> Any:
    """Join examples into one array, or into a 1-D object array when they do not fit in one."""
    first = examples[0]
    if isinstance(first, str | bytes | bytearray):
        return object_array(examples)
    if type(first) is not np.ndarray and is_sparse(first):
        return sys.modules["scipy.sparse"].vstack(examples, format="csr")
    try:
        if any(kind.__name__.startswith("Masked") for kind in set(map(type, examples))):
            return _stack_masked(examples)
        batch = np.asarray(examples, shared_dtype(examples))
    except ValueError:
        return object_array(examples)
    except (TypeError, RuntimeError):
        # NumPy refuses a tensor that has a gradient, is bfloat16 or is on a device.
        if (arrays := with_arrays(examples)) is examples:
            raise
        return stack(arrays)
    if not is_plain(batch.dtype) or (batch.size == 0 and is_untyped(list(examples))):
        return object_array(examples)
    are_ints = batch.dtype.kind == "f" and all(type(example) is int for example in examples)
    return object_array(examples) if are_ints or rounds_integers(examples, batch) else batch


def to_numpy(value: Any, dtype: Any = None) -> Any:
    """Like ``numpy.asarray``, but keep a mask, and take any tensor."""
    try:
        return np.asanyarray(value, dtype) if is_masked(value) else np.asarray(value, dtype)
    except (TypeError, RuntimeError):
        return np.asarray(with_arrays(value), dtype)


def _stack_masked(examples: Sequence[Any]) -> Any:
    # A masked scalar is always a float64, which would turn the integers beside it into floats.
    like = next((example for example in examples if example is not np.ma.masked), 0.0)
    gap = np.ma.masked_array(np.zeros_like(like), True)
    batch = np.ma.stack([gap if example is np.ma.masked else example for example in examples])
    return batch if is_plain(batch.dtype) else object_array(examples)


class PaddedRows(NamedTuple):
    """A batch of vectors that has been padded with zeros as it was read."""

    values: Array
    lengths: Array


class PackedStrings:
    """Texts in UTF-8, or bytes, end to end: a batch that a store takes with no step for each.

    `parts` hold the bytes, and `offsets` count through all of them.
    """

    def __init__(self, parts: Sequence[Array], offsets: Array, is_text: bool) -> None:
        self.parts, self.offsets, self.is_text = parts, offsets, is_text
        self.shape, self.nbytes = (len(offsets) - 1,), int(offsets[-1])

    @classmethod
    def of(cls, strings: Any, is_text: bool) -> "PackedStrings":
        each = [text.encode("utf-8", "surrogatepass") for text in strings] if is_text else strings
        offsets = np.fromiter(itertools.accumulate(map(len, each), initial=0), np.int64)
        return cls([np.frombuffer(b"".join(each), np.uint8)], offsets, is_text)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[str | bytes]:
        whole = b"".join(part.data for part in self.parts)
        for start, stop in itertools.pairwise(self.offsets.tolist()):
            data = whole[start:stop]
            yield data.decode("utf-8", "surrogatepass") if self.is_text else data


def prefix_mask(lengths: Array, width: int, on: Array) -> Array:
    """Make a row of `width` for each length: so many times the 0-d `on`, and then zeros."""
    if not width:
        return np.zeros((len(lengths), 0), on.dtype)
    # Every such row is a window onto one pattern, and copying windows beats comparing.
    pattern = np.zeros(2 * width, on.dtype)
    pattern[:width] = on
    windows = np.ndarray(width + 1, f"V{width * on.itemsize}", pattern, strides=(on.itemsize,))
    return np.ndarray((len(lengths), width), on.dtype, windows[width - lengths])


def batch_length(batch: Any) -> int:
    """Count the examples in one source of a batch."""
    return int(batch.shape[0]) if is_sparse(batch) else len(batch)


def columns_of(examples: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Give a list for each source. `zip` would make an object for each example."""
    return [list(map(operator.itemgetter(n), examples)) for n in range(len(examples[0]))]


def examples_of(batch: Any) -> Sequence[Any]:
    """Split one source of a batch. A sparse example is a matrix of one row."""
    if isinstance(batch, np.ndarray | list | tuple):
        return batch  # type: ignore[return-value]
    if is_sparse(batch):
        return [batch[row : row + 1] for row in range(batch.shape[0])]
    if isinstance(batch, Mapping) or is_table(batch):
        raise TypeError(
            f"A batch that is a {type(batch).__name__} cannot be split into examples. Make each "
            "of its columns a source, or turn it into one array."
        )
    return list(batch)


def _is_scalar(value: Any) -> bool:
    return value is None or np.isscalar(value)


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    """Apply `function` to a batch at once if it is one array, else to each of its examples."""
    if isinstance(batch, list | tuple) and batch:
        batch = stack(batch)
    if is_object_array(batch) and batch.ndim == 1 and not all(map(_is_scalar, batch)):
        return object_array([function(example) for example in batch])
    return function(batch)


def row_numbers(request: Any, length: int) -> Array:
    """Turn a slice, range or sequence of indices into int64 rows within ``[0, length)``."""
    # Seen as unsigned, a negative row is too large, so one pass clears the usual request.
    is_usual = type(request) is np.ndarray and request.dtype == np.int64 and request.ndim == 1
    if is_usual and np.maximum.reduce(request.view(np.uint64), initial=0) < length:
        return request  # type: ignore[no-any-return]
    if isinstance(request, slice):
        return np.arange(*request.indices(length))
    if isinstance(request, range):
        rows = np.arange(request.start, request.stop, request.step)
    else:
        rows = np.asarray(request)
    if rows.ndim == 1 and rows.size == 0:
        return np.empty(0, np.int64)
    if rows.dtype.kind == "b" and rows.shape == (length,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise TypeError(
            f"A request must be an int, a slice or a flat list of ints, not {request!r:.80}."
        )
    low, high = int(rows.min()), int(rows.max())
    row_number(low, length)
    row_number(high, length)
    rows = rows.astype(np.int64, copy=False)
    return np.where(rows < 0, rows + length, rows) if low < 0 else rows


def checked_rows(request: Any, length: int) -> Array | range:
    """Turn a request for a batch into rows in range: an array, or a range with a step of 1."""
    if isinstance(request, slice):
        request = range(length)[request]
    if isinstance(request, range) and request.step == 1 and 0 <= request.start <= request.stop:
        return request if request.stop <= length else row_numbers(request, length)
    return row_numbers(request, length)


def row_number(index: int, length: int) -> int:
    """Turn one index, which may count from the end, into a row within ``[0, length)``."""
    if not -length <= index < length:
        raise IndexError(f"Example {index} is out of range: there are {length}.")
    return index + length if index < 0 else index


def bytes_in(value: Any, levels: int = 6) -> int:
    """Estimate the size of a value, taking a long container to be like its first few parts."""
    if (kind := type(value)) is str or kind is bytes:
        return len(value)
    if kind is int or kind is float:
        return sys.getsizeof(value)
    if isinstance(value, dict):
        value = list(value.values())
    elif is_object_array(value):
        value = value.reshape(-1)
    elif not isinstance(value, list | tuple):
        if isinstance(value, str | bytes | bytearray):
            return len(value)
        size = getattr(value, "nbytes", None)
        return int(size) if isinstance(size, int | np.integer) else sys.getsizeof(value)
    sample = value[: 8 if levels else 0]
    return (
        sum(map(bytes_in, sample, itertools.repeat(levels - 1))) * len(value) // max(len(sample), 1)
    )
