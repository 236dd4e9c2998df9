"""The interface of data that is read in order: the records of one file after another."""

import copy
import itertools
import os
import weakref
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

from fuel_stream.core.failures import never_skip
from fuel_stream.core.values import Item, batch_length

_Record = TypeVar("_Record")

# Does what `Reader.read_part` does, but may give a `Block` for a record.
ReadBlocks: TypeAlias = Callable[[str, Any], Generator[tuple[Any, Any, Any], None, None]]


class Block(NamedTuple):
    """A sound record, and the examples after it as a batch that only a store takes.

    A save notes its place, and the file that it is in, at a record that is read by itself.
    """

    record: Any
    batch: Item
    # Those of the batch's last example.
    label: Any
    resume: Any


def resume_after(entry: tuple[Any, Any, Any]) -> Any:
    """Give the `resume` that follows all of what a `ReadBlocks` has yielded."""
    return entry[0].resume if isinstance(entry[0], Block) else entry[2]


class Reader(Iterator[_Record]):
    """The state of a dataset that is read in order. With it, the dataset's stream seeks.

    A subclass writes `read_part`, which only cuts a file into records. The dataset's `get_data`
    parses them, so that one bad record can be skipped. A reader pickles and forks mid-file.

    Attributes
    ----------
    parts
        The files.
    part, record
        The numbers of the present file, and of the next record in it.
    label
        What the record that was read last is called, such as its line number.
    """

    # What a label is the name or number of.
    unit: ClassVar[str]

    parts: Sequence[str]
    part: int
    record: int
    label: Any = None
    # What lets `read_part` start at the next record, if that is known.
    _resume: Any = None
    # The records of the present file that a worker's task is confined to.
    _first = 0
    _stop: int | None = None
    _pid = 0
    _records: Generator[tuple[_Record, Any, Any], None, None] | None = None
    _read_blocks: ReadBlocks | None = None
    # The block whose record was read last, until its batch is taken.
    _block: Block | None = None

    def __init__(self, parts: Sequence[str]) -> None:
        self.parts, self.part, self.record = parts, 0, 0

    @abstractmethod
    def read_part(self, path: str, resume: Any) -> Generator[tuple[_Record, Any, Any], None, None]:
        """Yield each record of a file, with its label and the `resume` of the record after it.

        `resume` is JSON, such as an offset, with which to start further on. None means the file's
        start; if None is yielded, the records before are read again to get there.
        """

    def __next__(self) -> _Record:
        while self.part < len(self.parts) and self.record != self._stop:
            try:
                # A forked child would share the file's offset with its parent.
                if self._records is None or self._block or self._pid != os.getpid():
                    self._records = self._open()
                record, self.label, self._resume = next(self._records)
            except StopIteration:
                if self._stop is not None:
                    raise
                self.seek([self.part + 1, 0, None])
                continue
            except Exception as error:
                self.close()
                error.add_note(f"While reading {self.parts[self.part]}.")
                never_skip(error)
                raise
            self.record += 1
            if isinstance(record, Block):
                self._block, record = record, record.record
            if self._stop is None or self.record > self._first:
                return record
        raise StopIteration

    def _open(self) -> Generator[tuple[_Record, Any, Any], None, None]:
        self.close()
        # The generator holds a copy, so that dropping this reader closes the file at once.
        read = self._read_blocks or copy.copy(self).read_part
        records = read(self.parts[self.part], self._resume)
        self._close_file, self._pid = weakref.finalize(self, records.close), os.getpid()
        earlier = self.record if self._resume is None else 0
        if sum(1 for _ in itertools.islice(records, earlier)) < earlier:
            raise ValueError(f"Cannot go on after {earlier} records: the file is now shorter.")
        return records

    def read_in_blocks(self, read: ReadBlocks | None) -> None:
        """Go on with `read` in place of `read_part`, or with that again if it is None."""
        self.close()
        self._read_blocks = read

    def take_block(self) -> Item | None:
        """Give the examples that follow the last record in its block, and move past them."""
        if self._block is None:
            return None
        (_, batch, self.label, self._resume), self._block = self._block, None
        self.record += batch_length(batch[0])
        return batch

    @property
    def where(self) -> str:
        """The place of the record that was read last."""
        return f"{self.parts[self.part]}, {self.unit} {self.label}"

    def tell(self) -> list[Any]:
        """Give the place of the next record, as JSON."""
        return [self.part, self.record, self._resume]

    def seek(self, place: Sequence[Any]) -> None:
        """Go to a place that `tell` gave, reading nothing yet."""
        self.close()
        self.part, self.record, self._resume = place
        self._stop = None

    def confine(self, known: Sequence[Any], first: int, stop: int) -> None:
        """Give only some records of one file. `known` is a place in it, at or before the first."""
        if self._records is None or self.part != known[0] or self.record > first:
            self.seek(known)
        self._stop, self._first = stop, first

    def close(self) -> None:
        """Close the file. Reading goes on from the same place."""
        self._block = None
        if self._records is not None:
            self._records = None
            self._close_file()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_records", "_close_file", "_read_blocks", "_block"))
