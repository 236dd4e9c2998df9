"""What grids need to know of an array, whichever library it belongs to."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.rows import Rows
from fuel_stream.core.values import Array
from fuel_stream.exceptions import SpecError
from fuel_stream.grids.grid import Region
from fuel_stream.readers import wrap

_SLAB_BYTES = 16 << 20


class GridArray:
    """An N-D array that is read and written a region at a time.

    Attributes
    ----------
    labels
        The array's own names for its axes, if it names them all.
    chunks, shards
        The shape of what is decoded together, and of what shares a file; or None.
    coordinates
        The coordinate values of each axis that has any, by the axis's index.
    """

    coordinates: dict[int, Array]

    def __init__(self, array: Any, name: str) -> None:
        if not hasattr(array, "shape") or not hasattr(array, "dtype"):
            raise TypeError(
                f"{name} must be a NumPy, zarr, h5py or xarray array, not a {type(array).__name__}."
            )
        refuse_masked(array, name)
        self.data = data = wrap(array)
        self.shape: tuple[int, ...] = tuple(map(int, data.shape))
        if not isinstance(data.dtype, np.dtype):
            raise TypeError(f"{name} has the dtype {data.dtype}. Convert it to a NumPy array.")
        self.dtype: np.dtype[Any] = data.dtype
        labels, chunks = getattr(data, "axis_labels", None), getattr(data, "chunks", None)
        self.coordinates = {}
        if is_instance(data, "xarray", "DataArray"):
            labels, self.data = data.dims, data.variable
            stored = data.encoding.get("preferred_chunks", {})
            indexed = [(k, dim) for k, dim in enumerate(labels) if dim in data.coords]
            self.coordinates = {k: data[dim].values for k, dim in indexed}
            if chunks is None and _is_loaded(data.variable):
                self.data = data.values
            elif chunks is None and stored:
                chunks = [stored.get(dim, size) for dim, size in data.sizes.items()]
        self.labels: tuple[Any, ...] | None = tuple(labels) if labels and all(labels) else None
        # Dask lists the size of every chunk.
        self.chunks = tuple(max(1, int(np.max(size))) for size in chunks) if chunks else None
        self.shards: tuple[int, ...] | None = getattr(data, "shards", None)

    @property
    def native(self) -> Any:
        return self.data.native if isinstance(self.data, Rows) else self.data

    @property
    def memory(self) -> Array | None:
        """The array itself, if it is in memory or mapped into it."""
        native = self.native
        return np.asarray(native) if isinstance(native, np.ndarray) else None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def block(self, shards: bool = False) -> tuple[int, ...]:
        """Give the shape of a chunk or shard; for an array without any, of a contiguous slab."""
        stored = (self.shards if shards else None) or self.chunks
        return stored or slab(self.shape, self.dtype.itemsize)

    def read(self, region: Region) -> Array:
        """Give a copy of a region."""
        values = self.data[(*region, ...)]
        return np.asarray(values, copy=True if not isinstance(self.data, Rows) else None)

    def write(self, region: Region, values: Array) -> None:
        self.native[(*region, ...)] = values

    def check_writable(self) -> None:
        native = self.native
        if isinstance(native, np.ndarray):
            is_writable = native.flags.writeable
        elif is_instance(native, "h5py", "Dataset"):
            is_writable = native.file.mode != "r"
        elif is_instance(native, "zarr", "Array"):
            is_writable = not native.read_only
        else:
            raise TypeError(
                f"The output must be a NumPy, zarr or h5py array, not a {type(native).__name__}."
            )
        if not is_writable:
            raise ValueError(
                "The output is read-only. Open it for writing, or give another as out."
            )


def _is_loaded(variable: Any) -> bool:
    """Tell whether an xarray variable is in memory, by whether two empty slices share a base."""
    nothing = (slice(0, 0),) * variable.ndim
    first, second = (variable[nothing].values.base for _ in range(2))
    return not nothing or (first is not None and first is second)


def slab(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Give the largest contiguous block of a C-ordered array that is cheap to hold."""
    room, sizes = max(1, _SLAB_BYTES // max(1, itemsize)), []
    for length in reversed(shape):
        sizes.append(max(1, min(length, room)))
        room //= sizes[-1]
    return tuple(reversed(sizes))


def refuse_masked(values: Any, name: str) -> None:
    if is_instance(values, "numpy.ma", "MaskedArray"):
        raise TypeError(f"{name} is a masked array, whose mask would be lost. Use its filled().")


def cast_exactly(values: Array, dtype: np.dtype[Any], what: str, remedy: str) -> Array:
    """Convert to `dtype`. Floats may round to fewer digits; no value may change otherwise."""
    if values.dtype == dtype:
        return values
    kinds = values.dtype.kind + dtype.kind
    comparable = set(kinds) <= set("biufc") or set(kinds) <= set("UTO") or kinds[0] == kinds[1]
    if comparable and (kinds[0] != "c" or kinds == "cc"):
        with np.errstate(all="ignore"):
            result = values.astype(dtype)
            if kinds in ("ff", "fc", "cc"):
                is_kept = np.array_equal(np.isfinite(result), np.isfinite(values))
            else:
                # The round trip catches rounding, and the comparison a sign that wrapped.
                back = (result.real if kinds[1] == "c" else result).astype(values.dtype)
                is_kept = all(np.array_equal(a, values, kinds[0] in "mM") for a in (back, result))
        if is_kept:
            return result
    raise SpecError(f"{what} holds {values.dtype} values that {dtype} cannot hold. {remedy}")
