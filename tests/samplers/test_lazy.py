import numpy as np
import pytest

from fuel_stream.samplers.lazy import permuted


@pytest.mark.parametrize("size", [1, 2, 3, 4, 99, 100, 101, 5000])
def test_each_row_comes_once(size):
    assert sorted(permuted(np.arange(size), size, 7)) == list(range(size))


@pytest.mark.parametrize("size", [3, 10, 50])
def test_any_row_is_as_likely_to_come_first_or_to_follow_another(size):
    keys = np.arange(200 * size**2)
    first, second = (permuted(np.full(len(keys), position), size, keys) for position in (0, 1))
    counts = np.bincount(first * size + second, minlength=size**2).reshape(size, size)
    shares = counts[~np.eye(size, dtype=bool)] / (len(keys) / size / (size - 1))
    assert np.abs(shares - 1).max() < 0.35
