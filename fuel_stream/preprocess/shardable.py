"""Cutting an epoch into shards that workers can compute with no help from the coordinator."""

from typing import Any

from fuel_stream.parallel.dispatch import why_unsendable
from fuel_stream.preprocess.shard_tasks import ShardRequests
from fuel_stream.schemes import ConstantScheme
from fuel_stream.streams import epochs, placement
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.stage import Kind, Stage, stages
from fuel_stream.transformers.batching import Batch


class ShardableChain:
    """An indexed read, then one-to-one stateless stages with at most one fixed-size `Batch`."""

    def __init__(self, members: list[Any], batch: Any) -> None:
        self.stages = members
        self._requests_per_item: int = 1 if batch is None else batch.iteration_scheme.batch_size

    @classmethod
    def of(cls, stream: Any) -> "ShardableChain | str":
        """Give the chain, or else the reason why it cannot be cut into shards."""
        while stream.stage_kind is Kind.PASS_THROUGH:
            stream = stream.data_stream
        members = stages(stream)
        batch = next(filter(_is_fixed_batch, members), None)
        for stage, reason in placement.place(stream, why_unsendable).kept:
            if stage is not batch:
                return f"{stage.stage_title} stays in the coordinator: {reason}"
        for stage in members:
            if stage is not batch and stage.stage_kind is not Kind.MAP:
                return f"{stage.stage_title} is not one-to-one"
        if members[0].iteration_scheme is None or not epochs.scheme_seeks(members[0]):
            return "it is not read by an iteration scheme that can seek"
        return cls(members, batch)

    def seek(self, cursor: Cursor) -> None:
        """Start the stages' own iterators at `cursor`. They only ever skip."""
        self._iterator = iter(self.stages[-1])
        self._iterator.seek(cursor)

    def tell(self) -> Cursor:
        cursor: Cursor = self._iterator.tell()
        return cursor

    def take(self, items: int) -> ShardRequests | None:
        """Pass over some items. If too few are left, give None; `seek` must then come next."""
        start = self._iterator.position * self._requests_per_item
        requests = self._iterator.skip(items, len(self.stages))
        if len(requests) < items * self._requests_per_item:
            return None
        return ShardRequests([epochs.progress_of(s).epoch for s in self.stages], start, requests)


def _is_fixed_batch(stage: Stage) -> bool:
    return type(stage) is Batch and type(stage.iteration_scheme) is ConstantScheme
