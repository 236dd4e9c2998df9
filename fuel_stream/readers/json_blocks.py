"""JSON Lines as blocks of columns for a store.

Arrow, if it is installed, parses on threads and makes no Python string. It gets only the chunks
where it is sure to agree with `parse_record`, so that it changes the speed and nothing else.
"""

import functools
import importlib.util
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby, islice, repeat
from typing import Any

import numpy as np

from fuel_stream.core.reader import Block, resume_after
from fuel_stream.core.threads import few_threads, ordered_map
from fuel_stream.core.values import Item, PackedStrings
from fuel_stream.readers.arrow import count_leaves, packed
from fuel_stream.readers.json_lines import (
    Chunk,
    JSONLinesReader,
    parse_record,
    parse_records,
    read_chunks,
)

_BLOCK_BYTES = 2**22
_BLOCKS_AT_ONCE = 3
# Python parses less at a time, since its records take many times the memory of their lines.
_PYTHON_BYTES, _MOST_RECORDS = 2**19, 4096
# A block's first line is parsed twice, which matters if there are only a few.
_FEWEST_LINES = 3
# Arrow parses so much at a time, within the processor's cache. Less is not worth importing it for.
_ARROW_BYTES = 2**20


def read_blocks(
    path: str, resume: Any, *, sources: Sequence[str], keys: frozenset[str] | None, limit: int
) -> Generator[tuple[Any, int, Any], None, None]:
    """Read a file as `JSONLinesReader` does, but give each run of sound lines as a `Block`.

    A sound line is one that `parse_record` takes, and that has no key outside `keys`.
    """
    with suppress(Exception), closing(_entries(path, resume, sources, keys, limit)) as entries:
        for entry in entries:
            yield entry
            resume = resume_after(entry)
        return
    # A fault of the file has been met far ahead. Line by line, it is raised in its turn.
    yield from JSONLinesReader([path], limit).read_part(path, resume)


def _entries(
    path: str, resume: Any, sources: Sequence[str], keys: frozenset[str] | None, limit: int
) -> Generator[tuple[Any, int, Any], None, None]:
    def parse(chunk: Chunk) -> tuple[Chunk, Item | None]:
        return chunk, _batch_by_arrow(chunk, sources, keys)

    chunks = read_chunks(path, resume, limit, _BLOCK_BYTES)
    at_once = _BLOCKS_AT_ONCE if _has_arrow() else 0
    for chunk, batch in ordered_map(parse, chunks, at_once, few_threads()):
        if batch is not None:
            yield Block(chunk.line(0), batch, *chunk.place(len(chunk.ends) - 1)), *chunk.place(0)
        else:
            lines, count = chunk.lines(), len(chunk.ends) * _PYTHON_BYTES // len(chunk.data)
            while some := list(islice(lines, min(max(count, 1), _MOST_RECORDS))):
                yield from _blocks_by_python(some, sources, keys)


def _blocks_by_python(
    lines: list[Any], sources: Sequence[str], keys: frozenset[str] | None
) -> Iterator[tuple[Any, int, Any]]:
    if len(lines) < _FEWEST_LINES:
        yield from lines
        return
    records, stop = parse_records([line[0] for line in lines]), 0
    sound = [r is not None and (keys is None or keys.issuperset(r)) for r in records]
    for is_sound, run in groupby(sound):
        start, stop = stop, stop + len(list(run))
        if is_sound and stop - start > 1:
            batch = tuple([_column(records[start + 1 : stop], name) for name in sources])
            first, number, resume = lines[start]
            yield Block(first, batch, *lines[stop - 1][1:]), number, resume
        else:
            yield from lines[start:stop]


def _column(records: list[Any], name: str) -> Any:
    values = list(map(dict.get, records, repeat(name)))
    return PackedStrings.of(values, True) if set(map(type, values)) == {str} else values


@functools.cache
def _has_arrow() -> bool:
    return importlib.util.find_spec("pyarrow") is not None


def _batch_by_arrow(
    chunk: Chunk, sources: Sequence[str], keys: frozenset[str] | None
) -> Item | None:
    """Give all examples but the first, if each line has the first's keys and types."""
    is_large = len(chunk.data) >= _ARROW_BYTES and len(chunk.ends) >= _FEWEST_LINES
    if not (is_large and _has_arrow() and _are_braced(chunk)):
        return None
    try:
        first = parse_record(chunk.line(0))
        if not {type(first.get(name)) for name in sources} <= {str, int, float, bool}:
            return None
        if keys is not None and not keys.issuperset(first):
            return None
        table = _table(chunk, first)
        if len(table) != len(chunk.ends):
            return None
        if any(table[name].null_count for name in sources) or not _is_finite(table.columns):
            return None
        return tuple([_values(table[name][1:], name, type(first[name]), chunk) for name in sources])
    except Exception:
        return None  # Whatever Arrow makes of a fault, it is for `parse_record` to judge.


def _are_braced(chunk: Chunk) -> bool:
    """Tell whether each line is in braces, as no JSON value can then go on past a line's end."""
    data, last = chunk.data, chunk.ends - 1
    for ending in b"\n\r":
        last -= data[last] == ending
    firsts = np.append(data[0], data[chunk.ends[:-1]])
    return bool((firsts == ord("{")).all() and (data[last] == ord("}")).all())


def _table(chunk: Chunk, first: dict[str, Any]) -> Any:
    import pyarrow.json

    # Left to itself, Arrow would take some strings for timestamps.
    schema = pyarrow.schema(kind := pyarrow.infer_type([first]))
    has_lists = b"[" in chunk.line(0)
    objects = np.count_nonzero(chunk.data == ord("{")) if has_lists else len(chunk.ends)
    if count_leaves(kind) * objects > len(chunk.data):
        raise ValueError("Arrow would make room in each object for many keys that it lacks.")
    size = max(_ARROW_BYTES, int(np.diff(chunk.ends, prepend=0).max()))
    table = pyarrow.json.read_json(
        pyarrow.BufferReader(chunk.data.data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=size),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )
    table.validate(full=True)
    return table


def _is_finite(columns: Sequence[Any]) -> bool:
    """Tell that there is no NaN or infinity, for which some releases of Arrow have more words."""
    from pyarrow import compute, types

    def is_finite(column: Any) -> bool:
        if types.is_struct(column.type):
            return _is_finite(column.flatten())
        if types.is_list(column.type):
            return is_finite(compute.list_flatten(column))
        is_float = types.is_floating(column.type)
        return not is_float or compute.all(compute.is_finite(column), min_count=0).as_py()

    return all(map(is_finite, columns))


def _values(column: Any, name: str, kind: type, chunk: Chunk) -> Any:
    if kind is str:
        return packed(column.chunks, True)
    values = (array := column.to_numpy()).tolist()
    if kind is float:
        # Arrow does not tell 1 from 1.0.
        for row in np.flatnonzero(array == np.floor(array)).tolist():
            values[row] = parse_record(chunk.line(row + 1))[name]
    return values
