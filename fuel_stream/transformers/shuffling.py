"""Shuffling through a buffer."""

from collections import OrderedDict
from collections.abc import Mapping as MappingType
from typing import Any, NamedTuple

from fuel_stream.core.declarations import EpochState
from fuel_stream.core.randomness import resolve_seed
from fuel_stream.core.values import Item, whole_number
from fuel_stream.schemes import Counts
from fuel_stream.streams import AbstractDataStream, epochs
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.ranks import stage_rng
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Seeded
from fuel_stream.transformers.buffering import Buffering, KeepsExamples

_DRAWS_AT_ONCE = 1024


class Uniforms:
    """A number in [0, 1) for each step of an epoch, in any order and for little cost each."""

    def __init__(self) -> None:
        self._key: tuple[int, int] | None = None
        self._numbers: list[float] = []

    def at(self, stage: AbstractDataStream, step: int) -> float:
        block, index = divmod(step, _DRAWS_AT_ONCE)
        key = epochs.progress_of(stage).epoch, block
        if key != self._key:
            # Position 0 is left to the stage.
            self._numbers = (
                stage_rng(stage, block + 1, by_rank=False).random(_DRAWS_AT_ONCE).tolist()
            )
            self._key = key
        return self._numbers[index]


class _Mark(NamedTuple):
    position: int
    cursor: Cursor


class Shuffle(Seeded, KeepsExamples, Buffering):
    """Shuffle a stream's items, examples or whole batches, through a buffer.

    Each item read takes the place of a random one in the buffer, which is given out. No item
    comes more than `buffer_size` places early, so where the data can be indexed,
    ``dataset.stream(shuffle=True)`` mixes better.

    Parameters
    ----------
    data_stream, **kwargs
        As for `Transformer`.
    buffer_size
        The number of items held.
    seed
        Fixes the order of every epoch. None means ``config.default_seed``.
    """

    # An item's slot depends only on its position. So reading again from before the oldest item
    # held rebuilds the buffer, and a state need not list what is in it.
    stage_kind = Kind.BUFFER
    _held: EpochState[OrderedDict[int, tuple[Any, ...]]]
    _slots: EpochState[dict[int, int]]
    _read: EpochState[int]
    _mark: EpochState[_Mark | None]
    _uniforms: EpochState[Uniforms]
    _last_slots: EpochState[list[int] | None]

    def __init__(
        self,
        data_stream: AbstractDataStream,
        buffer_size: int,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_stream, **kwargs)
        self.produces_examples = data_stream.produces_examples
        self.buffer_size = whole_number(buffer_size, "buffer_size")
        self.seed = resolve_seed(seed)
        self._uniforms = Uniforms()

    def _empty(self) -> None:
        self._read = 0
        # Each item with its mark and origins, by position upstream, so the oldest comes first.
        self._held = OrderedDict()
        # The position of the item in each slot.
        self._slots = {}
        self._mark = None
        # Once upstream has ended, the slots that are still to be given out, the next one last.
        self._last_slots = None

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            self._refuse_request()
        while self._last_slots is None:
            if (displaced := self._read_one()) is not None:
                return displaced
        if not self._last_slots:
            raise StopIteration
        return self._give(self._slots[self._last_slots.pop()])

    def _give(self, position: int) -> Item:
        item, _, self._origins = self._held.pop(position)
        return item  # type: ignore[no-any-return]

    def _read_one(self) -> Item | None:
        """Put the next item in its slot, and return the one that was there."""
        position, size = self._read, self.buffer_size
        # A cursor for each item would cost more than the rest of the stage.
        if self._mark is None or position - self._mark.position > size // 16:
            self._mark = _Mark(position, self.child_epoch_iterator.tell())
        if (item := next(self.child_epoch_iterator, None)) is None:
            self._last_slots = self._last_order()
            return None
        slot = position
        if position >= size:
            slot = int(self._uniforms.at(self, position) * size)
        displaced = self._slots.get(slot)
        self._slots[slot] = position
        self._held[position] = self._keep(item), self._mark, self.child_epoch_iterator.origins
        self._read += 1
        return None if displaced is None else self._give(displaced)

    def _last_order(self) -> list[int]:
        count = min(self._read, self.buffer_size)
        order: list[int] = stage_rng(self, 0, by_rank=False).permutation(count).tolist()
        return order

    def stated_counts(self) -> Counts:
        return self.data_stream.num_examples, self.data_stream.num_batches

    def _contents(self) -> tuple[Cursor | None, dict[str, Any]]:
        start, before = next(iter(self._held.values()))[1] if self._held else (self._read, None)
        left = None if self._last_slots is None else len(self._last_slots)
        return before, {"start": start, "read": self._read, "left": left}

    def _refill(self, counts: MappingType[str, Any]) -> None:
        self._read = counts["start"]
        while self._read < counts["read"]:
            self._read_one()
            if self._last_slots is not None:
                raise StopIteration
        if counts["left"] is not None:
            # Upstream had been read to its end, which may have moved its generators.
            next(self.child_epoch_iterator, None)
            self._last_slots = self._last_order()[: counts["left"]]
            waiting = sorted(self._slots[slot] for slot in self._last_slots)
            self._held = OrderedDict((position, self._held[position]) for position in waiting)
