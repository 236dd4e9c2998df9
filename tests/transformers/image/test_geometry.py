import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fuel_stream.core.values import object_array
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.transformers import Cast
from fuel_stream.transformers.image import (
    CenterCrop,
    MinimumImageDimensions,
    Random2DRotation,
    RandomFixedSizeCrop,
    RandomFlip,
    Resize,
)

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 11), np.uint8)
CONTAINERS = {"array": IMAGES, "list": list(IMAGES), "objects": object_array(list(IMAGES))}
SEEDED = [
    lambda stream, seed=1: RandomFixedSizeCrop(stream, (3, 4), seed=seed),
    lambda stream, seed=1: Random2DRotation(stream, seed=seed),
    lambda stream, seed=1: RandomFlip(stream, seed=seed),
]


def pictures(images=IMAGES, batch_size=None, axes=("channel", "height", "width"), **more):
    labels = axes and {"features": ("batch", *axes)}
    return IndexableDataset({"features": images, **more}, axis_labels=labels).stream(batch_size)


def epoch(stream, source=0):
    values = [item[source] for item in stream]
    return values if stream.produces_examples else [image for batch in values for image in batch]


def by_pillow(image, method, *args):
    picture = Image.fromarray(image.transpose(1, 2, 0))
    return np.asarray(getattr(picture, method)(*args)).transpose(2, 0, 1)


def test_crop_of_an_array_draws_all_lefts_and_then_all_tops():
    rng = np.random.RandomState(1)
    stream = RandomFixedSizeCrop(pictures(batch_size=6), (3, 4))
    for _ in range(2):
        lefts, tops = rng.randint(0, 8, size=6), rng.randint(0, 6, size=6)
        expected = [i[:, t : t + 3, x : x + 4] for i, t, x in zip(IMAGES, tops, lefts, strict=True)]
        assert_array_equal(next(iter(stream))[0], np.array(expected), strict=True)


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("height", [3, 8])
def test_crop_of_single_pictures_draws_top_then_left_where_there_is_room(batch_size, height):
    rng = np.random.RandomState(5)
    upstream = pictures(list(IMAGES), batch_size)
    stream = RandomFixedSizeCrop(upstream, (height, 4), rng=np.random.RandomState(5))
    for image, window in zip(IMAGES, epoch(stream), strict=True):
        top = rng.randint(0, 6) if height == 3 else 0
        left = rng.randint(0, 8)
        assert_array_equal(window, image[:, top : top + height, left : left + 4])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("resample", ["nearest", "bicubic"])
def test_rotation_is_pillows_by_fuels_angles_in_the_same_container(container, resample):
    images = CONTAINERS[container]
    ((batch,),) = Random2DRotation(pictures(images, 6), 1.0, resample)
    assert type(batch) is type(images)
    assert getattr(batch, "dtype", None) is getattr(images, "dtype", None)
    angles = np.random.RandomState(1).uniform(-np.rad2deg(1), np.rad2deg(1), 6)
    how = Image.Resampling[resample.upper()]
    for image, angle, actual in zip(IMAGES, angles, batch, strict=True):
        assert_array_equal(actual, by_pillow(image, "rotate", angle, how), strict=True)


@pytest.mark.parametrize("add", SEEDED)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_seed_keeps_a_picture_and_its_mask_aligned(add, batch_size):
    stream = add(pictures(batch_size=batch_size, mask=[i[1].astype(int) for i in IMAGES]))
    for item in stream:
        for image, mask in zip(*item, strict=True) if batch_size else [item]:
            assert_array_equal(image[1].astype(int), mask, strict=True)


@pytest.mark.parametrize("add", SEEDED)
def test_seeded_draws_differ_by_item_epoch_and_seed_and_nothing_else(add):
    same = np.stack([IMAGES[0]] * 30)
    stream = add(pictures(same))
    first = np.array(epoch(stream))
    assert stream.stateless
    assert (first != first[0]).any()
    assert (first != epoch(stream)).any()
    assert (first != epoch(add(pictures(same), seed=2))).any()
    assert_array_equal(first, epoch(add(Cast(pictures(same), "uint8"))))


def test_fuels_generator_makes_a_stage_stateful():
    assert not RandomFixedSizeCrop(pictures(), 2).stateless
    assert not Random2DRotation(pictures()).stateless


def test_seeded_crop_reaches_every_offset():
    numbers = np.tile(np.arange(12).reshape(1, 1, 3, 4), (100, 1, 1, 1))
    ((batch,),) = RandomFixedSizeCrop(pictures(numbers, 100), 2, seed=0)
    assert set(batch[:, 0, 0, 0]) == {0, 1, 2, 4, 5, 6}


def test_seeded_crop_refuses_sources_that_cannot_stay_aligned():
    with pytest.raises(ValueError, match="sizes differ"):
        list(RandomFixedSizeCrop(pictures(mask=IMAGES[:, :1, :4]), 2, seed=0))


@pytest.mark.parametrize(("axis", "number"), [("width", -1), ("height", -2)])
def test_flip_mirrors_the_chosen_share_along_the_chosen_axis(axis, number):
    same = np.stack([IMAGES[0]] * 400)
    ((batch,),) = RandomFlip(pictures(same, 400), 0.25, axis=axis)
    flipped = (batch == np.flip(same, number)).all(axis=(1, 2, 3))
    assert 70 < flipped.sum() < 130
    assert_array_equal(batch[~flipped], same[~flipped])
    assert min(epoch(RandomFlip(pictures(), 1, axis=axis))[0].strides) > 0


def test_minimum_dimensions_enlarge_by_one_factor_rounding_up():
    images = [IMAGES[0], IMAGES[1, :, :3, :7], IMAGES[2, 0, :, :2]]
    ((batch,),) = MinimumImageDimensions(pictures(images, 3), (4, 5), "bilinear")
    assert [image.shape for image in batch] == [(3, 8, 11), (3, 4, 10), (20, 5)]
    assert_array_equal(batch[1], by_pillow(images[1], "resize", (10, 4), Image.BILINEAR))


def test_resize_makes_one_array_of_a_ragged_batch():
    images = [IMAGES[0], IMAGES[1, :, :3]]
    ((batch,),) = Resize(pictures(images, 2), (5, 4))
    expected = [by_pillow(image, "resize", (4, 5), Image.BILINEAR) for image in images]
    assert_array_equal(batch, np.array(expected), strict=True)


def test_resize_to_one_number_sets_the_shorter_side():
    images = [IMAGES[0], IMAGES[0].swapaxes(1, 2)]
    assert [i.shape for i in epoch(Resize(pictures(images), 16))] == [(3, 16, 22), (3, 22, 16)]


@pytest.mark.parametrize("value", [2**53 + 1, 1 + 2**-40, True, np.float16(0.1)])
def test_nearest_is_exact_in_any_dtype(value):
    image = np.array([[[value, 0]]], type(value))
    (actual,) = epoch(Resize(pictures([image]), (2, 4), "nearest"))
    assert_array_equal(actual, image.repeat(2, 1).repeat(2, 2), strict=True)


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32", "float64"])
def test_channels_are_interpolated_apart_and_keep_their_dtype(channels, dtype):
    planes = IMAGES.reshape(-1, 8, 11)[:channels]
    (actual,) = epoch(Resize(pictures([planes.astype(dtype)]), (5, 6)))
    assert actual.dtype == dtype
    expected = [np.asarray(Image.fromarray(p).resize((6, 5), Image.BILINEAR)) for p in planes]
    assert_allclose(actual.astype(float), expected, atol=1.01)


def test_overshoot_does_not_wrap_around():
    edge = np.uint16([[[0, 0, 65535, 65535]]])
    ((row,),) = epoch(Resize(pictures([edge]), (1, 16), "lanczos"))[0]
    assert row[:6].max() < 9000 < 56000 < row[10:].min()
    assert (row.min(), row.max()) == (0, 65535)


def test_each_source_may_have_its_own_filter():
    stream = pictures(mask=(IMAGES[:, 0] > 127) * 9)
    stream = Resize(stream, (20, 20), {"features": "bilinear", "mask": "nearest"})
    assert set(np.ravel(epoch(stream, 1))) == {0, 9}
    assert_array_equal(epoch(stream), epoch(Resize(pictures(), (20, 20))))


@pytest.mark.parametrize("container", CONTAINERS)
def test_center_crop_gives_one_array(container):
    ((batch,),) = CenterCrop(pictures(CONTAINERS[container], 6), (4, 4))
    assert_array_equal(batch, IMAGES[:, :, 2:6, 3:7], strict=True)


def test_labels_are_checked(caplog):
    with pytest.raises(AxisLabelsMismatchError, match="Transpose"):
        list(RandomFlip(pictures(axes=("height", "width", "channel"))))
    assert len(list(RandomFlip(pictures(axes=("c", "y", "x"))))) == 6
    assert len(list(RandomFlip(pictures(axes=None)))) == 6
    assert not caplog.records


@pytest.mark.parametrize(
    ("error", "message", "build"),
    [
        (ValueError, "cannot cut", lambda: RandomFixedSizeCrop(pictures(), (9, 1))),
        (ValueError, "cannot cut", lambda: RandomFixedSizeCrop(pictures(batch_size=2), (1, 12))),
        (ValueError, "cannot cut", lambda: CenterCrop(pictures(), 9)),
        (ValueError, "shape", lambda: RandomFixedSizeCrop(pictures(IMAGES[0]), 2)),
        (ValueError, "which_sources", lambda: Resize(pictures(y=np.ones((6, 4))), 2)),
        (ValueError, "ImagesFromBytes", lambda: RandomFlip(pictures([b"GIF"], 1))),
        (ValueError, "empty", lambda: Resize(pictures(IMAGES[:, :, :0]), 2)),
        (NotImplementedError, "shape", lambda: MinimumImageDimensions(pictures([IMAGES]), 2)),
        (ValueError, "Unknown resampling", lambda: MinimumImageDimensions(pictures(), 2, "best")),
        (ValueError, "Unknown resampling", lambda: Random2DRotation(pictures(), 1, "lanczos")),
        (ValueError, "for each of", lambda: Resize(pictures(), 2, {"mask": "box"})),
        (ValueError, "height, width", lambda: Resize(pictures(), (3, 4, 5))),
        (ValueError, "radians", lambda: Random2DRotation(pictures(), 0)),
        (ValueError, "radians", lambda: Random2DRotation(pictures(), 30)),
        (ValueError, "probability", lambda: RandomFlip(pictures(), 50)),
        (ValueError, "axis", lambda: RandomFlip(pictures(), axis="channel")),
        (TypeError, "seed=", lambda: Random2DRotation(pictures(), rng=3)),
        (
            ValueError,
            "not both",
            lambda: RandomFixedSizeCrop(pictures(), 2, np.random.RandomState(0), seed=0),
        ),
    ],
)
def test_bad_input_says_what_is_wrong(error, message, build):
    with pytest.raises(error, match=message):
        list(build())
