"""The interface of data that is read in order."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, TypeVar

_Record = TypeVar("_Record")


class Reader(Iterator[_Record]):
    """The state of a dataset that is read in order. With it, the dataset's stream seeks."""

    @abstractmethod
    def tell(self) -> Any:
        """Give the place of the next record, as JSON."""

    @abstractmethod
    def seek(self, place: Any) -> None:
        """Go to a place that `tell` gave, reading as little as the format allows."""

    @abstractmethod
    def close(self) -> None:
        """Release what is open. Reading goes on from the same place."""
