"""JSON Lines: cutting files into lines, and parsing one line."""

import codecs
import contextlib
import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Generator, Sequence
from typing import Any

from fuel_stream.core.reader import Reader
from fuel_stream.readers.lines import go_to, line_too_long, open_binary

MAX_DEPTH = 100

_BUFFER_BYTES = 2**16
_HEAD_BYTES = 2**16
_OPEN_BRACE = ord("{")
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
        offset, number = resume or (0, 0)
        limit, is_first = self._max_length, resume is None
        with open_binary(path) as file:
            go_to(file, offset)
            # Each call to a compressed file is slow, so one takes many lines.
            while some := file.read(_BUFFER_BYTES):
                for line in io.BytesIO(some + file.readline(limit + 1)):
                    size = len(line)
                    offset += size
                    number += 1
                    if line[0] != _OPEN_BRACE:
                        # A byte-order mark also starts a later line where files have been joined.
                        line = line.removeprefix(codecs.BOM_UTF8)
                        if size <= limit and not line.strip():
                            continue
                    if is_first:
                        _check_format(path, line)
                        is_first = False
                    if size > limit:
                        raise line_too_long(path, number, limit)
                    yield line, number, [offset, number]


def _check_format(path: str, first_line: bytes) -> None:
    for pattern, problem in _OTHER_FORMATS.items():
        if re.match(pattern, first_line[:_HEAD_BYTES]):
            raise ValueError(f"{path} {problem}")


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


def parse_records(lines: list[bytes]) -> list[dict[str, Any]]:
    """Parse lines as `parse_record` does, up to the first that it refuses."""
    records: list[Any] = []
    with contextlib.suppress(ValueError, RecursionError):
        records.extend(map(_fast_parser(), lines))
    if set(map(type, records)) != {dict}:
        records.clear()
    values = itertools.chain.from_iterable(map(dict.values, records))
    count = len(records)
    with contextlib.suppress(ValueError):
        if not _CONTAINERS.isdisjoint(map(type, values)):
            for count, line in enumerate(lines[: len(records)]):
                _check_depth(records[count], line)
        count = len(records)
        for line in lines[count:]:
            records.append(parse_record(line))
            count += 1
    return records[:count]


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
