"""What the datasets that read files of records in order have in common."""

import contextlib
import itertools
import logging
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from fuel_stream.core.reader import Reader
from fuel_stream.core.values import Item, as_tuple
from fuel_stream.datasets.base import Dataset
from fuel_stream.exceptions import SpecError
from fuel_stream.fingerprint import InputFile

logger = logging.getLogger(__name__)

# So many records at the start are searched for a sound one, and for the chosen sources.
_FIRST_RECORDS = 100


class ReaderDataset(Dataset):
    """A source for each field of the records that a `Reader` gives."""

    example_iteration_scheme = None
    stateless = gives_copies = True

    def __init__(self, files: list[str], sources: Sequence[str] | None, **kwargs: Any) -> None:
        self.files = files
        self._has_chosen_sources = sources is not None
        names = None if sources is None else as_tuple(sources)
        self.provides_sources = self._survey(names)
        super().__init__(**kwargs)

    @abstractmethod
    def open(self) -> Reader[Any]: ...

    @abstractmethod
    def _fields(self, record: Any) -> Mapping[str, Any]:
        """Parse a record, or raise a `ValueError` whose text follows the record's place."""

    def _survey(self, chosen: tuple[str, ...] | None) -> tuple[str, ...]:
        """Give the first sound record's fields, or else check that the chosen ones occur."""
        seen: dict[str, None] = {}
        problem = (
            f"There are no records in {self.files[0]}{' or the others' * (len(self.files) > 1)}."
        )
        with contextlib.closing(self.open()) as reader:
            for number, record in enumerate(itertools.islice(reader, _FIRST_RECORDS)):
                try:
                    seen |= dict.fromkeys(self._fields(record))
                except ValueError as error:
                    problem = problem if number else f"{reader.where} {error}"
                if seen and seen.keys() >= set(chosen or ()):
                    return tuple(seen) if chosen is None else chosen
        if chosen is None:
            raise ValueError(
                f"{problem} No record near the start tells the sources: pass sources=."
            )
        if seen:
            missing = [name for name in chosen if name not in seen]
            logger.warning(
                "The first records lack %s, and give None. They have %s.", missing, [*seen]
            )
        return chosen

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

    def describe_origin(self, key: Any) -> str:
        return f"{self.files[key[0]]}, {self.open().unit} {key[1]}"

    def _fingerprint(self) -> dict[str, Any]:
        return {
            **super()._fingerprint(),
            "files": [InputFile(path) for path in self.files],
            "the use of sources=": self._has_chosen_sources or None,
        }
