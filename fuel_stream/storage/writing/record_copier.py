"""Writes many items of a records file at once, where they fit the layout of every source."""

import pickle
from collections.abc import Sequence

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage.manifest import BODY
from fuel_stream.storage.npy import ALIGNMENT, npy_header
from fuel_stream.storage.writing.array_writer import COPY_BYTES, ArrayWriter
from fuel_stream.storage.writing.batches import Batches
from fuel_stream.storage.writing.copying import ROWS_AT_ONCE, copy_sizes, fitting, leading
from fuel_stream.storage.writing.rows import NPY_MARK, Records, SourceRows, cut, read_ints
from fuel_stream.storage.writing.source import SourceWriter


def _realigned(record: memoryview, misalignment: int) -> tuple[bytes, int]:
    """Pad an npy record's header for another place in the file. Return it, and its old size."""
    size = 10 + int.from_bytes(record[8:10], "little")
    text = bytes(record[10:size]).rstrip()
    text += b" " * (-(misalignment + 10 + len(text) + 1) % ALIGNMENT) + b"\n"
    return bytes(record[:8]) + len(text).to_bytes(2, "little") + text, size


class RecordCopier:
    """Appends to the body, to a split's table of records, and to its sources' indexes."""

    def __init__(self, body: ArrayWriter, table: ArrayWriter, sources: list[SourceWriter]) -> None:
        self._body, self._table, self._sources = body, table, sources

    def write_examples(self, columns: Sequence[SourceRows], start: int, stop: int) -> int:
        """Write some examples from `start` on, and count them: 0 if the first does not fit."""
        records = columns[0].records
        if records is not None and records.bounds is not None:
            return 0
        stop = min(stop, start + (ROWS_AT_ONCE if records else columns[0].decoded_at_once))
        for source, rows in zip(self._sources, columns, strict=True):
            if (stop := start + fitting(source, rows, start, stop)) == start:
                return 0
        if records is None:
            return self._encode(columns, start, stop)
        # A number from before its source held objects is an npy record, and now needs a pickle.
        for rows in columns:
            if (
                rows.kind == "object"
                and rows.info.shape == []
                and records.is_npy(start, rows.number)
            ):
                return 0
        return self._copy(records, columns, start, np.arange(start, stop + 1))

    def copy_batches(self, columns: Sequence[Batches], first: int) -> list[Array]:
        """Copy the saved batches from `first` on that fit, and give their flags."""
        lead = columns[0]
        stop = lead.reach(first, ROWS_AT_ONCE)
        for source, batches in zip(self._sources, columns, strict=True):
            if batches.saved is None or batches.rows.records is None:
                return []
            flags = batches.fitting(source, first, stop)
            if (stop := first + leading(flags == batches.saved[first:][: len(flags)])) == first:
                return []
        assert lead.rows.records is not None
        rows, bounds = [batches.rows for batches in columns], lead.bounds[first : stop + 1]
        count = self._copy(lead.rows.records, rows, lead.first + first, bounds)
        return [c.saved[first : first + count] for c in columns if c.saved is not None]

    def _copy(
        self, records: Records, columns: Sequence[SourceRows], item: int, bounds: Array
    ) -> int:
        """Copy the first few MB of the items from `item` on, which have these rows. Count them."""
        width, key = len(columns), records.split.key("records")
        edges = read_ints(records.read, key, item * width, (item + len(bounds) - 1) * width + 1)
        count = max(int(edges[::width].searchsorted(edges[0] + COPY_BYTES)) - 1, 1)
        edges, first = edges[: count * width + 1], int(edges[0])
        data, shift = records.read(BODY, first, int(edges[-1])), self._body.nbytes - first
        # Only the first npy header changes: from its end on, the alignment is as it was.
        done = growth = 0
        if shift % ALIGNMENT and len(npy := np.flatnonzero(data[edges[:-1] - first] == NPY_MARK)):
            at = int(edges[npy[0]]) - first
            self._body.append(data[:at])
            header, size = _realigned(data[at:].data, self._body.nbytes % ALIGNMENT)
            self._body.append_bytes(header)
            done, growth = at + size, len(header) - size
        self._body.append(data[done:])

        def moved(places: Array) -> Array:
            return np.where(places < first + done, places + shift, places + shift + growth)

        self._table.append(moved(edges[1:]))
        start, stop = bounds[[0, count]].tolist()
        for source, rows in zip(self._sources, columns, strict=True):
            if rows.kind == "object":
                source.info.rows += stop - start
                continue
            for role in rows.item_sizes:
                source.array(f"{role}_at").append(moved(rows.ints(f"{role}_at", start, stop)))
            copy_sizes(source, rows, start, rows.offsets(start, stop))
        return count

    def _encode(self, columns: Sequence[SourceRows], start: int, stop: int) -> int:
        """Make the records of dense, text and bytes columns in one tight loop."""
        if any(rows.head is not None for rows in columns):
            return 0
        headers: list[list[bytes | None] | None] = []
        for rows in columns:
            if rows.kind == "dense" and all(rows.shape) and npy_header(rows.dtype, rows.shape, 0):
                headers.append([npy_header(rows.dtype, rows.shape, n) for n in range(ALIGNMENT)])
            elif rows.kind in ("text", "bytes"):
                headers.append(None)
            else:
                return 0
        offsets = [rows.offsets(start, stop) for rows in columns]
        sizes = sum(o * c.item_sizes["values"] for o, c in zip(offsets, columns, strict=True))
        count = max(int(np.searchsorted(sizes - sizes[0], COPY_BYTES)) - 1, 1)  # type: ignore[index]
        offsets, stop = [own[: count + 1] for own in offsets], start + count
        values = []
        for rows, own, header in zip(columns, offsets, headers, strict=True):
            data = cut(rows.data("values", start, own).tobytes(), own * rows.item_sizes["values"])
            pickles = [pickle.dumps(e, 5) for e in rows.examples(start, stop)] if not header else []
            values.append(zip(data, pickles or data, [header] * count, strict=True))
        parts, starts, ends, end = [], [], [], self._body.nbytes
        for item in zip(*values, strict=True):
            for value, record, by_alignment in item:
                if by_alignment is None:
                    starts.append(end + record.find(value))
                else:
                    parts.append(before := by_alignment[end % ALIGNMENT] or b"")
                    starts.append(end := end + len(before))
                parts.append(record)
                ends.append(end := end + len(record))
        self._body.append(np.frombuffer(b"".join(parts), np.uint8))
        self._table.append_ints(ends)
        for number, (source, rows) in enumerate(zip(self._sources, columns, strict=True)):
            source.array("values_at").append_ints(starts[number :: len(columns)])
            copy_sizes(source, rows, start, offsets[number])
        return count
