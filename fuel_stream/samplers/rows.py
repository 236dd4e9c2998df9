"""The samplers behind ``dataset.stream(...)``."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal

import numpy as np

from fuel_stream.core.values import ceil_div, whole_number
from fuel_stream.samplers.base import EvenSampler
from fuel_stream.samplers.chunks import ChunkSampler
from fuel_stream.samplers.distributed import DistributedSampler
from fuel_stream.samplers.lazy import LazyRows, permuted
from fuel_stream.samplers.plans import Plan, RowPlan
from fuel_stream.samplers.succession import Succession
from fuel_stream.schemes import IterationScheme

_RUN_ROWS = 64  # Where the data has no blocks of its own.
_WINDOW_RUNS = 32
_WINDOW_BATCHES = 4
_WINDOW_BYTES = 256 * 2**20


class RowSampler(EvenSampler):
    """Every row once, in order or uniformly shuffled, with one read for each item."""

    _public_name = "Dataset.stream"
    reads_windows = False

    def __init__(
        self,
        examples: int,
        batch_size: int | None,
        shuffle: bool,
        drop_last: bool,
        seed: int | None,
        lists: bool,
    ) -> None:
        # A seed that changes nothing must not make a save stale.
        super().__init__(examples, batch_size, drop_last, seed if shuffle else 0)
        self.shuffle, self.lists = shuffle, lists

    def _order_key(self, world_size: int) -> tuple[int, ...]:
        return ()

    def _arrange(self, rng: "np.random.Generator") -> Plan:
        rows = rng.permutation(self._total) if self.shuffle else range(self._total)
        return RowPlan(rows, self.batch_size, self.lists, interleaved=self.shuffle)


class LazyRowSampler(RowSampler):
    """Shuffles in constant memory, into other orders than `RowSampler` does."""

    _public_name = "MixedDataset.stream"

    def _order_key(self, world_size: int) -> tuple[int, ...]:
        return (0,)

    def _arrange(self, rng: "np.random.Generator") -> Plan:
        order = partial(permuted, size=self._total, key=int(rng.integers(2**63)))
        return RowPlan(LazyRows(range(self._total), order), self.batch_size, self.lists)


def _runs_in_window(run_rows: int, batch_size: int | None, row_bytes: int) -> int:
    """Choose enough runs to mix well, as far as memory allows."""
    batch_rows = 1 if batch_size is None else whole_number(batch_size, "batch_size")
    wanted = max(_WINDOW_RUNS, ceil_div(_WINDOW_BATCHES * batch_rows, run_rows))
    return max(2, min(wanted, _WINDOW_BYTES // max(1, run_rows * row_bytes)))


def scheme_for(
    examples: int,
    batch_size: int | None,
    *,
    shuffle: bool | Literal["chunks"],
    seed: int | None,
    drop_last: bool,
    rank: int | None,
    world_size: int | None,
    lists: bool = False,
    block_rows: int | None = None,
    row_bytes: int = 0,
    lazily: bool = False,
    dataset: object = None,
) -> IterationScheme:
    """Choose the scheme for ``dataset.stream``; batches are ranges or arrays unless `lists`."""
    sampler: EvenSampler
    if shuffle == "chunks":
        run_rows = block_rows or _RUN_ROWS
        runs = _runs_in_window(run_rows, batch_size, row_bytes)
        sampler = ChunkSampler(
            examples,
            batch_size,
            chunk_size=run_rows,
            preload_nchunks=runs,
            drop_last=drop_last,
            seed=seed,
        )
    elif shuffle in (False, True):
        kind = LazyRowSampler if lazily and shuffle else RowSampler
        sampler = kind(examples, batch_size, bool(shuffle), drop_last, seed, lists)
    else:
        raise ValueError(f'shuffle must be False, True or "chunks", not {shuffle!r}.')
    # One rank is wrapped too, so that its checkpoints can be restored on several.
    shared = DistributedSampler(sampler, rank=rank, world_size=world_size)
    if shuffle and seed is None and dataset is not None:
        shared._succession = Succession(dataset)
    return shared


def shuffle_orders(schemes: Iterable[Any]) -> dict[tuple[int, int | None], set[tuple[int, ...]]]:
    """Group the shuffling schemes by rows and seed. Equal keys in a group mean equal orders."""
    orders: dict[tuple[int, int | None], set[tuple[int, ...]]] = {}
    for scheme in schemes:
        is_shared = isinstance(scheme, DistributedSampler)
        sampler = scheme.sampler if is_shared else scheme
        # A job that has not started yet has no size.
        ranks = vars(scheme).get("world_size", 1) if is_shared else 1
        if isinstance(sampler, ChunkSampler | RowSampler) and sampler.shuffle:
            first = scheme._succession.first_alone if is_shared and scheme._succession else 0
            key = first, *sampler._order_key(ranks)
            if sampler._total > 1:
                orders.setdefault((sampler._total, sampler.seed), set()).add(key)
    return orders
