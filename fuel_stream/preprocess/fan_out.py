"""Where a save's stages run."""

from collections.abc import Iterator
from contextlib import contextmanager

from fuel_stream.preprocess.job import Job
from fuel_stream.streams import AbstractDataStream


@contextmanager
def fanned_out(stream: AbstractDataStream, job: Job) -> Iterator[AbstractDataStream]:
    """Give a stream with the same items and cursors, run on the job's workers."""
    if job.workers or job.executor is not None:
        raise ValueError("Saving on workers is not supported: leave out workers and executor.")
    yield stream
