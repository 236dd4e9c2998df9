"""A dataset over JSON Lines files."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from fuel_stream.core.declarations import left_out
from fuel_stream.core.values import whole_number
from fuel_stream.datasets.in_order import ReaderDataset
from fuel_stream.readers.files import Files, find_files
from fuel_stream.readers.json_lines import JSONLinesReader, parse_record
from fuel_stream.readers.lines import MAX_LINE_LENGTH
from fuel_stream.streams.source import BlockReader


class JSONLinesDataset(ReaderDataset):
    """The records of JSON Lines files, in order, with a source for each key.

    Files may be compressed with gzip, bzip2, xz or zstd. A line that is not a JSON object, or that
    nests more than 100 levels deep, raises a `ValueError` that `SkipErrors` can skip. Blank lines,
    CRLF and a byte-order mark are accepted. A file in another format raises, and is never skipped.

    Parameters
    ----------
    files
        A path or URL of a file or a folder, a glob pattern, or a list of these.
    sources
        The keys to read; one that only some records have is None in the others. By default the
        first record's keys, and then a record with any other raises `SpecError`.
    max_line_length
        A line of more bytes raises `ValueError`.
    storage_options
        The settings for URLs, as for `preprocess_dataset`.
    **kwargs
        As for `Dataset`.
    """

    _fields = staticmethod(parse_record)  # type: ignore[assignment]

    def __init__(
        self,
        files: Files,
        sources: Sequence[str] | None = None,
        *,
        max_line_length: int = MAX_LINE_LENGTH,
        storage_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.max_line_length = whole_number(max_line_length, "max_line_length")
        found = find_files(files, (".jsonl", ".ndjson", ".json"), storage_options)
        super().__init__(found, sources, **kwargs)

    def _fingerprint(self) -> dict[str, Any]:
        return super()._fingerprint() | left_out("max_line_length", "storage_options")

    def open(self) -> JSONLinesReader:
        return JSONLinesReader(self.files, self.max_line_length)

    def block_reader(self, *, packed: bool = False) -> BlockReader | None:
        own = type(self)
        if own.open is not JSONLinesDataset.open or own._fields is not parse_record:
            return None
        keys = None if self._has_chosen_sources else frozenset(self.provides_sources)
        return functools.partial(
            JSONLinesReader.peek, sources=self.sources, keys=keys, packed=packed
        )
