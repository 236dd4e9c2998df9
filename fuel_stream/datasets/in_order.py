"""What the datasets that read files of records in order have in common."""

import contextlib
import itertools
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from fuel_stream.core.keys import record_keys
from fuel_stream.core.reader import Reader
from fuel_stream.core.remote_file import RemoteFile
from fuel_stream.core.values import Array, Item, as_tuple
from fuel_stream.datasets.base import Dataset
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import InputFile
from fuel_stream.readers.files import FoundFiles

logger = logging.getLogger(__name__)

# So many records at the start are searched for a sound one.
_FIRST_RECORDS = 100


class ReaderDataset(Dataset):
    """A source for each field of the records that a `Reader` gives."""

    example_iteration_scheme = None
    stateless = gives_copies = True
    # The fields that every record has, whatever the file holds.
    _made_fields: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, files: FoundFiles, sources: Sequence[str] | None, **kwargs: Any) -> None:
        self.files, self._folders = files.paths, set(files.folders)
        self._has_chosen_sources = sources is not None
        self.provides_sources = self._first_fields() if sources is None else as_tuple(sources)
        if sources is not None:
            # A first file in another format is refused at once.
            with contextlib.closing(self.open()) as reader:
                next(reader, None)
            self._check_sources(frozenset(self.provides_sources) - self._made_fields)
        super().__init__(**kwargs)

    @abstractmethod
    def open(self) -> Reader[Any]: ...

    @abstractmethod
    def _fields(self, record: Any) -> Mapping[str, Any]:
        """Parse a record, or raise a `ValueError` whose text follows the record's place."""

    def _first_fields(self) -> tuple[str, ...]:
        problem = (
            f"There are no records in {self.files[0]}{' or the others' * (len(self.files) > 1)}."
        )
        with contextlib.closing(self.open()) as reader:
            for number, record in enumerate(itertools.islice(reader, _FIRST_RECORDS)):
                try:
                    if fields := self._fields(record):
                        return tuple(fields)
                except ValueError as error:
                    problem = problem if number else f"{reader.where} {error}"
        raise ValueError(f"{problem} No record near the start tells the sources: pass sources=.")

    def _check_sources(self, wanted: frozenset[str]) -> None:
        """Raise for a file that has none of the sources, and for a source that no file has."""
        seen: set[str] = set()
        for number, path in enumerate(self.files if wanted else ()):
            # To open each file at a URL would take too long, so `get_data` checks it in its turn.
            if not number or type(path) is not RemoteFile:
                seen |= self._checked_fields(path, wanted)
        if not seen or wanted <= seen:
            return
        logger.info("Searching the files for %s, which their first records lack.", wanted - seen)
        if all(self._search(path, seen, wanted.issubset) for path in self.files):
            raise SpecError(
                f"No record has {sorted(wanted - seen)}. Choose sources= from "
                f"{sorted(seen)!r:.300}."
            )

    def _checked_fields(self, path: str, wanted: frozenset[str]) -> set[str]:
        """Give a file's fields, up to its first record with any that is wanted."""
        own: set[str] = set()
        if self._search(path, own, lambda fields: not wanted.isdisjoint(fields)) and own:
            raise SpecError(
                f"{path} has none of the sources {sorted(wanted)}, only {sorted(own)!r:.300}. "
                "Correct sources=, or choose the files with a pattern that leaves this one out."
            )
        return own

    def _check_first_record(self, path: str, record: Any) -> None:
        wanted = frozenset(self.provides_sources) - self._made_fields
        with contextlib.suppress(ValueError):
            if not (wanted and wanted.isdisjoint(self._fields(record))):
                return
        self._checked_fields(path, wanted)

    def _search(self, path: str, seen: set[str], is_enough: Callable[[set[str]], bool]) -> bool:
        """Add a file's fields to `seen` until they are enough. Tell whether it ended before."""
        # A broken file raises in its turn, so that a save can commit what comes before it.
        records = self.open().read_part(path, None)
        with contextlib.suppress(Exception), contextlib.closing(records):
            for record, _, _ in records:
                with contextlib.suppress(ValueError):
                    seen.update(self._fields(record))
                if is_enough(seen):
                    return False
            return True
        return False

    def close(self, state: Any) -> None:
        if state is not None:
            state.close()

    def get_data(self, state: Any = None, request: Any = None) -> Item:
        if state is None or request is not None:
            raise ValueError(
                f"{type(self).__name__} needs the state from open() and takes no requests. For "
                "batches use dataset.stream(batch_size)."
            )
        record = next(state)
        if self._has_chosen_sources and state.record == 1:
            self._check_first_record(state.parts[state.part], record)
        try:
            fields = self._fields(record)
        except ValueError as error:
            raise ValueError(f"{state.where} {error}") from None
        if not self._has_chosen_sources and (new := fields.keys() - self.provides_sources):
            raise SpecError(
                f"{state.where} has {min(new)!r:.80}, which the first record lacks. Name all that "
                f"you want with sources=, such as sources={[*self.sources, min(new)]!r:.300}."
            )
        return tuple(map(fields.get, self.sources))

    def row_keys(self, rows: Any) -> Array:
        return record_keys(rows, self.files, self._folders)

    def describe_origin(self, key: Any) -> str:
        return f"{self.files[key[0]]}, {self.open().unit} {key[1]}"

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            "files": [InputFile(path) for path in self.files],
            "the use of sources=": self._has_chosen_sources or None,
        }
