import numpy as np
import pytest

from fuel_stream.core.gather import LARGE_ROW_BYTES, Gather

SIZE = LARGE_ROW_BYTES + 3
ROWS = [3, 0, 3, 1, 2]


def spaced(gap):
    """Give a `Gather` over four rows with `gap` bytes between them, and the rows."""
    memory = np.random.default_rng(0).integers(256, size=7 + 4 * (SIZE + gap), dtype="u1")
    rows = memory[7:].reshape(4, -1)[:, :SIZE]
    return Gather(memory, 7 + np.arange(4) * (SIZE + gap), 1, SIZE), rows


@pytest.mark.parametrize("gap", [0, 4])
def test_large_rows_are_gathered_however_they_are_spaced(gap):
    reader, rows = spaced(gap)
    for wanted in ROWS, []:
        assert reader.take(np.array(wanted, int)).tobytes() == rows[wanted].tobytes()
    for address in -1, 7 + 3 * (SIZE + gap) + gap + 1:
        with pytest.raises(IndexError):
            reader.pick(np.array([address]), SIZE)
