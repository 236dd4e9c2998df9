"""What a split records of its inputs: what was skipped, and where each row came from."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuel_stream.core.failures import Skipped
from fuel_stream.core.keys import KEY, NO_KEY, as_pinned, number_keys
from fuel_stream.core.values import Array
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.reading.store import Store

# The columns of a table of parts: a digest of all that the part gave the pipeline; digests of the
# path and the content of the file that it first came from; 1 if an example of it was skipped; and
# the key from which those of its rows count on, which a store without keys lacks.
IDENTITY, PATH, CONTENT, FAILED, FIRST_KEY = slice(0, 2), 2, 3, 4, 5
PART_COLUMNS = 6


def read_failures(store: Store, split: str) -> list[Skipped]:
    """List the examples that were skipped while a split was saved."""
    key = store.manifest.splits[split].key("failures")
    if key not in store.manifest.arrays:
        return []
    column = store.column(key)
    lines = column.read(0, column.nbytes).tobytes().splitlines()
    try:
        return [Skipped(*map(str, json.loads(line))) for line in lines]
    except (ValueError, TypeError, RecursionError) as error:
        raise store.damage("", f"the failures of split {split!r} are malformed") from error


class StoredParts(NamedTuple):
    """A split's parts: a row of `table` for each, and the split's row at which each ends."""

    table: Array
    ends: Array

    @property
    def sizes(self) -> Array:
        return np.diff(self.ends, prepend=0)

    def numbered_keys(self, rows: Array) -> Array:
        """Return each row's key: that of its part, plus its position in the part."""
        parts = self.ends.searchsorted(rows, "right")
        starts = np.where(parts, self.ends[parts - 1], 0)
        keys: Array = self.table[parts, FIRST_KEY] + number_keys(rows - starts)
        return keys

    def with_rows(self) -> "StoredParts":
        """Leave out the parts that gave no rows."""
        has_rows = self.sizes > 0
        return StoredParts(self.table[has_rows], self.ends[has_rows])


def count_parts(manifest: Manifest, split: str) -> int | None:
    """Count the parts that a split records, if it does."""
    table = manifest.arrays.get(manifest.splits[split].key("parts"))
    return None if table is None else table.rows


def read_parts(store: Store, splits: Sequence[str]) -> StoredParts | None:
    """Return the parts of some splits, one after another; None unless they cover all the rows."""
    tables, ends, start = [], [], 0
    for name in splits:
        split, count = store.manifest.splits[name], count_parts(store.manifest, name)
        if not count or split.key("part_ends") not in store.manifest.arrays:
            return None
        table, own = (store.column(split.key(role)) for role in ("parts", "part_ends"))
        has_form = table.shape in ((count, PART_COLUMNS), (count, FIRST_KEY))
        if not has_form or (table.dtype.str, own.dtype.str, own.shape) != ("<u8", "<i8", (count,)):
            return None
        rows = table.between(0, count)
        tables.append(np.column_stack([rows, as_pinned(rows[:, PATH])])[:, :PART_COLUMNS])
        ends.append(start + own.between(0, count))
        # Rows that have been appended belong to no part.
        if ends[-1][-1] - start != split.examples or (np.diff(ends[-1], prepend=start) < 0).any():
            return None
        start = int(ends[-1][-1])
    return StoredParts(np.concatenate(tables), np.concatenate(ends))


def stored_keys(store: Store, split: str, rows: Array) -> Array:
    """Read some rows of a split's array of keys, which is `NO_KEY` throughout if it is absent."""
    info = store.manifest.splits[split]
    if info.key("keys") not in store.manifest.arrays:
        return np.full(len(rows), NO_KEY)
    column = store.column(info.key("keys"))
    if (column.dtype, column.shape) != (KEY, (info.examples,)):
        raise store.damage("", f"the keys of split {split!r} are malformed")
    return column.take(rows)


def parts_without_keys(store: Store, split: str) -> StoredParts | None:
    """Return a split's parts if they are all that tells its rows apart, as in a store of 0.1."""
    key, arrays = store.manifest.splits[split].key, store.manifest.arrays
    table = None if key("keys") in arrays else arrays.get(key("parts"))
    return read_parts(store, [split]) if table and table.row_shape == [FIRST_KEY] else None


def differ_in_version(first: StoredParts, second: StoredParts) -> bool:
    """Check whether two stores come mostly from the same files, but their rows do not line up."""
    ours, theirs = first.with_rows(), second.with_rows()
    is_same = np.array_equal(ours.table[:, CONTENT], theirs.table[:, CONTENT])
    if is_same and np.array_equal(ours.ends, theirs.ends):
        return False
    # Paths tell files that have been edited, and contents tell those that have been moved.
    shared = (np.intersect1d(first.table[:, c], second.table[:, c]) for c in (PATH, CONTENT))
    return any(2 * len(values) > max(len(first.ends), len(second.ends)) for values in shared)
