"""Saves one split: chooses what computes its chunks and what writes them, and connects the two."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from fuel_stream.core.spec import SourceSpec
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.commits import Committer
from fuel_stream.preprocess.fan_out import computed
from fuel_stream.preprocess.in_order import InOrderChain
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.keeping import UpdateRun
from fuel_stream.preprocess.key_tracing import KeyTracing
from fuel_stream.preprocess.output import Output, checked_against
from fuel_stream.preprocess.part_recorder import PartRecorder
from fuel_stream.preprocess.partitioning import Partitioning
from fuel_stream.preprocess.partitions import PartitionSink
from fuel_stream.preprocess.pipeline import Pipeline
from fuel_stream.preprocess.plan import SplitPlan
from fuel_stream.preprocess.progress import progress_bar
from fuel_stream.preprocess.running import Tracing
from fuel_stream.preprocess.sinks import Sink, StoreSink
from fuel_stream.preprocess.trailing import without_batch
from fuel_stream.storage.partitioned.draft import PartitionedWriter
from fuel_stream.storage.writing.writer import StoreWriter
from fuel_stream.streams.delegation import discard_read_ahead, stop_workers


def drive(
    job: Job,
    pipeline: Pipeline,
    name: str,
    spec: Mapping[str, SourceSpec],
    settled: list[str],
    committer: Committer,
    plan: SplitPlan | None,
    earlier_rows: int,
) -> None:
    """Write what remains of a split, keeping the old rows that a plan names.

    The `settled` sources may not change their kind. An append comes after `earlier_rows`.
    """
    stream, state, writer = job.streams[name], committer.state, committer.writer
    at = state["at"] or {"saved": 0, "mark": None, "skipped": []}
    mark: dict[str, Any] = at["mark"] or {"item": 0}
    chain = found if isinstance(found := pipeline.in_order.get(name), InOrderChain) else None
    update = None if plan is None else UpdateRun(job, plan)
    source, batching = without_batch(stream, may_drop=isinstance(writer, StoreWriter))
    batching = batching if update is None else update.batching
    is_batched, partitioning = stream.stage_is_batched, None
    sink: Sink
    if isinstance(writer, PartitionedWriter):
        assert job.partition_bytes is not None
        partitioning = Partitioning(stream, chain, job.partition_bytes)
        draft = writer.open_split(name, spec, is_batched)
        sink = PartitionSink(writer, draft, partitioning, batching, mark["item"], at["saved"])
    else:
        split = writer.open_split(name, spec, is_batched, settled)
        sink = StoreSink(split, writer.manifest.format, batching, mark["item"], at["saved"])
    parts = PartRecorder(name, chain, sink, state["parts"], is_resumed=state["at"] is not None)
    output = Output(sink, committer, parts, pipeline.files_other_than_parts(name))
    total = stream.num_batches if is_batched else stream.num_examples
    state["expected"].setdefault(name, None if total is None else sink.items + total)
    with contextlib.ExitStack() as stack:
        if source is not stream:
            stack.callback(discard_read_ahead, source)
            stack.callback(stop_workers, source)
        chunks: Iterator[Chunk]
        failures: Callable[[], Any]
        if update is None:
            traced = chain if partitioning is None else partitioning.chain
            keys = KeyTracing.of(source, earlier_rows)
            tracing = Tracing(keys, True, traced.parts.ends) if traced else Tracing(keys)
            whole = partitioning.spans() if partitioning else ()
            made = computed(job, source, tracing, output, mark.get("cursor"), whole)
            failures = source.stage_failures
        else:
            made = update.chunks(output, partitioning, mark.get("part", 0), at["skipped"])
            failures = update.failures
        chunks = stack.enter_context(contextlib.closing(made))
        if "digest" in mark and job.if_exists != "adopt":
            chunks = checked_against(mark, chunks, name, committer.staging.folder)
        show = stack.enter_context(progress_bar(job, name, sink.items, state["expected"][name]))
        output.write_all(chunks, failures, show)
    state["done"].append(name)
    state["at"] = None
