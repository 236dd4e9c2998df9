"""The interface of data that is read in order: the records of one file after another."""

import copy
import itertools
import math
import os
import weakref
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from fuel_stream.core.failures import never_skip

_Record = TypeVar("_Record")


class Records(Protocol):
    """Each record of a file, with its label and the `resume` of the record after it."""

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]: ...

    def __next__(self) -> tuple[Any, Any, Any]: ...

    def close(self) -> None: ...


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
    # The part and record at which a worker's task starts, and at which it stops.
    _first: tuple[int, float] = (0, 0)
    _stop: tuple[int, float] | None = None
    _pid = 0
    _records: Records | None = None

    def __init__(self, parts: Sequence[str]) -> None:
        self.parts, self.part, self.record = parts, 0, 0

    @abstractmethod
    def read_part(self, path: str, resume: Any) -> Records:
        """Open a file, as a generator does.

        `resume` is JSON, such as an offset, with which to start further on. None means the file's
        start; if None is yielded, the records before are read again to get there.
        """

    def __next__(self) -> _Record:
        stop = self._stop
        while self.part < len(self.parts) and (stop is None or (self.part, self.record) < stop):
            try:
                # A forked child would share the file's offset with its parent.
                if self._records is None or self._pid != os.getpid():
                    self._records = self._open()
                record, self.label, self._resume = next(self._records)
            except StopIteration:
                if stop is not None and self.part == stop[0]:
                    raise
                self.close()
                self.part, self.record, self._resume = self.part + 1, 0, None
                continue
            except Exception as error:
                self.close()
                error.add_note(f"While reading {self.parts[self.part]}.")
                never_skip(error)
                raise
            self.record += 1
            if stop is None or (self.part, self.record) > self._first:
                return record  # type: ignore[no-any-return]
        raise StopIteration

    def _open(self) -> Records:
        self.close()
        # The records hold a copy, so that dropping this reader closes the file at once.
        records = copy.copy(self).read_part(self.parts[self.part], self._resume)
        self._close_file, self._pid = weakref.finalize(self, records.close), os.getpid()
        earlier = self.record if self._resume is None else 0
        if sum(1 for _ in itertools.islice(records, earlier)) < earlier:
            raise ValueError(f"Cannot go on after {earlier} records: the file is now shorter.")
        return records

    def _at_hand(self, count: int) -> int:
        """Say how many of so many next records may be taken straight from the open file."""
        if self._records is None or self._pid != os.getpid():
            return 0
        if self._stop is None:
            return count
        if (self.part, self.record) < self._first:
            return 0
        return int(min(count, self._stop[1] - self.record)) if self.part == self._stop[0] else count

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

    def confine(self, span: "Span") -> None:
        """Give only the records of a span."""
        part, record, _ = span.known
        can_jump = self.record < record == span.first
        if self._records is None or self.part != part or self.record > span.first or can_jump:
            self.seek(span.known)
        self._first, self._stop = (self.part, span.first), (span.last_part, span.stop)

    def close(self) -> None:
        """Close the file. Reading goes on from the same place."""
        if self._records is not None:
            self._records = None
            self._close_file()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_records", "_close_file"))


class Span(NamedTuple):
    """A reader's records, from number `first` of one file up to number `stop` of `last_part`."""

    # A place in the first file, at or before the first record.
    known: list[Any]
    first: int
    last_part: int
    stop: float = math.inf
