"""Masks keep their class ids, and stay aligned with their pictures."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Cast, SkipErrors, Transpose, image
from tests.transformers.image.test_decoding import saved

PICTURES = np.random.default_rng(0).integers(0, 256, (20, 3, 16, 20), np.uint8)
MASKS = (PICTURES[:, 0] > 127) * np.uint8(20)
DECLARED = {"mask": SourceSpec("uint8", (16, 20), role="mask")}
INTERPOLATING = [
    lambda stream: image.Resize(stream, (9, 9)),
    lambda stream: image.RandomResizedCrop(stream, 9),
    lambda stream: image.Random2DRotation(stream, resample="bilinear", seed=0),
    lambda stream: image.MinimumImageDimensions(stream, 30, "bicubic"),
]


def pairs(masks=MASKS, spec=None, batch_size=None):
    return IndexableDataset({"image": PICTURES, "mask": masks}, spec=spec).stream(batch_size)


def palette_file(ids):
    picture = Image.fromarray(ids)
    picture.putpalette([255 - value % 256 for value in range(768)])
    return saved(picture)


def encoded_pairs(batch_size=None):
    files = [saved(picture.transpose(1, 2, 0)) for picture in PICTURES]
    masks = list(map(palette_file, MASKS))
    return IndexableDataset({"image": files, "mask": masks}).stream(batch_size)


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("masks", [PICTURES[:, :1], PICTURES[:, 0], list(PICTURES[:, 0])])
@pytest.mark.parametrize(
    "add", [lambda stream: image.RandomFixedSizeCrop(stream, 5), image.Random2DRotation]
)
def test_without_a_seed_sources_of_one_size_share_the_first_ones_draws(add, masks, batch_size):
    alone = add(IndexableDataset({"image": PICTURES}).stream(batch_size))
    for (picture, mask), (expected,) in zip(
        add(pairs(masks, None, batch_size)), alone, strict=True
    ):
        assert_array_equal(picture, expected)
        assert_array_equal(np.ravel(mask), picture[..., 0, :, :].ravel())


def test_without_a_seed_pictures_of_other_sizes_get_their_own_draws_as_in_fuel():
    rng, others = np.random.RandomState(1), PICTURES[:, :, :12]
    for row, item in enumerate(image.RandomFixedSizeCrop(pairs(others), 5)):
        for whole, window in zip((PICTURES[row], others[row]), item, strict=True):
            top, left = (rng.randint(0, side - 4) for side in whole.shape[1:])
            assert_array_equal(window, whole[:, top : top + 5, left : left + 5])


@pytest.mark.parametrize("crop", [image.RandomFixedSizeCrop, image.CenterCrop])
def test_a_mask_at_another_resolution_is_not_cropped_with_its_picture(crop):
    with pytest.raises(ValueError, match="sizes differ"):
        list(crop(pairs(MASKS[:, ::2, ::2], {"mask": SourceSpec(role="mask")}), 5))


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("add", [*INTERPOLATING, lambda s: image.ColorJitter(s, 0.5)])
def test_a_declared_mask_keeps_its_classes(add, batch_size):
    named = {"mask": SourceSpec("uint8", (16, 20), categories=range(21))}
    for stream in (
        pairs(MASKS, DECLARED, batch_size).pipe(Cast, "int64", which_sources="mask"),
        pairs(MASKS, named, batch_size),
        image.ImagesFromBytes(encoded_pairs(batch_size), masks="mask"),
    ):
        for _, mask in image.Resize(add(stream), (7, 7)):
            assert set(np.ravel(mask)) <= {0, 20}


@pytest.mark.parametrize("batch_size", [None, 8])
@pytest.mark.parametrize("add", [*INTERPOLATING, image.ImagesToBytes])
def test_an_undeclared_mask_is_refused_and_not_skipped(add, batch_size):
    for stream in (
        pairs(MASKS, None, batch_size),
        image.ImagesFromBytes(encoded_pairs(batch_size), None),
    ):
        with pytest.raises(ValueError, match=r"source 'mask'.*role='mask'"):
            next(iter(SkipErrors(add(stream))))


def test_a_plane_that_is_no_mask_is_interpolated_when_its_filter_is_named():
    filters = {"image": "bilinear", "mask": "bilinear"}
    assert len(np.unique(next(iter(image.Resize(pairs(), 9, filters)))[1])) > 2
    with pytest.raises(ValueError, match="can only be 'nearest'"):
        image.Resize(pairs(MASKS, DECLARED), 9, filters)
    with pytest.raises(ValueError, match="role must be"):
        SourceSpec(role="label")


def test_a_palette_file_gives_its_ids_and_survives_encoding():
    stream = image.ImagesFromBytes(encoded_pairs(), which_sources="image", masks=["mask"])
    again = image.ImagesFromBytes(image.ImagesToBytes(stream, "JPEG"))
    assert again.spec["mask"].role == "mask"
    assert_array_equal([mask for _, mask in again], MASKS, strict=True)


def test_a_mask_in_colours_is_refused_unless_it_is_grey():
    files = [saved(np.dstack([MASKS[0]] * 3)), saved(PICTURES[0].transpose(1, 2, 0))]
    masks = iter(image.ImagesFromBytes(IndexableDataset({"m": files}).stream(), masks="m"))
    assert_array_equal(next(masks)[0], MASKS[0], strict=True)
    with pytest.raises(ValueError, match="turn its colours into class ids"):
        next(masks)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("add", [*INTERPOLATING, image.RandomFlip])
def test_unlabelled_pictures_with_channels_last_are_refused(add, batch_size):
    values = {"x": np.zeros((2, 32, 32, 3), np.uint8)}
    with pytest.raises(ValueError, match="channels seem to come last"):
        list(add(IndexableDataset(values).stream(batch_size)))
    assert list(add(Transpose(IndexableDataset(values).stream(batch_size), (2, 0, 1))))
    labels = {"x": ("batch", "channel", "height", "width")}
    assert list(add(IndexableDataset(values, axis_labels=labels).stream(batch_size)))


@pytest.mark.parametrize("name", ["a.h5", "a.zarr", "a.records"])
def test_a_store_keeps_the_role(name, tmp_path):
    for _ in range(2):
        stream = image.ImagesFromBytes(encoded_pairs(), masks="mask")
        store = preprocess_dataset(stream, tmp_path / name)
    assert [spec.role for spec in store.spec.values()] == [None, "mask"]
    assert set(next(iter(image.Resize(store.stream(4), 9)))[1].flat) == {0, 20}
