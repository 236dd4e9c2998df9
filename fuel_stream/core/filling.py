"""The values that padding and packing fill gaps with."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.failures import never_skip
from fuel_stream.core.values import Array


def fills_by_source(given: Any, sources: Sequence[str], argument: str) -> dict[str, Any]:
    """Take one value for all sources, or a dict of them. Zero is the default, and is left out."""
    fills = dict(given) if isinstance(given, Mapping) else dict.fromkeys(sources, given)
    if unknown := [name for name in fills if name not in sources]:
        raise ValueError(f"{argument} names {unknown}, but the padded sources are {sources}.")
    for fill in fills.values():
        if not np.isscalar(fill):
            hint = " The tokenizer may have no pad token: choose an id." * (fill is None)
            raise TypeError(
                f"{argument} must be a number, or one for each source, not {fill!r:.80}.{hint}"
            )
    return {name: fill for name, fill in fills.items() if fill != 0}


def fill_value(fills: Mapping[str, Any], source: str, dtype: np.dtype[Any]) -> Array:
    """Give a source's fill as a 0-d array, unless its dtype would make it another value."""
    if source not in fills:
        return np.zeros((), dtype)
    given = np.asarray(fill := fills[source])
    if dtype.kind == given.dtype.kind == "U":
        return given.astype(np.promote_types(dtype, given.dtype))
    if dtype.kind != "U" and np.can_cast(given.dtype, complex if dtype.kind == "c" else float):
        with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError):
            cast = given.astype(dtype)
            # Floats may round, but not overflow.
            is_exact = dtype.kind in "biu"
            if cast.item() == fill if is_exact else np.isfinite(cast) == np.isfinite(given):
                return cast
    error = ValueError(
        f"Source {source!r} is {dtype}, which cannot hold the padding value {fill!r}. Cast the "
        "source first, or give it a value of its own in a dict by source."
    )
    never_skip(error)
    raise error
