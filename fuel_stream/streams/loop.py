"""Reads many items of a stream in a tight loop, and leaves its iterators as `next` would.

The last stages of a chain that treat each example by itself are called as plain functions, one
example after another. Whatever is unusual, such as an error or an item that is to be watched, goes
through the iterators, so that it is handled in one place.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeAlias, cast

from fuel_stream.core.copying import copied_item
from fuel_stream.core.failures import locate, place_of
from fuel_stream.core.values import Item, batch_length, bytes_in, examples_of
from fuel_stream.streams.built_in import may_refill
from fuel_stream.streams.columns import ColumnChain, Columns, ColumnSource
from fuel_stream.streams.delegation import ErrorHandler, call_with, delegates, handlers
from fuel_stream.streams.iterator import DataIterator, failure_place, leak_error
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Stage, Step, stages

# Estimating an item's size takes about as long as a small function does.
_ITEMS_PER_SIZE_CHECK = 32

# An iterator, the error that it is to meet, and whether its own stage has raised that.
_Stop: TypeAlias = tuple[DataIterator, BaseException, bool]
_Inputs: TypeAlias = Iterator[tuple[Any, Sequence[Origin]]]


@dataclass
class Block:
    """Consecutive items of a stream: a list of them or, for examples, a column for each source."""

    items: list[Item] = field(default_factory=list)
    columns: Item | None = None
    # One for each example, or fewer if they are not known.
    origins: Sequence[Origin] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.items) if self.columns is None else batch_length(self.columns[0])


def origins_of(iterator: Any) -> Sequence[Origin]:
    return getattr(iterator, "origins", ())


class Loop:
    """Reads on from where an iterator stands.

    Parameters
    ----------
    iterator
        Of the chain's last stage.
    trace
        Gives what a block's `origins` gain for the item that an iterator has just given. With any
        but the default, the dataset is read item by item.
    must_copy
        Whether a stage may hand out one buffer again and again. By default the user's code may.
    for_store
        Whether `read_columns` may give fewer examples than it is asked for, and other columns than
        dense arrays.
    """

    def __init__(
        self,
        iterator: Any,
        trace: Callable[[Any], Sequence[Any]] = origins_of,
        *,
        must_copy: bool | None = None,
        for_store: bool = False,
    ) -> None:
        self.iterator, self._trace, self._for_store = iterator, trace, for_store
        # A subclass may have put an iterator of its own in the place of ours.
        is_ours = isinstance(iterator, DataIterator) and isinstance(iterator.data_stream, Stage)
        self._chain = stages(iterator.data_stream) if is_ours else []
        if must_copy is None:
            must_copy = not is_ours or any(map(may_refill, self._chain))
        self.must_copy = must_copy
        self._root: ColumnSource | None = None

    @functools.cached_property
    def _columns(self) -> ColumnChain | None:
        return ColumnChain.of(self.iterator, self._chain, for_store=self._for_store)

    @property
    def has_columns(self) -> bool:
        return self._columns is not None

    def read_columns(self, count: int) -> Block | None:
        """Give examples as columns, if no stage needs them one by one; else leave them unread."""
        found = self._columns and self._columns.read(count)
        return Block(columns=found.values, origins=found.origins) if found else None

    def read(
        self, block: Block, count: int, seconds: float = math.inf, nbytes: float = math.inf
    ) -> None:
        """Add items to a block until it has `count`, or about so much time or memory is spent.

        If this raises, as it does StopIteration at the epoch's end, the block has the items before.
        """
        self._deadline, self._room, self._weighed = monotonic() + seconds, nbytes, 0
        while (left := count - len(block.items)) > 0 and self._has_room(block.items):
            head, steps = self._plan()
            watches = [each.watch for each, _ in steps if each.watch is not None]
            most = min([left, *(watch.due - watch.calls - 1 for watch in watches)])
            if most < 1 or not self._chain:
                self._read_one(block)
                continue
            covering = [s for each, _ in steps if isinstance(s := each.data_stream, ErrorHandler)]
            failed = call_with(
                handlers, (*covering, *handlers.get()), self._run, head, steps, most, block
            )
            if failed is not None:
                self._raise_in(block, *failed)

    def read_all(self, count: int) -> tuple[list[Item], Sequence[Origin]]:
        """Give so many examples or all that are left, and their origins if all are known."""
        with contextlib.suppress(StopIteration):
            self.read(block := Block(), count)
        return block.items, block.origins if len(block.origins) == len(block.items) else ()

    def _has_room(self, items: list[Item]) -> bool:
        if len(items) > self._weighed and self._room < math.inf:
            self._room -= bytes_in(items[-1]) * (len(items) - self._weighed)
            self._weighed = len(items)
        return not items or (self._room > 0 and monotonic() <= self._deadline)

    def _plan(self) -> tuple[Any, list[tuple[DataIterator, Step]]]:
        """Give the last stages' iterators with their steps, and the iterator that they read."""
        head, steps = self.iterator, list[tuple[DataIterator, Step]]()
        while type(head) is DataIterator and not (head.get_data_override or delegates.get(None)):
            stage = head.data_stream
            child = vars(stage).get("child_epoch_iterator")
            if type(child) is not DataIterator or "get_data" in vars(stage):
                break
            if (step := stage.example_step()) is None:
                break
            steps.insert(0, (head, step))
            head = child
        return head, steps

    def _read_one(self, block: Block) -> None:
        item = next(self.iterator)
        block.items.append(copied_item(item) if self.must_copy else item)
        block.origins += self._trace(self.iterator)  # type: ignore[operator]

    def _raise_in(
        self, block: Block, iterator: DataIterator, error: BaseException, is_own: bool
    ) -> None:
        """Have an iterator meet an error, as if its stage raised it now."""
        if is_own and isinstance(error, Exception):
            stage, child = iterator.data_stream, iterator.data_stream.child_epoch_iterator
            error = leak_error(stage, error) if isinstance(error, StopIteration) else error
            if place_of(error) is None:
                locate(error, failure_place(error, stage, child.position - 1, child.origins))

        # Once it is raised, no frame in its traceback may hold it: that would be a cycle.
        errors = [error]
        del error

        def fail(request: Any) -> None:
            iterator.get_data_override = None
            raise errors.pop()

        iterator.get_data_override = fail
        try:
            self._read_one(block)
        finally:
            iterator.get_data_override = None

    def _run(
        self, head: DataIterator, steps: list[tuple[DataIterator, Step]], most: int, block: Block
    ) -> _Stop | None:
        """Pass up to `most` inputs through the steps. Say what stopped that, if anything did."""
        if self._root is None or self._root.iterator is not head:
            self._root = ColumnSource(head, packed=False)
        may_peek = self._trace is origins_of
        ahead = self._root.peek(most) if may_peek and most > 1 else None
        if ahead is not None:
            inputs = _examples_in(ahead, head)
        else:
            # A reader has blocks again once a single read has opened a file or passed a bad line.
            some = itertools.islice(head, 1 if may_peek and self._root.is_reader else most)
            inputs = ((item, self._trace(head)) for item in some)
        iterators = [head, *(each for each, _ in steps)]
        before = [each.position for each in iterators]
        calls = [(each.stage_progress, step) for each, step in steps]
        items, origins, must_copy = block.items, cast(list[Origin], block.origins), self.must_copy
        progress, deadline, due = None, self._deadline, 1
        is_limited = deadline < math.inf or self._room < math.inf
        try:
            for item, origin in inputs:
                for progress, step in calls:
                    if (item := step(item)) is None:
                        break
                    progress.position += 1
                else:
                    items.append(copied_item(item) if must_copy else item)
                    origins += origin
                progress = None
                if is_limited and (not (due := due - 1) or monotonic() > deadline):
                    if not self._has_room(items):
                        break
                    due = min(len(items) + 1, _ITEMS_PER_SIZE_CHECK)
        except BaseException as error:
            if not steps:
                raise
            failed = next((each for each in iterators if each.stage_progress is progress), None)
            return failed or iterators[1], error, failed is not None
        finally:
            if ahead is not None:
                self._root.advance(head.position - before[0])
            for each, source, start in zip(iterators[1:], iterators, before, strict=False):
                if each.watch is not None:
                    each.watch.calls += source.position - start
        if ahead is None and head.stage_progress.ended:
            if not steps:
                raise StopIteration
            return head, StopIteration(), False
        return None


def _examples_in(columns: Columns, head: DataIterator) -> _Inputs:
    progress = head.stage_progress
    examples = zip(*map(examples_of, columns.values), strict=True)
    for pair in zip(examples, zip(columns.origins), strict=True):
        progress.position += 1
        yield pair
