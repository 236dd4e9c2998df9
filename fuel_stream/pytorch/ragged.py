"""Which sources come as a list of tensors, also in a batch whose rows happen to be equal."""

from typing import Any

import numpy as np

from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.tensors import is_tensor
from fuel_stream.core.values import is_untyped
from fuel_stream.datasets.preprocessed import replays_saved_batches
from fuel_stream.pytorch.tensors import to_tensors
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import stages
from fuel_stream.transformers import Merge, Padding, Rename


def ragged_specs(stream: AbstractDataStream) -> dict[int, SourceSpec]:
    """Give the spec of each ragged source that has not been padded, by its place in a batch."""
    if not stream.stage_is_batched:
        return {}
    specs = enumerate(declared_spec(stream).values())
    ragged = {place: spec for place, spec in specs if None in (spec.shape or ())}
    if not ragged:
        return {}
    padded: dict[int, list[bool]] = {}
    for stage in stages(stream):
        inputs = stage.stage_inputs()
        padded[id(stage)] = _are_padded(
            stage, [pair for s in inputs for pair in zip(s.sources, padded[id(s)], strict=False)]
        )
    return {place: spec for place, spec in ragged.items() if not padded[id(stream)][place]}


def _are_padded(stage: Any, inputs: list[tuple[str, bool]]) -> list[bool]:
    """Tell it for each of a stage's sources, given the same for those of its inputs."""
    if not stage.stage_is_batched:
        return [False] * len(stage.sources)
    if isinstance(stage, Rename | Merge):
        return [is_padded for _, is_padded in inputs]
    with_masks = stage.mask_sources if isinstance(stage, Padding) else ()
    if replays_saved_batches(stage):
        # The masks are all that a store keeps of a Padding.
        saved = stage.dataset.provides_sources
        with_masks = [name for name in saved if f"{name}_mask" in saved]
    padded = {name for name, is_padded in inputs if is_padded}
    padded.update(with_masks, (f"{name}_mask" for name in with_masks))
    # Assigning to `sources` renames them.
    own = stage.stated_spec()
    is_renamed = len(own) == len(stage.sources) and set(own) != set(stage.sources)
    return [name in padded for name in (own if is_renamed else stage.sources)]


def as_rows(batch: Any, spec: SourceSpec, device: Any) -> Any:
    """Give a ragged source's batch, which `to_tensors` has converted, as a list of tensors."""
    if is_tensor(batch):
        return list(batch)
    if type(batch) not in (list, tuple) or not isinstance(spec.dtype, np.dtype):
        return batch
    # An empty Python list has no dtype or shape of its own.
    empty = np.empty([size or 0 for size in spec.shape or ()], spec.dtype)
    return [to_tensors(empty).to(device) if is_untyped(row) and not row else row for row in batch]
