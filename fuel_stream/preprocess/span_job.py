"""A worker's part in a save: it runs a span through the chain, into a segment or a partition."""

import contextlib
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.keys import KEY
from fuel_stream.core.spec import SourceSpec
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.preprocess.chunks import Chunk, Runs
from fuel_stream.preprocess.running import Tracing, run
from fuel_stream.preprocess.spans import place_of_input
from fuel_stream.storage.partitioned.folder import PartitionFolder, PartitionWriter
from fuel_stream.storage.writing.segment_writer import SegmentWriter
from fuel_stream.storage.writing.split import SplitWriter
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.sections import Section
from fuel_stream.transformers import SkipErrors
from fuel_stream.transformers.skipping import Dropped


class Task(NamedTuple):
    epochs: list[int]
    start: int
    inputs: Any
    is_partition: bool = False
    # The sources that the store holds as nested values, and so needs as the pipeline gives them.
    nested: Collection[str] = ()


@dataclass
class Result:
    """A task's rows, and how far it has moved each stage."""

    chunk: Chunk
    # What watching each stage has shown.
    findings: list[Any] = field(default_factory=list)
    # For each stage, the items that it gave or failed at, and those that it failed at.
    moves: list[tuple[int, int]] = field(default_factory=list)
    # What each `SkipErrors` has dropped, by its number in the chain.
    dropped: dict[int, Dropped] = field(default_factory=dict)
    # Where the dataset stands afterwards.
    place: Any = None
    seconds: float = 0.0
    nbytes: int = 0


@dataclass
class SpanJob(WorkerJob):
    """Gives a task's `Result`, or says in words why it has none."""

    section: Section
    tracing: Tracing
    format: str
    spec: Mapping[str, SourceSpec]
    # Where large segments wait, for a worker that can see it.
    scratch: Path
    partitions: PartitionFolder | None

    def __post_init__(self) -> None:
        self.stages = self.section.stages

    def __call__(self, task: Task) -> Result | str:
        try:
            return self._result(task)
        except Exception as error:
            # The main process computes this task again, and raises the error if it recurs.
            return f"a worker met {type(error).__name__}: {error}"

    def close(self) -> None:
        self.section.close()

    def _result(self, task: Task) -> Result:
        began, findings = time.perf_counter(), list[Any]()
        with contextlib.ExitStack() as stack:
            writer: Any
            if task.is_partition and self.partitions is not None:
                stack.callback((writer := self.partitions.start(self.spec, task.nested)).abandon)
            else:
                is_batched = self.section.stages[-1].stage_is_batched and not self.tracing.unpacks
                folder = self.scratch if os.access(self.scratch, os.W_OK) else None
                writer = SegmentWriter(self.format, self.spec, is_batched, task.nested, folder)
            with self.section.running(*task[:3], findings) as iterators:
                result = self.write(iterators, writer.split)
            if isinstance(writer, PartitionWriter):
                writer.keys.add(result.chunk.keys)
                result.chunk.keys = None
            rows = writer.finish()
        result.chunk.rows = [rows] if task.is_partition else rows
        result.findings, result.nbytes = findings, rows.nbytes
        result.seconds = time.perf_counter() - began
        return result

    def write(self, iterators: list[DataIterator], split: SplitWriter | None) -> Result:
        """Run started stages to their end."""
        before = [(each.position, each.stage_progress.failed) for each in iterators]
        root, whole, runs = iterators[0], Chunk(None, 0), list[Runs | None]()
        keys: list[Any] = [np.empty(0, KEY)]
        skippers = {n: s for n, i in enumerate(iterators) if type(s := i.data_stream) is SkipErrors}
        dropped = {
            n: Dropped.collect(s, lambda: place_of_input(root.data_stream))
            for n, s in skippers.items()
        }
        for chunk in run(iterators[-1], self.tracing, must_copy=self.section.must_copy):
            if split is not None:
                chunk.write_to(split)
            whole.size, whole.last_batch = whole.size + chunk.size, chunk.last_batch
            runs.append(chunk.runs)
            keys.append(chunk.keys)
        whole.keys = np.concatenate(keys)
        if not root.stage_progress.ended:
            raise ValueError("A stage has ended the epoch early.")
        if self.tracing.has_parts and all(runs):
            self._trace(root, whole, list(filter(None, runs)))
        moves = [
            (each.position - position, each.stage_progress.failed - failed)
            for each, (position, failed) in zip(iterators, before, strict=True)
        ]
        for each in dropped.values():
            each.shift([-position for position, _ in before])
        return Result(whole, [], moves, dropped, place_of_input(root.data_stream))

    def _trace(self, root: DataIterator, whole: Chunk, runs: list[Runs]) -> None:
        # A save that is resumed after this task needs all that it has read to be unchanged.
        if self.tracing.part_ends is None:
            reader = root.data_stream.data_state
            last, whole.label = reader.part, reader.label if reader.record else None
        else:
            last = Runs.of(root.origins, self.tracing.part_ends).parts[-1]
        whole.runs = Runs.joined([*runs, Runs.empty(last)])
