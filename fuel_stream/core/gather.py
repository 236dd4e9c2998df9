"""Copies scattered rows out of a memory map with one vectorised index."""

import numpy as np

from fuel_stream.core.buffers import batch_memory
from fuel_stream.core.values import Array

LARGE_ROW_BYTES = 1 << 16
_CACHE_LINE_BYTES = 64


def are_short(count: int, nbytes: int) -> bool:
    """Tell spans so many and short that a NumPy step for each byte beats a Python step for each."""
    return count >= 32 and nbytes <= 32 * count


class Gather:
    """Reads rows of `row_bytes` that lie in `memory`, in blocks of `block_rows`.

    `starts` has the address of each block. It has a row of them for each tile, if the rows are
    cut into tiles; `row_bytes` is then the size of a row's part in one tile.
    """

    def __init__(self, memory: Array, starts: Array, block_rows: int, row_bytes: int) -> None:
        self._memory, self._block_rows, self._row_bytes = memory, block_rows, row_bytes
        # What to add to a byte's place in the array to get its address, by block.
        self.shifts = starts - np.arange(starts.shape[-1]) * (block_rows * row_bytes)
        self._items: dict[int, Array] = {}

    def take(self, rows: Array, out: Array | None = None) -> Array:
        """Copy rows, as one item for each row and tile."""
        return self.pick(self.addresses(rows), self._row_bytes, out)

    def addresses(self, rows: Array) -> Array:
        addresses = self.shifts.take(rows // self._block_rows, -1)
        addresses += rows * self._row_bytes
        return addresses.T.ravel() if addresses.ndim > 1 else addresses

    def items_of(self, size: int) -> Array:
        """View the memory as overlapping items of `size` bytes, one starting at each byte."""
        return np.ndarray(len(self._memory) - size + 1, f"V{size}", self._memory, strides=(1,))

    def pick(self, addresses: Array, size: int, out: Array | None = None) -> Array:
        """Copy `size` bytes from each address. Only large items go to `out`."""
        if size not in self._items:
            self._items[size] = self.items_of(size)
        items = self._items[size]
        if size <= _CACHE_LINE_BYTES:
            # This fills the CPU's cache. Its loop overlaps the misses, which indexing does not.
            self._memory.take(addresses)
        if size < LARGE_ROW_BYTES:
            return items[addresses]
        if out is None:
            out = batch_memory(len(addresses) * size)
        self._copy_large(addresses, np.ndarray((len(addresses), size), np.uint8, out))
        return np.ndarray(len(addresses), f"V{size}", out)

    def _copy_large(self, addresses: Array, rows: Array) -> None:
        """Copy as bytes, if possible with one release of the GIL, which may cost 5 ms each."""
        if not len(addresses):
            return
        memory, size = self._memory, rows.shape[1]
        if addresses.min() < 0 or addresses.max() > len(memory) - size:
            raise IndexError("A row lies outside the memory.")
        numbers, offsets = np.divmod(addresses, size)
        if (offsets == offsets[0]).all():
            matrix = memory[offsets[0] :][: (numbers.max() + 1) * size].reshape(-1, size)
            # In its default mode, NumPy fills a buffer of its own and copies that to `out`.
            matrix.take(numbers, 0, rows, "clip")
            return
        for row, address in zip(rows, addresses.tolist(), strict=True):
            row[:] = memory[address : address + size]
