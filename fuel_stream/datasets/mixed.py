"""Several datasets in set shares."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuel_stream.core.declarations import left_out
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.rows import RowNumbers, row_array
from fuel_stream.core.values import Array, whole_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.concatenated import ConcatenatedDataset
from fuel_stream.datasets.rows import checked_datasets
from fuel_stream.datasets.views import DatasetView
from fuel_stream.fingerprint import describe
from fuel_stream.samplers.lazy import permuted
from fuel_stream.samplers.weighted import checked_weights

# Below so many examples, the product of a position and a count fits in an int64.
_EXACT_IN_INT64 = 3 * 10**9


class MixedDataset(DatasetView):
    """So many examples from several indexable datasets, each in its exact share.

    The datasets are spread evenly along the order. Each is gone through in a random order, and
    again in a new one as often as its share needs, so its rows come equally often, give or take
    one. Memory does not depend on `num_examples`, not even in ``stream(shuffle=True)``.

    Parameters
    ----------
    datasets
        As for `ConcatenatedDataset`: they have the same sources, and agree on dtypes.
    weights
        Each dataset's share of the examples, on any scale.
    num_examples
        The length of the mix.
    seed
        Fixes the order within each dataset. None means that of `after`, or else
        ``config.default_seed``.
    after
        An earlier mix of the same datasets, in the same order. Each dataset goes on from where
        that mix ends, so no row comes again before all the others of its dataset have come.

    Attributes
    ----------
    counts : tuple of int
        The examples that come from each dataset.
    """

    _shuffles_lazily = True
    stored_block_rows = None
    # The examples that earlier mixes have drawn from each dataset.
    _drawn: Array | None = None

    def __init__(
        self,
        datasets: Iterable[Dataset],
        weights: ArrayLike,
        num_examples: int,
        *,
        seed: int | None = None,
        after: "MixedDataset | None" = None,
    ) -> None:
        parts = checked_datasets(datasets, "MixedDataset", "in set shares", "Mix")
        shares = checked_weights(weights, "weights")
        if len(shares) != len(parts):
            raise ValueError(f"MixedDataset has {len(parts)} datasets but {len(shares)} weights.")
        self._sizes = np.array([len(part) for part in parts])
        if len(empty := np.flatnonzero((self._sizes == 0) & (shares > 0))):
            raise ValueError(f"Dataset {empty[0]} is empty, so its weight must be 0.")
        self.counts = _apportioned(shares, whole_number(num_examples, "num_examples", 0))
        if after is not None:
            _check_follows(after, parts, seed)
            seed = after.seed
            self._drawn = np.add(after.counts, 0 if after._drawn is None else after._drawn)
        self.seed: int = resolve_seed(seed)
        self._keys = np.random.SeedSequence(self.seed).generate_state(len(parts), np.uint64)
        super().__init__((ConcatenatedDataset(parts),), sum(self.counts))

    def _fingerprint(self) -> dict[str, Any]:
        drawn = None if self._drawn is None else tuple(self._drawn.tolist())
        own = {"counts": self.counts, "after": drawn}
        return super()._fingerprint() | left_out("weights") | own

    def _translate(self, rows: RowNumbers) -> Array:
        owners, draws = _spread(row_array(rows), self.counts)
        if self._drawn is not None:
            draws = draws + self._drawn[owners]
        sizes = self._sizes[owners]
        passes, positions = np.divmod(draws, sizes)
        own = permuted(positions, sizes, self._keys[owners] + passes.astype(np.uint64))
        joined: Array = own + (self._sizes.cumsum() - self._sizes)[owners]
        return joined

    def _translate_one(self, row: int) -> int:
        return int(self._translate(np.array([row]))[0])


def _check_follows(after: Any, parts: tuple[Dataset, ...], seed: int | None) -> None:
    if not isinstance(after, MixedDataset):
        raise TypeError(f"after must be an earlier MixedDataset, not a {type(after).__name__}.")
    if seed not in (None, after.seed):
        raise ValueError(
            f"seed is {seed}, but the earlier mix has {after.seed}, and another order would repeat "
            "its rows. Leave seed out."
        )
    earlier = vars(after.datasets[0])["datasets"]
    for number, (old, new) in enumerate(zip_longest(earlier, parts)):
        if old is not new and not _is_same(old, new):
            raise ValueError(
                f"Dataset {number} is not the same as in the mix given as after. Give both mixes "
                "the same datasets in the same order, with a weight of 0 where one is not used."
            )


def _is_same(first: Dataset | None, second: Dataset | None) -> bool:
    ours, theirs = describe([first]), describe([second])
    return not (ours.unknown or theirs.unknown) and ours.facts == theirs.facts


def _apportioned(weights: Array, total: int) -> tuple[int, ...]:
    """Round each share down, and give what is left to those that lost most."""
    exact = list(map(Fraction, weights.tolist()))
    whole = sum(exact)
    quotas = [total * weight / whole for weight in exact]
    counts = list(map(int, quotas))
    by_loss = sorted(range(len(counts)), key=lambda number: counts[number] - quotas[number])
    for number in by_loss[: total - sum(counts)]:
        counts[number] += 1
    return tuple(counts)


def _spread(positions: Array, counts: tuple[int, ...]) -> tuple[Array, Array]:
    """Give the dataset at each position, and how many of its examples come before it.

    The datasets are halved again and again. Each time, one half's turns are spaced evenly.
    """
    edges = np.cumsum([0, *counts])
    kind = np.int64 if edges[-1] < _EXACT_IN_INT64 else object
    low, high = np.zeros_like(positions), np.full_like(positions, len(counts))
    for _ in range((len(counts) - 1).bit_length()):
        middle = (low + high) // 2
        first, total = (edges[middle] - edges[low]).astype(kind), edges[high] - edges[low]
        reached = positions * first + total // 2
        before = (reached // total).astype(np.int64)
        is_first = (reached + first) // total > before
        positions = np.where(is_first, before, positions - before)
        low, high = np.where(is_first, low, middle), np.where(is_first, middle, high)
    return low, positions
