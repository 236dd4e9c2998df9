"""Flat JSON records as columns, for a save that runs no function on them.

Arrow parses without the GIL and makes no Python strings, which halves the time of such a save. It
gets only lines on which it is sure to agree with Python, so it changes the speed and nothing else.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuel_stream.readers.arrow import packed

# Less is not worth importing Arrow for.
_LEAST_BYTES = 1 << 18


def parse_columns(
    lines: Sequence[bytes],
    parse_line: Callable[[bytes], dict[str, Any]],
    sources: Sequence[str],
    keys: frozenset[str] | None,
) -> list[Any] | None:
    """Give each source's values, if all lines have the first one's keys and types."""
    # Whatever Arrow makes of a fault, it is for `parse_line` to judge. Arrow may also be missing.
    with contextlib.suppress(Exception):
        first, size = parse_line(lines[0]), sum(map(len, lines))
        is_flat = set(map(type, first.values())) <= {str, int, float, bool}
        # Arrow makes room in each record for every key, even one that it lacks.
        is_worth_it = size >= max(_LEAST_BYTES, len(first) * len(lines))
        if is_flat and is_worth_it and (keys is None or keys.issuperset(first)):
            table = _table(lines, first)
            return [_values(table[name], name, lines, parse_line) for name in sources]
    return None


def _table(lines: Sequence[bytes], first: dict[str, Any]) -> Any:
    import pyarrow.json

    # With each line in braces, no flat record can go on past a line's end.
    if not all(line[:1] == b"{" and line.endswith((b"}\n", b"}\r\n", b"}")) for line in lines):
        raise ValueError("A line is not one object.")
    data = b"".join(lines)
    table = pyarrow.json.read_json(
        pyarrow.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
        pyarrow.json.ParseOptions(
            # Left to itself, Arrow would take some strings for timestamps.
            explicit_schema=pyarrow.schema(pyarrow.infer_type([first])),
            unexpected_field_behavior="error",
        ),
    )
    table.validate(full=True)
    floats = (column for column in table.columns if pyarrow.types.is_floating(column.type))
    # Some releases of Arrow have more words for NaN and infinity than Python has.
    if len(table) != len(lines) or not all(np.isfinite(each.to_numpy()).all() for each in floats):
        raise ValueError("Python may read these lines otherwise.")
    return table


def _values(column: Any, name: str, lines: Sequence[bytes], parse_line: Any) -> Any:
    if column.null_count:
        raise ValueError("A record lacks a source.")
    if column.type == "string":
        return column
    values = (array := column.to_numpy()).tolist()
    if array.dtype.kind == "f":
        # Arrow does not tell 1 from 1.0.
        for row in np.flatnonzero(array == np.floor(array)).tolist():
            values[row] = parse_line(lines[row])[name]
    return values


def rows_of(columns: list[Any], rows: slice) -> tuple[Any, ...]:
    return tuple([c[rows] if type(c) is list else packed(c[rows].chunks, True) for c in columns])
