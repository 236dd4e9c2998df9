"""One source's rows in flat arrays, which can be copied as they are or decoded."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.compat import require
from fuel_stream.core.values import Array, examples_of, object_array, stack
from fuel_stream.storage import nested
from fuel_stream.storage.dtypes import index_dtype
from fuel_stream.storage.manifest import BODY, SourceInfo, SplitInfo
from fuel_stream.storage.npy import load_record
from fuel_stream.storage.writing.array_writer import COPY_BYTES

# Reads a range of bytes of the array with a key.
Read: TypeAlias = Callable[[str, int, int], Array]
# Makes one source of a batch from its examples.
Join: TypeAlias = Callable[[Sequence[Any]], Any]

# The first byte of an npy record. A pickle never starts with it.
NPY_MARK = 0x93


def read_ints(read: Read, key: str, start: int, stop: int) -> Array:
    return read(key, 8 * start, 8 * stop).view("<i8")


def cut(values: Any, bounds: Array) -> list[Any]:
    return [values[start:stop] for start, stop in pairwise((bounds - bounds[0]).tolist())]


@dataclass
class Records:
    """Finds the records of one split of a records file."""

    read: Read
    split: SplitInfo
    # The examples before each batch and after the last; None in a split of examples.
    bounds: Array | None

    def _bytes(self, item: int, source: int) -> Array:
        entry = item * len(self.split.parts) + source
        return self.read(
            BODY, *read_ints(self.read, self.split.key("records"), entry, entry + 2).tolist()
        )

    def is_npy(self, item: int, source: int) -> bool:
        return bool(self._bytes(item, source)[0] == NPY_MARK)

    def load(self, item: int, source: int) -> tuple[Any, bool]:
        """Return a record's value, and whether it is an npy record."""
        data = self._bytes(item, source)
        return load_record(io.BytesIO(data.data), len(data), True), data[0] == NPY_MARK


class SourceRows:
    """The rows of one source in one layout. Row 0 is the arrays' row `base`."""

    def __init__(self, info: SourceInfo, read: Read, base: int, python: bool, exact: bool) -> None:
        self.info, self.read, self.base = info, read, base
        self.kind, self.dtype = info.kind, info.spec_dtype
        # Whether the numbers were Python's own, and whether decoding gives back what was written.
        self.python, self.exact = python, exact
        # For a nested source, the rows before `head_stop`, which are in their first layout.
        self.head: SourceRows | None = None
        self.head_stop = 0
        # In a records file: the records, and this source's place in an item.
        self.records: Records | None = None
        self.number = 0
        # `list` or `tuple`, if the batches are known to have been that.
        self.batch_type: Join | None = None
        self.decoded_at_once = 4096

    def at(self, start: int, stop: int) -> "tuple[SourceRows, int]":
        """Return the rows in whose layout `start` is, and how far up to `stop` they go."""
        if self.head is not None and start < self.head_stop:
            return self.head, min(stop, self.head_stop)
        return self, stop

    def ints(self, role: str, start: int, stop: int) -> Array:
        return read_ints(self.read, self.info.key(role), self.base + start, self.base + stop)

    @property
    def item_sizes(self) -> dict[str, int]:
        """The size of an element, for each role that holds the examples' own data."""
        if self.kind == "nested":
            return {"nested": 1}
        sizes = {"values": self.dtype.itemsize if isinstance(self.dtype, np.dtype) else 1}
        if self.kind == "sparse":
            sizes["indices"] = index_dtype((self.info.shape or [0])[0]).itemsize
        return sizes

    def offsets(self, start: int, stop: int) -> Array:
        """Return the number of elements before each row, and after the last."""
        if self.kind == "dense":
            return np.arange(self.base + start, self.base + stop + 1) * math.prod(self.shape)
        return self.ints("nested_offsets" if self.kind == "nested" else "offsets", start, stop + 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of every row, unless the rows are ragged."""
        return tuple(self.info.shape or ())

    def axes(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return the rows' shapes end to end, and where each one starts and the last ends."""
        if self.kind != "ragged":
            bounds = np.arange(stop - start + 1) * len(self.shape)
            return np.tile(np.array(self.shape, "<i8"), stop - start), bounds
        if self.info.rank is None:
            bounds = self.ints("shape_offsets", start, stop + 1)
        else:
            bounds = np.arange(self.base + start, self.base + stop + 1) * self.info.rank
        axes = read_ints(self.read, self.info.key("shapes"), int(bounds[0]), int(bounds[-1]))
        return axes, bounds - bounds[0]

    def data(self, role: str, start: int, offsets: Array) -> Array:
        """Read the bytes of the rows that have these offsets, end to end."""
        size = self.item_sizes[role]
        if offsets[0] == offsets[-1]:
            return np.empty(0, np.uint8)
        if self.records is None:
            return self.read(self.info.key(role), int(offsets[0]) * size, int(offsets[-1]) * size)
        starts = self.ints(f"{role}_at", start, start + len(offsets) - 1)
        stops, first = starts + np.diff(offsets) * size, int(starts.min())
        body = self.read(BODY, first, int(stops.max())).data
        spans = zip((starts - first).tolist(), (stops - first).tolist(), strict=True)
        return np.frombuffer(bytearray().join([body[a:b] for a, b in spans]), np.uint8)

    def first_bytes(self, bounds: Array) -> Array:
        """Give the first byte of the nested value at each bound but the last, for some of them."""
        starts = self.offsets(int(bounds[0]), int(bounds[-1]))[bounds[:-1] - bounds[0]]
        starts = starts[: starts.searchsorted(starts[0] + COPY_BYTES)]
        data = self.read(self.info.key("nested"), int(starts[0]), int(starts[-1]) + 1)
        return data[starts - starts[0]]  # type: ignore[no-any-return]

    def _values(self, start: int, offsets: Array) -> Array:
        dtype = np.float64 if self.dtype is None else self.dtype
        return np.frombuffer(bytearray(self.data("values", start, offsets).data), dtype)

    def examples(self, start: int, stop: int) -> list[Any]:
        """Decode rows, into the values that were written as far as those are known."""
        rows, middle = self.at(start, stop)
        if start >= stop:
            return []
        if rows is not self:
            return rows.examples(start, middle) + self.examples(middle, stop)
        if self.kind == "object":
            return self._objects(start, stop)
        offsets = self.offsets(start, stop)
        if self.kind == "nested":
            data = self.data("nested", start, offsets).tobytes()
            return nested.decode(data, stop - start)
        if self.kind in ("text", "bytes"):
            each = cut(self.data("values", start, offsets).tobytes(), offsets)
            return (
                each if self.kind == "bytes" else [e.decode("utf-8", "surrogatepass") for e in each]
            )
        if self.kind == "sparse":
            return list(examples_of(self._matrix(start, offsets)))
        return self._arrays(start, stop, offsets)

    def _arrays(self, start: int, stop: int, offsets: Array) -> list[Any]:
        values = self._values(start, offsets)
        if self.kind == "dense":
            values = values.reshape(stop - start, *self.shape)
            return values.tolist() if self.python else list(values)
        arrays = cut(values, offsets)
        if self.info.rank != 1:
            axes, bounds = self.axes(start, stop)
            pairs = zip(arrays, cut(axes.tolist(), bounds), strict=True)
            arrays = [flat.reshape(shape)[()] for flat, shape in pairs]
        if self.python or self.dtype is None:
            return [array.tolist() for array in arrays]
        if self.records is not None and self.records.bounds is None:
            # Only its record tells an empty list from an empty array.
            for row in np.flatnonzero(np.diff(offsets) == 0).tolist():
                arrays[row] = self.records.load(start + row, self.number)[0]
        return arrays

    def _matrix(self, start: int, offsets: Array) -> Any:
        sparse = require("scipy.sparse", "sparse", "Copying a sparse source")
        indices = self.data("indices", start, offsets).view(index_dtype(self.shape[0])).copy()
        pointers = (offsets - offsets[0]).astype(indices.dtype if len(indices) < 2**31 else "<i8")
        make = sparse.csr_matrix if self.info.matrix else sparse.csr_array
        return make(
            (self._values(start, offsets), indices, pointers), (len(offsets) - 1, *self.shape)
        )

    def _objects(self, start: int, stop: int) -> list[Any]:
        assert self.records is not None
        bounds, examples = self.records.bounds, []
        if bounds is None:
            for item in range(start, stop):
                value, is_npy = self.records.load(item, self.number)
                # A number is an npy record only if it came before the source held objects.
                examples.append(
                    value.item() if self.python and is_npy and not value.ndim else value
                )
            return examples
        first = int(bounds.searchsorted(start, "right")) - 1
        for item in range(first, int(bounds.searchsorted(stop))):
            value, is_npy = self.records.load(item, self.number)
            examples.extend(value.tolist() if self.python and is_npy else examples_of(value))
        return examples[start - bounds[first] : stop - bounds[first]]

    def saved_batch(self, item: int, start: int, stop: int, stacked: bool) -> Any:
        """Decode the batch that has these rows, in the form in which it was written."""
        rows, _ = self.at(start, stop)
        if rows.kind == "sparse":
            return rows._matrix(start, rows.offsets(start, stop))
        if self.records is not None and (self.batch_type is None or self.kind == "object"):
            return self.records.load(item, self.number)[0]
        if self.batch_type is not None:
            return self.batch_type(rows.examples(start, stop))
        if stacked and isinstance(rows.dtype, np.dtype) and (stop > start or rows.kind == "dense"):
            shape = rows.axes(start, start + 1)[0].tolist()
            return rows._values(start, rows.offsets(start, stop)).reshape(stop - start, *shape)
        examples = rows.examples(start, stop)
        if stacked and examples:
            return np.array(examples) if rows.kind == "nested" else examples
        return object_array(examples)

    def joined(self, start: int, stop: int, join: Join) -> tuple[Any, bool]:
        """Make a batch of some rows, and return whether it stands for Python's own numbers."""
        if join is stack and self.kind == "dense" and not self.python and self.dtype.isnative:
            values = self._values(start, self.offsets(start, stop))
            return values.reshape(stop - start, *self.shape), False
        return joined(self.examples(start, stop), join)


def joined(examples: Sequence[Any], join: Join) -> tuple[Any, bool]:
    """Make a batch of examples, and return whether it stands for Python's own numbers."""
    return join(examples), join is stack and is_python_number(examples[0])


def is_python_number(value: Any) -> bool:
    """Check for a Python number, or a list or tuple that starts with one."""
    while type(value) in (list, tuple) and value:
        value = value[0]
    return type(value) in (bool, int, float, complex, list, tuple)
