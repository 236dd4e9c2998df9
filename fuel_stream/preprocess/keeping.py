"""The chunks of an update: the old store's rows, with newly computed ones between them."""

import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.preprocess.chunks import Chunk, Runs
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.output import Output
from fuel_stream.preprocess.partial_run import PartialRun
from fuel_stream.preprocess.partitioning import Partitioning
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.preprocess.spot_check import spot_check
from fuel_stream.preprocess.trailing import Batching

# A commit can come between two such copies.
_BYTES_AT_ONCE = 256 << 20


class UpdateRun:
    """Computes only the parts that a plan does not keep. A mark names the part to go on from."""

    def __init__(self, job: Job, plan: SplitPlan) -> None:
        self._job, self._plan, chain = job, plan, plan.chain
        self._forms = spot_check(job, plan)
        self.batching = None
        if chain.is_batched:
            self.batching = Batching(chain.batch_size or 1, chain.batch_ends, 0, self._forms.joins)
        self._kept_before = np.append(0, plan.sizes.cumsum())
        self._run: PartialRun | None = None
        self._earlier_failures: list[Skipped] = []

    def failures(self) -> list[Skipped]:
        return self._earlier_failures + ([] if self._run is None else self._run.failures)

    def chunks(
        self, output: Output, partitioning: Partitioning | None, first: int, failures: Sequence[Any]
    ) -> Generator[Chunk, None, None]:
        """Yield the split's examples from a part on. `failures` are those of a stopped update."""
        plan, find = self._plan, self._plan.chain.parts.find
        self._output, self._partitioning = output, partitioning
        self._earlier_failures = [
            Skipped(*each) for each in failures if (find(each[0]) or 0) < first
        ]
        numbers = plan.computed[plan.computed >= first]
        self._run = PartialRun(self._job, plan.chain, numbers)
        # Workers run ahead of the kept rows, which may nest a source. So they send such sources as
        # nested values, and leave the layout of the partitions to this process.
        output.nested |= plan.nested
        whole = partitioning.spans(numbers) if partitioning and not plan.nested else ()
        for chunk in self._run.chunks(output, whole):
            for piece in self._cut(chunk):
                assert piece.runs is not None
                if (part := int(piece.runs.parts[0])) >= first:
                    yield from self._kept(first, part)
                    yield _mark(part)
                yield piece
                first = int(piece.runs.parts[-1]) + 1
        yield from self._kept(first, len(plan.sizes))

    def _cut(self, chunk: Chunk) -> Iterator[Chunk]:
        """Cut a chunk where kept rows come between its parts, and before its last part."""
        runs = chunk.runs
        assert runs is not None
        if len(runs.parts) == 1 or isinstance(chunk.rows, list):
            yield chunk
            return
        cuts = np.flatnonzero(np.diff(self._kept_before[runs.parts])) + 1
        starts = np.append(0, runs.sizes.cumsum()).tolist()
        bounds = sorted({0, *cuts.tolist(), len(runs.parts) - 1, len(runs.parts)})
        for low, high in itertools.pairwise(bounds):
            piece = chunk.rows_between(starts[low], starts[high])
            piece.runs = Runs(runs.parts[low:high], runs.sizes[low:high])
            yield piece

    def _kept(self, first: int, stop: int) -> Iterator[Chunk]:
        """Return the stored rows of some parts. Whole partitions stay as they are."""
        plan = self._plan
        if self._kept_before[first] == self._kept_before[stop]:
            return
        groups = self._partitioning.between(first, stop) if self._partitioning else None
        for group, is_whole, cut_at in groups or [(range(first, stop), False, None)]:
            numbers = group.start + np.flatnonzero(plan.sizes[group.start : group.stop])
            starts, sizes = plan.starts[numbers], plan.sizes[numbers]
            cuts = (np.flatnonzero(starts[1:] != (starts + sizes)[:-1]) + 1).tolist()
            yield _mark(group.start)
            for low, high in itertools.pairwise([0, *cuts, len(numbers)] if len(numbers) else []):
                rows = range(starts[low], starts[high - 1] + sizes[high - 1])
                runs = Runs(numbers[low:high], sizes[low:high])
                may_stay = is_whole and not cuts and not self._output.is_behind()
                may_stay = may_stay and not plan.key_shifts[runs.parts].any()
                if may_stay and (
                    partitions := plan.partitions(rows, cut_at, self._output.sink.nested)
                ):
                    yield Chunk(partitions, len(rows), runs)
                else:
                    yield from self._copies(rows, runs)

    def _copies(self, rows: range, runs: Runs) -> Iterator[Chunk]:
        done = 0
        for segment in self._plan.segments(rows, self._forms.python, self._forms.lossy):
            step = max(_BYTES_AT_ONCE * len(segment) // max(segment.nbytes, 1), 1)
            for start in range(0, len(segment), step):
                size = len(piece := segment[start : start + step])
                own = runs.between(done, done + size)
                yield Chunk(piece, size, own, self._plan.keys(rows[done : done + size], own))
                done += size


def _mark(part: int) -> Chunk:
    return Chunk(None, 0, Runs.empty(part - 1) if part else None, mark={"part": part})
