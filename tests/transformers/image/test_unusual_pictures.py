"""Deep, many-paged and huge pictures, and arrays that are no pictures at all."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import ImageFolder, IndexableDataset, ParquetDataset
from fuel_stream.transformers.image import (
    ImagesFromBytes,
    MinimumImageDimensions,
    Random2DRotation,
    RandomFlip,
    Resize,
)
from tests.transformers.image.test_decoding import GREY, RGB, decode, files, saved

DEEP = np.array([[[1000, 40000, 1]]], ">u2")


def png(height, width, bits, color_type, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    header = struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows, 1)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*pair) for pair in chunks)


def tiff(*pages, **options):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(pages[0], **{**options, "subfiletype": 0})
        for page in pages[1:]:
            writer.write(page, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "encoded",
    [
        png(1, 1, 16, 2, b"\0" + DEEP.tobytes()),
        tiff(DEEP, photometric="rgb"),
        b"P6 # a comment\n1 1\n65535\n" + DEEP.tobytes(),
    ],
    ids=["png", "tiff", "ppm"],
)
def test_deep_colour_is_never_passed_off_as_the_files_own_values(encoded, tmp_path):
    for mode in ["F"] if encoded.startswith(b"II") else [None, "F"]:
        with pytest.raises(ValueError, match=r"16 bits.*color_mode='RGB'"):
            decode(encoded, color_mode=mode)
    assert np.allclose(decode(encoded).ravel(), DEEP.ravel() / 256, atol=1)
    (tmp_path / "deep.png").write_bytes(encoded)
    assert ImageFolder(tmp_path).find_broken() == []


def test_a_twelve_bit_tiff_is_scaled_by_its_own_range():
    # Four 12-bit values, FFF 800 000 FFF, take the room of three 16-bit ones.
    file = io.BytesIO(tiff(np.frombuffer(bytes.fromhex("fff800000fff"), "<u2")[None]))
    with tifffile.TiffFile(file) as opened:
        opened.pages[0].tags["BitsPerSample"].overwrite(12)
        opened.pages[0].tags["ImageWidth"].overwrite(4)
    assert decode(file.getvalue(), color_mode="L").ravel().tolist() == [255, 128, 0, 255]
    assert decode(file.getvalue(), color_mode=None).ravel().tolist() == [4095, 2048, 0, 4095]


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_twelve_bits_in_a_sixteen_bit_file_are_not_made_black(format):
    with pytest.raises(ValueError, match=r"12 bits or fewer.*color_mode=None"):
        decode(saved(np.full((2, 2), 4095, np.uint16), format))


def test_a_deep_tiff_in_which_zero_is_white_looks_like_a_shallow_one():
    deep, shallow = (tiff(v, photometric="miniswhite") for v in (GREY * np.uint16(257), GREY))
    assert np.array_equal(decode(deep), decode(shallow))


@pytest.mark.parametrize("format", ["tiff", "gif", "webp", "png"])
def test_further_frames_are_refused(format):
    more = [Image.fromarray(255 - GREY)]
    encoded = saved(GREY, format, save_all=True, append_images=more, lossless=True)
    with pytest.raises(ValueError, match=f"{format.upper()} file with several pages or frames"):
        decode(encoded)


def test_previews_are_no_further_frames():
    assert np.array_equal(decode(tiff(GREY, GREY[::2, ::2], subfiletype=1))[0], GREY)
    photo = saved(RGB, "mpo", save_all=True, append_images=[Image.fromarray(RGB[:2])])
    assert decode(photo).shape == (3, 4, 6)


def test_a_picture_of_196_megapixels_is_decoded_and_pillows_limit_is_put_back():
    before = Image.MAX_IMAGE_PIXELS
    encoded = png(14000, 14000, 1, 0, bytes(14000 * 1751))
    assert decode(encoded, color_mode=None).shape == (1, 14000, 14000)
    assert before == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("side", [17000, 10**6])
def test_a_picture_past_the_limit_is_refused_unread_and_not_called_broken(side):
    with pytest.raises(OSError, match=r"limit is 268,435,456.*max_pixels") as caught:
        decode(png(side, side, 8, 2, b""))
    assert "broken" not in str(caught.value)


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_max_pixels_overrides_pillows_limit_both_ways(format, monkeypatch):
    encoded = saved(RGB, format)
    with pytest.raises(OSError, match="4 x 6 pixels: the limit is 23"):
        decode(encoded, max_pixels=23)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    with pytest.raises(OSError, match="limit is 10"):
        decode(encoded)
    assert decode(encoded, max_pixels=24).shape == (3, 4, 6)


@pytest.mark.parametrize("stage", [Resize, MinimumImageDimensions])
def test_a_thin_strip_is_not_enlarged_past_the_limit(stage):
    strip = IndexableDataset({"x": np.zeros((1, 3, 1, 60000), np.uint8)}).stream()
    with pytest.raises(ValueError, match=r"\(1, 60000\) to \(256, 15360000\).*max_pixels"):
        list(stage(strip, 256))
    with pytest.raises(ValueError, match="239,999"):
        list(stage(strip, 2, max_pixels=239_999))
    assert next(iter(stage(strip, 2, max_pixels=240_000)))[0].shape == (3, 2, 120000)


def test_a_raised_limit_does_not_make_a_store_stale(tmp_path):
    def save(**limit):
        stream = Resize(ImagesFromBytes(files(saved(RGB)), **limit), 2, **limit)
        preprocess_dataset(stream, tmp_path / "small.h5")
        return (tmp_path / "small.h5").stat().st_mtime_ns

    assert save() == save(max_pixels=2**40)


GEOMETRY = [
    RandomFlip,
    lambda stream, **options: Random2DRotation(stream, seed=0, **options),
    lambda stream, **options: Resize(stream, (16, 16), **options),
]


def beside_a_picture(shape, batch_size):
    sources = {"other": np.zeros((2, *shape), "f4"), "image": np.zeros((2, 3, 32, 32), "u1")}
    return IndexableDataset(sources).stream(batch_size)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("stage", GEOMETRY)
@pytest.mark.parametrize("shape", [(4, 4), (500, 5), (2, 17, 3), (3, 80)])
def test_boxes_and_keypoints_that_pass_for_pictures_are_refused(shape, stage, batch_size):
    with pytest.raises(ValueError, match=r"source 'other'.*boxes.*which_sources"):
        list(stage(beside_a_picture(shape, batch_size)))
    assert list(stage(beside_a_picture(shape, batch_size), which_sources="image"))


def test_boxes_are_refused_even_if_they_are_named():
    with pytest.raises(ValueError, match="boxes or keypoints"):
        list(RandomFlip(beside_a_picture((4, 4), None), which_sources=("image", "other")))


@pytest.mark.parametrize("shape", [(32, 32), (16, 16), (3, 20, 50)])
def test_masks_and_second_pictures_are_taken(shape):
    assert list(RandomFlip(beside_a_picture(shape, None)))


BANDS = np.random.default_rng(0).integers(0, 256, (6, 7, 9), np.uint8)
SIGNED, LARGE = BANDS[:1].view(np.int8), BANDS[:1] * np.uint32(2**24)
PLAIN = {"photometric": "minisblack"}
SCIENTIFIC = {
    "planes": (BANDS[:5], tiff(BANDS[:5], planarconfig="separate", **PLAIN)),
    "bands": (BANDS, tiff(BANDS.transpose(1, 2, 0), planarconfig="contig", **PLAIN)),
    "pages": (BANDS[:5], tiff(BANDS[:5], **PLAIN)),
    "pages written apart": (BANDS[:5], tiff(*BANDS[:5])),
    "int8": (SIGNED, tiff(SIGNED[0])),
    "uint32": (LARGE, tiff(LARGE[0])),
    "int16": (SIGNED * np.int16(99), tiff(SIGNED[0] * np.int16(99))),
    "float64": (BANDS[:1] / 7, tiff(BANDS[0] / 7)),
}


@pytest.mark.parametrize("kind", SCIENTIFIC)
def test_a_scientific_tiff_gives_its_values_and_is_not_called_broken(kind, tmp_path):
    values, encoded = SCIENTIFIC[kind]
    assert_array_equal(decode(encoded, color_mode=None), values, strict=True)
    with pytest.raises(ValueError, match="color_mode=None"):
        decode(encoded)
    (tmp_path / "scene.tif").write_bytes(encoded)
    assert ImageFolder(tmp_path).find_broken() == []
    with pytest.raises(OSError, match="broken"):
        decode(encoded[:40], color_mode=None)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_infrared_band_is_kept_and_turned_upright_as_the_colours_are(orientation):
    options = {"extrasamples": [0], "extratags": [(274, "H", 1, orientation)]}
    encoded = tiff(BANDS[:4].transpose(1, 2, 0), photometric="rgb", **options)
    values = decode(encoded, color_mode=None)
    assert_array_equal(values[:3], decode(encoded))
    assert_array_equal(np.sort(values[3], None), np.sort(BANDS[3], None))


def test_pages_that_are_no_stack_of_planes_are_refused_but_not_called_broken():
    for encoded in (tiff(GREY, GREY[:2]), tiff(np.stack([RGB, RGB]), photometric="rgb")):
        with pytest.raises(OSError, match="not one stack of planes"):
            decode(encoded, color_mode=None)


@pytest.mark.parametrize(("highest", "dtype"), [(1023, ">u2"), (100, "u1"), (65534, ">u2")])
def test_a_pgm_file_gives_its_own_values(highest, dtype):
    values = np.arange(highest + 1, dtype=dtype)
    encoded = b"P5 %d 1 %d\n" % (len(values), highest) + values.tobytes()
    assert_array_equal(decode(encoded, color_mode=None).ravel(), values)
    assert decode(encoded).max() == 255


def test_a_two_bit_png_gives_its_own_values():
    encoded = png(1, 4, 2, 0, bytes([0, 0b00011011]))
    assert decode(encoded, color_mode=None).ravel().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("batch_size", [None, 1])
def test_a_hugging_face_image_column_is_decoded(batch_size, tmp_path):
    column = [{"bytes": saved(RGB), "path": "a.png"}, {"bytes": None, "path": "b.png"}]
    pq.write_table(pa.table({"image": column}), tmp_path / "a.parquet")
    items = iter(ImagesFromBytes(ParquetDataset(tmp_path / "a.parquet").stream(batch_size)))
    assert_array_equal(np.squeeze(next(items)[0]), RGB.transpose(2, 0, 1))
    with pytest.raises(ValueError, match=r"only the path 'b\.png'"):
        next(items)
