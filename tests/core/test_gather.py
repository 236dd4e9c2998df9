import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fuel_stream.core import gather
from fuel_stream.core.gather import LARGE_ROW_BYTES, Gather

SIZE = LARGE_ROW_BYTES + 3
ROWS = [3, 0, 3, 1, 2]


def spaced(gap):
    """Give a `Gather` over four rows with `gap` bytes between them, and the rows."""
    memory = np.random.default_rng(0).integers(256, size=7 + 4 * (SIZE + gap), dtype="u1")
    rows = memory[7:].reshape(4, -1)[:, :SIZE]
    return Gather(memory, 7 + np.arange(4) * (SIZE + gap), 1, SIZE), rows


def in_background(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


@pytest.mark.parametrize("call", [lambda function, *rest: function(*rest), in_background])
@pytest.mark.parametrize("gap", [0, 4])
def test_large_rows_are_gathered_however_they_are_spaced(gap, call):
    reader, rows = spaced(gap)
    for wanted in ROWS, []:
        assert call(reader.take, np.array(wanted, int)).tobytes() == rows[wanted].tobytes()
    for address in -1, 7 + 3 * (SIZE + gap) + gap + 1:
        with pytest.raises(IndexError):
            call(reader.pick, np.array([address]), SIZE)


@pytest.mark.skipif(sys.platform != "linux", reason="The call is Linux's.")
def test_the_kernel_copies_more_rows_than_fit_in_one_call():
    memory = np.random.default_rng(0).integers(256, size=5000, dtype="u1")
    starts = np.random.default_rng(1).integers(4990, size=2500)
    out = np.zeros((2501, 10), "u1")
    assert gather._copy_in_kernel(memory.ctypes.data + starts, out[:-1]) == 2500
    assert np.array_equal(out[:-1], memory[starts[:, None] + np.arange(10)])
    assert not out[-1].any()


@pytest.mark.skipif(sys.platform != "linux", reason="The call is Linux's.")
@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_rows_are_whole_when_the_kernel_stops_short_and_then_refuses(allowed, monkeypatch):
    real, calls = gather._process_vm_readv(), []

    def short(pid, target, *rest):
        calls.append(pid)
        if len(calls) > allowed:
            return -1
        shorter = np.array([ctypes.c_size_t.from_address(target.data).value, SIZE + 100], np.uintp)
        return real(pid, shorter.ctypes, *rest)

    monkeypatch.setattr(gather, "_process_vm_readv", lambda: short)
    reader, rows = spaced(4)
    out = np.zeros(len(ROWS) * SIZE, "u1")
    assert in_background(reader.take, np.array(ROWS), out).tobytes() == rows[ROWS].tobytes()
    assert len(calls) == allowed + 1
