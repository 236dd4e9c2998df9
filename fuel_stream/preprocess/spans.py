"""Cuts what is left of a dataset's epoch into spans, each of which is one worker's task."""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, cast

from fuel_stream.core.reader import Reader, Span
from fuel_stream.core.remote_file import file_size
from fuel_stream.core.values import bytes_in, ceil_div
from fuel_stream.streams import replay
from fuel_stream.streams.iterator import DataIterator

# A task is long enough to hide the cost of starting it, and short enough to wait in memory.
_TASK_SECONDS = 0.5
_TASK_BYTES = 32 << 20
_GROWTH = 8
# Cutting a file means reading it here first, which would hold up workers that are this fast.
_FAST_BYTES_PER_SECOND = 10 << 20
_COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zst")


class Spans(ABC):
    """Gives the inputs of one task after another, and whether they are a whole partition.

    Parameters
    ----------
    root
        The iterator at the chain's start, which only `advance` moves.
    whole
        The files or requests of each partition that a worker is to write.
    """

    def __init__(self, root: DataIterator, whole: Sequence[range]) -> None:
        self._root, self._whole = root, whole
        # The inputs in a task. The draws of a first item do not count, so it needs a second.
        self._size = 2
        self._seconds_each = math.inf

    @abstractmethod
    def next(self, slots: int) -> tuple[int, Any, bool] | None:
        """Give the position of a task's first input, its inputs, and if they are a partition."""

    @abstractmethod
    def advance(self, inputs: Any, count: int, place: Any) -> None:
        """Move the dataset past a finished task, which has read so many inputs up to a place."""

    @abstractmethod
    def around(self, start: int, inputs: Any, place: Any) -> tuple[int, Any]:
        """Give a small task that holds the input which was being read at a place in this one."""

    def learn(self, count: int, seconds: float, nbytes: int) -> None:
        if count:
            self._seconds_each = max(seconds, 1e-9) / count
            by_size = count * _TASK_BYTES / max(nbytes, 1)
            most = max(count * _GROWTH, self._size)
            self._size = 1 + int(min(_TASK_SECONDS / self._seconds_each, by_size, most))

    def _share(self, left: float, slots: int) -> int:
        """Size a task. The last ones shrink, so that the workers end together."""
        return max(min(self._size, int(left / (2 * slots))), ceil_div(self._size, _GROWTH), 2)

    def _next_whole(self, start: int) -> range | None:
        number = bisect.bisect_left(self._whole, start, key=lambda each: each.start)
        return self._whole[number] if number < len(self._whole) else None


class RequestSpans(Spans):
    """Spans of the requests to a dataset that is read by index, in multiples of `step`."""

    def __init__(self, root: DataIterator, whole: Sequence[range], step: int) -> None:
        super().__init__(root, whole)
        stream, self._step, self._position = root.data_stream, step, root.position
        self._requests = cast(Any, replay.requests_at(stream, None, root.tell(), has_run=True))
        self._requests.prefetch = None
        self._total = stream.num_batches if stream.stage_is_batched else stream.num_examples

    def next(self, slots: int) -> tuple[int, Any, bool] | None:
        start, whole = self._position, self._next_whole(self._position)
        count = self._share(math.inf if self._total is None else self._total - start, slots)
        count = ceil_div(count, self._step) * self._step
        if whole is not None:
            count = len(whole) if whole.start == start else min(count, whole.start - start)
        if not len(requests := self._requests.take(count)):
            return None
        self._position += len(requests)
        return start, requests, whole is not None and whole.start == start

    def advance(self, inputs: Any, count: int, place: Any) -> None:
        requests: Any = self._root.request_iterator
        requests.take(len(inputs))

    def around(self, start: int, inputs: Any, place: Any) -> tuple[int, Any]:
        # A batch is counted after its examples have failed, and a single example before.
        first = max(place - start - 1, 0) // self._step * self._step
        stop = ceil_div(place - start + 1, self._step) * self._step
        return start + first, inputs[first:stop]


class FileSpans(Spans):
    """Spans of whole files, or of some records of a file that is too much for one task."""

    def __init__(self, root: DataIterator, whole: Sequence[range]) -> None:
        super().__init__(root, whole)
        stream = root.data_stream
        self._reader: Reader[Any] = stream.dataset.open()
        self._reader.seek(stream.data_state.tell())
        self._offsets = list(itertools.accumulate(map(file_size, self._reader.parts), initial=0))
        # The bytes of a file that one record takes.
        self._record_bytes: float | None = None

    def next(self, slots: int) -> tuple[int, Any, bool] | None:
        reader, offsets = self._reader, self._offsets
        if (part := reader.part) >= len(reader.parts):
            reader.close()
            return None
        whole, first = self._next_whole(part + bool(reader.record)), reader.record
        # A worker that has a compressed file open reads on in it, as it cannot jump.
        known = [part, 0, None] if reader.parts[part].endswith(_COMPRESSED) else reader.tell()
        if is_whole := whole is not None and whole.start == part:
            stop = whole.stop
        elif (stop := self._cut(slots)) == part:
            return 0, Span(known, first, part, reader.record), False
        stop = min(stop, len(offsets) - 1 if whole is None or is_whole else whole.start)
        reader.seek([stop, 0, None])
        return 0, Span(known, first, stop - 1), is_whole

    def _cut(self, slots: int) -> int:
        """Give the file before which a task ends. If it is the present one, read up to its end."""
        reader, offsets = self._reader, self._offsets
        part, count = reader.part, self._size
        size, left = offsets[part + 1] - offsets[part], offsets[-1] - offsets[part]
        if (each := self._record_bytes) is not None:
            count = self._share(left / each - reader.record, slots)
            is_fast = each / self._seconds_each >= _FAST_BYTES_PER_SECOND
            if size <= 2 * count * each or (is_fast and left >= slots * size):
                return max(bisect.bisect(offsets, offsets[part] + count * each) - 1, part + 1)
        reader.confine(Span(reader.tell(), reader.record, part))
        try:
            for _ in range(count):
                # Not the subclass's, which raises for a record that only its worker should judge.
                record = Reader.__next__(reader)
        except Exception:
            return part + 1  # A worker meets the file's end, or its error, in the same place.
        self._record_bytes = self._record_bytes or max(bytes_in(record), 1)
        return part

    def advance(self, inputs: Span, count: int, place: Any) -> None:
        part = inputs.last_part + 1
        if inputs.stop == math.inf and not inputs.first and count:
            self._record_bytes = (
                max(self._offsets[part] - self._offsets[inputs.known[0]], 1) / count
            )
        self._root.data_stream.data_state.seek(
            [part, 0, None] if inputs.stop == math.inf else place
        )

    def around(self, start: int, inputs: Span, place: Any) -> tuple[int, Any]:
        part, record, _ = place
        known = inputs.known if part == inputs.known[0] else [part, 0, None]
        return 0, Span(known, record - 1, part, record)


def place_of_input(root: Any) -> Any:
    """Give the place that `Spans.around` and `advance` take, of the stream at a chain's start."""
    is_reader = root.iteration_scheme is None
    return root.data_state.tell() if is_reader else root.stage_progress.position


def iterators_of(last: DataIterator) -> Iterator[DataIterator]:
    """Yield the iterators of a chain with no branches, from its start."""
    if last.data_stream.stage_inputs():
        yield from iterators_of(last.data_stream.child_epoch_iterator)
    yield last
