"""The base of the streams that read several others at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from fuel_stream.core.declarations import EpochState
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.iterator import DataIterator, start_epoch
from fuel_stream.streams.stage import stages
from fuel_stream.transformers.base import checked_stream


class JoinedStream(AbstractDataStream):
    """A stream made of several, all of examples or all of batches, which start together."""

    child_epoch_iterators: EpochState[list[DataIterator]]
    data_streams: list[AbstractDataStream]

    def __init__(
        self,
        data_streams: Iterable[AbstractDataStream],
        axis_labels: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(axis_labels=axis_labels)
        if isinstance(data_streams, AbstractDataStream):
            raise TypeError(f"{self.stage_title} needs a list of streams, not a single one.")
        self.data_streams = [checked_stream(stream, self.stage_title) for stream in data_streams]
        if len({stream.produces_examples for stream in self.data_streams}) != 1:
            raise ValueError(
                f"{self.stage_title} needs one or more streams that all give examples, or that all "
                "give batches. Use Batch or Unpack to make them alike."
            )
        self.produces_examples = self.data_streams[0].produces_examples

    def get_epoch_iterator(self, as_dict: bool = False) -> DataIterator:
        self.child_epoch_iterators = [start_epoch(stream) for stream in self.data_streams]
        return super().get_epoch_iterator(as_dict)

    def _shares_a_stage(self) -> bool:
        found = [id(stage) for stream in self.data_streams for stage in stages(stream)]
        return len(set(found)) < len(found)

    def get_stage_state(self) -> Any:
        return [child.tell() for child in self.child_epoch_iterators]

    def set_stage_state(self, state: Any) -> None:
        for child, cursor in zip(self.child_epoch_iterators, state, strict=True):
            child.seek(cursor)
