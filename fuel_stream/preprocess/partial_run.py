"""A run of a chain over only some of its parts."""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from fuel_stream.core.failures import Skipped
from fuel_stream.core.values import Array, Item
from fuel_stream.preprocess.chunks import Chunk, Runs
from fuel_stream.preprocess.fan_out import computed
from fuel_stream.preprocess.in_order import InOrderChain, NumberingBatch
from fuel_stream.preprocess.job import Job
from fuel_stream.preprocess.key_tracing import KeyTracing
from fuel_stream.preprocess.output import Output
from fuel_stream.preprocess.running import Tracing
from fuel_stream.storage.writing.pieces import batch_size
from fuel_stream.streams.delegation import stop_workers
from fuel_stream.streams.loop import Block
from fuel_stream.streams.stage import stages, watches
from fuel_stream.transformers.batching import split_batch
from fuel_stream.watching.watch import OutOfOrderError

_CHANGES_ROWS = "a stage changes the number of rows in a batch"


class MustRebuild(Exception):
    """Keeping rows might not give what a rebuild would. The message says why."""


class PartialRun:
    """The examples of some parts. The arguments are those of `InOrderChain.over`.

    Attributes
    ----------
    first_batch
        The first that the chain's functions have given, if they give batches.
    """

    def __init__(
        self,
        job: Job,
        chain: InOrderChain,
        numbers: Array,
        most: int | None = None,
        size: int | None = None,
    ) -> None:
        self._job, self._chain, self._numbers, self.most = job, chain, numbers, most
        self._stream = chain.over(numbers, most, size)
        self._keys = KeyTracing.of(self._stream, 0)
        self.first_batch: Item | None = None

    @property
    def failures(self) -> list[Skipped]:
        return self._stream.stage_failures()

    def examples(self) -> Generator[tuple[int, Item], None, None]:
        """Yield each example after the number of its part."""
        with contextlib.closing(self.chunks()) as chunks:
            for chunk in chunks:
                if chunk.rows is not None and (runs := chunk.runs) is not None:
                    yield from zip(
                        runs.parts.repeat(runs.sizes).tolist(), chunk.items(), strict=True
                    )

    def chunks(
        self, output: Output | None = None, whole: Sequence[range] = ()
    ) -> Generator[Chunk, None, None]:
        """Yield examples, and the places in batches of those that have been skipped."""
        if not len(self._numbers):
            return
        stream, ends = self._stream, self._chain.parts.ends
        with contextlib.ExitStack() as stack:
            stack.callback(stages(stream)[0].close)
            stack.callback(stop_workers, stream)
            if stream.stage_is_batched:
                made = self._examples_of(computed(self._job, stream, Tracing(self._keys)))
            else:
                made = computed(
                    self._job, stream, Tracing(self._keys, True, ends), output, None, whole
                )
            try:
                for chunk in stack.enter_context(contextlib.closing(made)):
                    if (runs := chunk.runs) is not None:
                        # A copy of a reader numbers only its own files.
                        parts = runs.parts if ends is not None else self._numbers[runs.parts]
                        chunk.runs = Runs(parts, runs.sizes)
                        chunk.label = chunk.mark = chunk.end_mark = None
                        yield chunk
                    elif chunk.size:
                        raise MustRebuild(_CHANGES_ROWS)
            except OutOfOrderError as error:
                raise MustRebuild("a function depends on the first example that it sees") from error
        for watch in watches(stream):
            watch.check(in_full=True)
            if watch.is_stateful:
                raise MustRebuild(f"{watch.stage.stage_title} has turned out to be stateful")

    def _examples_of(self, batches: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
        batch = next((s for s in stages(self._stream) if isinstance(s, NumberingBatch)), None)
        # The keys of all the examples that have been put in batches, whether they came out or not.
        taken = _drained(batch) if batch else iter(self._chain.rows_of(self._numbers, self.most))
        with contextlib.closing(batches):
            for chunk in batches:
                block = chunk.rows
                assert isinstance(block, Block)
                (item,), keys = block.items, [key for _, key in block.origins]
                if set(map(batch_size, item)) != {len(keys)} or not keys:
                    raise MustRebuild(_CHANGES_ROWS)
                self.first_batch = self.first_batch or item
                rows = split_batch(item, self._stream.sources)
                examples = dict(zip(map(_number, keys), rows, strict=True))
                yield from self._in_places(_up_to(taken, keys), examples)
        yield from self._in_places(taken, {})

    def _in_places(self, keys: Iterator[Any], examples: dict[Any, Item]) -> Iterator[Chunk]:
        dataset = self._chain.root.dataset
        for has_come_out, group in itertools.groupby(keys, lambda key: _number(key) in examples):
            own = list(group)
            origins = [key[1] if isinstance(key, tuple) else (dataset, key) for key in own]
            if has_come_out:
                runs = Runs.of(origins, self._chain.parts.ends)
                rows = Block([examples[_number(key)] for key in own])
                yield Chunk(rows, len(own), runs, self._keys.keys_of(origins))
            else:
                for origin in origins:
                    yield Chunk(
                        None, 1, Runs.empty(Runs.of([origin], self._chain.parts.ends).parts[0])
                    )


def _number(key: Any) -> Any:
    """Return an example's identifier: its row, or its number in a `NumberingBatch`."""
    return key[0] if isinstance(key, tuple) else key


def _drained(batch: Any) -> Iterator[Any]:
    while batch.taken:
        yield batch.taken.popleft()


def _up_to(taken: Iterator[Any], keys: list[Any]) -> Iterator[Any]:
    """Take keys up to the last of those that have come out, which must be in their order."""
    for wanted in keys:
        for key in taken:
            yield key
            if _number(key) == _number(wanted):
                break
        else:
            raise MustRebuild("a stage changes the order of the rows")
