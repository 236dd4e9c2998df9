"""From NumPy and SciPy to tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array, as_array, is_object_array, is_sparse, is_untyped

torch = require("torch", "torch", "fuel_stream.pytorch")


def to_tensors(value: Any) -> Any:
    """Convert what a tensor can hold without loss, also inside containers, and leave the rest."""
    if isinstance(value, torch.Tensor):
        return value
    if is_sparse(value):
        return _sparse(value)
    if type(value) is dict:
        return {key: to_tensors(part) for key, part in value.items()}
    if is_object_array(value):
        return to_tensors(value.item()) if value.ndim == 0 else [*map(to_tensors, value)]
    array = as_array(value)
    if array is not None and not is_untyped(value):
        return _dense(array) if _has_torch_dtype(array.dtype) else value
    return type(value)(map(to_tensors, value)) if type(value) in (list, tuple) else value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to whatever lies inside the containers that `to_tensors` makes."""
    if type(value) is dict:
        return {key: map_leaves(function, part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)([map_leaves(function, part) for part in value])
    return function(value)


def _has_torch_dtype(dtype: np.dtype[Any]) -> bool:
    return isinstance(getattr(torch, dtype.name, None), torch.dtype)


def _dense(array: Array) -> Any:
    # torch takes no read-only memory, negative stride or foreign byte order.
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A"])
    if array.dtype.type.__module__ == "numpy":
        return torch.from_numpy(array)
    # bfloat16 and the other types of ml_dtypes are passed as integers of the same width.
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def _sparse(matrix: Any) -> Any:
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        # torch relies on sorted, distinct columns, and does not check.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    parts = map(_dense, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*parts, size=matrix.shape, check_invariants=False)
