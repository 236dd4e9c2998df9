"""Some finished rows in our own format: a worker's output, or a run of rows in a store."""

import copy
import shutil
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.storage.manifest import BODY, Manifest
from fuel_stream.storage.writing.array_writer import COPY_BYTES
from fuel_stream.storage.writing.batches import Batches
from fuel_stream.storage.writing.rows import Read, Records, SourceRows, read_ints


class FinishedStore(Protocol):
    manifest: Manifest

    def column(self, key: str) -> Any: ...


def _read_store(store: FinishedStore, key: str, start: int, stop: int) -> Array:
    data: Array = store.column(key).read(start, stop)
    return data


class Segment:
    """The rows of one split, or a slice of them, which `SplitWriter.append` copies.

    Make one with `of_store` or with a `SegmentWriter`.
    """

    def __init__(
        self,
        manifest: Manifest,
        split_name: str,
        read: Read,
        python: Collection[str],
        inexact: Collection[str],
    ) -> None:
        split = manifest.splits[split_name]
        self.batched, self.is_even = split.batched, split.examples is not None
        self.start, self.stop, self._items = 0, split.rows, range(split.items)
        self.folder: Path | None = None
        # The examples before each batch and after the last, and the batches' flags by source.
        self._bounds = self._flags = np.empty(0, np.int64)
        if split.batched:
            width = 1 + len(split.parts)
            table = read_ints(read, split.key("batches"), 0, split.items * width).reshape(-1, width)
            self._bounds, self._flags = np.append(0, table[:, 0]), table[:, 1:].astype(bool)
            if not self.is_even:
                self._bounds = np.arange(split.items + 1)
        self._row_bytes = _row_bytes(manifest, split_name)
        records = Records(read, split, self._bounds if split.batched else None)
        self.sources: dict[str, SourceRows] = {}
        for number, (name, part) in enumerate(split.parts.items()):
            info, exact = manifest.sources[name], name not in inexact
            base = part.start - info.head_rows
            rows = SourceRows(info, read, base, name in python, exact or info.kind == "nested")
            if info.head is not None:
                rows.head = SourceRows(info.head, read, part.start, name in python, exact)
                rows.head_stop = -base
            if manifest.format == "records":
                rows.records, rows.number = records, number
            rows.decoded_at_once = int(np.clip(COPY_BYTES // (self._row_bytes + 1), 1, 4096))
            self.sources[name] = rows

    @classmethod
    def of_store(
        cls,
        store: FinishedStore,
        split_name: str,
        python: Collection[str] = (),
        inexact: Collection[str] = (),
    ) -> "Segment":
        """Return the rows of a split of a store that is trusted, as its pickles may be loaded.

        Parameters
        ----------
        python
            The sources that the pipeline gives as Python's own numbers and lists.
        inexact
            The sources whose flat rows lose their form, such as tuples of numbers.
        """
        python, inexact = set(python), set(inexact)
        for name, info in store.manifest.sources.items():
            flat = info.head or info
            if flat.kind in ("text", "bytes", "sparse"):
                python.add(name)
            elif name in python or flat.python:
                python.add(name)
                # Lists of floats may have held ints, and records keep the first lists as arrays.
                if (flat.shape or flat.axes) and getattr(flat.spec_dtype, "kind", "O") in "fcO":
                    inexact.add(name)
        read = partial(_read_store, store)
        return cls(store.manifest, split_name, read, python, inexact)

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> int:
        """The approximate size, going by that of an average row."""
        return round(self._row_bytes * len(self))

    @property
    def lossy_heads(self) -> list[str]:
        """The sources that turn nested within it, after flat rows that have lost their form."""
        return [
            name
            for name, rows in self.sources.items()
            if rows.head and not rows.head.exact and self.start < rows.head_stop < self.stop
        ]

    def __getitem__(self, examples: slice) -> "Segment":
        rows = range(self.start, self.stop)[examples]
        if rows.step != 1:
            raise ValueError("A slice of a segment cannot have a step.")
        part = copy.copy(self)
        part.start, part.stop = rows.start, rows.start + len(rows)
        if not self.batched:
            part._items = rows
        elif len(rows) < len(self):
            first = int(self._bounds.searchsorted(part.start, "right")) - 1
            part._items = range(first, int(self._bounds.searchsorted(part.stop)) if rows else first)
        return part

    def batches(self) -> list[Batches]:
        """Return each source's batches as they were written."""
        first, stop = self._items.start, self._items.stop
        bounds = self._bounds[first : stop + 1]
        if not self.batched or (self._items and (bounds[0], bounds[-1]) != (self.start, self.stop)):
            raise ValueError("A batched split takes only whole batches. Use a Batcher.")
        return [
            Batches(rows, bounds, rows.batch_type, self._flags[first:stop, number], first)
            for number, rows in enumerate(self.sources.values())
        ]

    def discard(self) -> None:
        """Delete the files that a `SegmentWriter` made for it, if any."""
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)


def _row_bytes(manifest: Manifest, split_name: str) -> float:
    """Return the average size of a split's rows."""
    sources = [manifest.sources[name] for name in manifest.splits[split_name].parts]
    rows = {f"s{source.number}": source.rows for source in sources}
    rows[BODY] = sum(split.rows for split in manifest.splits.values())
    return sum(
        array.rows * array.row_bytes / count
        for key, array in manifest.arrays.items()
        if (count := rows.get(key.partition(".")[0]))
    )
