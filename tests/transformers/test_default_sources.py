"""Without being told, a stage chooses its sources by their specs."""

import numpy as np
import pytest

import fuel_stream as fs

pytest.importorskip("PIL")

PHOTOS = np.random.default_rng(0).integers(0, 256, (4, 3, 16, 16), np.uint8)
LABELS = {"path": list("abcd"), "label": np.arange(4), "column": np.arange(4)[:, None]}
IDS = {
    "mask": fs.SourceSpec("uint8", (16, 16), role="mask"),
    "label": fs.SourceSpec("int64", (), categories=list("wxyz")),
}


def first(stream):
    return next(stream.dicts())


def with_ids():
    sources = {"photo": PHOTOS, "mask": PHOTOS[:, 0] % 3, "label": np.arange(4)}
    return fs.IndexableDataset(sources, spec=IDS)


def test_normalize_leaves_class_ids_alone_unless_they_are_named():
    stream = with_ids().batch(4).pipe(fs.Normalize, 100, 50)
    np.testing.assert_allclose(first(stream)["photo"], (PHOTOS - 100.0) / 50, rtol=1e-6)
    np.testing.assert_array_equal(first(stream)["mask"], PHOTOS[:, 0] % 3)
    assert first(stream)["label"].tolist() == [0, 1, 2, 3]
    assert stream.categories["label"] == list("wxyz")
    assert first(with_ids().pipe(fs.Normalize, 100, 50, which_sources="label"))["label"] == -2
    with pytest.raises(ValueError, match="name them in which_sources"):
        with_ids().keep("mask", "label").pipe(fs.Normalize, 100, 50)


def test_a_store_of_normalized_class_ids_is_not_reused_for_the_default(tmp_path):
    def saved(**options):
        stream = with_ids().pipe(fs.Normalize, 100, 50, **options)
        return stream.save(tmp_path / "a.zarr", if_exists="update")

    assert saved(which_sources=with_ids().sources)["label"][0] == -2
    assert saved()["label"][0] == 0


@pytest.mark.parametrize("size", [None, 4])
@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("Resize", 8),
        ("MinimumImageDimensions", 20),
        ("CenterCrop", 8),
        ("RandomFixedSizeCrop", 8),
        ("RandomResizedCrop", 8),
        ("RandomFlip", 0.5),
        ("Random2DRotation", 1),
        ("ColorJitter", 0.4),
        ("ImagesToBytes", "JPEG"),
    ],
)
def test_picture_stages_pass_over_labels_and_paths(name, argument, size):
    def run(**options):
        stream = fs.IndexableDataset({**LABELS, "photo": PHOTOS}).stream(size)
        stream = stream.pipe(fs.image.ImagesToBytes, "PNG", **options)
        stream = stream.pipe(fs.image.ImagesFromBytes, **options)
        return list(stream.pipe(getattr(fs.image, name), argument, **options))

    np.testing.assert_equal(run(), run(which_sources="photo"))


@pytest.mark.parametrize("other", [np.ones((4, 4)), np.ones((4, 2, 3, 16, 16)), [b"mask"] * 4])
def test_what_may_have_to_move_with_the_picture_is_still_refused(other):
    dataset = fs.IndexableDataset({"photo": PHOTOS, "other": other})
    with pytest.raises(ValueError, match="'other'"):
        first(dataset.pipe(fs.image.RandomFlip))


@pytest.mark.parametrize("stage", [fs.image.ImagesFromBytes, fs.image.RandomFlip, fs.Padding])
def test_a_stage_that_no_source_fits_raises(stage):
    with pytest.raises((TypeError, ValueError), match="'label'"):
        first(fs.IndexableDataset({"label": np.arange(4)}).batch(2).pipe(stage))


def test_a_subclass_gets_every_source():
    class FromPaths(fs.image.ImagesFromBytes):
        def transform_source_example(self, source_example, source_name):
            return "seen"

    dataset = fs.IndexableDataset({"path": ["a"], "data": [b"a"]})
    assert first(dataset.pipe(FromPaths)) == {"path": "seen", "data": "seen"}


def test_padding_passes_over_single_numbers_and_strings():
    dataset = fs.IndexableDataset({**LABELS, "ids": [[1], [2, 3], [4], [5]]})
    batch = first(dataset.batch(2).pipe(fs.Padding))
    assert list(batch) == ["path", "label", "column", "column_mask", "ids", "ids_mask"]
    assert batch["ids"].tolist() == [[1, 0], [2, 3]]
