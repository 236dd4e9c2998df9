"""The splits and sources of an HDF5 file, as `H5PYDataset` sees them."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from fuel_stream.core.labels import Labels
from fuel_stream.core.rows import Rows
from fuel_stream.readers.hdf5_file import HDF5File
from fuel_stream.readers.ragged import is_ragged, open_source, source_labels
from fuel_stream.readers.splits import read_splits, splits_summary
from fuel_stream.utils import Subset


class HDF5Contents(ABC):
    """What a file holds. It lasts only while a dataset is made; its arrays outlive it.

    Attributes
    ----------
    splits
        The sources that each split has.
    file
        What the arrays read from. Its ``release()`` lets go of the file until the next read.
    """

    splits: dict[str, tuple[str, ...]]
    sources: tuple[str, ...]
    file: Any

    @abstractmethod
    def ragged_sources(self) -> list[str]: ...

    @abstractmethod
    def axis_labels(self, splits: Sequence[str]) -> Labels: ...

    @abstractmethod
    def array(self, source: str, splits: Sequence[str]) -> Rows:
        """Give all of a source's rows, described as those of `splits` are."""

    @abstractmethod
    def _rows(self, source: str, split: str, length: int) -> Subset: ...

    def rows(self, source: str, splits: Sequence[str], length: int) -> Subset:
        """Unite the rows that some splits have in a source of `length` rows."""
        return functools.reduce(operator.add, (self._rows(source, s, length) for s in splits))

    def shared_sources(self, splits: Sequence[str]) -> list[str]:
        if unknown := [split for split in splits if split not in self.splits]:
            raise ValueError(
                f"{self.file.name} has no split {unknown[0]!r}, only {tuple(self.splits)}."
            )
        provided = {split: self.splits[split] for split in splits}
        if not (shared := set.intersection(*map(set, provided.values()))):
            raise ValueError(f"The splits have no source in common: {provided}.")
        return sorted(shared)


class FuelContents(HDF5Contents):
    """A file that its ``split`` attribute describes."""

    def __init__(self, file: HDF5File) -> None:
        self.file, self._root = file, file.handle.file
        table = read_splits(self._root)
        file.rely_on(splits_summary)
        self._entries = {(entry.source, entry.split): entry for entry in table}
        self.sources = tuple(dict.fromkeys(entry.source for entry in table))
        self.splits = {entry.split: () for entry in table}
        for entry in table:
            self.splits[entry.split] += (entry.source,) if entry.available else ()
        nodes = {name: self._root.get(name) for name in self.sources}
        self._datasets = {name: node for name, node in nodes.items() if hasattr(node, "dims")}

    def ragged_sources(self) -> list[str]:
        return [name for name, dataset in self._datasets.items() if is_ragged(dataset)]

    def axis_labels(self, splits: Sequence[str]) -> Labels:
        return {name: source_labels(dataset) for name, dataset in self._datasets.items()}

    def array(self, source: str, splits: Sequence[str]) -> Rows:
        if source not in self._datasets:
            raise ValueError(
                f"{self.file.name} lists the source {source!r}, but has no such array."
            )
        return open_source(self.file, source)

    def _rows(self, source: str, split: str, length: int) -> Subset:
        return self._entries[source, split].subset(self._root, length)
