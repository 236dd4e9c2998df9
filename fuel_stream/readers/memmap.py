"""A NumPy memory map, or a view of one."""

import os
from functools import cached_property, partial
from typing import Any

import numpy as np

from fuel_stream.core.read_ahead import ReadAhead, locate_rows
from fuel_stream.core.rows import RowNumbers, Rows, row_array, take_rows
from fuel_stream.core.values import Array, mapped_root
from fuel_stream.fingerprint.snapshot import snapshot
from fuel_stream.readers.base import ForeignArray


class MappedArray(ForeignArray):
    """Pickles as a path and a place in the file, where NumPy would pickle the content."""

    def __init__(self, array: Array) -> None:
        self._array, self._plain = array, np.asarray(array)
        self.shape, self.dtype = array.shape, array.dtype

    @property
    def native(self) -> Array:
        return self._array

    def take(self, rows: RowNumbers, out: Array | None = None) -> Array:
        return take_rows(self._plain, row_array(rows), out)

    def prefetch(self, rows: RowNumbers) -> None:
        self._ahead.hint(rows, partial(locate_rows, self._plain))

    @cached_property
    def _ahead(self) -> ReadAhead:
        return ReadAhead()

    def region(self, key: tuple[Any, ...]) -> Any:
        return self._plain[key].copy()

    def select(self, rows: range | Array) -> Rows:
        if isinstance(rows, range) and rows.step > 0:
            return MappedArray(self._array[rows.start : rows.stop : rows.step])
        return super().select(rows)

    def _fingerprint(self) -> dict[str, Any]:
        root = mapped_root(self._array)
        if root is not None and root.mode != "r":
            snapshot().undeclared.add(str(root.filename))
        return super()._fingerprint()

    def __reduce__(self) -> tuple[Any, ...]:
        array, root = self._plain, mapped_root(self._array)
        if root is None or not array.size or not os.path.isfile(str(root.filename)):
            return MappedArray, (array,)
        place = (array.ctypes.data - root.ctypes.data, array.strides)
        # Never the first mode: "w+" would empty the file.
        mode = "r" if root.mode == "r" else "r+"
        span = (str(root.filename), mode, root.offset, root.nbytes)
        return _reopen, (*span, array.shape, array.dtype, *place)


def _reopen(path: str, mode: Any, offset: int, size: int, *view: Any) -> MappedArray:
    if (actual := os.path.getsize(path)) < offset + size:
        raise ValueError(
            f"{path} has {actual} bytes, but had at least {offset + size} when first mapped. "
            "Make the dataset again to read the new file."
        )
    shape, dtype, start, strides = view
    root = np.memmap(path, np.uint8, mode, offset, (size,))
    return MappedArray(np.ndarray(shape, dtype, root, start, strides))
