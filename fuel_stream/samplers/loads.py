"""What a custom sampler yields, and how that is checked and shared between ranks."""

import heapq
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fuel_stream.core.values import Array
from fuel_stream.samplers.plans import Plan, RankShare, checksum_of, too_few_rows
from fuel_stream.samplers.runs import Runs
from fuel_stream.samplers.windows import BatchRequest, RowWindow


@dataclass(frozen=True, eq=False)
class LoadRequest:
    """Rows to read together, and the batches to make of them.

    Parameters
    ----------
    slices
        Runs of rows, each a ``slice(start, stop)``. They may overlap, and come in any order.
    batches
        An array or list of ints for each batch. The ints are positions in the runs laid end to
        end, not rows of the dataset. A position may be used twice, or not at all.

    Examples
    --------
    Read the rows 10, 11, 50 and 51, and yield the batches (51, 10) and (11, 50):

    >>> request = LoadRequest([slice(10, 12), slice(50, 52)], [[3, 0], [1, 2]])
    """

    slices: Sequence[slice]
    batches: Sequence[ArrayLike]

    def _fingerprint(self) -> dict[str, Any]:
        return {"slices": self.slices, "batches": self.batches}


def _checked_run(run: Any) -> tuple[int, int]:
    if not isinstance(run, slice) or run.stop is None or run.step not in (None, 1):
        raise ValueError(f"each of slices must be a slice(start, stop), not {run!r:.80}")
    start, stop = operator.index(run.start or 0), operator.index(run.stop)
    if not 0 <= start <= stop:
        raise ValueError(f"{run} is out of range: it needs 0 <= start <= stop")
    return start, stop - start


def _checked_positions(batch: Any, rows: int) -> Array:
    positions = np.asarray(batch)
    if positions.ndim != 1 or not positions.size or positions.dtype.kind not in "iu":
        raise ValueError(f"each of batches must be one or more ints in a row, not {batch!r:.80}")
    for position in (positions.min(), positions.max()):
        if not 0 <= position < rows:
            raise ValueError(
                f"position {position} is out of range, as the slices hold {rows} rows. "
                "Positions count along the slices, not along the dataset"
            )
    # A copy, since the sampler may go on to refill its array.
    return positions.astype(np.int64)


def _checked(load: Any, sampler: str) -> list[BatchRequest]:
    if not isinstance(load, LoadRequest):
        raise TypeError(f"it is {load!r:.80}, not a LoadRequest")
    starts, lengths = np.array([*map(_checked_run, load.slices)], np.int64).reshape(-1, 2).T
    window = RowWindow(Runs(starts[lengths > 0], lengths[lengths > 0]), sampler)
    return [BatchRequest(window, _checked_positions(b, len(window.runs))) for b in load.batches]


def batches_of(loads: Iterable[Any], sampler: str) -> Iterator[BatchRequest]:
    """Check each of a sampler's loads, and give a request for each batch."""
    for number, load in enumerate(loads):
        try:
            batches = _checked(load, sampler)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Request {number} of {sampler} is malformed: {error}.") from None
        yield from batches


def loads_of(requests: Iterable[Any]) -> Iterator[LoadRequest]:
    """Put requests, with or without a window, in the form that `Sampler.sample` has."""
    for window, group in itertools.groupby(requests, lambda r: getattr(r, "window", None)):
        if window is None:
            for rows in map(np.atleast_1d, group):
                yield LoadRequest(Runs.of(rows).slices(), [np.arange(len(rows))])
        else:
            batches = [
                r.positions if isinstance(r, BatchRequest) else np.array([r.position])
                for r in group
            ]
            yield LoadRequest(window.runs.slices(), batches)


class BatchPlan(Plan):
    """A custom sampler's batches. They may be split between ranks, but are never joined.

    It reads `batches` once: as they are needed on one rank, and all at once on several.
    """

    def __init__(self, batches: Iterable[BatchRequest]) -> None:
        self._rest = iter(batches)
        self._first = list(itertools.islice(self._rest, 1))

    @property
    def checksum(self) -> int:
        return checksum_of(*map(np.asarray, self._first))

    def requests(self, share: RankShare, step: int) -> Iterator[Any]:
        batches = itertools.chain(self._first, self._rest)
        if share.world_size == 1:
            return itertools.islice(batches, step, None)
        return _trimmed(_assign_to_ranks(list(batches), share)[share.rank][step:])

    def remaining(self, share: RankShare, steps: int) -> Plan:
        by_rank = _assign_to_ranks([*self._first, *self._rest], share)
        left = sorted(pair for own in by_rank for pair in own[steps:])
        return BatchPlan(_trimmed(left))


# A batch with its place in the epoch.
_Numbered = tuple[int, BatchRequest]


def _by_window(batches: Iterable[_Numbered]) -> Iterator[list[_Numbered]]:
    return (list(group) for _, group in itertools.groupby(batches, lambda pair: pair[1].window))


def _assign_to_ranks(batches: list[BatchRequest], share: RankShare) -> list[list[_Numbered]]:
    """Give each window to the rank with the fewest batches, until all have equally many."""
    if not share.drop_last:
        batches = _split_to_multiple(batches, share.world_size)
    steps = len(batches) // share.world_size
    by_rank: list[list[_Numbered]] = [[] for _ in range(share.world_size)]
    fewest = [(0, rank) for rank in range(share.world_size)]
    for group in _by_window(enumerate(batches[: steps * share.world_size])):
        while group:
            held, rank = fewest[0]
            by_rank[rank] += group[: steps - held]
            group = group[steps - held :]
            heapq.heapreplace(fewest, (len(by_rank[rank]), rank))
    return by_rank


def _split_to_multiple(batches: list[BatchRequest], world_size: int) -> list[BatchRequest]:
    """Split the last batches, as evenly as can be, until all the ranks can have equally many."""
    missing = -len(batches) % world_size
    start = len(batches) - len(batches) % world_size
    spare = sum(len(batch) - 1 for batch in batches[start:])
    while spare < missing and start:
        start -= 1
        spare += len(batches[start]) - 1
    if spare < missing:
        steps = (len(batches) + missing) // world_size
        raise too_few_rows(sum(map(len, batches)), steps, world_size)
    last = batches[start:]
    sizes, pieces = np.array([len(batch) for batch in last]), np.ones(len(last), np.int64)
    for _ in range(missing):
        pieces[np.argmax(sizes / pieces)] += 1
    return batches[:start] + [
        BatchRequest(batch.window, positions)
        for batch, count in zip(last, pieces, strict=True)
        for positions in np.array_split(batch.positions, count)
    ]


def _trimmed(batches: Iterable[_Numbered]) -> Iterator[BatchRequest]:
    """Narrow each window to the rows that these batches use."""
    for group in _by_window(batches):
        whole, parts = group[0][1].window, [batch.positions for _, batch in group]
        used = np.unique(np.concatenate(parts))
        window = RowWindow(Runs.of(whole.runs.rows_at(used)), whole.sampler)
        yield from (BatchRequest(window, used.searchsorted(part)) for part in parts)
