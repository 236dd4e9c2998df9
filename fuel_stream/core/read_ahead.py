"""Asks the kernel for scattered rows of a mapped file before they are touched.

A page fault waits for the disk, and reads far more than a row. Advice reads only the row, and
keeps many reads under way at once.
"""

import functools
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fuel_stream.core.values import Array

if sys.platform != "win32":
    import resource

# Gives the addresses in this process, and the sizes, of the bytes that some rows need.
Locate: TypeAlias = Callable[[Array], tuple[Array, Array]]

# Linux cuts longer advice down to the disk's read-ahead, which is at least this by default.
_STEP_BYTES = 128 << 10
# Reading further ahead could push rows out of memory before their turn.
_MOST_BYTES = 256 << 20
_PROBED_ROWS = 4
# Probes grow rarer while they find all in memory, so that warm reads hardly pay for them.
_HINTS_FOR_A_PROBE, _MOST_HINTS_FOR_A_PROBE = 8, 128
# Some file systems count faults but not advised reads, so a quiet spell proves little.
_QUIET_HINTS = 8


def disk_reads() -> tuple[int, int]:
    """Count the process's page faults that waited for a disk, and this thread's reads of one."""
    # mincore would be exact, but calls every page resident in a file that belongs to someone else.
    if sys.platform == "win32":
        return 0, 0
    process = resource.getrusage(resource.RUSAGE_SELF)
    thread = resource.getrusage(resource.RUSAGE_THREAD) if sys.platform == "linux" else process
    return process.ru_majflt, thread.ru_inblock


@functools.cache
def _madvise() -> Any:
    # Unlike the method of `mmap`, this serves any library's map, and releases the GIL.
    import ctypes

    call = ctypes.CDLL(None).madvise
    call.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return call


def advise(addresses: Array, sizes: Array) -> None:
    """Start reading ranges of mapped memory, without waiting for them."""
    if os.name != "posix" or not len(addresses):
        return
    count = int(sizes.cumsum().searchsorted(_MOST_BYTES)) + 1
    order = addresses[:count].argsort()
    starts = addresses[order] & -mmap.PAGESIZE
    stops = np.maximum.accumulate(addresses[order] + sizes[order].clip(max=_MOST_BYTES))
    is_apart = starts[1:] > stops[:-1]
    starts, stops = starts[np.append(True, is_apart)], stops[np.append(is_apart, True)]
    call = _madvise()
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        for address in range(start, stop, _STEP_BYTES):
            call(address, min(stop - address, _STEP_BYTES), mmap.MADV_WILLNEED)


class ReadAhead:
    """Acts on the hints for one array while the disk is being read, and otherwise ignores them."""

    def __init__(self) -> None:
        self.hints, self.was_cold = 0, False
        self._faults = self._patience = self._next_probe = self._last_cold = 0

    def hint(self, rows: Array | range, locate: Locate) -> None:
        # The kernel reads ahead of rows in order by itself.
        if isinstance(rows, range) or not len(rows):
            return
        # Only reads during our own advice count, since writing a log or a checkpoint reads too.
        faults, reads = disk_reads()
        is_cold = bool(self.hints) and faults != self._faults
        if not self._patience and self.hints >= self._next_probe:
            quiet = self.hints - self._last_cold
            self._next_probe = self.hints + min(_HINTS_FOR_A_PROBE + quiet, _MOST_HINTS_FOR_A_PROBE)
            # The rows may be read by other processes, whose faults are not counted here.
            advise(*locate(rows[-_PROBED_ROWS:]))
            is_cold |= disk_reads()[1] != reads
        self.hints, self._faults = self.hints + 1, faults
        if is_cold or self._patience:
            advise(*locate(rows))
            self._patience -= 1
            if is_cold or disk_reads()[1] != reads:
                self._patience, self.was_cold = _QUIET_HINTS - 1, True
                self._last_cold = self._next_probe = self.hints


def locate_rows(array: Array, rows: Array) -> tuple[Array, Array]:
    """Locate rows of a mapped array; none if they are interleaved, as in Fortran's order."""
    reaches = [(n - 1) * step for n, step in zip(array.shape[1:], array.strides[1:], strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize
    if size > abs(array.strides[0]):
        rows = rows[:0]
    first = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return first + rows * array.strides[0], np.full(len(rows), size)
