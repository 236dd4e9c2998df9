"""Gathers examples that are all alike, since one block costs less to write than its examples."""

from typing import Any

import numpy as np

from fuel_stream.core.values import Array, is_plain
from fuel_stream.storage.writing.writer import SplitWriter

_BLOCK_BYTES = 1 << 20
MOST_EXAMPLES = 4096
_STRINGS: dict[type, str] = {str: "text", bytes: "bytes"}


def examples_in_block(example_bytes: int, blocks: int = 1) -> int:
    return min(blocks * _BLOCK_BYTES // max(example_bytes, 1), MOST_EXAMPLES)


def _fits_a_slot(value: Any) -> bool:
    is_numpy = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_plain(value.dtype) if is_numpy else type(value) in (bool, int, float, *_STRINGS)


class ExampleBuffer:
    """Gathers arrays and strings into blocks for a split's writer, whose counts omit them."""

    def __init__(self, split: SplitWriter) -> None:
        self._split = split
        self._awaits_first = not split.info.batched
        # For each source: room for a block, and its values' type, with dtype and shape if arrays.
        self._slots: list[tuple[Array, Any, Any]] = []
        self._count = self._size = self._string_bytes = 0

    def add(self, item: Any) -> None:
        """Take a copy of an item, to be written by the next `flush` at the latest."""
        if not self._hold(item):
            self.write(item)
        elif self._count == self._size or self._string_bytes >= _BLOCK_BYTES:
            self.flush()

    def write(self, item: Any) -> None:
        """Write an item now, after those that are held."""
        self.flush()
        self._split.add(item)
        if self._awaits_first:
            self._awaits_first = False
            self._make_room_for(item)
        elif self._size and any(
            source.info.spec_dtype is object or source.info.kind == "ragged"
            for source in self._split.sources
        ):
            # A source of objects tells a Python int from a NumPy one, which a block would not.
            self._size = 0

    def write_block(self, block: Any) -> None:
        """Write a batch of examples now, after those that are held."""
        self.flush()
        self._split.add_examples(block)

    def flush(self) -> None:
        if count := self._count:
            self._count = self._string_bytes = 0
            self._split.add_examples([block[:count] for block, _, _ in self._slots])
            for block, kind, _ in self._slots:
                if kind in _STRINGS:
                    block[:count] = None

    def _make_room_for(self, item: Any) -> None:
        if not all(map(_fits_a_slot, item)):
            return
        arrays = [np.asarray(v, object if type(v) in _STRINGS else None)[np.newaxis] for v in item]
        size = examples_in_block(sum(array.nbytes for array in arrays))
        sources = zip(self._split.sources, item, arrays, strict=True)
        # Any Python int must have the dtype of this one, which is not so if this one is huge.
        if size > 1 and all(
            source.info.kind == _STRINGS[type(value)]
            if type(value) in _STRINGS
            else source.is_dense_like(array) and (type(value) is not int or array.dtype == np.int64)
            for source, value, array in sources
        ):
            self._size = size
            for value, array in zip(item, arrays, strict=True):
                # The type of a number says all, but that of an array, a time or a record does not.
                is_number = type(value) is not np.ndarray and array.dtype.kind in "biufc"
                form = None if is_number or type(value) in _STRINGS else (value.dtype, value.shape)
                block = np.zeros((size, *array.shape[1:]), array.dtype)
                self._slots.append((block, type(value), form))

    def _hold(self, item: Any) -> bool:
        if not self._size or type(item) not in (tuple, list) or len(item) != len(self._slots):
            return False
        row = self._count
        for value, (block, kind, form) in zip(item, self._slots, strict=False):
            if type(value) is not kind or (form and form != (value.dtype, value.shape)):
                return False
            try:
                block[row] = value
            except OverflowError:
                return False
            if kind in _STRINGS:
                self._string_bytes += len(value)
        self._count = row + 1
        return True
