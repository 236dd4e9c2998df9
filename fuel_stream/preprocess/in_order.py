"""Chains that read a dataset's parts in order, and copies of them that read only some parts."""

import copy
import itertools
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array, Item, is_object_array
from fuel_stream.datasets.preprocessed import SavedBatch, _SavedBatches
from fuel_stream.fingerprint.hooks import described
from fuel_stream.preprocess.parts.base import Parts
from fuel_stream.preprocess.parts.finding import parts_of
from fuel_stream.preprocess.trailing import is_endless_batch, relinked
from fuel_stream.samplers import DistributedSampler
from fuel_stream.samplers.rows import RowSampler
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme, SequentialScheme
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind, is_stateless, stages, watch_of
from fuel_stream.transformers import (
    Batch,
    Filter,
    FlatMapping,
    Padding,
    SkipErrors,
    Transformer,
    Unpack,
)
from fuel_stream.transformers.by_name import RowFilter, RowFlatMapping
from fuel_stream.transformers.mapping import Reordering

_OWN_KINDS = (Batch, Unpack, SkipErrors)


class InOrderChain:
    """A dataset's parts, read in order, and then stages that keep that order.

    Attributes
    ----------
    batch_size
        The most examples in a batch, as the last stage that makes batches has them.
    batch_ends
        The row at which each batch ends, if the batches are those that a store was saved in.
    """

    def __init__(self, members: list[Any], parts: Parts, scheme: Any) -> None:
        self.root, *self.later = members
        self.parts, self._scheme = parts, scheme
        self.last, self.is_batched = members[-1], members[-1].stage_is_batched
        self._root_size: int | None = getattr(scheme, "batch_size", None)
        self._saved_ends: Array | None = None
        if isinstance(self.root.iteration_scheme, _SavedBatches):
            self._saved_ends = self.root.dataset._selection.batch_ends
            self._root_size = int(np.diff(self._saved_ends, prepend=0).max())
        batches = [stage for stage in self.later if type(stage) is Batch]
        self.last_batch: Any = batches[-1] if batches and self.is_batched else None
        self.batch_size, self.batch_ends = self._root_size, self._saved_ends
        if self.last_batch is not None:
            self.batch_size = getattr(self.last_batch.iteration_scheme, "batch_size", None)
            self.batch_ends = None

    @classmethod
    def of(
        cls, stream: AbstractDataStream, parts: Parts | None = None, *, in_memory: bool = False
    ) -> "InOrderChain | str":
        """Return the chain, or else say why its rows cannot be traced to its input files."""
        members: list[Any] = stages(stream)
        root = members[0]
        for upstream, stage in itertools.pairwise(members):
            if list(stage.stage_inputs()) != [upstream] or not _keeps_order(stage):
                return f"{stage.stage_title} works across examples"
        if (
            type(root) is not DataStream
            or (parts := parts or parts_of(root.dataset, root.data_state, in_memory=in_memory))
            is None
        ):
            return f"{root.stage_title} does not tell which file or row each example comes from"
        scheme = _unwrapped(root.iteration_scheme)
        if not _is_in_order(scheme, root):
            return f"{root.stage_title} is not read whole and in order"
        return cls(members, parts, scheme)

    @property
    def ends_with_batch(self) -> bool:
        """Whether the items are as a `Batch` has stacked them."""
        working = (s for s in self.later if s.stage_kind is not Kind.PASS_THROUGH)
        return [type(stage) for stage in working if type(stage) is not SkipErrors][-1:] == [Batch]

    @property
    def has_functions_of_batches(self) -> bool:
        """Whether any stage meets batches, other than a `Batch` at the end."""
        members = [self.root, *self.later]
        stop = members.index(self.last_batch) if self.ends_with_batch else None
        return any(stage.stage_is_batched for stage in members[:stop])

    def arguments(self) -> dict[str, Any]:
        """Return all that decides the first stage's items, other than its parts."""
        own = {
            k: v
            for k, v in sorted(described(self.root).items())
            if k not in ("dataset", "iteration_scheme")
        }
        size = "as saved" if self._saved_ends is not None else self._root_size
        drop_last = getattr(self._scheme, "drop_last", False)
        return {**self.parts.arguments(), "stream": own, "batch_size": size, "drop_last": drop_last}

    def why_not_updatable(self) -> str | None:
        """Say why one part's rows may depend on more than that part, if they may."""
        root = self.root
        if getattr(self._scheme, "drop_last", False) and root.stage_is_batched:
            return f"{root.stage_title} drops its last batch"
        if (watch := watch_of(root)) and (watch.generators or watch.is_stateful):
            return f"{root.stage_title} is random"
        if self._saved_ends is not None and not _are_made_of_rows(root.dataset, self._saved_ends):
            return f"{root.stage_title} gives saved batches that its rows do not make up again"
        for stage in self.later:
            if stage.stage_kind is not Kind.PASS_THROUGH and (
                problem := _why_not_per_example(stage)
            ):
                return f"{stage.stage_title} {problem}"
        return None

    def rows_of(self, numbers: Array, most: int | None = None) -> Array:
        """List the dataset's rows in some parts, or only the first few of each."""
        ends = self.parts.ends
        assert ends is not None
        starts = np.append(0, ends)[numbers]
        sizes = (ends[numbers] - starts).clip(max=most or ends[-1])
        return np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes)  # type: ignore[no-any-return]

    def over(
        self, numbers: Array, most: int | None = None, batch_size: int | None = None
    ) -> AbstractDataStream:
        """Copy the chain, to read only some parts, and at most so many inputs of each.

        The copy leaves out a `Batch` that the chain ends with. If it still gives batches, its
        last `Batch` is a `NumberingBatch`, and `batch_size` is that of the items.
        """
        stream: Any = self._root_over(numbers, most, None if self.last_batch else batch_size)
        stream.sources, stream._axis_labels = self.root.sources, self.root._axis_labels
        for stage in self.later:
            if stage is not self.last_batch:
                stream = relinked(stage, stream)
            elif not self.ends_with_batch:
                scheme = ConstantScheme(batch_size or stage.iteration_scheme.batch_size)
                stream = NumberingBatch(stream, scheme)
                stream._sources, stream._axis_labels = stage._sources, stage._axis_labels
        return stream  # type: ignore[no-any-return]

    def _root_over(self, numbers: Array, most: int | None, batch_size: int | None) -> DataStream:
        dataset = self.root.dataset
        if self.parts.ends is None:
            dataset = copy.copy(dataset)
            dataset.files = [dataset.files[number] for number in numbers.tolist()]
            return DataStream(dataset) if most is None else _FirstRecords(dataset, most)
        rows = self.rows_of(numbers, most)
        if self.parts.files(numbers[:1].tolist()):
            dataset.prefetch_rows(rows)  # So that files at URLs are fetched side by side.
        if self._root_size is None:
            return DataStream(dataset, SequentialExampleScheme(rows))
        return DataStream(dataset, SequentialScheme(rows, batch_size or self._root_size))


def _unwrapped(scheme: Any) -> Any:
    if type(scheme) is _SavedBatches:
        scheme = scheme.order
    is_whole = type(scheme) is DistributedSampler and scheme.world_size == 1
    return scheme.sampler if is_whole and scheme.drop_last <= scheme.sampler.drop_last else scheme


def _is_in_order(scheme: Any, root: DataStream) -> bool:
    if scheme is None:
        return not root.stage_is_batched
    total = root.dataset.length_if_known or 0
    if type(scheme) in (SequentialScheme, SequentialExampleScheme):
        return type(scheme.indices) is range and scheme.indices == range(total)
    is_whole = type(root.iteration_scheme) is _SavedBatches or getattr(scheme, "_total", 0) == total
    return type(scheme) is RowSampler and not scheme.shuffle and is_whole


def _are_made_of_rows(dataset: Any, ends: Array) -> bool:
    """Check whether a store's rows come in the form of its saved batches, as padded ones do not."""
    # A few batches of ragged rows may have been stacked by chance.
    batches = [dataset.get_data(None, SavedBatch(n)) for n in {0, len(ends) // 2, len(ends) - 1}]
    return all(
        any(is_object_array(batch) or type(batch) in (list, tuple) for batch in saved)
        for rows, *saved in zip(dataset[[0]], *batches, strict=True)
        if is_object_array(rows)
    )


def _keeps_order(stage: Any) -> bool:
    if not isinstance(stage, Transformer) or isinstance(vars(stage).get("mapping"), Reordering):
        return False
    is_one_to_one = type(stage).get_data is Transformer.get_data
    is_known = type(stage) in (*_OWN_KINDS, Filter, FlatMapping, RowFilter, RowFlatMapping)
    return is_one_to_one or is_known or stage.stateless or stage.stage_kind is Kind.PASS_THROUGH


def _why_not_per_example(stage: Any) -> str | None:
    if stage.stage_seed is not None or stage.carried_state().outside:
        return "is random"
    if type(stage) is Batch:
        return (
            None if is_endless_batch(stage) and not stage.strictness else "may leave examples out"
        )
    if type(stage) in _OWN_KINDS:
        return None
    if not is_stateless(stage):
        return "is not declared stateless"
    if isinstance(stage, Padding):
        return "pads each example to fit its batch"
    if stage.stage_is_batched and stage.stage_kind is not Kind.MAP:
        return "drops or adds whole batches"
    return None


class _FirstRecords(DataStream):
    """Reads only the start of each file."""

    item_origins, stated_spec = DataStream.item_origins, DataStream.stated_spec
    stage_axis_labels = DataStream.stage_axis_labels

    def __init__(self, dataset: Any, most: int) -> None:
        super().__init__(dataset)
        self._most = most

    def get_data(self, request: Any = None) -> Any:
        if (reader := self.data_state).record >= self._most:
            reader.seek([reader.part + 1, 0, None])
        return super().get_data(request)


class NumberingBatch(Batch):
    """Numbers the examples that it takes, so that the places of those skipped later are known.

    The key of an origin becomes the example's number, followed by the origin that it had.
    """

    stage_kind, stage_title = Kind.BATCH, "Batch"
    transform_spec, _passed_labels = Batch.transform_spec, Batch._passed_labels
    stated_spec, stage_axis_labels = Batch.stated_spec, Batch.stage_axis_labels

    def __init__(self, data_stream: AbstractDataStream, scheme: ConstantScheme) -> None:
        super().__init__(data_stream, scheme)
        # The keys of the examples taken, until their reader removes them.
        self.taken: deque[Any] = deque()
        self._count = 0

    def get_data(self, request: Any = None) -> Item:
        batch = super().get_data(request)
        keys = list(enumerate(self._origins, self._count))
        self.taken.extend(keys)
        self._origins = [(self, key) for key in keys]
        self._count += len(keys)
        return batch

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self._origins

    def describe_origin(self, key: Any) -> str:
        _, (dataset, own) = key
        return dataset.describe_origin(own)  # type: ignore[no-any-return]
