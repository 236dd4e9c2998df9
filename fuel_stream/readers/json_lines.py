"""JSON Lines: cutting files into lines, and parsing them."""

import codecs
import contextlib
import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.buffers import batch_memory
from fuel_stream.core.reader import Reader
from fuel_stream.core.values import Array
from fuel_stream.readers.formats import refuse_binary_format
from fuel_stream.readers.lines import go_to, line_too_long, open_binary

MAX_DEPTH = 100

# Each call to a compressed file is slow, so one takes many lines.
_BUFFER_BYTES = 2**16
_HEAD_BYTES = 2**16
_NEWLINE = ord("\n")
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


class JSONLinesReader(Reader[bytes]):
    """The lines that are not blank, unparsed."""

    unit = "line"

    def __init__(self, paths: Sequence[str], max_length: int) -> None:
        super().__init__(paths)
        self._max_length = max_length

    def read_part(self, path: str, resume: Any) -> Generator[tuple[bytes, int, Any], None, None]:
        for chunk in read_chunks(path, resume, self._max_length, _BUFFER_BYTES):
            yield from chunk.lines()


class Chunk(NamedTuple):
    """Whole lines, where each of them ends, and the bytes and lines of the file before them."""

    data: Array
    ends: Array
    offset: int
    number: int

    def place(self, index: int) -> tuple[int, list[int]]:
        """Give a line's number, and what lets a reader resume after it."""
        number = self.number + index + 1
        return number, [self.offset + int(self.ends[index]), number]

    def line(self, index: int) -> bytes:
        return self.data[self.ends[index - 1] if index else 0 : self.ends[index]].tobytes()

    def lines(self) -> Iterator[tuple[bytes, int, Any]]:
        """Give each line that is not blank, with its `place`."""
        offset, number = self.offset, self.number
        for line in io.BytesIO(self.data.data):
            offset += len(line)
            number += 1
            # A byte-order mark also starts a later line where files have been joined.
            line = line.removeprefix(codecs.BOM_UTF8)
            if line and not line.isspace():
                yield line, number, [offset, number]


def read_chunks(path: str, resume: Any, limit: int, size: int) -> Iterator[Chunk]:
    """Cut a file into chunks of about `size` bytes, up to a line that is longer than `limit`."""
    offset, number = resume or (0, 0)
    is_first = resume is None
    with open_binary(path) as file:
        go_to(file, offset)
        while len(data := _whole_lines(file, size, limit)):
            ends = np.flatnonzero(data[:-1] == _NEWLINE) + 1
            chunk = Chunk(data, np.append(ends, len(data)), offset, number)
            if is_first and (first := next(chunk.lines(), None)):
                _check_format(path, first[0], data[:_HEAD_BYTES].tobytes())
                is_first = False
            if len(long := np.flatnonzero(np.diff(chunk.ends, prepend=0) > limit)):
                if count := int(long[0]):
                    yield Chunk(data[: ends[count - 1]], ends[:count], offset, number)
                raise line_too_long(path, number + count + 1, limit)
            yield chunk
            offset, number = offset + len(data), number + len(chunk.ends)


def _whole_lines(file: Any, size: int, limit: int) -> Array:
    data = batch_memory(size)
    # The rest of the last line mostly fits behind, which spares a copy.
    start = file.readinto(data[: size - size // 16].data)
    rest = np.frombuffer(file.readline(limit + 1), np.uint8)
    if start + len(rest) > size:
        return np.concatenate([data[:start], rest])
    data[start : start + len(rest)] = rest
    return data[: start + len(rest)]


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


def parse_records(lines: Sequence[bytes]) -> list[Any]:
    """Parse lines as `parse_record` does, with None for each that it refuses."""
    with contextlib.suppress(ValueError, RecursionError):
        records = list(map(_fast_parser(), lines))
        if set(map(type, records)) == {dict}:
            values = itertools.chain.from_iterable(map(dict.values, records))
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
