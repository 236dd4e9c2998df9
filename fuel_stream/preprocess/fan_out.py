"""Where a save's stages run."""

from collections.abc import Iterator
from contextlib import contextmanager

from fuel_stream.preprocess.job import Job
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.transformers.parallel import Parallel


@contextmanager
def fanned_out(stream: AbstractDataStream, job: Job) -> Iterator[AbstractDataStream]:
    """Give a stream with the same items and cursors, run on the job's workers."""
    if not job.workers and job.executor is None:
        yield stream
        return
    parallel = Parallel(stream, job.workers, executor=job.executor)
    try:
        yield parallel
    finally:
        # Not close(), which would close the caller's stream as well.
        stop_workers(parallel)
        parallel.discard_read_ahead()
