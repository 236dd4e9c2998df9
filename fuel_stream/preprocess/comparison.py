"""Whether a value that is computed again is the one that a store holds."""

import contextlib
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuel_stream.core.spec import same_dtype
from fuel_stream.core.tensors import with_arrays
from fuel_stream.core.values import Array, as_array, is_masked, is_object_array, is_sparse

# How far floats of so many bytes may differ, as a share of their size.
_ROUNDING = {1: 0.25, 2: 2e-2, 4: 1e-4}
_FINEST_ROUNDING = 1e-6


def is_same(new: Any, old: Any) -> bool:
    """Compare values, in whatever form, and allow for the rounding of floats."""
    if type(new) is type(old) and type(new) in (str, bytes, int, type(None)):
        return bool(new == old)
    if is_sparse(new) and is_sparse(old):
        return is_same(new.toarray(), old.toarray())
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return list(new) == list(old) and all(is_same(new[key], old[key]) for key in new)
    with contextlib.suppress(ValueError):  # A palette image has no array.
        new, old = with_arrays(new), with_arrays(old)
    if is_masked(new) and is_masked(old):
        return is_same(*([np.ma.getmaskarray(v), np.ma.filled(v, 0)] for v in (new, old)))
    # The sources of a row, and any other tuple, each have their own scale.
    if type(new) is not tuple or type(old) is not tuple:
        first, second = as_array(new), as_array(old)
        if (
            first is not None
            and second is not None
            and "O" not in first.dtype.kind + second.dtype.kind
        ):
            return _are_close(first, second)
    if all(isinstance(v, list | tuple) or is_object_array(v) for v in (new, old)):
        return len(new) == len(old) and all(map(is_same, new, old))
    with contextlib.suppress(TypeError, ValueError):
        if new == old:
            return True
    return pickle.dumps(new) == pickle.dumps(old)


def _are_close(new: Array, old: Array) -> bool:
    if new.shape != old.shape:
        return not new.size and not old.size and len(new) == len(old)
    is_complex = old.dtype.kind == "c"
    if not is_complex and "float" not in old.dtype.name:
        return new.tobytes() == old.tobytes() or bool(np.array_equal(new, old))
    share = _ROUNDING.get(old.itemsize >> is_complex, _FINEST_ROUNDING)
    new, old = new.astype(np.complex128), old.astype(np.complex128)
    return bool(np.allclose(new, old, rtol=share, atol=share * _scale(new, old), equal_nan=True))


def _scale(new: Array, old: Array) -> float:
    """Return the size of an example's ordinary elements, whose rounding noise reaches those near 0.

    It goes by the lower quartile, so that a few huge elements hide no change in the others.
    """
    sizes = np.maximum(np.abs(new), np.abs(old))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    return float(min(sizes[-1], 10 * sizes[len(sizes) // 4])) if len(sizes) else 0.0


def has_other_dtype(new: Any, old: Any) -> bool:
    """Check whether two numeric arrays, or ragged batches of them, differ in dtype."""
    with contextlib.suppress(ValueError):  # A palette image has no array.
        new, old = with_arrays(new), with_arrays(old)
    if all(isinstance(v, list | tuple) or is_object_array(v) for v in (new, old)):
        return any(map(has_other_dtype, new, old))
    dtypes = [getattr(value, "dtype", None) for value in (new, old)]
    are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind not in "OSUT" for dtype in dtypes)
    return are_numbers and not same_dtype(*dtypes)
