"""A `Batch` at the end of a chain is not run: the store's writer cuts the examples into batches."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.schemes import ConstantScheme
from fuel_stream.storage.writing.rows import Join
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.cloning import unstarted
from fuel_stream.streams.stage import Kind, watch_of
from fuel_stream.transformers import Batch, Parallel, SkipErrors, Take


@dataclass
class Batching:
    """How examples are cut into batches, counting the places of skipped ones too.

    Attributes
    ----------
    size, ends
        The size of every batch, unless the place at which each ends is given.
    strictness
        As for `Batch`.
    joins
        What makes a source's batches, if they are not stacked.
    """

    size: int
    ends: Array | None = None
    strictness: int = 0
    joins: Mapping[str, Join] = field(default_factory=dict)

    def start_of(self, place: int) -> int:
        """Return the place at which the batch with this one starts."""
        if self.ends is None:
            return place - place % self.size
        return (
            int(self.ends[number - 1]) if (number := self.ends.searchsorted(place, "right")) else 0
        )

    def sizes_from(self, place: int) -> Any:
        if self.ends is None:
            return self.size
        return iter(np.diff(self.ends[self.ends > place], prepend=place).tolist())


def is_endless_batch(stage: Any) -> bool:
    scheme = stage.iteration_scheme
    is_constant = type(stage) is Batch and type(scheme) is ConstantScheme
    return is_constant and scheme.stated_counts() == (None, None)


def relinked(stage: Any, upstream: AbstractDataStream) -> AbstractDataStream:
    """Copy a stage, to read another stream. One that only reads ahead is left out."""
    if isinstance(stage, Parallel):
        config: Any = stage._config
        return Parallel(upstream, config.count, backend=config.backend, executor=config.executor)
    if stage.stage_kind is Kind.PASS_THROUGH:
        return upstream
    twin = unstarted(stage)
    twin.data_stream, twin.stage_watch = upstream, watch_of(stage)
    if type(stage) is SkipErrors:
        twin.produces_examples = upstream.produces_examples
    return twin  # type: ignore[no-any-return]


def without_batch(stream: Any, *, may_drop: bool) -> tuple[AbstractDataStream, Batching | None]:
    """Return a stream of the examples that a chain ends by batching, or else the chain itself.

    `may_drop` says whether the writer can leave out a short last batch.
    """
    batch, later = stream, list[Any]()
    while batch.stage_kind is Kind.PASS_THROUGH or type(batch) is SkipErrors:
        later.insert(0, batch)
        batch = batch.data_stream
    scheme = batch.iteration_scheme
    if type(batch) is not Batch or type(scheme) is not ConstantScheme:
        return stream, None
    examples, limit = batch.data_stream, scheme.stated_counts()[0]
    if (batch.strictness and not may_drop) or (limit is not None and (later or batch.strictness)):
        return stream, None
    for stage in later:
        examples = relinked(stage, examples)
        if type(stage) is SkipErrors:
            vars(examples).update(_reads_all=stage._reads_all)
    examples = examples if limit is None else Take(examples, limit)
    return examples, Batching(scheme.batch_size, strictness=batch.strictness)
