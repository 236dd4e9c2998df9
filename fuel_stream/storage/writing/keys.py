"""Writes the keys of a split's rows. The array is created only once a key is not a row number."""

import numpy as np

from fuel_stream.core.keys import KEY, NO_KEY, number_keys
from fuel_stream.core.values import Array
from fuel_stream.storage.writing.split import SplitWriter

_ROWS_AT_ONCE = 1 << 20


class KeyWriter:
    """Follows a split's rows. A partition is not `is_whole`: its rows have other numbers."""

    def __init__(self, split: SplitWriter, *, is_whole: bool = True) -> None:
        self._split, self._is_whole = split, is_whole
        self._written = self._given = split.info.examples or 0
        self._waiting: list[Array] = []

    def add(self, keys: Array | None, held: int = 0) -> None:
        """Take the keys of the rows that have just been added, or None if they are not known.

        `held` counts the last rows, which wait for their batch and may never be written.
        """
        if (stop := self._split.info.examples) is None:
            return
        if keys is None:
            keys = np.full(max(stop + held - self._given, 0), NO_KEY)
        self._waiting.append(keys)
        self._given += len(keys)
        if count := stop - self._written:
            keys = np.concatenate(self._waiting)
            self._write(keys[:count])
            self._written, self._waiting = stop, [keys[count:]]

    def _write(self, keys: Array) -> None:
        if self._is_whole:
            numbers = number_keys(range(self._written, self._written + len(keys)))
            keys = np.where(keys == numbers, NO_KEY, keys)
        if self._split.has_own_array("keys") or (keys != NO_KEY).any():
            array = self._split.own_array("keys", KEY)
            while missing := self._written - array.nbytes // KEY.itemsize:
                array.append(np.full(min(missing, _ROWS_AT_ONCE), NO_KEY))
            array.append(keys)
