import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream.utils import Subset

parts = st.lists(st.integers(0, 9)) | st.builds(
    lambda start, length: slice(start, min(start + length, 10)),
    st.integers(0, 9),
    st.integers(0, 9),
)


def members(part):
    return set(range(10)[part] if isinstance(part, slice) else part)


@given(parts, parts)
def test_sum_is_the_sorted_union(first, second):
    total = Subset(first, 10) + Subset(second, 10)
    expected = sorted(members(first) | members(second))
    assert total.get_list_representation() == expected
    assert (total.num_examples, total.is_empty) == (len(expected), not expected)


def test_list_is_tidied_and_becomes_a_slice_when_it_has_no_gaps():
    assert Subset([5, 1, 5], 10).list_or_slice == [1, 5]
    assert Subset([5, 1], 10).is_list
    assert Subset([4, 2, 3], 10).list_or_slice == slice(2, 5)
    assert Subset.empty_subset(10).list_or_slice == []


@pytest.mark.parametrize(
    "part",
    [[-1], [10], [0.5], slice(-1, 3), slice(11), slice(10, None), slice(5, 2), slice(0, 4, 2)],
)
def test_bad_subset_raises(part):
    with pytest.raises(ValueError, match=r"out of range|within the 10|step|flat list"):
        Subset(part, 10)


def test_subsets_of_different_datasets_cannot_be_added():
    with pytest.raises(ValueError, match="different datasets"):
        Subset([1], 10) + Subset([1], 11)


def test_requests_are_translated():
    run, scattered = Subset(slice(3, 8), 10), Subset([1, 4, 9], 10)
    assert (run[[4, 0]], run[1:4:2], run[:]) == ([7, 3], slice(4, 7, 2), slice(3, 8))
    assert (scattered[[2, 0]], scattered[1:], scattered[:]) == ([9, 1], [4, 9], [1, 4, 9])
    assert Subset.subset_of(scattered, [2, 0]).list_or_slice == [1, 9]


@pytest.mark.parametrize("bad", [[], [-1], [5], slice(6), slice(2, 2), slice(None, None, -1)])
def test_bad_request_raises(bad):
    with pytest.raises(ValueError, match=r"out of range|within the 5|no examples"):
        Subset(slice(3, 8), 10)[bad]


def test_index_within_subset(tmp_path):
    subset = Subset([1, 4, 9], 10)
    assert subset.index_within_subset("abcdefghij", 1) == "e"
    assert subset.index_within_subset("abcdefghij", [2, 0]) == ["j", "b"]
    assert subset.index_within_subset(np.arange(10), slice(1, 3)).tolist() == [4, 9]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(10)
        assert subset.index_within_subset(file["x"], [2, 0, 2], True).tolist() == [9, 1, 9]
