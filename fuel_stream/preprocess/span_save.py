"""A save in which workers run whole spans of the input, and only finished rows come back.

The caller's own stages compute nothing meanwhile. They are moved past each span as it is delivered,
so they stand where a serial run would have them, and one can take over at any point.
"""

import contextlib
import logging
import shutil
import uuid
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from fuel_stream.parallel.checks import Retries, SectionChecks
from fuel_stream.parallel.dispatch import why_unsendable
from fuel_stream.parallel.workers import WorkerConfig, Workers, WorkerTask
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.output import Output
from fuel_stream.preprocess.running import Tracing
from fuel_stream.preprocess.span_job import Result, SpanJob, Task
from fuel_stream.preprocess.spans import FileSpans, RequestSpans, Spans, iterators_of
from fuel_stream.preprocess.trailing import is_endless_batch
from fuel_stream.schemes import SeekableRequests, declared
from fuel_stream.storage import disk
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.streams import DataStream, epochs, placement
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.sections import Section
from fuel_stream.streams.stage import Kind, stages, watch_of
from fuel_stream.transformers import Batch, SkipErrors, Unpack

logger = logging.getLogger("fuel_stream.preprocess.save")


def why_no_spans(chain: list[Any]) -> str | None:
    """Say why a span of a chain's input cannot be run without the spans before it."""
    root = chain[0]
    if type(root) is not DataStream or not epochs.can_seek(root):
        return f"{root.stage_title} cannot seek"
    if declared(root.iteration_scheme).reads_windows:
        return f"{root.stage_title} is read in shuffled windows"
    # Whether a worker can tell each item's position from that of its input.
    is_in_step = root.iteration_scheme is not None
    for stage in chain:
        if is_endless_batch(stage):
            problem = None if is_in_step else "its batches depend on how many items came before"
        elif type(stage) in (SkipErrors, Unpack):
            problem = None
        elif stage.stage_seed is not None and not is_in_step:
            problem = "its draws depend on how many items came before"
        else:
            problem = placement.why_kept(stage)
        if problem := problem or why_unsendable(stage):
            return f"of {stage.stage_title}: {problem}"
        is_in_step = is_in_step and stage.stage_kind in (Kind.MAP, Kind.BATCH)
    return None


class SpanSave:
    """The part of one split's save that workers do."""

    def __init__(self, chain: list[Any], config: WorkerConfig, tracing: Tracing, output: Output):
        self._chain, self._output, self._retries = chain, output, Retries()
        self._checks = SectionChecks(chain, config, chain[-1])
        # A folder of this run's own, as the tasks of a killed coordinator may still be writing.
        self._scratch = output.work / f"segments-{uuid.uuid4().hex}"
        _clear_scratch(output.work)
        self._scratch.mkdir()
        sink = output.sink
        options = sink.format, sink.spec, self._scratch, sink.partition_folder
        self._job = SpanJob(Section(chain), tracing, *options)
        self._workers = Workers(self._job, config)
        # The tasks in which a function has kept something of its first item, in a worker only.
        self._first_tasks: list[Task] = []

    @classmethod
    def of(cls, job: Job, stream: Any, tracing: Tracing, output: Output) -> "SpanSave | None":
        """Return None unless the job has worker processes, and the chain can be cut."""
        config, chain = WorkerConfig(job.workers, executor=job.executor), stages(stream)
        if not config or config.shares_memory:
            return None
        if (problem := why_no_spans(chain)) is not None:
            logger.info("Items are saved one by one, because %s.", problem)
            return None
        return cls(chain, config, tracing, output)

    def close(self) -> None:
        self._workers.close()
        _clear_scratch(self._scratch.parent)

    def is_within_an_input(self) -> bool:
        """Check whether a stage still holds some of what it has made of one input."""
        splitting = (stage for stage in self._chain if stage.stage_kind is Kind.SPLIT)
        return any(stage.get_stage_state()["taken"] for stage in splitting)

    def chunks(
        self, last: DataIterator, whole: Sequence[range]
    ) -> Generator[Chunk, None, Cursor | None]:
        """Yield each span's rows. Return the cursor from which to go on otherwise, if need be."""
        iterators, cursor = list(iterators_of(last)), last.tell()
        if why_no_spans(self._chain) or (spans := self._spans(iterators[0], whole)) is None:
            return cursor
        with contextlib.closing(self._results(spans)) as results:
            for task, result in results:
                first_item_users = self._count_first_item_users()
                if problem := result if isinstance(result, str) else self._problem(result):
                    logger.info("The rest is saved item by item, because %s.", problem)
                    self._catch_up()
                    return cursor
                assert isinstance(result, Result)
                if self._count_first_item_users() > first_item_users:
                    self._first_tasks.append(task)
                self._retry_failures(spans, task, result)
                self._advance(iterators, result)
                spans.advance(task.inputs, result.moves[0][0], result.place)
                result.chunk.end_mark = {"cursor": (cursor := last.tell())}
                yield result.chunk
                if isinstance(result.chunk.rows, Segment):
                    result.chunk.rows.discard()
        return None

    def _spans(self, root: DataIterator, whole: Sequence[range]) -> Spans | None:
        # With fewer partitions than workers, all the workers share in each.
        whole = whole if len(whole) >= self._workers.slots else ()
        if root.request_iterator is None:
            return FileSpans(root, whole)
        if not isinstance(root.request_iterator, SeekableRequests):
            return None
        sizes = [s.iteration_scheme.batch_size for s in filter(is_endless_batch, self._chain)]
        return RequestSpans(root, whole, sizes[0] if sizes else 1)

    def _results(self, spans: Spans) -> Generator[tuple[Task, Result | str], None, None]:
        workers, tasks = self._workers, deque[WorkerTask]()
        numbers = [epochs.progress_of(stage).epoch for stage in self._chain]
        is_first = not self._output.sink.position
        try:
            while True:
                while len(tasks) <= workers.capacity and (span := spans.next(workers.slots)):
                    tasks.append(WorkerTask(Task(numbers, *span, tuple(self._output.nested))))
                    workers.submit(tasks[-1])
                if not tasks:
                    return
                result = workers.result(task := tasks.popleft())
                while isinstance(result, Result) and self._must_repeat(task, result, is_first):
                    result = workers.result(task)
                if isinstance(result, Result):
                    spans.learn(result.moves[0][0], result.seconds, result.nbytes)
                is_first = False
                yield task.argument, result
        finally:
            for task in tasks:
                workers.discard(task)

    def _must_repeat(self, task: WorkerTask, result: Result, is_first: bool) -> bool:
        rows, output = result.chunk.rows, self._output
        assert isinstance(rows, Segment | list)
        if lossy := set(output.lossy_sources(rows)).difference(task.argument.nested):
            output.nested |= lossy
            task.argument = task.argument._replace(nested=tuple(output.nested))
            return True
        return not is_first and self._checks.must_repeat(result.findings)

    def _problem(self, result: Result) -> str | None:
        """Say why a serial run might not have given a task's rows."""
        pairs = zip(map(watch_of, self._chain), result.findings, strict=True)
        if any(watch is not None and not watch.agrees_with(report) for watch, report in pairs):
            return "a function has turned out to be stateful"
        for number, stage in enumerate(self._chain):
            if type(stage) is Batch and result.moves[number - 1][1]:
                return "a skipped example has moved all later batches"
            if number in result.dropped and not result.dropped[number].fits(stage):
                return "too many examples have failed"
        return None

    def _retry_failures(self, spans: Spans, task: Task, result: Result) -> None:
        """Raise if an example that is about to be skipped fails only in a worker."""
        for number, dropped in result.dropped.items():
            for _, skipped, place in dropped.entries:
                kind = skipped.error.partition(":")[0]
                if not self._retries.is_due(kind, skipped.stage):
                    continue
                self._catch_up()
                inputs = spans.around(task.start, task.inputs, place)
                here = self._run_here(Task(task.epochs, *inputs)).dropped[number]
                if all(own.where != skipped.where for _, own, _ in here.entries):
                    raise self._retries.error(kind)

    def _count_first_item_users(self) -> int:
        """Count the functions that are known to keep data from their first item."""
        watches = filter(None, map(watch_of, self._chain))
        return sum(bool(watch.findings.get("is_data")) for watch in watches)

    def _catch_up(self) -> None:
        """Run the first task here, so that this process's functions see their first item first."""
        while self._first_tasks:
            self._run_here(self._first_tasks.pop(0))

    def _run_here(self, task: Task) -> Result:
        with Section.here(self._chain) as section, section.running(*task[:3]) as iterators:
            return self._job.write(iterators, None)

    def _advance(self, iterators: list[DataIterator], result: Result) -> None:
        for number, dropped in result.dropped.items():
            dropped.shift([each.position for each in iterators])
            dropped.add_to(self._chain[number])
        for iterator, (items, failed) in zip(iterators, result.moves, strict=True):
            iterator.stage_progress.position += items
            iterator.stage_progress.failed += failed


def _clear_scratch(parent: Path) -> None:
    for folder in list(parent.glob("segments-*")):
        # Once it has another name, no task that is still running can add a file to it.
        moved = parent / f"segments-{uuid.uuid4().hex}"
        with contextlib.suppress(OSError):
            disk.rename(folder, moved)
        shutil.rmtree(moved, ignore_errors=True)
