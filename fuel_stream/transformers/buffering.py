"""What the stages that hold items back have in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuel_stream.core.copying import copied
from fuel_stream.core.declarations import EpochState, data_hook, safe_default
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item
from fuel_stream.streams import DataStream
from fuel_stream.streams.checkpoint import Cursor
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.streams.origins import Origin
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers.base import Transformer


class KeepsExamples:
    """A mixin for stages that pick, order or group examples, and leave each as it is."""

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return spec

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


def _own_copy(item: Item) -> Item:
    return tuple([copied(value) for value in item])


def keeper(stream: Any) -> Callable[[Item], Item]:
    """Give the function that makes a stream's item safe to hold while the next is read."""
    while isinstance(stream, KeepsExamples) and stream.stage_kind.seeks:  # type: ignore[attr-defined]
        stream = stream.data_stream  # type: ignore[attr-defined]
    # Any other stream may hand out one buffer again and again, refilled each time.
    return tuple if type(stream) is DataStream and stream.dataset.stateless else _own_copy


class Buffering(Transformer):
    """A stage that holds items that it has read.

    Its state is the upstream's cursor from before the oldest of them, and a few counts. It is
    restored by reading again from there.
    """

    _origins: EpochState[Sequence[Origin]] = ()
    _keep: EpochState[Callable[[Item], Item]] = staticmethod(_own_copy)

    @abstractmethod
    def _empty(self) -> None:
        """Hold nothing, as at the start of an epoch."""

    @abstractmethod
    def _contents(self) -> tuple[Cursor | None, dict[str, Any]]:
        """Give the cursor before the oldest item held, if there is one, and the counts."""

    @abstractmethod
    def _refill(self, counts: Mapping[str, Any]) -> None:
        """Read again what was held, or raise `StopIteration` if there is less now."""

    @data_hook
    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._keep = keeper(self.data_stream)
        self._empty()
        return super().get_epoch_iterator(as_dict)

    @safe_default
    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self._origins

    def get_stage_state(self) -> Any:
        before, counts = self._contents()
        return {"upstream": before or self.child_epoch_iterator.tell(), **counts}

    def set_stage_state(self, state: Any) -> None:
        self.child_epoch_iterator.seek(state["upstream"])
        self._empty()
        try:
            self._refill(state)
        except StopIteration:
            raise ValueError(
                f"{self.stage_title} cannot refill its buffer: the stream now has less data than "
                "when the state was taken."
            ) from None


class Splitting(Buffering):
    """A stage that reads one or more items, and then gives out the pieces that it makes of them."""

    stage_kind = Kind.SPLIT
    _before: EpochState[dict[str, Any]]
    _pieces: EpochState[int] = 0
    _taken: EpochState[int] = 0

    @abstractmethod
    def _read_pieces(self) -> int:
        """Read from upstream and keep the result; return the number of pieces that it makes."""

    @abstractmethod
    def _piece(self, index: int) -> Item:
        """Make one item from what was read last."""

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            self._refuse_request()
        while self._taken == self._pieces:
            self._read_next()
        self._taken += 1
        return self._piece(self._taken - 1)

    def item_origins(self, request: Any) -> Sequence[Origin]:
        return self.child_epoch_iterator.origins

    def _read_next(self) -> None:
        self._before = self.child_epoch_iterator.tell()
        self._pieces, self._taken = self._read_pieces(), 0

    def _empty(self) -> None:
        self._pieces = self._taken = 0

    def _contents(self) -> tuple[Cursor | None, dict[str, Any]]:
        if self._taken == self._pieces:
            return None, {"taken": 0}
        return self._before, {"taken": self._taken}

    def _refill(self, counts: Mapping[str, Any]) -> None:
        if counts["taken"]:
            self._read_next()
            if self._pieces < counts["taken"]:
                raise StopIteration
        self._taken = counts["taken"]
