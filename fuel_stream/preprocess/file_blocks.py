"""Files of records as blocks for a store, with workers parsing the files that come next.

A compressed file can only be read from its start, so a worker takes a whole file. Its blocks wait
in a temporary file until it is their turn.
"""

import contextlib
import multiprocessing
import os
import pickle
import tempfile
from collections import deque
from collections.abc import Generator, Iterator
from functools import cached_property
from shutil import disk_usage
from time import monotonic, process_time
from typing import Any

from fuel_stream.core.reader import ReadBlocks, Reader, resume_after
from fuel_stream.parallel.backends import WorkerJob
from fuel_stream.parallel.workers import WorkerConfig, Workers, WorkerTask
from fuel_stream.preprocess.fan_out import root_with_blocks

# A save that ends sooner than this would not win back the time that workers take to start.
_SECONDS_ALONE = 2.0
# Where this process's threads leave fewer cores idle, workers only add the cost of sending.
_LEAST_IDLE_CORES = 0.85
# A smaller file costs less to read than to ask for.
_LEAST_BYTES = 1 << 17

_Entries = Generator[tuple[Any, Any, Any], None, None]


class _ParseFile(WorkerJob):
    """Pickles what `read` gives for a file. Gives the pickles' path, and whether they are all."""

    def __init__(self, read: ReadBlocks, room: int) -> None:
        self._read, self._room = read, room

    def __call__(self, path: str) -> tuple[str, bool] | None:
        from fuel_stream.parallel.pool import scratch_folder

        descriptor, spill = tempfile.mkstemp(dir=scratch_folder())
        try:
            with open(descriptor, "wb") as out, contextlib.closing(self._read(path, None)) as read:
                for entry in read:
                    if out.tell() > self._room:
                        return spill, False
                    pickle.dump(entry, out, 5)
            return spill, True
        except Exception:
            # The coordinator reads the file itself, and meets any true error in its proper turn.
            os.unlink(spill)
            return None

    def close(self) -> None:
        pass


class _FilesAhead:
    """Reads a reader's files as `read` does, with workers on those after the present one."""

    def __init__(self, reader: Reader[Any], read: ReadBlocks, workers: int) -> None:
        self._reader, self._read, self._at_once = reader, read, workers + 1
        # The files in flight and the one that is being read take half the free room at most.
        room = disk_usage(tempfile.gettempdir()).free // (2 * (self._at_once + 1))
        self._workers = Workers(_ParseFile(read, room), WorkerConfig(workers))
        self._tasks: deque[tuple[int, WorkerTask]] = deque()
        self._unplanned, self._started = 0, (monotonic(), process_time())

    def __call__(self, path: str, resume: Any) -> _Entries:
        part, tasks = self._reader.part, self._tasks
        task = tasks.popleft()[1] if tasks and tasks[0][0] == part and resume is None else None
        if spilled := task and self._workers.result(task):
            self._plan()
            with contextlib.closing(_unpickled(spilled[0])) as entries:
                for entry in entries:
                    yield entry
                    resume = resume_after(entry)
            if spilled[1]:
                return
        with contextlib.closing(self._read(path, resume)) as entries:
            for entry in entries:
                self._plan()
                yield entry

    @cached_property
    def _has_idle_core(self) -> bool:
        busy = (process_time() - self._started[1]) / (monotonic() - self._started[0])
        return (os.cpu_count() or 1) - busy >= _LEAST_IDLE_CORES

    def _plan(self) -> None:
        paths, tasks = self._reader.parts, self._tasks
        if monotonic() - self._started[0] <= _SECONDS_ALONE or not self._has_idle_core:
            return
        self._unplanned = max(self._unplanned, self._reader.part + 1)
        while len(tasks) < self._at_once and self._unplanned < len(paths):
            part, self._unplanned = self._unplanned, self._unplanned + 1
            if os.path.isfile(paths[part]) and os.path.getsize(paths[part]) >= _LEAST_BYTES:
                tasks.append((part, WorkerTask(paths[part])))
                self._workers.submit(tasks[-1][1])

    def close(self) -> None:
        self._workers.close()


def _unpickled(path: str) -> _Entries:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
    os.unlink(path)


@contextlib.contextmanager
def reading_blocks(stream: Any, workers: int) -> Iterator[None]:
    """Have a started chain that only reads files of records hold its examples as blocks."""
    root = root_with_blocks(stream)
    if root is None or root.iteration_scheme is not None:
        yield
        return
    reader, read = root.data_state, root.dataset.block_reader()
    assert read is not None
    with contextlib.ExitStack() as stack:
        # A daemonic process may start no others, and must not fail for that halfway through.
        if workers and not multiprocessing.current_process().daemon:
            read = stack.enter_context(contextlib.closing(_FilesAhead(reader, read, workers)))
        reader.read_in_blocks(read)
        stack.callback(reader.read_in_blocks, None)
        yield
