"""JSON Lines: cutting files into lines, and parsing them."""

import codecs
import contextlib
import functools
import io
import json
import operator
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import accumulate, chain, compress, islice, repeat
from typing import Any, NamedTuple

from fuel_stream.core.threads import few_threads, ordered_map
from fuel_stream.core.values import Item
from fuel_stream.readers.arrow_json import parse_columns, rows_of
from fuel_stream.readers.formats import refuse_binary_format
from fuel_stream.readers.lines import FileReader, go_to, line_too_long

MAX_DEPTH = 100

# A look at a file's start reads little. Later chunks grow to what stays in the processor's cache.
_HEAD_BYTES, _CHUNK_BYTES = 2**16, 2**19
_CHUNKS_IN_A_TASK, _TASKS_AT_ONCE = 8, 3
_CONTAINERS = frozenset({dict, list})

_REWRITE = "JSON Lines has one object on each line. Convert it, as with: jq -c"
# What the first line of a file in another format looks like.
_OTHER_FORMATS = {
    rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|\0{1,3}[{\[]|[{\[\r]\0": (
        "is UTF-16 or UTF-32 text, but JSON Lines is UTF-8. Save it as UTF-8."
    ),
    rb"\s*\[\s*+(\{|\]?\s*$)": f"holds a JSON array, but {_REWRITE} '.[]'",
    rb"\s*\{\s*$": f"is indented JSON, but {_REWRITE} .",
    rb"[^\r]*\}[ \t]*\r+\{": f"has lines that end in CR alone, but {_REWRITE} .",
}


class JSONLinesReader(FileReader[bytes]):
    """The lines that are not blank, unparsed."""

    unit = "line"
    _records: "_Lines | None"

    def __init__(self, paths: Sequence[str], max_length: int) -> None:
        super().__init__(paths)
        self._max_length = max_length

    def read_part(self, path: str, resume: Any) -> "_Lines":
        return _Lines(_chunks(self, path, resume, self._max_length))

    def peek(
        self, count: int, sources: Sequence[str], keys: frozenset[str] | None, packed: bool
    ) -> Item | None:
        """Parse the next lines of the open file, up to one that is bad or has other `keys`.

        If `packed`, text may come as `PackedStrings`.
        """
        if not (count := self._at_hand(count)) or (lines := self._records) is None:
            return None
        if packed:
            lines.parse_ahead(sources, keys)
        try:
            lines.load()
        except Exception as error:
            if not isinstance(error, StopIteration):
                self.close()  # The next read meets it again, in its turn.
            return None
        if packed and (columns := lines.chunk.columns) is not None:
            return rows_of(columns, slice(lines.index, lines.index + count))
        records = lines.sound_records(count, keys)
        return (
            tuple([list(map(dict.get, records, repeat(n))) for n in sources]) if records else None
        )

    def labels_ahead(self, count: int) -> Sequence[int]:
        lines = self._records
        assert lines is not None
        return lines.chunk.numbers[lines.index : lines.index + count]

    def pass_over(self, count: int) -> None:
        """Move past lines that `peek` gave."""
        if count and (lines := self._records) is not None:
            lines.index += count - 1
            _, self.label, self._resume = next(lines)
            self.record += count


class _Chunk(NamedTuple):
    """Lines, with the number of each in its file and the offset at which it ends."""

    lines: Sequence[bytes] = ()
    numbers: Sequence[int] = ()
    ends: Sequence[int] = ()
    # What `parse_columns` has made of them, if anything.
    columns: list[Any] | None = None


class _Lines(Iterator[tuple[bytes, int, Any]]):
    """The lines of an open file, of which a chunk is in memory."""

    def __init__(self, chunks: Generator[_Chunk, None, None]) -> None:
        self._chunks, self._is_ahead = chunks, False
        self.chunk, self.index = _Chunk(), 0
        self._parsed: list[Any] | None = None

    def __next__(self) -> tuple[bytes, int, Any]:
        if self.index == len(self.chunk.lines):
            self.load()
        (lines, numbers, ends, _), index = self.chunk, self.index
        self.index += 1
        return lines[index], numbers[index], [ends[index], numbers[index]]

    def close(self) -> None:
        self._chunks.close()

    def parse_ahead(self, sources: Sequence[str], keys: frozenset[str] | None) -> None:
        if not self._is_ahead:
            self._chunks, self._is_ahead = _with_columns(self._chunks, sources, keys), True

    def load(self) -> None:
        """Read on until there are lines at hand."""
        while self.index == len(self.chunk.lines):
            self.chunk, self.index, self._parsed = next(self._chunks), 0, None

    def sound_records(self, count: int, keys: frozenset[str] | None) -> list[Any]:
        if self._parsed is None:
            parsed = _parse_records(self.chunk.lines[self.index :])
            if keys is not None and not keys.issuperset(chain.from_iterable(filter(None, parsed))):
                parsed = [r if r is not None and keys.issuperset(r) else None for r in parsed]
            self._parsed = [None] * self.index + parsed
        records = self._parsed[self.index : self.index + count]
        return records[: records.index(None)] if None in records else records


def _chunks(
    reader: JSONLinesReader, path: str, resume: Any, limit: int
) -> Generator[_Chunk, None, None]:
    """Cut a file into chunks of whole lines, up to a line that is longer than `limit`."""
    offset, number = resume or (0, 0)
    is_first, size = resume is None, _HEAD_BYTES
    with reader.open_file(path) as file:
        go_to(file, offset)
        while data := file.read(size):
            lines = io.BytesIO(data).readlines()
            if not data.endswith(b"\n"):
                lines[-1] += file.readline(limit + 1)
            sizes = list(map(len, lines))
            is_long = max(sizes) > limit
            count = next(n for n, own in enumerate(sizes) if own > limit) if is_long else len(lines)
            ends = list(accumulate(sizes[:count], initial=offset))
            chunk = _not_blank(
                _Chunk(lines[:count], range(number + 1, number + 1 + count), ends[1:])
            )
            if is_first and (first := chunk.lines[:1] or lines[count : count + 1]):
                _check_format(path, first[0], data[:_HEAD_BYTES])
                is_first = False
            yield chunk
            if is_long:
                raise line_too_long(path, number + count + 1, limit)
            offset, number, size = ends[-1], number + count, min(2 * size, _CHUNK_BYTES)


def _with_columns(
    chunks: Generator[_Chunk, None, None], sources: Sequence[str], keys: frozenset[str] | None
) -> Generator[_Chunk, None, None]:
    """Parse chunks on threads, while later ones are read. A file's fault is raised in its turn."""
    faults: list[Exception] = []

    def sound_chunks() -> Iterator[_Chunk]:
        try:
            yield from chunks
        except Exception as error:
            faults.append(error)

    def parse(group: list[_Chunk]) -> _Chunk:
        fields: Any = zip(*(chunk[:3] for chunk in group), strict=True)
        lines, numbers, ends = (list(chain.from_iterable(each)) for each in fields)
        return _Chunk(lines, numbers, ends, parse_columns(lines, parse_record, sources, keys))

    sound = sound_chunks()
    groups = iter(lambda: list(islice(sound, _CHUNKS_IN_A_TASK)), [])
    with contextlib.closing(chunks):
        yield from ordered_map(parse, groups, _TASKS_AT_ONCE, few_threads())
    if faults:
        raise faults.pop()


def _not_blank(chunk: _Chunk) -> _Chunk:
    if set(map(operator.itemgetter(0), chunk.lines)) == {ord("{")}:
        return chunk
    # A byte-order mark also starts a later line where files have been joined.
    lines = [line.removeprefix(codecs.BOM_UTF8) for line in chunk.lines]
    kept = [bool(line) and not line.isspace() for line in lines]
    columns: Any = lines, chunk.numbers, chunk.ends
    return _Chunk(*[list(compress(each, kept)) for each in columns], None)  # type: ignore[call-arg]


def _check_format(path: str, first_line: bytes, head: bytes) -> None:
    refuse_binary_format(path, head)
    for pattern, problem in _OTHER_FORMATS.items():
        if re.match(pattern, first_line[:_HEAD_BYTES]):
            raise ValueError(f"{path} {problem}")
    # A line cut in two can have commas too, but then records follow it.
    is_table = re.match(rb"[^{}\[]*[,;\t][^{}]*$", first_line) or re.search(
        r"(?i)\.[ct]sv(\.\w+)?$", path
    )
    if is_table and not re.search(rb"(?m)^(\xef\xbb\xbf)?[ \t]*\{", head):
        raise ValueError(
            f"{path} looks like CSV, not JSON Lines. Use IndexableDataset(pandas.read_csv(path))."
        )


@functools.cache
def _fast_parser() -> Callable[[bytes], Any]:
    import msgspec

    return msgspec.json.Decoder().decode


def parse_record(line: bytes) -> dict[str, Any]:
    """Parse a line as `json.loads` does. A `ValueError` says what is wrong with "the line"."""
    try:
        try:
            record = _fast_parser()(line)
        except ValueError:
            # msgspec refuses NaN, Infinity and lone surrogates, which Python itself writes.
            record = json.loads(line.decode().rstrip("\r\n"))
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise ValueError(f"is not valid JSON: {problem} at character {error.pos + 1}.") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8 at byte {error.start + 1}. Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"cannot be read: {error}") from None
    if type(record) is not dict:
        kind = "a JSON array" if type(record) is list else "a single value"
        raise ValueError(f'holds {kind}, but a record is an object such as {{"text": "..."}}.')
    if not _CONTAINERS.isdisjoint(map(type, record.values())):
        _check_depth(record, line)
    return record


def _parse_records(lines: Sequence[bytes]) -> list[Any]:
    """Parse lines as `parse_record` does, with None for each that it refuses."""
    with contextlib.suppress(ValueError, RecursionError):
        records = list(map(_fast_parser(), lines))
        if set(map(type, records)) == {dict}:
            values = chain.from_iterable(map(dict.values, records))
            if not _CONTAINERS.isdisjoint(map(type, values)):
                for record, line in zip(records, lines, strict=True):
                    _check_depth(record, line)
            return records
    return list(map(_parse_or_none, lines))


def _parse_or_none(line: bytes) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError):
        return parse_record(line)
    return None


def _check_depth(record: dict[str, Any], line: bytes) -> None:
    if line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        parts = (value.values() if type(value) is dict else value for value in level)
        if not (level := [part for own in parts for part in own if type(part) in _CONTAINERS]):
            return
    raise _too_deep()


def _too_deep() -> ValueError:
    return ValueError(f"nests deeper than the limit of {MAX_DEPTH} levels.")
