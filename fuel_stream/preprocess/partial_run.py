"""A run of a chain over only some of its parts."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any, TypeAlias

from fuel_stream.core.copying import copied
from fuel_stream.core.failures import Skipped
from fuel_stream.core.values import Array, Item
from fuel_stream.preprocess.fan_out import fanned_out
from fuel_stream.preprocess.in_order import InOrderChain, NumberingBatch
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.overlap import reading_ahead
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.stage import stages, watches
from fuel_stream.transformers.batching import split_batch
from fuel_stream.watching.watch import OutOfOrderError

# The number of a part, and an example of it. None stands for one that has taken up a place in a
# batch and then been skipped, which leaves that batch short.
Slot: TypeAlias = tuple[int, Item | None]


class MustRebuild(Exception):
    """Keeping rows might not give what a rebuild would. The message says why."""


class PartialRun:
    """The examples of some parts, in `slots`. The arguments are those of `InOrderChain.over`."""

    def __init__(
        self,
        job: Job,
        chain: InOrderChain,
        numbers: Array,
        most: int | None = None,
        size: int | None = None,
    ) -> None:
        self._job, self._chain, self._numbers, self._most = job, chain, numbers, most
        self._stream = chain.over(numbers, most, size)
        self.first_item: Item | None = None
        self.slots = self._slots()

    @property
    def failures(self) -> list[Skipped]:
        return self._stream.stage_skips()

    def stacks_python(self, source: int) -> bool:
        """Tell a source whose batches the last stage has stacked from Python's own values."""
        batches = [s for s in stages(self._stream) if isinstance(s, NumberingBatch)]
        return self._chain.ends_with_batch and batches[0].stacks_python(source)

    def close(self) -> None:
        self.slots.close()

    def _slots(self) -> Generator[Slot, None, None]:
        if not len(self._numbers):
            return
        with contextlib.ExitStack() as stack:
            stack.callback(stages(self._stream)[0].close)
            stack.callback(stop_workers, self._stream)
            source = stack.enter_context(fanned_out(self._stream, self._job))
            iterator = iter(source)
            stack.enter_context(reading_ahead(source))
            try:
                if self._chain.is_batched:
                    yield from self._slots_of_batches(iterator)
                else:
                    for item, (key,) in self._items(iterator):
                        yield self._part_of(key), item
            except OutOfOrderError as error:
                raise MustRebuild("a function depends on the first example that it sees") from error
        for watch in watches(self._stream):
            watch.check(in_full=True)
            if watch.is_stateful:
                raise MustRebuild(f"{watch.stage.stage_title} has turned out to be stateful")

    def _items(self, iterator: DataIterator) -> Iterator[tuple[Item, list[Any]]]:
        for item in iterator:
            keys = [key for _, key in iterator.origins]
            sizes = set(map(batch_size, item)) if self._chain.is_batched else {1}
            if sizes != {len(keys)} or not keys:
                raise MustRebuild("a stage changes the number of rows in a batch")
            # A function may refill what it has returned.
            item = copied(item)
            self.first_item = self.first_item or item
            yield item, keys

    def _part_of(self, key: Any) -> int:
        if (ends := self._chain.parts.ends) is None:
            return int(self._numbers[key[0]])
        return int(ends.searchsorted(key, "right"))

    def _slots_of_batches(self, iterator: DataIterator) -> Iterator[Slot]:
        batch = next((s for s in stages(self._stream) if isinstance(s, NumberingBatch)), None)
        rows = None if batch else self._chain.rows_of(self._numbers, self._most)
        # The keys of all the examples that have been put in batches, whether they came out or not.
        taken = iter(rows) if rows is not None else _drained(batch)
        count = 0
        for item, keys in self._items(iterator):
            for key, example in zip(keys, split_batch(item, self._stream.sources), strict=True):
                place = key[0] if rows is None else int(rows.searchsorted(key))
                if place < count:
                    raise MustRebuild("a stage changes the order of the rows")
                for _ in range(count, place):
                    yield self._part_of(next(taken)), None
                count = place + 1
                yield self._part_of(next(taken)), example
        for key in taken:
            yield self._part_of(key), None


def _drained(batch: Any) -> Iterator[Any]:
    while batch.taken:
        yield batch.taken.popleft()
