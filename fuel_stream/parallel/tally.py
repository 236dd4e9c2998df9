"""The iterators of stages that workers compute: started as usual, then only counted on."""

from collections.abc import Sequence
from typing import Any

from fuel_stream.streams.iterator import DataIterator


def iterators_up_to(last: DataIterator, stages: Sequence[Any]) -> list[DataIterator]:
    """Give the present iterator of each of some consecutive stages, from that of the last."""
    return [*(stage.child_epoch_iterator for stage in stages[1:]), last]


def epochs_of(iterators: Sequence[DataIterator]) -> list[int]:
    return [iterator._epoch_progress.epoch for iterator in iterators]


def count_on(iterators: Sequence[DataIterator], items: int) -> None:
    for iterator in iterators:
        iterator._epoch_progress.position += items
