"""Checks the JSON values that a user keeps with a store."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fuel_stream.storage.manifest import MAX_MANIFEST_BYTES, MAX_NESTING


def checked_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy made of plain JSON values, or raise if a manifest cannot hold them."""
    try:
        _json_size(dict(attrs), 1, {})
        result: dict[str, Any] = json.loads(
            json.dumps(dict(attrs), default=_plain, allow_nan=False)
        )
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"attrs must be a dict of JSON values, but {error}.") from None
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    raise TypeError(f"{value!r:.80} is a {type(value).__name__}")


def _json_size(value: Any, level: int, known: dict[tuple[int, int], int]) -> int:
    """Count the fewest bytes that a value takes as JSON, and raise if it passes a limit.

    JSON repeats a list wherever it is referred to, but each is measured once here, so a few lists
    that would spell out gigabytes are refused at once.
    """
    if not isinstance(value, dict | list | tuple | np.ndarray):
        return len(value) + 2 if isinstance(value, str) else len(json.dumps(value, default=_plain))
    if (id(value), level) in known:
        return known[id(value), level]
    if level + getattr(value, "ndim", 1) > MAX_NESTING:
        raise ValueError(f"they nest {MAX_NESTING} levels deep or more")
    if isinstance(value, np.ndarray):
        size = 2 * max(math.prod(value.shape[:axes]) for axes in range(value.ndim + 1))
    else:
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise TypeError(f"the keys {list(value)!r:.80} are not all strings")
        children = [*value, *value.values()] if isinstance(value, dict) else value
        size = 1 + sum(1 + _json_size(child, level + 1, known) for child in children)
    if size > MAX_MANIFEST_BYTES:
        raise ValueError("as JSON they would pass 64 MiB. Save large values as a split")
    known[id(value), level] = size
    return size
