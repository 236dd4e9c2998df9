"""A random crop decodes a JPEG only down to its window, and nobody can tell."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from fuel_stream.transformers.image import RandomResizedCrop, decoding
from fuel_stream.transformers.image.loading import load_picture, whole_size
from tests.transformers.image.test_geometry import epoch
from tests.transformers.image.test_photographs import apart, decoded, file_of


def noise(height, width, mode="RGB"):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype="u1")
    return Image.fromarray(pixels).convert(mode)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def top_of(encoded, rows, min_size=None):
    return load_picture(encoded, "x", None, min_size, lambda size: rows)


@given(
    st.tuples(st.integers(1, 150), st.integers(1, 70)),
    st.sampled_from(["RGB", "L", "CMYK"]),
    st.sampled_from(["4:4:4", "4:2:2", "4:2:0"]),
    st.sampled_from([{}, {"restart_marker_blocks": 2}, {"optimize": True}, {"exif": exif(1)}]),
    st.sampled_from([None, 1, 4, 9, 17]),
    st.data(),
)
def test_the_top_rows_are_those_of_the_whole(size, mode, subsampling, options, min_size, data):
    encoded = file_of(noise(*size, mode), subsampling=subsampling, **options)
    whole = load_picture(encoded, "x", None, min_size)
    rows = data.draw(st.integers(1, whole.height))
    top = top_of(encoded, rows, min_size)
    assert (top.height, whole_size(top)) == (min(rows + 2, whole.height), whole_size(whole))
    assert_array_equal(np.asarray(top)[:rows], np.asarray(whole)[:rows])


PLAIN = file_of(noise(64, 48))
FILES = {
    "plain": PLAIN,
    "grey": file_of(noise(64, 48, "L")),
    "CMYK": file_of(noise(64, 48, "CMYK")),
    "with a preview": file_of(noise(64, 48), "MPO", save_all=True, append_images=[noise(8, 6)]),
    "with a thumbnail": file_of(noise(64, 48), comment=file_of(noise(64, 48))),
}
WHOLE_FILES = {
    "progressive": file_of(noise(64, 48), progressive=True),
    "upside down": file_of(noise(64, 48), exif=exif(3)),
    "on its side": file_of(noise(48, 64), exif=exif(6)),
    "with padding in its header": PLAIN[:2] + b"\xff" + PLAIN[2:],
    "with bytes after it": PLAIN + b"\xff\xc0 more",
    "PNG": file_of(noise(64, 48), "PNG"),
}


@pytest.mark.parametrize("color_mode", ["RGB", "L", "RGBA", None])
@pytest.mark.parametrize("batch_size", [None, 5])
@pytest.mark.parametrize("kind", [*FILES, *WHOLE_FILES])
def test_crops_are_those_of_whole_arrays(kind, batch_size, color_mode, monkeypatch):
    heights = []

    def spy(*arguments):
        heights.append((picture := load_picture(*arguments)).height)
        return picture

    def source():
        files = [(FILES | WHOLE_FILES)[kind]] * 10
        return decoded(files, batch_size, color_mode=color_mode, min_size=20)

    expected = epoch(RandomResizedCrop(apart(source()), 9))
    monkeypatch.setattr(decoding, "load_picture", spy)
    assert_array_equal(epoch(RandomResizedCrop(source(), 9)), expected)
    assert len(heights) == 10
    assert (len(set(heights)) > 1) == (kind in FILES and color_mode in ("RGB", "L"))


def outcome(load):
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(load())[:4].tobytes()
    except OSError as error:
        return str(error)


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 2}])
def test_damage_below_the_window_is_treated_as_in_the_whole_picture(options):
    sound, errors = file_of(noise(96, 32), **options), 0
    for at in range(len(sound) - 1, len(sound) // 2, -97):
        for junk in b"\xff\xd8", b"\xff\xd9", b"\xff\x02", b"\xff\xc4", b"\x55" * 9, None:
            encoded = sound[:at] + (junk + sound[at:] if junk else b"")
            expected = outcome(lambda: load_picture(encoded, "x"))  # noqa: B023
            assert outcome(lambda: top_of(encoded, 4)) == expected  # noqa: B023
            errors += isinstance(expected, str)
    assert errors > 10


def test_a_window_is_held_to_our_limit_on_pixels_and_not_pillows(monkeypatch):
    expected = epoch(RandomResizedCrop(decoded([PLAIN] * 4), 9))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    assert_array_equal(epoch(RandomResizedCrop(decoded([PLAIN] * 4, max_pixels=4000), 9)), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"exif": b"Exif\0\0garbagegarbage", "dpi": (72, 72)},
        {"exif": exif(1).tobytes()[:-6]},
        {"extra": b"\xff\xe2\0\x0aMPF\0junk"},
        {},
    ],
)
def test_warnings_are_those_of_whole_arrays(options, caplog, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6 if options else 1600)
    files = [file_of(noise(64, 48), **options)] * 6

    def complaints(stream):
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as caught:
            epoch(RandomResizedCrop(stream, 9, which_sources="features"))
        texts = [str(warning.message) for warning in caught] + caplog.messages
        return sorted(text for text in texts if "axis labels" not in text)

    assert complaints(decoded(files)) == complaints(apart(decoded(files))) != []
