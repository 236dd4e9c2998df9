"""Ragged sources, which come as a list of tensors even if a batch's rows happen to match.

`Padding` leaves a None in the spec's shape, since the padded length varies from batch to batch.
So only the chain can tell whether a source has been padded.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.values import is_untyped
from fuel_stream.datasets.preprocessed import replays_saved_batches
from fuel_stream.pytorch.tensors import to_tensors
from fuel_stream.streams import AbstractDataStream
from fuel_stream.transformers import Merge, Padding, Rename


def ragged_specs(stream: AbstractDataStream) -> dict[int, SourceSpec]:
    """Give the spec of each ragged source that has not been padded, by its index in a batch."""
    specs = enumerate(declared_spec(stream).values()) if stream.stage_is_batched else ()
    return {
        k: spec for k, spec in specs if None in (spec.shape or ()) and not _is_padded(stream, k)
    }


def _is_padded(stage: Any, index: int) -> bool:
    """Follow one source of a stage back through the chain, to see if it was padded."""
    if not stage.stage_is_batched:
        return False
    inputs = [(parent, k) for parent in stage.stage_inputs() for k in range(len(parent.sources))]
    if isinstance(stage, Rename | Merge):
        return _is_padded(*inputs[index])
    # Assigning to `sources` renames them, and the stated spec still has the old names.
    old = list(stage.stated_spec())
    is_renamed = len(old) == len(stage.sources) and set(old) != set(stage.sources)
    name = (old if is_renamed else stage.sources)[index]
    if any(name in (source, f"{source}_mask") for source in _masked_sources(stage)):
        return True
    return any(parent.sources[k] == name and _is_padded(parent, k) for parent, k in inputs)


def _masked_sources(stage: Any) -> Sequence[str]:
    if replays_saved_batches(stage):
        # The masks are all that a store keeps of a Padding.
        saved = stage.dataset.provides_sources
        return [name for name in saved if f"{name}_mask" in saved]
    return stage.mask_sources if isinstance(stage, Padding) else ()


def as_rows(batch: Any, spec: SourceSpec, device: Any) -> Any:
    """Give a ragged source's batch, which `to_tensors` has converted, as a list of tensors."""
    if is_tensor(batch):
        return list(batch)
    if type(batch) not in (list, tuple) or not isinstance(spec.dtype, np.dtype):
        return batch
    # An empty Python list has no dtype or shape of its own.
    empty = np.empty([size or 0 for size in spec.shape or ()], spec.dtype)
    return [to_tensors(empty).to(device) if is_untyped(row) and not row else row for row in batch]
