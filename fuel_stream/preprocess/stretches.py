"""Cutting an epoch into stretches that workers can compute with no help from the coordinator."""

import itertools
from typing import Any

from fuel_stream.parallel.segments import why_unsendable
from fuel_stream.parallel.tally import count_on, epochs_of, iterators_up_to
from fuel_stream.preprocess.shard_tasks import Stretch
from fuel_stream.schemes import ConstantScheme
from fuel_stream.streams import AbstractDataStream, checkpoint, epochs, placement
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.transformers.batching import Batch


class Line:
    """An indexed read, then one-to-one stateless stages with at most one fixed-size `Batch`."""

    def __init__(self, stages: list[Any], batch: Any) -> None:
        self._stages = stages
        split = len(stages) if batch is None else stages.index(batch)
        self.before, self.after = stages[:split], stages[split + 1 :]
        self.batch_size: int | None = None if batch is None else batch.iteration_scheme.batch_size
        self._iterators: list[DataIterator] = []

    @classmethod
    def of(cls, stream: Any) -> "Line | str":
        """Give the chain as a line, or else the reason why it is not one."""
        while stream._is_transparent:
            stream = stream.data_stream
        stages, plan = epochs.stages(stream), placement.plan(stream, why_unsendable)
        batch = next(filter(_is_fixed_batch, stages), None)
        for stage, reason in plan.kept:
            if stage is not batch:
                return f"{stage.stage_name} stays in the coordinator: {reason}"
        for stage in stages:
            if stage is not batch and not stage._reads_one_item:
                return f"{stage.stage_name} is not one-to-one"
        if not epochs.scheme_seeks(stages[0]):
            return "its iteration scheme cannot seek"
        return cls(stages, batch)

    def seek(self, cursor: Cursor) -> None:
        """Start the stages' own iterators at `cursor`. They are counted on, but never read."""
        last = iter(self._stages[-1])
        checkpoint.seek(last, cursor)
        self._iterators = iterators_up_to(last, self._stages)

    def tell(self) -> Cursor:
        return checkpoint.tell(self._iterators[-1])

    def take(self, items: int) -> Stretch | None:
        """Pass over some items; None, and a place that means nothing, if too few are left."""
        before, rest = self._iterators[: len(self.before)], self._iterators[len(self.before) :]
        wanted = items * (self.batch_size or 1)
        requests = list(itertools.islice(before[0].request_iterator or (), wanted))
        if len(requests) < wanted:
            return None
        if rest:
            sizes = list(itertools.islice(rest[0].request_iterator or (), items))
            if sizes != [self.batch_size] * items:
                return None
        first = self._iterators[-1]._epoch_progress.position
        count_on(before, wanted)
        count_on(rest, items)
        return Stretch(first, requests, (epochs_of(before), epochs_of(rest[1:])))


def _is_fixed_batch(stage: AbstractDataStream) -> bool:
    return type(stage) is Batch and type(stage.iteration_scheme) is ConstantScheme
