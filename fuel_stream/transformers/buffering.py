"""What the stages that hold items back have in common."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from fuel_stream import checkpoint
from fuel_stream.iterator import DataIterator
from fuel_stream.labels import Labels
from fuel_stream.spec import SourceSpec
from fuel_stream.transformers.base import Transformer
from fuel_stream.values import Item


class KeepsExamples:
    """A mixin for stages that pick, order or group examples, and leave each as it is."""

    def transform_spec(self, spec: Mapping[str, SourceSpec]) -> Mapping[str, SourceSpec]:
        return spec

    def _passed_labels(self, labels: Labels) -> Labels:
        return labels


class Splitting(Transformer):
    """A stage that reads a stretch of its upstream, and then gives it out in pieces.

    Its state is the upstream's cursor from before the stretch, and the pieces given since.
    """

    _seeks = True
    _transient: tuple[str, ...] = ("_pieces", "_taken", "_before")
    _pieces = _taken = 0

    @abstractmethod
    def _read_stretch(self) -> int:
        """Read from upstream and keep the result; return the number of pieces that it makes."""

    @abstractmethod
    def _piece(self, index: int) -> Item:
        """Make one item from the stretch that was read last."""

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self._pieces = self._taken = 0
        return super().get_epoch_iterator(as_dict)

    def get_data(self, request: Any = None) -> Item:
        if request is not None:
            self._refuse_request()
        while self._taken == self._pieces:
            self._refill()
        self._taken += 1
        return self._piece(self._taken - 1)

    def _refill(self) -> None:
        self._before = checkpoint.tell(self.child_epoch_iterator)
        self._pieces, self._taken = self._read_stretch(), 0

    def _tell(self) -> Any:
        if self._taken == self._pieces:
            return {"upstream": super()._tell(), "taken": 0}
        return {"upstream": self._before, "taken": self._taken}

    def _seek(self, where: Any) -> None:
        super()._seek(where["upstream"])
        self._pieces = 0
        if where["taken"]:
            try:
                self._refill()
            except StopIteration:
                raise data_changed(self) from None
            if self._pieces < where["taken"]:
                raise data_changed(self)
        self._taken = where["taken"]


def data_changed(stage: Transformer) -> ValueError:
    return ValueError(
        f"{stage._shown_name} cannot refill its buffer: the stream now has less data than when the "
        "state was taken."
    )
