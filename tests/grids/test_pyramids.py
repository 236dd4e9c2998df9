"""Patches from OME-Zarr stores that the ome-zarr package wrote, and from OME-TIFF files."""

import contextlib
import json
import pickle
import shutil

import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from fuel_stream import preprocess_dataset
from fuel_stream.exceptions import StaleStoreError, StoreError
from fuel_stream.grids import PatchDataset
from fuel_stream.transformers import Parallel
from tests.grids.make_ome_zarr_stores import ARCHIVE, CELLS, IMAGE, PIXELS
from tests.storage.remote.servers import KEY, SECRET, Website, retries

SIZE = {"y": 16, "x": 16}


@pytest.fixture(params=["0.4", "0.5"])
def slide(request, tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    return tmp_path / f"{request.param}.ome.zarr"


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Website(tmp_path)) as site:
        yield site


def whole(patches, source="data"):
    return patches.stitch(patches.stream(5), source, blend="last")


def edit_pyramid(image, change):
    (path,) = [p for p in (image / ".zattrs", image / "zarr.json") if p.exists()]
    document = json.loads(path.read_text())
    change(document.get("attributes", {}).get("ome", document)["multiscales"][0])
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: zarr.open(path, mode="r")])
def test_an_image_and_its_labels_are_cut_by_their_own_axis_names(slide, form):
    patches = PatchDataset({"image": form(slide), "cells": form(slide / "labels/cells")}, SIZE)
    assert patches.spec["image"].axis_labels == tuple("tczyx")
    assert_array_equal(whole(patches, "image"), IMAGE, strict=True)
    assert_array_equal(whole(patches, "cells"), CELLS, strict=True)


def test_level_chooses_the_resolution(slide):
    assert_array_equal(whole(PatchDataset(slide, SIZE, level=1)), zarr.open(slide / "s1")[...])
    with pytest.raises(ValueError, match="levels 0 to 2, so level cannot be 3"):
        PatchDataset(slide, SIZE, level=3)
    with pytest.raises(ValueError, match="'data' is an array"):
        PatchDataset(slide / "s0", SIZE, "tczyx", level=1)
    with pytest.raises(ValueError, match=r"level names \['imag'\]"):
        PatchDataset({"image": slide}, SIZE, level={"imag": 1})


@pytest.mark.parametrize("level", [1, 2])
def test_levels_line_up_by_their_stated_pixel_sizes(slide, level):
    patches = PatchDataset({"fine": slide, "coarse": slide}, SIZE, level={"coarse": level})
    coarse, factor = zarr.open(slide / f"s{level}")[...], 2**level
    _, patch, ((top, _), (left, _)) = patches[5]
    assert_array_equal(
        patch, coarse[..., top // factor :, left // factor :][..., : 16 // factor, : 16 // factor]
    )
    assert_array_equal(whole(patches, "fine"), IMAGE)
    assert_array_equal(whole(patches, "coarse"), coarse)


def test_pixel_sizes_are_compared_in_one_unit(slide):
    def state(unit, size):
        def change(pyramid):
            pyramid["coordinateTransformations"] = [
                {"type": "scale", "scale": [1, 1, 1, size, size]}
            ]
            for axis in pyramid["axes"][-2:]:
                axis["unit"] = unit

        return change

    arrays = {"image": slide, "cells": slide / "labels/cells"}
    edit_pyramid(slide, state("micrometer", 0.25))
    assert PatchDataset(arrays, SIZE).spec["cells"].shape[-1] == 16
    with pytest.raises(ValueError, match=r"must agree on axis 'y'.*scale="):
        PatchDataset(arrays, SIZE, level={"cells": 1})
    for unit, size in (("nanometer", 250), ("picometer", 250_000), ("decimeter", 2.5e-6)):
        edit_pyramid(arrays["cells"], state(unit, size))
        assert PatchDataset(arrays, SIZE, level={"cells": 1}).spec["cells"].shape[-1] == 8


def test_images_that_are_translated_apart_are_refused(slide):
    def translate(x):
        step = {"type": "translation", "translation": [0, 0, 0, 0, x]}
        return lambda pyramid: pyramid.update(coordinateTransformations=[step])

    arrays = {"image": slide, "cells": slide / "labels/cells"}
    for path in arrays.values():
        edit_pyramid(path, translate(30))
    assert PatchDataset(arrays, SIZE)
    edit_pyramid(slide, translate(0))
    with pytest.raises(ValueError, match="'image' is translated to 0 but 'cells' to 30"):
        PatchDataset(arrays, SIZE)


def test_a_label_image_serves_as_a_mask(slide):
    options = {"mask": slide / "labels/cells", "min_coverage": 0.6, "level": {"mask": 1}}
    assert PatchDataset(slide, SIZE, **options)[:][1][:, 0].tolist() == [[16, 32]] * 4
    tops = PatchDataset.random(slide, SIZE, 20, **options)[:][1][:, 0, 0]
    assert 9 <= tops.min() < tops.max() <= 23


def test_saved_patches_are_reused_until_their_level_changes(slide, tmp_path):
    def save(level=0):
        preprocess_dataset(PatchDataset(slide, SIZE, level=level).stream(4), tmp_path / "p.h5")
        return (tmp_path / "p.h5").stat().st_mtime_ns

    assert save() == save()
    with pytest.raises(StaleStoreError):
        save(level=1)
    zarr.open(slide / "s0", mode="r+")[..., 0, 0] = 7
    with pytest.raises(StaleStoreError):
        save()


def test_an_image_is_read_from_a_url_also_after_pickling(slide, site):
    options = {"storage_options": {"retry_config": retries(0)}}
    patches = PatchDataset(f"{site.url}/{slide.name}/", SIZE, **options)
    assert_array_equal(whole(pickle.loads(pickle.dumps(patches))), IMAGE)
    with pytest.raises(ValueError, match="no zarr array, OME-Zarr image"):
        PatchDataset(f"{site.url}/absent.zarr", SIZE, **options)
    site.intercept = lambda request: 500
    with pytest.raises(StoreError, match="failed"):
        patches[0]


def test_a_sharded_array_is_read_from_a_url_in_ranges(tmp_path, site):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(16, 16), shards=(32, 64))
    assert_array_equal(whole(PatchDataset(f"{site.url}/a.zarr", SIZE, "yx")), PIXELS)


@pytest.mark.parametrize("status", [403, 409, 412])
def test_a_chunk_that_is_refused_does_not_read_as_zeros(tmp_path, site, status):
    zarr.create_array(tmp_path / "a.zarr", data=PIXELS, chunks=(16, 16))
    options = {"retry_config": retries(0)}
    patches = PatchDataset(f"{site.url}/a.zarr", SIZE, "yx", storage_options=options)
    site.intercept = lambda request: status
    with pytest.raises(StoreError, match=str(status)):
        patches[0]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_array_opens_in_a_bucket_that_may_not_be_listed(tmp_path, site, zarr_format):
    zarr.create_array(tmp_path / "box/a.zarr", data=PIXELS, zarr_format=zarr_format)
    site.intercept = lambda request: not (tmp_path / request.path[1:]).exists() and 403
    options = {"endpoint": site.url, "access_key_id": KEY, "secret_access_key": SECRET}
    options |= {"region": "us-east-1", "retry_config": retries(0)}
    patches = PatchDataset("s3://box/a.zarr", SIZE, "yx", storage_options=options)
    pickled = pickle.dumps(patches)
    assert SECRET.encode() not in pickled
    assert_array_equal(whole(pickle.loads(pickled)), PIXELS)
    with pytest.raises(StoreError, match="403"):
        PatchDataset("s3://box/other.zarr", SIZE, "yx", storage_options=options)


def test_what_is_no_image_is_named_with_the_way_to_one(slide, tmp_path):
    with pytest.raises(ValueError, match=r"label images: \['cells'\]"):
        PatchDataset(slide / "labels", SIZE)
    with pytest.raises(FileNotFoundError, match="absent"):
        PatchDataset(tmp_path / "absent.zarr", SIZE)
    for path in (tmp_path, ARCHIVE):
        with pytest.raises(ValueError, match="no zarr array"):
            PatchDataset(path, SIZE)
    shutil.rmtree(slide / "s1")
    with pytest.raises(ValueError, match=r"level 1 is malformed.*s1"):
        PatchDataset(slide, SIZE, level=1)
    edit_pyramid(slide, lambda pyramid: pyramid["axes"].pop())
    with pytest.raises(ValueError, match="4 axes for an array that has 5"):
        PatchDataset(slide, SIZE)


def write_tiff(path, pixels, size=0.5):
    metadata = {"axes": "CYX", "PhysicalSizeX": size, "PhysicalSizeY": size}
    options = {"tile": (16, 16), "compression": "zlib"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, subifds=1, metadata=metadata, **options)
        file.write(pixels[:, ::2, ::2], subfiletype=1, **options)
    return path


def test_an_ome_tiff_has_levels_and_pixel_sizes(tmp_path):
    pixels = IMAGE[0, :, 0]
    fine = write_tiff(tmp_path / "fine.ome.tif", pixels)
    coarse = write_tiff(tmp_path / "coarse.ome.tif", pixels[:, ::2, ::2], size=1)
    patches = PatchDataset({"a": fine, "b": fine, "c": coarse}, SIZE, level={"b": 1, "c": 1})
    a, b, c, _ = patches[:4]
    assert_array_equal(a[..., ::2, ::2], b)
    assert_array_equal(a[..., ::4, ::4], c)
    with contextlib.closing(Parallel(patches.stream(5), 1)) as stream:
        assert_array_equal(patches.stitch(stream, "a", blend="last"), pixels)
    with pytest.raises(ValueError, match="levels 0 to 1"):
        PatchDataset(fine, SIZE, level=2)


@pytest.mark.parametrize("form", ["path", "group", "array"])
def test_patches_of_an_ome_tiff_are_reused_until_it_changes(tmp_path, form):
    def save():
        if form == "path":
            patches = PatchDataset(path, SIZE, level=1)
        else:
            with tifffile.imread(path, aszarr=True) as store:
                group, size = zarr.open(store, mode="r"), {"Y": 16, "X": 16}
                image, level = (group, 1) if form == "group" else (group["1"], 0)
                patches = PatchDataset(image, size, None if level else "CYX", level=level)
        saved = preprocess_dataset(pickle.loads(pickle.dumps(patches)).stream(4), tmp_path / "p.h5")
        assert_array_equal(saved[0][0], IMAGE[0, :, 0, :32:2, :32:2])
        return (tmp_path / "p.h5").stat().st_mtime_ns

    path = write_tiff(tmp_path / "slide.ome.tif", IMAGE[0, :, 0])
    assert save() == save()
    write_tiff(path, IMAGE[0, :, 0] // 2)
    with pytest.raises(StaleStoreError, match=r"slide\.ome\.tif"):
        save()
