"""Picking examples from one source of a batch, and joining batches, whatever holds them."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array, examples_of, is_sparse, object_array
from fuel_stream.exceptions import SpecError


def take(batch: Any, positions: Array) -> Any:
    """Pick examples from one source of a batch, keeping its kind."""
    if type(batch) is np.ndarray:
        return batch.take(positions, axis=0)
    if hasattr(batch, "shape"):
        return getattr(batch, "iloc", batch)[positions]
    return [batch[position] for position in positions.tolist()]


def take_one(batch: Any, position: int) -> Any:
    """Pick one example from one source of a batch."""
    if type(batch) is not np.ndarray and is_sparse(batch):
        return batch[position : position + 1]
    example = getattr(batch, "iloc", batch)[position]
    # A view would keep the whole window alive, and let its reader change it.
    return example.copy() if isinstance(example, np.ndarray | np.void) else example


def joined(name: str, parts: Sequence[Any], is_ragged: bool = False) -> Any:
    """Join batches of one source, with no cast. Those of unequal shape become an object array."""
    first = parts[0]
    if len(parts) == 1 and not is_ragged:
        return first
    dtypes = {part.dtype for part in parts if hasattr(part, "dtype")}
    if len(numeric := {str(dtype) for dtype in dtypes if dtype.kind not in "OUST"}) > 1:
        raise SpecError(
            f"Source {name!r} has the dtypes {sorted(numeric)} in different rows. "
            "Cast it to one of them."
        )
    if all(map(is_sparse, parts)):
        return sys.modules["scipy.sparse"].vstack(parts, format="csr")
    if not is_ragged and all(isinstance(part, np.ndarray) for part in parts):
        kinds = {(part.dtype.kind, part.shape[1:]) for part in parts}
        if len(kinds) == 1 and any(isinstance(part, np.ma.MaskedArray) for part in parts):
            return np.ma.concatenate(parts)  # type: ignore[no-untyped-call]
        if len(kinds) == 1:
            return np.concatenate(parts, dtype=first.dtype if len(dtypes) == 1 else None)
    examples = [example for part in parts for example in examples_of(part)]
    is_listed = not is_ragged and any(isinstance(part, list) for part in parts)
    return examples if is_listed else object_array(examples)
