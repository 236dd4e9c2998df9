"""Arrays and outputs at other resolutions than the grid's."""

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fuel_stream.exceptions import SpecError
from fuel_stream.grids import PatchDataset

EDGES = st.sampled_from(["shift", "pad", "partial", "drop"])


@pytest.mark.filterwarnings("ignore:No patch covered")
@given(
    st.integers(2, 4), st.integers(12, 30), EDGES, st.integers(0, 1), st.booleans(), st.booleans()
)
def test_every_source_shows_the_same_region(factor, length, edge, extra, floor, chunked):
    # Each array holds the number of the coarse pixel that a pixel lies in.
    numbers = np.arange(length) // factor
    coarse = np.arange(length // factor if floor else numbers[-1] + 1)
    arrays = {"grid": numbers, "coarse": coarse, "fine": numbers.repeat(2)}
    given = {n: zarr.array(a, chunks=5) for n, a in arrays.items()} if chunked else arrays
    margins = {"x": extra * factor}
    patches = PatchDataset(
        given,
        {"x": 2 * factor},
        "x",
        margins,
        margins,
        edge,
        "edge",
        scale={"coarse": 1 / factor, "fine": 2},
    )
    for row, (grid, low, high, _) in enumerate(zip(*patches[:], strict=True)):
        assert_array_equal(low, grid[::factor].clip(max=coarse[-1]))
        assert_array_equal(high, grid.repeat(2))
        assert_array_equal(patches[row][1], low)
    if edge != "drop":
        assert patches.coverage == 1
        for name, array in arrays.items():
            assert_array_equal(patches.stitch(patches, name, blend="last"), array)


@pytest.mark.parametrize("mask", [None, np.array([[False, True]])])
def test_random_patches_start_on_every_coarse_pixel_and_no_other(mask):
    low = np.arange(36).reshape(3, 12)
    patches = PatchDataset.random(
        {"low": low, "high": low.repeat(4, axis=1)},
        {"y": 2, "x": 8},
        300,
        axis_labels="yx",
        scale={"low": {"x": 1 / 4}},
        mask=mask,
    )
    lows, highs, positions = patches[:]
    assert_array_equal(lows.repeat(4, axis=2), highs)
    assert set(positions[:, 1, 0]) == set(range(0 if mask is None else 20, 41, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"must agree on axis 'x'.*scale=\{'b': 1 / 2\}"),
        ({"scale": {"b": 2}}, "does not fit a scale of 2"),
        ({"scale": {"b": 0.4}}, "whole number or one over"),
        ({"scale": {"b": 0}}, "whole number or one over"),
        ({"scale": 0.5}, "dict by source"),
        ({"scale": {"c": 0.5}}, "dict by source"),
        ({"scale": {"b": {"y": 0.5}}}, r"names \['y'\]"),
        ({"scale": {"a": 2, "b": 0.5}}, "Leave one array out"),
        ({"scale": {"b": 0.5}, "halo": {"x": 1}}, "halo .* multiple of 2"),
        ({"scale": {"b": 0.5}, "overlap": {"x": 1}}, "overlap .* multiple of 2"),
    ],
)
def test_a_scale_that_cannot_hold_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        PatchDataset({"a": np.zeros(8), "b": np.zeros(4)}, {"x": 4}, "x", **options)


@pytest.mark.parametrize("blend", ["mean", "gaussian", "last"])
@pytest.mark.parametrize("keeps_halo", [True, False])
@pytest.mark.parametrize(
    ("scale", "model"),
    [
        (2, lambda x: x.repeat(2, -1).repeat(2, -2)),
        (0.5, lambda x: x[..., ::2, ::2]),
        ({"x": 3}, lambda x: x.repeat(3, -1)),
    ],
)
def test_stitching_at_a_scale_equals_the_model_on_the_whole(scale, model, keeps_halo, blend):
    image = np.random.default_rng(0).random((3, 21, 11))
    two = {"y": 2, "x": 2}
    patches = PatchDataset(image, {"y": 8, "x": 8}, "cyx", two, two, "pad")
    core = np.s_[...] if keeps_halo else np.s_[..., 2:-2, 2:-2]
    outputs = [{"data": model(x[core]), "position": at} for x, at in patches.stream(4)]
    assert_array_equal(patches.stitch(outputs, "data", blend=blend, scale=scale), model(image))
    with pytest.raises(SpecError, match="Give scale"):
        patches.stitch(outputs, "data")


def test_half_of_an_odd_length_follows_out_and_needs_even_starts():
    def halved(edge, out=None):
        patches = PatchDataset(np.arange(9), {"x": 4}, "x", edge=edge)
        outputs = [{"y": x[::2], "position": at} for x, at in patches.stream()]
        return patches.stitch(outputs, "y", out, scale=0.5).tolist()

    assert halved("pad") == halved("partial") == [0, 2, 4, 6, 8]
    assert halved("pad", np.zeros(4)) == [0, 2, 4, 6]
    with pytest.raises(SpecError, match='edge="pad"'):
        halved("shift")
