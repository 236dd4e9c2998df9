"""What the stages that hold items back have in common."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fuel_stream.core.compat import is_instance
from fuel_stream.core.labels import Labels
from fuel_stream.core.spec import SourceSpec
from fuel_stream.core.values import Item, object_array
from fuel_stream.streams import checkpoint
from fuel_stream.streams.iterator import DataIterator
from fuel_stream.transformers.base import Transformer

_UNCHANGING = (int, float, str, bytes, np.number, np.bool_)
# Enough for a batch of dicts of arrays. Stopping there also copes with an object that holds itself.
_LEVELS_COPIED = 3


def kept(item: Item) -> Item:
    """Copy an item's arrays and containers, which the stage that made it may be about to refill."""
    return tuple([_copied(value, _LEVELS_COPIED) for value in item])


def _copied(value: Any, levels: int) -> Any:
    if isinstance(value, np.ndarray):
        if type(value) is np.ndarray and value.dtype.kind == "O" and value.ndim == 1:
            return object_array(_copies(value, levels))
        return value.copy()
    if isinstance(value, _UNCHANGING):
        return value
    if type(value) in (list, tuple):
        return type(value)(_copies(value, levels))
    if isinstance(value, dict):
        copy = value.copy()
        for key, inner in zip(value, _copies(value.values(), levels), strict=True):
            copy[key] = inner
        return copy
    if isinstance(value, list | bytearray) or is_instance(value, "pandas", "Series", "DataFrame"):
        return value.copy()
    return value.clone() if is_instance(value, "torch", "Tensor") else value


def _copies(values: Collection[Any], levels: int) -> list[Any]:
    if levels == 1 or all(issubclass(kind, _UNCHANGING) for kind in set(map(type, values))):
        return list(values)
    return [_copied(value, levels - 1) for value in values]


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

    def get_stage_state(self) -> Any:
        if self._taken == self._pieces:
            return {"upstream": super().get_stage_state(), "taken": 0}
        return {"upstream": self._before, "taken": self._taken}

    def set_stage_state(self, where: Any) -> None:
        super().set_stage_state(where["upstream"])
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
        f"{stage.stage_name} cannot refill its buffer: the stream now has less data than when the "
        "state was taken."
    )
