import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fuel_stream import SourceSpec
from fuel_stream.datasets import ImageFolder, IndexableDataset
from fuel_stream.streams import DataStream
from fuel_stream.transformers import defaults
from fuel_stream.transformers.image import ImagesFromBytes, Resize

RGB = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = RGB[..., 0]


def saved(picture, format="png", **options):
    file = io.BytesIO()
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file, format, **options)
    return file.getvalue()


def files(*encoded, batch_size=None):
    return IndexableDataset({"features": list(encoded)}).stream(batch_size)


def decode(encoded, **options):
    stream = ImagesFromBytes(files(encoded), **options)
    ((image,),) = stream
    declared = stream.spec["features"]
    assert declared.dtype is None or declared.dtype == image.dtype
    assert declared.shape[0] in (None, len(image))
    assert image.flags.writeable
    assert image.flags.c_contiguous
    return image


def test_batch_becomes_a_list_with_channels_first():
    ((batch,),) = ImagesFromBytes(files(saved(RGB), saved(RGB[:2]), batch_size=2))
    assert type(batch) is list
    assert_array_equal(batch[0], RGB.transpose(2, 0, 1), strict=True)
    assert_array_equal(batch[1], RGB[:2].transpose(2, 0, 1), strict=True)


@pytest.mark.parametrize("format", ["png", "tiff", "webp"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (1, RGB),
        (2, RGB[:, ::-1]),
        (3, RGB[::-1, ::-1]),
        (4, RGB[::-1]),
        (5, RGB.swapaxes(0, 1)),
        (6, np.rot90(RGB)),
        (7, np.rot90(RGB, 2).swapaxes(0, 1)),
        (8, np.rot90(RGB, -1)),
    ],
    ids=range(1, 9),
)
def test_exif_orientation_is_applied_once(format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    encoded = saved(stored, format, exif=exif, lossless=True)
    assert_array_equal(decode(encoded), RGB.transpose(2, 0, 1))


def test_damaged_exif_does_not_spoil_the_picture(caplog):
    assert_array_equal(decode(saved(RGB, exif=b"not exif at all")), RGB.transpose(2, 0, 1))
    assert "damaged EXIF" in caplog.text


def test_folder_of_mixed_files_becomes_training_batches(tmp_path):
    kinds = {"a/1.PNG": GREY, "a/2.png": GREY.astype("uint16") * 257, "b/é.png": GREY.repeat(2, 0)}
    for name, pixels in kinds.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(saved(pixels))
    stream = ImagesFromBytes(ImageFolder(tmp_path).stream(3), which_sources="features")
    stream = Resize(stream, GREY.shape, "nearest", which_sources="features")
    ((features, targets),) = stream
    assert_array_equal(features, np.broadcast_to(GREY, (3, 3, 4, 6)), strict=True)
    assert targets.tolist() == [0, 0, 1]
    assert stream.spec["features"].shape == (3, 4, 6)


def test_sideways_jpeg_comes_out_upright():
    exif, stored = Image.Exif(), np.zeros((16, 32), np.uint8)
    exif[0x0112], stored[:, :16] = 6, 255
    image = decode(saved(stored, "jpeg", exif=exif))
    assert image.shape == (3, 32, 16)
    assert image[:, :16].min() > 250 > 5 > image[:, 16:].max()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "png"), ("LA", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "tiff"), ("RGB", "bmp")],
)
def test_every_colour_mode_gives_the_same_rgb(mode, format):
    picture = Image.fromarray(GREY).convert(mode)
    assert_array_equal(decode(saved(picture, format)), np.stack([GREY] * 3), strict=True)


def test_cmyk_jpeg_is_not_inverted():
    red = Image.new("RGB", (8, 8), (255, 0, 0)).convert("CMYK")
    assert np.abs(decode(saved(red, "jpeg"))[:, 0, 0] - np.array([255, 0, 0])).max() < 4


def test_palette_with_transparency_gives_colours_or_indices():
    picture = Image.frombytes("P", (2, 1), b"\0\1")
    picture.putpalette([10, 20, 30, 40, 50, 60])
    encoded = saved(picture, transparency=b"\x80\x40")
    assert decode(encoded)[:, 0].T.tolist() == [[10, 20, 30], [40, 50, 60]]
    assert decode(encoded, color_mode="RGBA")[3].tolist() == [[128, 64]]
    assert decode(encoded, color_mode=None).tolist() == [[[0, 1]]]


@pytest.mark.parametrize(
    ("format", "dtype"), [("png", "<u2"), ("tiff", "<u2"), ("tiff", ">u2"), ("ppm", "<u2")]
)
def test_sixteen_bits_are_scaled_not_clipped(format, dtype):
    deep = (GREY.astype(np.uint16) * 257).astype(dtype)
    encoded = saved(deep, format)
    assert_array_equal(decode(encoded), np.stack([GREY] * 3), strict=True)
    assert_array_equal(decode(encoded, color_mode="L")[0], GREY, strict=True)
    assert_array_equal(decode(encoded, color_mode="F")[0], deep)
    own = decode(encoded, color_mode=None)
    assert own.dtype.isnative
    assert_array_equal(own[0], deep)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_values_of_no_set_range_are_not_clipped(dtype):
    encoded = saved(np.array([[-3, 70000]], dtype), "tiff")
    with pytest.raises(ValueError, match="color_mode=None"):
        decode(encoded)
    assert decode(encoded, color_mode=None).tolist() == [[[-3, 70000]]]


@pytest.mark.parametrize(
    "broken",
    [b"", b"<html>", saved(RGB)[:60], saved(RGB, "jpeg")[:-40]],
    ids=["empty", "html", "cut-png", "cut-jpeg"],
)
def test_broken_picture_raises_with_its_position(broken):
    good = [saved(RGB)] * 3
    with pytest.raises(OSError, match=r"(?s)'features' holds a broken picture.*at item 3\."):
        list(ImagesFromBytes(files(*good, broken)))
    with pytest.raises(OSError, match=r"(?s)example 1 of its batch.*at item 1\."):
        list(ImagesFromBytes(files(*good, broken, batch_size=2)))


def test_bad_arguments_say_what_to_do(monkeypatch):
    with pytest.raises(TypeError, match="which_sources"):
        list(ImagesFromBytes(files("cat.png")))
    with pytest.raises(ValueError, match="color_mode must be"):
        ImagesFromBytes(files(b""), color_mode="rgb")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match=r"\[image\]"):
        ImagesFromBytes(files(b""))


def test_default_transformers_decode_and_scale_the_named_source():
    dataset = IndexableDataset({"x": [np.frombuffer(saved(RGB), np.uint8)], "y": np.array([7])})
    dataset.default_transformers = (
        *defaults.rgb_images_from_encoded_bytes(("x",)),
        *defaults.uint8_pixels_to_floatX(("x",)),
    )
    stream = DataStream.default_stream(dataset, iteration_scheme=dataset.example_iteration_scheme)
    ((x, y),) = stream
    assert_array_equal(x, (RGB.transpose(2, 0, 1) / 255).astype("float32"), strict=True)
    assert y == 7
    assert stream.spec["x"] == SourceSpec("f4", (3, None, None), ("channel", "height", "width"))


def test_to_bytes_has_fuels_labels_and_leaves_those_upstream():
    labels = {"x": ("batch", "n"), "y": ("batch",)}
    sources = {"x": np.uint8([[1, 0], [2, 0]]), "y": np.arange(2)}
    upstream = IndexableDataset(sources, axis_labels=labels).stream(2)
    stream = defaults.ToBytes(upstream, which_sources=("x",))
    assert next(iter(stream))[0] == [b"\1\0", b"\2\0"]
    assert stream.axis_labels == {"x": ("batch", "bytes"), "y": ("batch",)}
    assert upstream.axis_labels == labels
    assert defaults.ToBytes(files(b"")).axis_labels == {"features": ("bytes",)}
    with pytest.raises(TypeError, match="arrays of numbers"):
        list(defaults.ToBytes(files("text")))
