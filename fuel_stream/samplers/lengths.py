"""Batches by a budget of tokens."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuel_stream.core.values import Array, ceil_div, whole_number
from fuel_stream.samplers.base import Sampler
from fuel_stream.samplers.loads import LoadRequest, loads_of
from fuel_stream.samplers.plans import Plan, RankShare, checksum_of, too_few_rows
from fuel_stream.samplers.runs import Runs
from fuel_stream.schemes import Counts


class LengthSampler(Sampler):
    """Batch examples of like length, as many as fit a budget once they are padded.

    An epoch has each example once. The order of the batches is new in each, and so is the way in
    which examples of equal length are shared between them. For several ranks, wrap it in
    `DistributedSampler`.

    Parameters
    ----------
    lengths
        The length of each example, as ``dataset.lengths(source)`` gives them.
    max_tokens
        The most that a batch's rows times its longest length may come to, on each rank.
    seed
        Fixes the order of every epoch. None means ``config.default_seed``.

    Raises
    ------
    ValueError
        If an example is longer than `max_tokens`.
    """

    def __init__(self, lengths: ArrayLike, max_tokens: int, *, seed: int | None = None) -> None:
        super().__init__(seed)
        self.max_tokens = whole_number(max_tokens, "max_tokens")
        self._lengths = _checked_lengths(lengths, self.max_tokens)
        self._edges = _batch_edges(np.sort(self._lengths)[::-1], self.max_tokens)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | {"lengths": self._lengths}

    def sample(self, rng: "np.random.Generator") -> Iterator[LoadRequest]:
        # A subclass that overrides this method has a `_plan` that calls it, so use our own.
        return loads_of(LengthSampler._plan(self, rng).requests(RankShare(), 0))

    @property
    def reads_windows(self) -> bool:
        return type(self).sample is not LengthSampler.sample

    def check_rows_exist(self, length: int | None, dataset: str) -> None:
        if length not in (None, len(self._lengths)):
            raise ValueError(
                f"{self.sampler_name} has {len(self._lengths)} lengths, but the {dataset} has "
                f"{length} examples. Give it those of this dataset; to leave examples out, use "
                "dataset.select(rows) first."
            )

    def _plan(self, rng: "np.random.Generator") -> Plan:
        shuffled = rng.permutation(len(self._lengths))
        rows = shuffled[np.argsort(-self._lengths[shuffled], kind="stable")]
        order = rng.permutation(len(self._edges) - 1)
        batches = Runs(self._edges[order], np.diff(self._edges)[order])
        return _LengthPlan(rows[batches.rows()], batches.offsets)

    def _counts_of(self, share: RankShare) -> Counts:
        steps = _steps(len(self._lengths), len(self._edges) - 1, share)
        # A rank's examples depend on which batches fall to it, unless it gets all or none.
        return len(self._lengths) if share.world_size == 1 else None if steps else 0, steps


def _checked_lengths(given: ArrayLike, max_tokens: int) -> Array:
    lengths = np.asarray(given)
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise ValueError(
            f"lengths must be a whole number for each example, not {lengths.dtype} of shape "
            f"{lengths.shape}. dataset.lengths(source) gives them."
        )
    if len(bad := np.flatnonzero(lengths < 0)):
        raise ValueError(f"lengths cannot be negative, but number {bad[0]} is {lengths[bad[0]]}.")
    if len(bad := np.flatnonzero(lengths > max_tokens)):
        raise ValueError(
            f"{len(bad)} example(s) are longer than max_tokens={max_tokens}; the first is example "
            f"{bad[0]}, of length {lengths[bad[0]]}. Raise max_tokens to {lengths.max()}, or leave "
            "them out with dataset.select(lengths <= max_tokens)."
        )
    return lengths.astype(np.int64)


def _batch_edges(descending: Array, max_tokens: int) -> Array:
    edges = [0]
    while edges[-1] < len(descending):
        rows = max_tokens // max(int(descending[edges[-1]]), 1)
        edges.append(min(edges[-1] + rows, len(descending)))
    return np.array(edges)


def _steps(rows: int, batches: int, share: RankShare) -> int:
    if share.drop_last:
        return batches // share.world_size
    steps = ceil_div(batches, share.world_size)
    if rows < steps * share.world_size:
        raise too_few_rows(rows, steps, share.world_size)
    return steps


@dataclass(frozen=True)
class _LengthPlan(Plan):
    """Rows that are cut into batches at `edges`. Ranks take whole batches in turn."""

    rows: Array
    edges: Array

    @property
    def checksum(self) -> int:
        return checksum_of(self.rows, self.edges)

    def _shared_edges(self, share: RankShare) -> Array:
        """Halve the largest batches, or drop the last, until all ranks can have equally many."""
        count = len(self.edges) - 1
        wanted = _steps(len(self.rows), count, share) * share.world_size
        if wanted <= count:
            return self.edges[: wanted + 1]
        largest = list(zip((-np.diff(self.edges)).tolist(), self.edges.tolist(), strict=False))
        heapq.heapify(largest)
        cuts = []
        for _ in range(wanted - count):
            minus_size, start = largest[0]
            half = -minus_size // 2
            heapq.heapreplace(largest, (-half, start))
            heapq.heappush(largest, (minus_size + half, start + half))
            cuts.append(start + half)
        return np.sort(np.append(self.edges, cuts))

    def requests(self, share: RankShare, step: int) -> Iterator[list[int]]:
        edges, size = self._shared_edges(share), share.world_size
        own = range(step * size + share.rank, len(edges) - 1, size)
        return (self.rows[edges[number] : edges[number + 1]].tolist() for number in own)

    def remaining(self, share: RankShare, steps: int) -> Plan:
        edges = np.union1d(self._shared_edges(share), self.edges)[steps * share.world_size :]
        return _LengthPlan(self.rows[edges[0] :], edges - edges[0])
