"""Computes a stream's first epoch as chunks: in this process, in workers, or on a cluster."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fuel_stream.core.values import is_object_array
from fuel_stream.preprocess.chunks import Chunk
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.output import Output
from fuel_stream.preprocess.overlap import reading_ahead
from fuel_stream.preprocess.running import Tracing, run
from fuel_stream.preprocess.span_save import SpanSave
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.transformers import Parallel, Unpack


@contextlib.contextmanager
def fanned_out(stream: AbstractDataStream, job: Job) -> Iterator[AbstractDataStream]:
    """Yield a stream with the same items and cursors, whose stateless stages run in workers."""
    if job.executor is None and not job.workers:
        yield stream
        return
    parallel = Parallel(stream, job.workers, executor=job.executor)
    try:
        yield parallel
    finally:
        # Not close(), which would close the caller's stream as well.
        stop_workers(parallel)
        parallel.discard_read_ahead()


def _is_only_copied(stream: Any) -> bool:
    """Check for flat rows that are read and saved in blocks. Workers would only add a copy."""
    if type(stream) is not DataStream or stream.users_code():
        return False
    dataset: Any = stream.dataset
    # The save itself will raise any error again, with its location.
    with contextlib.suppress(Exception):
        if dataset.block_reader(packed=True):
            with contextlib.closing(dataset.get_example_stream()) as examples:
                first = next(iter(examples))
            return not any(isinstance(v, dict | list | tuple) or is_object_array(v) for v in first)
    return False


def computed(
    job: Job,
    stream: Any,
    tracing: Tracing,
    output: Output | None = None,
    cursor: Cursor | None = None,
    whole: Sequence[range] = (),
) -> Generator[Chunk, None, None]:
    """Yield a stream's items from a cursor on.

    Workers take whole spans of the input if the chain can be cut, and if there is an `output` to
    append their segments to. The spans in `whole` are each one partition. Otherwise, and after
    anything that a serial run might have done differently, the rest of the input is one span.
    """
    if isinstance(stream, Unpack) and type(stream).get_data is Unpack.get_data:
        stream, tracing = stream.data_stream, replace(tracing, unpacks=True)
    if job.workers and not (whole or job.executor) and _is_only_copied(stream):
        job = replace(job, workers=0)
    next_commit = None if output is None else output.next_commit
    if output is not None and (spans := SpanSave.of(job, stream, tracing, output)) is not None:
        iterator = iter(stream)
        if cursor is not None:
            iterator.seek(cursor)
        with contextlib.closing(spans):
            yield from run(iterator, tracing, next_commit=next_commit, goes_on=output.is_behind)
            yield from run(iterator, tracing, goes_on=spans.is_within_an_input, most=1)
            cursor = yield from spans.chunks(iterator, whole)
        if cursor is None:
            # Let this process's stages reach the end of the epoch, and run their final checks.
            yield from run(iterator, tracing)
            return
    with fanned_out(stream, job) as source:
        iterator = iter(source)
        if cursor is not None:
            iterator.seek(cursor)
        with reading_ahead(source):
            yield from run(iterator, tracing, next_commit=next_commit)
