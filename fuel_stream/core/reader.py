"""The interface of data that is read in order: the records of one file after another."""

import copy
import itertools
import os
import weakref
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

from fuel_stream._migration import formerly
from fuel_stream.core.failures import never_skip

_Record = TypeVar("_Record")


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

    parts: Sequence[str] = formerly("_paths")
    part: int = formerly("_index")
    record: int = formerly("_lines_read")
    label: Any = None
    # What lets `read_part` start at the next record, if that is known.
    _resume: Any = None
    # The records of the present file that a worker's task is confined to.
    _first = 0
    _stop: int | None = None
    _pid = 0
    _records: Generator[tuple[_Record, Any, Any], None, None] | None = None
    # What `read_part` has given beyond the present place.
    _ahead: deque[tuple[_Record, Any, Any]] | None = None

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
                if not self._ahead and (self._records is None or self._pid != os.getpid()):
                    self._records = self._open()
                entry = self._ahead.popleft() if self._ahead else next(self._records)  # type: ignore[arg-type]
                record, self.label, self._resume = entry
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
            if self._stop is None or self.record > self._first:
                return record
        raise StopIteration

    def _open(self) -> Generator[tuple[_Record, Any, Any], None, None]:
        self.close()
        # The generator holds a copy, so that dropping this reader closes the file at once.
        records = copy.copy(self).read_part(self.parts[self.part], self._resume)
        self._close_file, self._pid = weakref.finalize(self, records.close), os.getpid()
        earlier = self.record if self._resume is None else 0
        if sum(1 for _ in itertools.islice(records, earlier)) < earlier:
            raise ValueError(f"Cannot go on after {earlier} records: the file is now shorter.")
        return records

    def peek(self, most: int, most_length: int) -> list[_Record]:
        """Give the open file's next records, without moving past them.

        They end at `most`, or once their lengths add up to `most_length`.
        """
        if self._stop is not None:
            most = min(most, self._stop - self.record)
        if not self._ahead and self._records is not None and self._pid == os.getpid():
            ahead = self._ahead = deque[tuple[_Record, Any, Any]]()
            try:
                for entry in itertools.islice(self._records, most):
                    ahead.append(entry)
                    if (most_length := most_length - len(entry[0])) <= 0:  # type: ignore[arg-type]
                        break
            except BaseException as error:
                # The file is opened again after these records, and then the error is raised.
                self._records = None
                if not isinstance(error, Exception):
                    self._ahead = None
                    raise
        return [entry[0] for entry in itertools.islice(self._ahead or (), most)]

    def advance(self, count: int) -> None:
        """Move past some of the records that `peek` gave."""
        assert self._ahead is not None
        _, self.label, self._resume = self._ahead[count - 1]
        self._ahead = deque(itertools.islice(self._ahead, count, None))
        self.record += count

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
        self._ahead = None
        if self._records is not None:
            self._records = None
            self._close_file()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_records": None, "_ahead": None, "_close_file": None}
