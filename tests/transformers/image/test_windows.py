import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fuel_stream.transformers.image import RandomFixedSizeCrop, RandomFlip
from fuel_stream.transformers.image.windows import cropped, flipped
from tests.transformers.image.test_geometry import IMAGES, pictures

LAYOUTS = {
    "plain": lambda batch: batch,
    "planes": lambda batch: batch[:, 0],
    "channels last in memory": lambda batch: np.moveaxis(np.moveaxis(batch, 1, -1).copy(), -1, 1),
    "every other row": lambda batch: batch.repeat(2, axis=2)[:, :, ::2],
    "masked": lambda batch: np.ma.masked_less(batch, 30),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["uint8", "bool", "float32", ">i2"])
def test_whole_batches_equal_pictures_cut_and_mirrored_one_by_one(layout, dtype):
    rng = np.random.default_rng(0)
    for side, width in [(12, 8), (12, 6), (12, 5), (12, 1), (140, 136), (140, 133)]:
        values = rng.integers(0, 2 if dtype == "bool" else 99, (5, 3, side, side))
        batch = LAYOUTS[layout](values.astype(dtype))
        offsets, flips = rng.integers(0, 4, (5, 2)), np.array([1, 0, 0, 1, 1], bool)
        windows = cropped(batch, offsets, (side - 3, width))
        for axis in (-1, -2):
            result = flipped(windows, flips, axis)
            assert windows.flags.c_contiguous
            assert result.flags.c_contiguous
            for image, (top, left), flip, actual in zip(batch, offsets, flips, result, strict=True):
                expected = image[..., top : top + side - 3, left : left + width]
                expected = np.flip(expected, axis) if flip else expected
                assert_array_equal(np.ma.filled(actual), np.ma.filled(expected), strict=True)


def test_flip_edits_no_batch_that_anyone_else_holds():
    crop = RandomFixedSizeCrop(pictures(batch_size=6), (8, 11), seed=0)
    flip = RandomFlip(crop, 1)
    assert_array_equal(next(iter(flip))[0], IMAGES[..., ::-1])
    held = next(iter(crop))
    assert_array_equal(flip.transform_batch(held)[0], IMAGES[..., ::-1])
    assert_array_equal(held[0], IMAGES)
