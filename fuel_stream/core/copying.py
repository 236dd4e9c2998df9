"""The one way to copy a value that its maker may refill, or its reader may edit."""

import copy
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.values import object_array

_NUMPY_SCALARS = set(np.sctypeDict.values()) - {np.void, np.object_}
IMMUTABLE = frozenset({int, float, bool, complex, str, bytes, type(None), range, *_NUMPY_SCALARS})
# Below so many levels `copy.deepcopy` takes over, which copes with a value that holds itself.
_MOST_LEVELS = 8
# In a longer list, it pays to look at all the types at once.
_FEW = 4


def copied(value: Any, levels: int = _MOST_LEVELS, *, shares: bool = False) -> Any:
    """Copy all that can change in a value. What cannot be copied, such as a lock, is kept.

    With `shares`, the value belongs to a dataset, which does not refill it. Read-only and
    memory-mapped arrays are then kept, and so are objects that only equal themselves.
    """
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is np.ndarray:
        if value.dtype.kind == "O":
            parts = copied(value.ravel().tolist(), levels, shares=shares)
            return object_array(parts).reshape(value.shape)
        return value if shares and not value.flags.writeable else value.copy("K")
    if levels and (kind is tuple or kind is list):
        if len(value) > _FEW and IMMUTABLE.issuperset(map(type, value)):
            return kind(value)
        return kind([copied(part, levels - 1, shares=shares) for part in value])
    if levels and kind is dict:
        return {key: copied(part, levels - 1, shares=shares) for key, part in value.items()}
    return _copied_object(value, shares)


def copied_item(item: Any) -> Any:
    """Do what `copied` does, more quickly for a tuple of arrays and numbers."""
    if type(item) is not tuple:
        return copied(item)
    values = []
    for value in item:
        if (kind := type(value)) is np.ndarray and not value.dtype.hasobject:
            value = value.copy("K")
        elif kind not in IMMUTABLE:
            value = copied(value)
        values.append(value)
    return tuple(values)


def _copied_object(value: Any, shares: bool) -> Any:
    if isinstance(value, np.ndarray):
        return value if shares and isinstance(value, np.memmap) else value.copy("K")
    if is_instance(value, "torch", "Tensor"):
        # deepcopy refuses a tensor with a gradient, and copies all of a view's storage.
        return value.clone()
    kind: Any = type(value)
    if kind is object or (shares and kind.__eq__ is object.__eq__):
        return value
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
