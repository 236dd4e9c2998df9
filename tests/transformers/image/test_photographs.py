"""From JPEG files to training batches, and back to files."""

import io
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ImageFolder, IndexableDataset
from fuel_stream.transformers import Mapping, Merge, Parallel, SkipErrors
from fuel_stream.transformers.image import (
    ColorJitter,
    ImagesFromBytes,
    ImagesToBytes,
    RandomResizedCrop,
    Resize,
    decoding,
)
from tests.transformers.image.test_geometry import IMAGES, by_pillow, epoch, pictures


def photograph(height, width):
    return Image.fromarray(IMAGES[0].transpose(1, 2, 0)).resize((width, height), Image.BICUBIC)


def file_of(picture, format="JPEG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def decoded(files, batch_size=None, **options):
    return ImagesFromBytes(IndexableDataset({"features": files}).stream(batch_size), **options)


def apart(stream):
    """Make the next stage take arrays, not Pillow's images."""
    return Mapping(stream, tuple, spec=stream.spec)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return file_of(photograph(40, 64), exif=exif)


FILES = [
    file_of(photograph(48, 70)),
    file_of(photograph(9, 7), "PNG"),
    file_of(photograph(50, 30).convert("L")),
    file_of(photograph(33, 33).convert("P"), "GIF"),
    turned(),
]
RESAMPLERS = [
    lambda stream: Resize(stream, 16),
    lambda stream: Resize(stream, (40, 12), "lanczos"),
    lambda stream: RandomResizedCrop(stream, (10, 14), seed=3),
]


@pytest.mark.parametrize("add", RESAMPLERS)
@pytest.mark.parametrize("color_mode", ["RGB", "L", "RGBA"])
@pytest.mark.parametrize("batch_size", [None, 3])
def test_resampling_straight_after_decoding_changes_no_pixel(add, color_mode, batch_size):
    joined = add(decoded(FILES, batch_size, color_mode=color_mode))
    separate = add(apart(decoded(FILES, batch_size, color_mode=color_mode)))
    for actual, expected in zip(epoch(joined), epoch(separate), strict=True):
        assert_array_equal(actual, expected, strict=True)
        assert actual.flags.c_contiguous
        assert actual.flags.writeable


def test_batch_of_photographs_is_never_held_at_full_size():
    stream = Resize(decoded([file_of(photograph(300, 400))] * 20, 20), 16)
    tracemalloc.start()
    try:
        next(iter(stream))
        assert tracemalloc.get_traced_memory()[1] < 5 * 3 * 300 * 400
    finally:
        tracemalloc.stop()


def test_other_readers_and_subclasses_still_get_whole_arrays():
    class Sizes(Resize):
        def transform_source_example(self, image, name):
            return image.shape

    decoder = decoded(FILES[:1] * 4)
    both = Merge([Resize(decoder, (4, 4)), decoder], ("small", "whole"), strict=False)
    assert [(a.shape, b.shape) for a, b in both] == [((3, 4, 4), (3, 48, 70))] * 2
    assert epoch(Sizes(decoder, 4)) == [(3, 48, 70)] * 4


def test_shape_that_is_assigned_within_an_epoch_is_resampled_to_once():
    stream = Resize(decoded(FILES[:1] * 2), 8)
    items = iter(stream)
    next(items)
    stream.shape = 24
    assert_array_equal(next(items)[0], epoch(Resize(decoded(FILES[:1]), 24))[0])


@pytest.mark.parametrize("add", [RESAMPLERS[1], RESAMPLERS[2]])
def test_broken_file_of_a_batch_is_named_alone_and_can_be_skipped(tmp_path, add):
    for number, content in enumerate([FILES[0], FILES[0][:-300], FILES[2]]):
        (tmp_path / f"{number}.jpg").write_bytes(content)
    stream = add(ImagesFromBytes(ImageFolder(tmp_path).stream(3), min_size=8))
    with pytest.raises(OSError, match="broken picture") as caught:
        list(stream)
    notes = " ".join(caught.value.__notes__)
    assert ["0.jpg" in notes, "1.jpg" in notes, "2.jpg" in notes] == [False, True, False]
    stream = SkipErrors(stream)
    assert len(epoch(stream)) == 2
    assert [(f.where[-5:], f.stage) for f in stream.failures] == [("1.jpg", "ImagesFromBytes")]


@pytest.mark.parametrize(
    "build",
    [
        lambda: decoded(FILES[:1], max_pixels=100),
        lambda: Resize(decoded(FILES[:1]), 100, max_pixels=100),
    ],
)
def test_limit_on_pixels_holds_in_workers(build):
    with pytest.raises((OSError, ValueError), match="limit"):
        list(Parallel(build(), backend="thread"))


@pytest.mark.parametrize(
    ("min_size", "shapes"),
    [
        (5, [(6, 9), (9, 7), (13, 8), (33, 33), (8, 5)]),
        (20, [(24, 35), (9, 7), (50, 30), (33, 33), (32, 20)]),
        (25, [(48, 70), (9, 7), (50, 30), (33, 33), (64, 40)]),
    ],
)
def test_min_size_shrinks_only_jpegs_and_no_side_below_it(min_size, shapes):
    assert [image.shape[1:] for image in epoch(decoded(FILES, min_size=min_size))] == shapes


@pytest.mark.parametrize("add", RESAMPLERS)
def test_batch_decodes_each_picture_once_and_holds_none_at_full_size(add, monkeypatch):
    loaded = []

    def load_picture(*args, load=decoding.load_picture):
        assert not any(earlier() for earlier in loaded)
        loaded.append(weakref.ref(picture := load(*args)))
        return picture

    monkeypatch.setattr(decoding, "load_picture", load_picture)
    stream = add(decoded(FILES[:1] * 7, 4))
    assert len(epoch(stream) + epoch(stream)) == len(loaded) == 14


def test_windows_after_a_dropped_picture_are_those_of_arrays():
    files = [FILES[0], b"broken", *FILES * 2]
    joined, separate = (
        epoch(SkipErrors(RandomResizedCrop(stream, 9)))
        for stream in (decoded(files, 4), apart(decoded(files, 4)))
    )
    assert len(joined) == 11
    assert_array_equal(joined, separate)


def test_smaller_decode_shows_the_same_picture():
    files = [file_of(photograph(160, 240), quality=95)]
    (small,), (whole,) = epoch(decoded(files, min_size=80)), epoch(decoded(files))
    assert np.abs(small - by_pillow(whole, "reduce", 2).astype(float)).mean() < 4


def windows(size, count, **options):
    """Give the top, left, height and width of each window that is drawn."""
    places = np.broadcast_to(np.indices(size), (count, 2, *size))
    stream = RandomResizedCrop(pictures(places, count), size, resample="nearest", **options)
    ((batch,),) = stream
    first, last = batch[:, :, 0, 0], batch[:, :, -1, -1]
    return *first.T, *(last - first + 1).T


def test_windows_cover_the_ranges_of_area_and_proportion_and_every_edge():
    top, left, height, width = windows((60, 80), 400, scale=(0.1, 0.3), ratio=(0.5, 2))
    area, ratio = height * width / 4800, np.log2(width / height)
    assert_allclose([area.min(), np.median(area), area.max()], [0.1, 0.2, 0.3], atol=0.015)
    assert_allclose([ratio.min(), np.median(ratio), ratio.max()], [-1, 0, 1], atol=0.13)
    assert (top.min(), left.min(), max(top + height), max(left + width)) == (0, 0, 60, 80)


@pytest.mark.parametrize(
    ("size", "window"), [((3, 400), [0, 198, 3, 4]), ((400, 3), [198, 0, 4, 3])]
)
def test_strip_that_no_window_fits_gives_its_middle(size, window):
    assert np.transpose(windows(size, 1)).tolist() == [window]


@pytest.mark.parametrize("batch_size", [None, 3])
def test_mask_stays_aligned_with_a_picture_that_was_decoded_smaller(batch_size):
    grey = photograph(161, 243).convert("L")
    files = {"image": [file_of(grey, quality=95)] * 6, "mask": [file_of(grey, "PNG")] * 6}
    stream = ImagesFromBytes(IndexableDataset(files).stream(batch_size), "L", min_size=40)
    images, masks = map(np.array, zip(*RandomResizedCrop(stream, 12), strict=True))
    # They differ by the rounding of the window to whole pixels of the smaller picture.
    assert np.abs(images.astype(int) - masks).mean() < 5
    assert np.abs(images.astype(int) - masks[::-1]).mean() > 15


@pytest.mark.parametrize("add", [Resize, RandomResizedCrop])
def test_opencv_resamples_when_asked_and_is_then_required(add, monkeypatch):
    pytest.importorskip("cv2")
    smooth = np.array(epoch(add(decoded(FILES[:1]), (40, 60))))
    for stream in (decoded(FILES[:1]), apart(decoded(FILES[:1]))):
        fast = np.array(epoch(add(stream, (40, 60), resample="opencv")))
        assert 0 < np.abs(fast.astype(int) - smooth).mean() < 2
    (plane,) = epoch(add(pictures([np.full((9, 9), 40_000, "uint16")]), (4, 5), resample="opencv"))
    assert_array_equal(plane, np.full((4, 5), 40_000, "uint16"), strict=True)
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert_array_equal(epoch(add(decoded(FILES[:1]), (40, 60))), smooth)
    with pytest.raises(ImportError, match=r"\[opencv\]"):
        add(pictures(), 4, resample="opencv")


@pytest.mark.parametrize(
    ("setting", "enhancer"),
    [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")],
)
def test_jitter_by_a_set_factor_is_pillows(setting, enhancer):
    (actual,) = epoch(ColorJitter(pictures(IMAGES[:1], 1), **{setting: (0.5, 0.5)}))
    picture = Image.fromarray(IMAGES[0].transpose(1, 2, 0))
    expected = getattr(ImageEnhance, enhancer)(picture).enhance(0.5)
    assert_array_equal(actual.transpose(1, 2, 0), expected)


@pytest.mark.parametrize(("turn", "colour"), [(1 / 3, [0, 255, 0]), (-1 / 3, [0, 0, 255])])
def test_hue_turns_the_colour_wheel(turn, colour):
    red = np.uint8([255, 0, 0]).reshape(1, 3, 1, 1)
    assert_allclose(np.ravel(epoch(ColorJitter(pictures(red), hue=(turn, turn)))), colour, atol=8)


def test_jitter_draws_for_each_example_once_for_all_its_sources():
    grey = np.full((200, 1, 2, 2), 100, np.uint8)
    ((first, second),) = ColorJitter(pictures(grey, 200, twin=grey), 0.5, hue=0.5)
    assert_array_equal(first, second)
    assert_allclose([first.min(), first.mean(), first.max()], [50, 100, 150], atol=5)
    assert_array_equal(epoch(ColorJitter(pictures())), IMAGES)


@pytest.mark.parametrize(
    "images", [IMAGES, IMAGES[:, :1], IMAGES.reshape(9, 2, 8, 11), IMAGES[:, :1] * np.uint16(257)]
)
def test_png_gives_back_every_value(images):
    stream = ImagesFromBytes(ImagesToBytes(pictures(images, 4), "png"), None)
    assert_array_equal(np.array(epoch(stream)), images, strict=True)


@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_store_of_shrunken_files_decodes_to_nearly_the_same(tmp_path, format):
    small = Resize(decoded([file_of(photograph(400, 500))] * 3, 2), 200)
    saved = preprocess_dataset(ImagesToBytes(small, format), tmp_path / "small.h5", progress=False)
    again = np.array(epoch(ImagesFromBytes(saved.stream())), int)
    assert np.abs(again - epoch(small)).mean() < 4
    coarse, fine = (epoch(ImagesToBytes(small, format, quality))[0] for quality in (20, 90))
    assert len(coarse) < len(fine) < again[0].size / 5


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("min_size", lambda: decoded(FILES, min_size=0)),
        ("scale must be", lambda: RandomResizedCrop(pictures(), 4, (0.5, 2))),
        ("scale must be", lambda: RandomResizedCrop(pictures(), 4, 0.5)),
        ("ratio must be", lambda: RandomResizedCrop(pictures(), 4, ratio=(2, 1))),
        ("above 0", lambda: RandomResizedCrop(pictures(), 4, ratio=(0, 1))),
        ("empty", lambda: RandomResizedCrop(pictures(IMAGES[:, :, :0]), 4)),
        ("ImagesFromBytes", lambda: RandomResizedCrop(pictures(FILES, 2), 4)),
        ("proportions differ", lambda: RandomResizedCrop(pictures(mask=IMAGES[:, :, :3]), 4)),
        ("contrast must be", lambda: ColorJitter(pictures(), contrast=-1)),
        ("hue must be", lambda: ColorJitter(pictures(), hue=30)),
        ("before Cast", lambda: ColorJitter(pictures(IMAGES / 255), 0.5)),
        ("which_sources", lambda: ColorJitter(pictures(mask=IMAGES[:, 0]), 0.5)),
        ("format must be", lambda: ImagesToBytes(pictures(), "GIF")),
        ("at most 100", lambda: ImagesToBytes(pictures(), quality=101)),
        ("JPEG holds uint8", lambda: ImagesToBytes(pictures(IMAGES / 255))),
        ("JPEG holds uint8", lambda: ImagesToBytes(pictures(IMAGES.reshape(9, 2, 8, 11)))),
    ],
)
def test_bad_input_says_what_is_wrong(message, build):
    with pytest.raises(ValueError, match=message):
        list(build())
