"""Random patches at new positions in each epoch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fuel_stream.core.declarations import left_out
from fuel_stream.core.spec import SourceSpec, declared_spec
from fuel_stream.core.values import Array, Item, row_number, row_numbers, whole_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.grids.selection import RandomBoxes
from fuel_stream.samplers.base import EvenSampler
from fuel_stream.samplers.plans import Plan, RowPlan, RunPlan
from fuel_stream.samplers.runs import Runs
from fuel_stream.schemes import IterationScheme, SequentialExampleScheme
from fuel_stream.streams import AbstractDataStream, DataStream


class ResampledPatches(Dataset):
    """What ``PatchDataset.random(resample=True)`` gives. Indexing it reads epoch 0."""

    _public_name = "PatchDataset.random"
    takes_arrays = gives_copies = True
    _latest: tuple[int, Any] | None = None

    def __init__(self, patches: Any, boxes: RandomBoxes) -> None:
        self._patches, self._boxes = patches, boxes
        self.provides_sources, self.num_examples = patches.sources, len(patches)
        self.stored_block_rows = patches.stored_block_rows
        self.example_iteration_scheme = SequentialExampleScheme(len(patches))
        super().__init__()

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            **left_out("boxes"),
            "patches": self._patches,
            "seed": self._boxes.seed,
            "mask": self._boxes.mask,
        }

    def for_epoch(self, epoch: int) -> Any:
        """Give the `PatchDataset` of one epoch, counted from 0. All share one cache."""
        if whole_number(epoch, "epoch", 0) == 0:
            return self._patches
        latest = self._latest
        if latest is None or latest[0] != epoch:
            latest = self._latest = epoch, self._patches._with_boxes(self._boxes.draw(epoch))
        return latest[1]

    def stitch(self, *args: Any, **kwargs: Any) -> Any:
        """As `PatchDataset.stitch`, for the patches of any epochs."""
        return self._patches.stitch(*args, **kwargs)

    def open(self) -> int:
        return 0

    def next_epoch(self, state: int) -> int:
        return state + 1

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        return self.filter_sources(self.for_epoch(state or 0).get_data(None, request))

    def row_keys(self, rows: Any) -> Array:
        return self._patches.row_keys(rows)  # type: ignore[no-any-return]

    def stream(
        self, batch_size: int | IterationScheme | None = None, **options: Any
    ) -> AbstractDataStream:
        """As `Dataset.stream`."""
        if isinstance(batch_size, IterationScheme):
            return super().stream(batch_size, **options)
        # With the epoch in the row numbers, workers and checkpoints need no state of ours.
        scheme: Any = super().stream(batch_size, **options).iteration_scheme
        scheme.sampler = _EpochRowSampler(scheme.sampler)
        return DataStream(AllEpochs(self), scheme)

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return declared_spec(self._patches)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}


class AllEpochs(Dataset):
    """The epochs of `ResampledPatches`, laid end to end. A request stays within one epoch."""

    _public_name = "PatchDataset.random.stream"
    stateless = True
    takes_arrays = gives_copies = True

    def __init__(self, patches: ResampledPatches) -> None:
        self._patches, self.provides_sources = patches, patches.sources
        self.num_examples = 2**62
        super().__init__()

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"patches": self._patches}

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        count = len(self._patches)
        if isinstance(request, int | np.integer):
            return self._patches.get_data(*divmod(row_number(int(request), len(self)), count))
        rows = row_numbers(request, len(self))
        epoch = int(rows[0]) // count
        return self._patches.get_data(epoch, _shifted(request, -epoch * count))

    def row_keys(self, rows: Any) -> Array:
        return self._patches.row_keys(np.asarray(rows) % len(self._patches))

    def stated_spec(self) -> Mapping[str, SourceSpec]:
        return declared_spec(self._patches)


class _EpochRowSampler(EvenSampler):
    """Another sampler's order, moved to each epoch's own rows of `AllEpochs`."""

    _public_name = "the order of PatchDataset.random"

    def __init__(self, sampler: EvenSampler) -> None:
        super().__init__(sampler._total, sampler.batch_size, sampler.drop_last, sampler.seed)
        self.sampler = sampler

    @property
    def reads_windows(self) -> bool:
        return self.sampler.reads_windows

    def _arrange(self, rng: "np.random.Generator") -> Plan:
        plan, first = self.sampler._arrange(rng), self.epoch * self._total
        if isinstance(plan, RunPlan):
            return replace(plan, runs=Runs(plan.runs.starts + first, plan.runs.lengths))
        assert isinstance(plan, RowPlan)
        return replace(plan, rows=_shifted(plan.rows, first))


def _shifted(rows: Any, offset: int) -> Any:
    # Keep a range as a range, since that tells the dataset to read ahead.
    if isinstance(rows, range):
        return range(rows.start + offset, rows.stop + offset, rows.step)
    return np.asarray(rows) + offset
