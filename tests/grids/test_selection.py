import collections

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fuel_stream.grids import PatchDataset, selection
from tests.grids.conftest import counted

YX = ("y", "x")


def starts(patches):
    return [tuple(box) for box in patches[:][-1][..., 0].tolist()]


@pytest.mark.parametrize("scale", [1, 2], ids=["coarse", "same resolution"])
def test_a_masked_quadrant_leaves_three_patches_and_reads_no_data(scale):
    array, reads = counted(np.ones((4, 4)), (4, 4))
    mask = np.kron([[1, 0], [1, 1]], np.ones((scale, scale))).astype(bool)
    patches = PatchDataset(array, {"y": 2, "x": 2}, YX, mask=mask)
    assert (len(patches), patches.coverage, reads) == (3, 0.75, {})
    assert starts(patches) == [(0, 0), (2, 0), (2, 2)]


@given(
    arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 11))),
    st.sampled_from([0, 0.25, 0.5, 1]),
    st.sampled_from(["shift", "pad", "drop"]),
    st.sampled_from([4, 1 << 22]),
)
def test_selection_and_coverage_equal_a_plain_count(mask, min_coverage, edge, cells_at_once):
    options = (np.zeros((9, 11)), {"x": 3, "y": 4}, YX, {"y": 1}, None, edge)
    # At the least common resolution, no cell of the mask or of the array is cut.
    fine, (rows, columns) = np.kron(mask, np.ones((9, 11))), mask.shape
    expected, reached = [], np.zeros((9, 11))
    for _, (x, y) in PatchDataset(*options):
        share = fine[slice(*y * rows), slice(*x * columns)].mean()
        if share > 0 and share >= min_coverage:
            expected.append((x[0], y[0]))
            reached[slice(*y), slice(*x)] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_PIXELS_AT_ONCE", cells_at_once)
        patches = PatchDataset(*options, mask=mask, min_coverage=min_coverage)
        assert starts(patches) == expected
        assert patches.coverage == pytest.approx(reached.mean())


def test_a_large_mask_is_read_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr(selection, "_PIXELS_AT_ONCE", 300)
    read, sizes = zarr.Array.__getitem__, []

    def watched(self, key):
        sizes.append((values := read(self, key)).size)
        return values

    monkeypatch.setattr(zarr.Array, "__getitem__", watched)
    mask = zarr.create_array({}, data=np.eye(32, dtype=bool))
    patches = PatchDataset(np.zeros((32, 32)), {"y": 4, "x": 4}, YX, mask=mask)
    assert starts(patches) == [(n, n) for n in range(0, 32, 4)]
    assert 0 < max(sizes) <= 300


def test_a_mask_with_names_may_lack_axes_or_order_them_otherwise():
    land, size = np.array([[False, True], [False, False]]), {"t": 1, "y": 2, "x": 2}
    values = np.zeros((2, 4, 4))
    named = PatchDataset(values, size, "tyx", mask=xr.DataArray(land, dims=("x", "y")))
    labelled = PatchDataset(values, size, {"data": "tyx", "mask": "xy"}, mask=land)
    assert starts(named) == starts(labelled) == [(0, 2, 0), (1, 2, 0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((5, 4))}, "as fine as they are, or coarser"),
        ({"mask": np.ones(4)}, r"'mask' has the shape \(4,\)"),
        ({"mask": xr.DataArray(np.ones(4), dims="t")}, "mask names the axis 't'"),
        ({"mask": np.full((4, 4), np.nan)}, "NaN"),
        ({"mask": np.ones((4, 4)), "min_coverage": 50}, "from 0 to 1"),
        ({"min_coverage": 0.5}, "give a mask"),
    ],
)
def test_a_bad_mask_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        PatchDataset(np.zeros((4, 4)), {"y": 2, "x": 2}, YX, **options)


def test_random_patches_follow_the_seed_and_not_the_storage():
    values = np.arange(20 * 30).reshape(20, 30)

    def drawn(array, seed):
        return PatchDataset.random(array, {"y": 4, "x": 5}, 25, seed=seed, axis_labels=YX)

    assert starts(drawn(values, 1)) == starts(drawn(values, 1)) != starts(drawn(values, 2))
    chunked = drawn(zarr.create_array({}, data=values, chunks=(10, 10)), 1)
    by_chunk = sorted(starts(drawn(values, 1)), key=lambda at: (at[0] // 10, at[1] // 10))
    assert starts(chunked) == by_chunk
    reached = np.zeros(values.shape)
    for patch, (y, x) in chunked:
        np.testing.assert_array_equal(patch, values[y[0] : y[0] + 4, x[0] : x[0] + 5])
        reached[slice(*y), slice(*x)] = 1
    assert chunked.coverage == pytest.approx(reached.mean())


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, range(8)),
        ({"mask": np.arange(10) >= 6}, range(4, 8)),
        ({"mask": np.arange(10) != 4, "min_coverage": 1}, [0, 1, 5, 6, 7]),
    ],
)
def test_random_positions_are_uniform_over_all_that_are_allowed(options, allowed):
    patches = PatchDataset.random(np.zeros(10), {"x": 3}, 8000, axis_labels="x", **options)
    counts = collections.Counter(x for (x,) in starts(patches))
    assert counts == pytest.approx(dict.fromkeys(allowed, 8000 / len(allowed)), rel=0.12)


def test_random_patches_find_a_single_wanted_pixel():
    mask = np.zeros((2000, 2000), bool)
    mask[1234, 77] = True
    patches = PatchDataset.random(mask, {"y": 8, "x": 8}, 50, axis_labels=YX, mask=mask)
    assert patches[:][0].sum(axis=(1, 2)).tolist() == [1] * 50


@pytest.mark.parametrize("mask", [np.zeros(12), np.arange(12) % 2], ids=["empty", "striped"])
def test_random_patches_that_no_place_allows_are_refused(monkeypatch, mask):
    monkeypatch.setattr(selection, "_MOST_FAILED_DRAWS", 1000)
    with pytest.raises(ValueError, match="Lower min_coverage"):
        PatchDataset.random(np.zeros(12), {"x": 4}, 5, axis_labels="x", mask=mask, min_coverage=0.7)


def test_random_patches_take_no_overlap():
    with pytest.raises(TypeError, match="leave out overlap"):
        PatchDataset.random(np.zeros(12), {"x": 4}, 5, axis_labels="x", overlap={"x": 1})
