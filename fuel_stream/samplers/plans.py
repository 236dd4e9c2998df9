"""Plans: one epoch's order, from which any rank's requests follow, from any step on."""

import itertools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuel_stream.core.randomness import keyed_rng
from fuel_stream.core.values import Array, ceil_div
from fuel_stream.samplers.lazy import LazyRows, rows_at
from fuel_stream.samplers.runs import Runs
from fuel_stream.samplers.windows import BatchRequest, RowWindow, example_requests

_CHECKED_ROWS = 4096  # The rows or runs that a plan's checksum covers.
_ROWS_AT_ONCE = 4096  # The rows that are looked up, or become Python ints, at a time.


@dataclass(frozen=True)
class RankShare:
    """One rank's part of an epoch."""

    rank: int = 0
    world_size: int = 1
    drop_last: bool = False

    def of_every_rank(self) -> list["RankShare"]:
        return [replace(self, rank=rank) for rank in range(self.world_size)]


class Plan(ABC):
    """An epoch before it is shared out. Every rank makes the same one."""

    @property
    @abstractmethod
    def checksum(self) -> int:
        """A checksum of how the epoch begins, to detect that a restored epoch differs."""

    @abstractmethod
    def requests(self, share: RankShare, step: int) -> Iterator[Any]:
        """Give one rank's requests from `step` on, or raise at once if there is no fair share."""

    @abstractmethod
    def remaining(self, share: RankShare, steps: int) -> "Plan":
        """Plan what is left when every rank of `share`'s world has taken so many steps."""

    def scattered_rows(self, share: RankShare) -> tuple[Array | LazyRows, int] | None:
        """Give one rank's rows and the number in a step; None if they need no prefetching."""
        return None

    def requests_as_range(self, share: RankShare) -> range | None:
        """Give one rank's requests, if they are single rows that make up a range."""
        return None


def checksum_of(*arrays: Array | range | LazyRows) -> int:
    heads = [np.asarray(array[:_CHECKED_ROWS], "<i8").tobytes() for array in arrays]
    return zlib.crc32(b"".join(heads))


class UnevenSharesError(ValueError):
    """The ranks cannot all take the same number of steps."""


def too_few_rows(rows: int, steps: int, world_size: int) -> ValueError:
    if rows < world_size:
        return UnevenSharesError(
            f"{rows} examples cannot be shared between {world_size} ranks, and drop_last=True "
            f"would leave none. Use at most {rows} ranks, or let every rank read them all with "
            "rank=0, world_size=1."
        )
    return UnevenSharesError(
        f"{rows} examples cannot be shared so that {world_size} ranks take equally many steps: "
        f"{steps} steps each would need at least {steps * world_size}. Pass drop_last=True to "
        "leave out the remainder, or use larger batches."
    )


class BatchBounds:
    """One rank's even share of `total` rows, and where it is cut into batches."""

    def __init__(self, total: int, batch_size: int | None, share: RankShare) -> None:
        self.batch_size = batch_size or 1
        least, spare = divmod(total, share.world_size)
        self.first = share.rank * least + min(share.rank, spare)
        self.size = least + (share.rank < spare)
        if share.drop_last:
            self.steps = least // self.batch_size
            self.used = self.steps * self.batch_size
        else:
            self.steps = ceil_div(total, self.batch_size * share.world_size)
            self.used = self.size
        if least < self.steps:
            raise too_few_rows(total, self.steps, share.world_size)

    def start(self, step: int) -> int:
        """Count the rows before `step`. Batches are full, but leave a row for each later one."""
        return min(step * self.batch_size, self.used - (self.steps - step))

    def bounds(self, step: int, stop: int) -> Iterator[tuple[int, int]]:
        """Give the start and the stop of each batch from `step` up to `stop`."""
        regular = max(step, min(stop, self.steps - 1))
        size = self.batch_size
        last = map(self.start, range(regular, stop + 1))
        return itertools.pairwise(itertools.chain(range(step * size, regular * size, size), last))


@dataclass(frozen=True)
class RowPlan(Plan):
    """Rows that are requested as they come: by range or array, or by list if `lists`."""

    rows: Array | range | LazyRows
    batch_size: int | None
    lists: bool
    # Whether rank r takes every world_size-th row from r on, so that the ranks together follow
    # a shuffled order. If not, each takes one contiguous part, which reads faster.
    interleaved: bool = True

    @property
    def checksum(self) -> int:
        return checksum_of(self.rows)

    def _own(self, share: RankShare) -> tuple[slice, BatchBounds]:
        batching = BatchBounds(len(self.rows), self.batch_size, share)
        if self.interleaved:
            return slice(share.rank, None, share.world_size), batching
        return slice(batching.first, batching.first + batching.size), batching

    def requests(self, share: RankShare, step: int) -> Iterator[Any]:
        own, batching = self._own(share)
        rows = self.rows[own]
        if self.batch_size is None:
            return _ints(rows[step : batching.steps])
        batches = _batches(rows, batching.bounds(step, batching.steps))
        return map(_as_list, batches) if self.lists else batches

    def scattered_rows(self, share: RankShare) -> tuple[Array | LazyRows, int] | None:
        rows = self.rows[self._own(share)[0]]
        return None if isinstance(rows, range) else (rows, self.batch_size or 1)

    def requests_as_range(self, share: RankShare) -> range | None:
        if self.batch_size is not None or not isinstance(self.rows, range):
            return None
        own, batching = self._own(share)
        return self.rows[own][: batching.steps]

    def remaining(self, share: RankShare, steps: int) -> Plan:
        rows, size = self.rows, share.world_size
        ranks = [BatchBounds(len(rows), self.batch_size, own) for own in share.of_every_rank()]
        seen = np.array([batching.start(steps) for batching in ranks])
        if self.interleaved:
            # Near the end of an epoch, some ranks have taken more rows than others.
            tail = min(seen.max() * size, len(rows))
            uneven = np.arange(seen.min() * size, tail)
            uneven = uneven[uneven // size >= seen[uneven % size]]
            starts, stops = np.append(uneven, tail), np.append(uneven + 1, len(rows))
        else:
            starts = np.array([batching.first for batching in ranks]) + seen
            stops = np.array([batching.first + batching.size for batching in ranks])
        left = Runs(starts, stops - starts)
        lazy = LazyRows(range(len(left)), lambda positions: rows_at(rows, left.rows_at(positions)))
        return replace(self, rows=lazy)


def _batches(
    rows: Array | range | LazyRows, bounds: Iterator[tuple[int, int]]
) -> Iterator[Array | range]:
    if not isinstance(rows, LazyRows):
        rows = rows if isinstance(rows, range) else np.ascontiguousarray(rows)
        for start, stop in bounds:
            yield rows[start:stop]
        return
    first, held = 0, np.empty(0, np.int64)
    for start, stop in bounds:
        if stop > first + len(held):
            first, held = start, np.asarray(rows[start : stop + _ROWS_AT_ONCE])
        yield held[start - first : stop - first]


def _as_list(rows: Array | range) -> list[int]:
    return list(rows) if isinstance(rows, range) else rows.tolist()


def _ints(rows: Array | range | LazyRows) -> Iterator[int]:
    if isinstance(rows, range):
        return iter(rows)
    starts = range(0, len(rows), _ROWS_AT_ONCE)
    parts = (np.asarray(rows[start : start + _ROWS_AT_ONCE]).tolist() for start in starts)
    return itertools.chain.from_iterable(parts)


@dataclass(frozen=True)
class RunPlan(Plan):
    """Runs that are read a window at a time, and mixed within it if there is a `seed`.

    A rank's share is cut before any mixing, so that ranks have no window in common.
    """

    runs: Runs
    batch_size: int | None
    chunk_size: int
    preload_nchunks: int
    seed: int | None
    sampler: str
    # How often the epoch has been shared out anew.
    generation: int = 0

    @property
    def checksum(self) -> int:
        return checksum_of(self.runs.starts, self.runs.offsets)

    @property
    def _window_steps(self) -> int:
        # Whole batches, so that no window needs the rows left over from another.
        return max(1, self.chunk_size * self.preload_nchunks // (self.batch_size or 1))

    def _window(self, batching: BatchBounds, rank: int, step: int) -> tuple[range, Runs, Array]:
        """Give the window that holds `step`: its steps, its runs and its order of positions."""
        first = step - step % self._window_steps
        steps = range(first, min(first + self._window_steps, batching.steps))
        # The last window holds all that is left, so that drop_last leaves out random rows.
        stop = batching.start(steps.stop) if steps.stop < batching.steps else batching.size
        runs = self.runs.between(batching.first + batching.start(first), batching.first + stop)
        if self.seed is None:
            return steps, runs, np.arange(len(runs))
        rng = keyed_rng(self.seed, rank, self.generation, first)
        return steps, runs.ascending(), rng.permutation(len(runs))

    def requests(self, share: RankShare, step: int) -> Iterator[Any]:
        return self._requests(BatchBounds(len(self.runs), self.batch_size, share), share.rank, step)

    def _requests(self, batching: BatchBounds, rank: int, step: int) -> Iterator[Any]:
        while step < batching.steps:
            steps, runs, order = self._window(batching, rank, step)
            base = batching.start(steps.start)
            end = base + len(runs)
            ahead = batching.first + end, batching.first + min(end + len(runs), batching.size)
            window = RowWindow(runs, self.sampler, self.runs.between(*ahead))
            if self.batch_size is None:
                yield from example_requests(window, order[step - base : len(steps)])
            else:
                for start, stop in batching.bounds(step, steps.stop):
                    yield BatchRequest(window, order[start - base : stop - base])
            step = steps.stop

    def remaining(self, share: RankShare, steps: int) -> Plan:
        parts = []
        for own in share.of_every_rank():
            batching = BatchBounds(len(self.runs), self.batch_size, own)
            begun, runs, order = self._window(batching, own.rank, steps - 1)
            base = batching.start(begun.start)
            parts.append(Runs.of(runs.rows_at(np.sort(order[batching.start(steps) - base :]))))
            parts.append(
                self.runs.between(batching.first + base + len(runs), batching.first + batching.size)
            )
        return replace(self, runs=Runs.joined(parts), generation=self.generation + 1)
