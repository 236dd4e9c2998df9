"""A long block table, of which only the pages that are used are read and checked."""

from collections.abc import Callable

import numpy as np

from fuel_stream.core.read_ahead import advise
from fuel_stream.core.values import Array
from fuel_stream.storage.codecs import PAGE_ENTRIES, table_page_crcs
from fuel_stream.storage.reading.validation import MAX_BYTES


class TablePages:
    """Checks the lengths and checksums in a mapped `table`. A wrong offset fails that checksum.

    Parameters
    ----------
    crcs
        The checksum of each page.
    check_whole
        Checks the whole table, and raises if it is damaged. It is called on any mismatch.
    """

    def __init__(self, table: Array, crcs: Array, check_whole: Callable[[], object]) -> None:
        self._table, self._crcs, self._check_whole = table, crcs, check_whole
        self._checked = np.zeros(len(crcs), bool)

    def entries(self, blocks: Array) -> Array:
        pages = blocks // PAGE_ENTRIES
        if len(pages := pages[~self._checked[pages]]):
            self._check(np.unique(pages))
        entries: Array = self._table[blocks]
        if ((entries < 0) | (entries >= MAX_BYTES)).any() or not entries[:, 1].all():
            self._check_whole()
        return entries

    def _check(self, pages: Array) -> None:
        # A fault would read far more than a page, and only one at a time.
        starts = pages * (size := 24 * PAGE_ENTRIES)
        advise(self._table.ctypes.data + starts, np.minimum(size, self._table.nbytes - starts))
        if table_page_crcs(self._table, pages.tolist()) == self._crcs[pages].tolist():
            self._checked[pages] = True
        else:
            self._check_whole()
            self._checked[:] = True
