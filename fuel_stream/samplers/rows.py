"""The schemes behind ``dataset.stream(...)``."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from fuel_stream.randomness import SCHEME_STAGE, keyed_rng, resolve_seed
from fuel_stream.schemes import Counts, IterationScheme, batch_counts
from fuel_stream.values import Array, whole_number


class _RowRequests(Iterator[Any]):
    def __init__(self, rows: Array | range, batch_size: int | None, as_lists: bool) -> None:
        self.rows, self.batch_size, self.as_lists = rows, batch_size, as_lists
        self.start, self.stop = 0, len(rows)

    def __next__(self) -> Any:
        start = self.start
        if start >= self.stop:
            raise StopIteration
        if self.batch_size is None:
            self.start += 1
            return int(self.rows[start])
        self.start += self.batch_size
        rows = self.rows[start : self.start]
        return np.asarray(rows).tolist() if self.as_lists else rows

    def tell(self) -> int:
        return self.start

    def seek(self, where: int) -> None:
        self.start = where


class RowScheme(IterationScheme):
    """Every row once, in order or in an order keyed by seed and epoch."""

    _seeks = True
    _transient = ("_epoch",)

    def __init__(
        self, examples: int, batch_size: int | None, seed: int | None, drop_last: bool, lists: bool
    ) -> None:
        self.examples, self.batch_size, self.seed = examples, batch_size, seed
        self.drop_last, self.lists = drop_last, lists
        self.requests_examples = batch_size is None
        self._epoch = 0

    def get_request_iterator(self) -> Iterator[Any]:
        rows: Array | range = range(self.examples)
        if self.seed is not None:
            rows = keyed_rng(self.seed, SCHEME_STAGE, self._epoch).permutation(self.examples)
        self._epoch += 1
        return _RowRequests(rows[: self._counts()[0]], self.batch_size, self.lists)

    def _counts(self) -> Counts:
        if self.batch_size is None:
            return self.examples, None
        return batch_counts(self.examples, self.batch_size, self.drop_last)

    def _get_state(self) -> int:
        return self._epoch

    def _set_state(self, state: int) -> None:
        self._epoch = state


def scheme_for(
    examples: int,
    batch_size: int | None,
    *,
    shuffle: bool | Literal["chunks"],
    seed: int | None,
    drop_last: bool,
    rank: int,
    world_size: int,
    lists: bool = False,
    block_rows: int | None = None,
) -> IterationScheme:
    """Choose the scheme for ``dataset.stream``; batches are ranges or arrays unless `lists`."""
    if batch_size is not None:
        batch_size = whole_number(batch_size, "batch_size")
    if shuffle not in (False, True) or (rank, world_size) != (0, 1):
        raise ValueError("shuffle must be True or False, on one rank.")
    return RowScheme(
        examples, batch_size, resolve_seed(seed) if shuffle else None, drop_last, lists
    )
