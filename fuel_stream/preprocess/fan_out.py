"""Where a save's stages run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fuel_stream.preprocess.job import Job
from fuel_stream.streams import AbstractDataStream, DataStream
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.transformers.parallel import Parallel
from fuel_stream.transformers.skipping import SkipErrors


def root_with_blocks(stream: Any) -> DataStream | None:
    """Give the start of a chain that is saved in blocks, as it does nothing but read."""
    if type(stream) is SkipErrors and stream.data_stream.iteration_scheme is None:
        stream = stream.data_stream
    return stream if isinstance(stream, DataStream) and stream.has_blocks else None


@contextmanager
def fanned_out(stream: AbstractDataStream, job: Job) -> Iterator[AbstractDataStream]:
    """Give a stream with the same items and cursors, run on the job's workers."""
    # Blocks cost less than taking examples from workers one by one.
    if job.executor is None and (not job.workers or root_with_blocks(stream)):
        yield stream
        return
    parallel = Parallel(stream, job.workers, executor=job.executor)
    try:
        yield parallel
    finally:
        # Not close(), which would close the caller's stream as well.
        stop_workers(parallel)
        parallel.discard_read_ahead()
