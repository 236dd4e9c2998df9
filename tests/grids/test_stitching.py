import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
import zarr

from fuel_stream import preprocess_dataset
from fuel_stream.exceptions import AxisLabelsMismatchError, SpecError
from fuel_stream.grids import PatchDataset, blending
from fuel_stream.transformers import FilterSources, Mapping
from tests.grids.conftest import KINDS

VOLUME = np.random.default_rng(0).normal(size=(10, 37, 45))
IMAGE = VOLUME[:3, :13, :18].astype(np.float32)
CYX = ("c", "y", "x")


def tiles(values=IMAGE, **options):
    return PatchDataset({"image": values}, {"y": 4, "x": 4}, CYX, **options)


def mapped(patches, function):
    stream = patches.stream(shuffle=True)
    return Mapping(stream, lambda item: (function(item[0]),), add_sources=("output",))


def pair(first, second):
    """Two patches of length 4 that overlap by 2."""
    patches = PatchDataset(np.zeros(6), {"x": 4}, "x", overlap={"x": 2})
    return patches, [{"v": first, "position": [[0, 4]]}, {"v": second, "position": [[2, 6]]}]


@pytest.mark.parametrize("blend", ["mean", "gaussian", "last"])
@pytest.mark.parametrize("edge", ["shift", "pad", "partial"])
@pytest.mark.parametrize(("batch_size", "halo"), [(None, None), (5, {"z": 1, "x": 3})])
def test_the_identity_gives_exactly_the_input_again(blend, edge, batch_size, halo):
    size, overlap = {"z": 4, "y": 16, "x": 16}, {"z": 1, "y": 4, "x": 4}
    patches = PatchDataset({"volume": VOLUME}, size, "zyx", overlap, halo, edge)
    result = patches.stitch(patches.stream(batch_size, shuffle=True), "volume", blend=blend)
    np.testing.assert_array_equal(result, VOLUME, strict=True)


def test_each_blend_where_two_patches_disagree():
    patches, items = pair(np.zeros(4), np.ones(4))
    assert patches.stitch(items, "v").tolist() == [0, 0, 0.5, 0.5, 1, 1]
    assert patches.stitch(items, "v", blend="last").tolist() == [0, 0, 1, 1, 1, 1]
    assert patches.stitch(items[::-1], "v", blend="last").tolist() == [0, 0, 0, 0, 1, 1]
    border = 1 / (1 + np.exp((3**2 - 1**2) / 2))
    gaussian = patches.stitch(items, "v", blend="gaussian")
    np.testing.assert_allclose(gaussian, [0, 0, border, 1 - border, 1, 1])


def test_nan_and_infinity_stay_where_they_are():
    patches, items = pair(np.array([np.inf, np.nan, np.inf, -np.inf]), np.array([np.inf, 1, 2, 3]))
    expected = [np.inf, np.nan, np.inf, -np.inf, 2, 3]
    np.testing.assert_array_equal(patches.stitch(items, "v"), expected)


@pytest.mark.parametrize("crop", [np.s_[:], np.s_[:, 1:-1, 1:-1]], ids=["same", "valid"])
def test_with_a_halo_a_filter_leaves_no_seams(crop):
    def blur(image):
        return scipy.ndimage.uniform_filter(image, (1, 3, 3), mode="mirror")

    patches = tiles(halo={"y": 1, "x": 1}, edge="pad")
    result = patches.stitch(mapped(patches, lambda patch: blur(patch)[crop]), "output")
    np.testing.assert_allclose(result, blur(IMAGE), atol=1e-6)


@pytest.mark.parametrize("edge", ["shift", "partial"])
@pytest.mark.parametrize(
    "model",
    [
        lambda image: image[0],
        lambda image: np.concatenate([image, -image]),
        lambda image: np.moveaxis(image, 0, -1),
        lambda image: np.stack([image[:1], image[1:2]]),
    ],
    ids=["no channels", "more channels", "channels last", "more axes"],
)
def test_outputs_may_have_other_axes_than_the_input(model, edge):
    patches = tiles(edge=edge)
    result = patches.stitch(mapped(patches, model), "output")
    np.testing.assert_array_equal(result, model(IMAGE), strict=True)


def test_axes_that_lengths_cannot_tell_apart_need_labels_or_an_out():
    patches, expected = tiles(), IMAGE[[0, 1, 2, 0]]
    stream = mapped(patches, lambda image: image[[0, 1, 2, 0]])
    with pytest.raises(AxisLabelsMismatchError, match="axis_labels"):
        patches.stitch(stream, "output")
    np.testing.assert_array_equal(patches.stitch(stream, "output", axis_labels="kyx"), expected)
    np.testing.assert_array_equal(patches.stitch(stream, "output", 0 * expected), expected)
    same = tiles(expected)
    np.testing.assert_array_equal(same.stitch(mapped(same, np.negative), "output"), -expected)


def test_declared_labels_place_transposed_patches():
    patches = tiles()
    stream = mapped(patches, np.transpose)
    stream.axis_labels = {"output": ("x", "y", "c")}
    np.testing.assert_array_equal(patches.stitch(stream, "output"), IMAGE.T)


@pytest.mark.parametrize("kind", KINDS)
def test_out_is_filled_and_keeps_what_no_patch_covers(stored, kind):
    patches, out = tiles(edge="drop"), stored(np.full_like(IMAGE, 7), kind, (2, 5, 7))
    with pytest.warns(UserWarning, match=r"17\.9% of the array; those places keep"):
        assert patches.stitch(patches.stream(3, shuffle=True), "image", out) is out
    expected = np.full_like(IMAGE, 7)
    expected[:, :12, :16] = IMAGE[:, :12, :16]
    np.testing.assert_array_equal(out[...], expected)


@pytest.mark.parametrize(
    ("name", "batch_size", "edge"),
    [("out.zarr", 3, "shift"), ("out.h5", None, "partial"), ("out.records", 3, "partial")],
)
def test_a_saved_store_is_stitched_by_dataset_stream_or_path(tmp_path, name, batch_size, edge):
    patches = tiles(overlap={"y": 2}, edge=edge)
    saved = preprocess_dataset(patches.stream(batch_size, shuffle=True), tmp_path / name)
    for stream in (saved, saved.stream(7, shuffle=True), tmp_path / name):
        np.testing.assert_array_equal(patches.stitch(stream, "image"), IMAGE, strict=True)


def test_a_missing_patch_is_refused():
    patches, items = pair(np.ones(4), np.ones(4))
    with pytest.raises(ValueError, match=r"1 of the 2 patches.*33\.3% of the array"):
        patches.stitch(items[:1], "v")


def test_class_maps_must_agree_unless_a_blend_is_chosen():
    patches, items = pair(np.uint8([0, 0, 0, 2]), np.uint8([0, 2, 2, 2]))
    np.testing.assert_array_equal(
        patches.stitch(items, "v"), np.uint8([0, 0, 0, 2, 2, 2]), strict=True
    )
    patches, items = pair(np.zeros(4, int), np.full(4, 2))
    with pytest.raises(ValueError, match=r"disagree where they overlap, within \[\[2, 6\]\]"):
        patches.stitch(items, "v")
    assert patches.stitch(items, "v", blend="mean").tolist() == [0, 0, 1, 1, 2, 2]


def test_an_array_can_be_stitched_onto_itself(stored):
    array = stored(IMAGE, "zarr3", (3, 8, 8))
    patches = tiles(array, overlap={"x": 2}, cache_bytes=0)
    patches.stitch(mapped(patches, lambda patch: patch + 1), "output", array)
    np.testing.assert_array_equal(array[...], IMAGE + 1)


@pytest.mark.parametrize("blend", ["gaussian", "last"])
def test_stitching_to_disk_holds_little_in_memory(monkeypatch, tmp_path, blend):
    monkeypatch.setattr(blending, "_MEMORY_BYTES", 1 << 18)
    values = np.arange(1024**2, dtype=np.float64).reshape(1024, 1024)
    patches = PatchDataset(values, {"y": 96, "x": 96}, "yx", overlap={"y": 8})
    stream = patches.stream(shuffle=True)
    out = zarr.create_array(tmp_path, shape=values.shape, chunks=(128, 256), dtype=values.dtype)
    tracemalloc.start()
    try:
        patches.stitch(stream, "data", out, blend=blend)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 3
    np.testing.assert_array_equal(out[...], values)


def test_a_mean_of_integers_is_never_rounded_in_silence():
    patches, items = pair(np.full(4, 255, np.uint8), np.full(4, 254, np.uint8))
    assert patches.stitch(items, "v", blend="mean").tolist() == [255, 255, 254.5, 254.5, 254, 254]
    assert patches.stitch(items, "v", blend="last").dtype == np.uint8
    out = zarr.create_array({}, shape=(6,), chunks=(2,), dtype="u1")
    with pytest.raises(SpecError, match="Nothing was written"):
        patches.stitch(items, "v", out, blend="mean")
    assert not out[:].any()
    patches, items = pair(*np.full((2, 4), 2**53 + 1))
    with pytest.raises(SpecError, match="last"):
        patches.stitch(items, "v", blend="mean")
    assert patches.stitch(items, "v", blend="last").tolist() == [2**53 + 1] * 6


def test_a_stream_that_fails_leaves_out_untouched():
    patches, items = pair(np.ones(4), np.ones(3))
    out = np.zeros(6)
    with pytest.raises(SpecError, match=r"Patch 1 of source 'v'.*\(3,\).*\{'x': 4\}"):
        patches.stitch(items, "v", out)
    assert not out.any()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"v": np.ones(4, np.float32)}, "the first was float64"),
        ({"v": np.ones((4, 2))}, "Only the axes that are cut may vary"),
        ({"position": [[4, 8]]}, "not inside an array"),
        ({"position": [[2.0, 6.0]]}, "whole numbers"),
        ({"position": [[[2, 6]]] * 3}, "for each patch"),
    ],
)
def test_a_patch_that_does_not_belong_is_refused(second, message):
    patches, items = pair(np.ones(4), np.ones(4))
    with pytest.raises(SpecError, match=message):
        patches.stitch([items[0], items[1] | second], "v")


def test_a_bad_call_is_explained():
    patches = tiles()
    with pytest.raises(ValueError, match="Keep 'position'"):
        patches.stitch(FilterSources(patches.stream(), ("image",)), "image")
    with pytest.raises(ValueError, match="blend must be one of"):
        patches.stitch(patches, "image", blend="max")
    with pytest.raises(ValueError, match=r"the patches make \(3, 13, 18\)"):
        patches.stitch(patches, "image", np.zeros((13, 18)))
    with pytest.raises(ValueError, match="nothing to stitch"):
        patches.stitch([], "image")
    with pytest.raises(TypeError, match="gave a tuple"):
        patches.stitch(list(patches), "image")
