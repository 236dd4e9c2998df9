import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from fuel_stream import preprocess_dataset
from fuel_stream.cli.sheet import CELL, GAP
from fuel_stream.datasets import IndexableDataset
from tests.cli.conftest import FUEL_FILES, write_pictures
from tests.stores import Items, ragged

# Two rows and four columns, each pixel in a colour of its own.
PICTURE = (np.arange(24).reshape(2, 4, 3) * 10).astype("uint8")


def save(values, labels=None):
    labels = labels and {"x": ("batch", *labels)}
    preprocess_dataset(IndexableDataset({"x": values}, axis_labels=labels), "a.records")


def tile(number=0, shape=(2, 4)):
    """Read a picture back from the sheet's first row."""
    step, left = CELL // max(shape), GAP + number * (CELL + GAP)
    with Image.open("s.png") as sheet:
        return np.asarray(sheet)[GAP::step, left::step][: shape[0], : shape[1]]


def test_each_kind_of_value_takes_one_line(run):
    sources = {
        "long": np.arange(24).reshape(1, 2, 12),
        "number": np.array([0.1], "float32"),
        "text": ["two\nlines"],
        "file": [bytes(1000)],
        "counts": sparse.csr_array([[0, 7, 0]]),
        "record": [{"a": None}],
    }
    preprocess_dataset(IndexableDataset(sources), "a.records")
    assert run("show", "a.records").out.splitlines() == [
        "train: 1 of 1 example",
        "",
        "example 0",
        "  long    int64 (2, 12)  [0 1 2 3 4 5 6 7 8 9 ...]  from 0 to 23",
        "  number  0.1",
        r"  text    'two\nlines'",
        f"  file    {bytes(24)}... (1,000 bytes)",
        "  counts  int64 CSR (1, 3)  {1: 7}",
        "  record  {'a': None}",
    ]


def test_options_choose_the_split_rows_and_source(run, store):
    assert run("show", store).out.startswith("train: 5 of 23 examples")
    out = run("show", store, "--split", "test", "--start", 3, "-n", 9, "--source", "targets").out
    assert out == "test: 1 of 4 examples\n\nexample 3\n  targets  3\n"


def test_batches_that_have_no_single_examples_are_shown_whole(run, refusal):
    preprocess_dataset(Items([(np.ones(2), np.ones(3))], ("x", "y"), batched=True), "a.records")
    assert "batch 0\n  x  float64 (2,)  [1.0 1.0]\n" in run("show", "a.records").out
    assert "no single examples" in refusal("show", "a.records", "--png", "s.png")


def test_an_empty_store_shows_nothing(run, refusal):
    save(np.empty((0, 4, 4)))
    assert run("show", "a.records").out == "train: 0 of 0 examples\n"
    assert "no examples" in refusal("show", "a.records", "--png", "s.png")


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        (("channel", "height", "width"), (2, 0, 1)),
        (("height", "width", "channel"), (0, 1, 2)),
        (("x", "band", "y"), (1, 2, 0)),
    ],
)
def test_the_sheet_follows_the_axis_labels(run, labels, order):
    save(np.stack([PICTURE.transpose(order), 255 - PICTURE.transpose(order)]), labels)
    assert run("show", "a.records", "--png", "s.png").out == "Drew 2 pictures of 'x' in s.png.\n"
    assert np.array_equal(tile(0), PICTURE)
    assert np.array_equal(tile(1), 255 - PICTURE)


def test_ambiguous_axes_are_asked_for(run, refusal):
    save(PICTURE[None])
    assert "--axes" in refusal("show", "a.records", "--png", "s.png")
    run("show", "a.records", "--png", "s.png", "--axes", "height,width,channel")
    assert np.array_equal(tile(), PICTURE)


@pytest.mark.parametrize("dtype", [bool, "uint8", "int64", ">f2", ml_dtypes.bfloat16])
def test_a_mask_of_any_real_type_is_black_and_white(run, dtype):
    save(np.array([[[0, 1]]], dtype))
    run("show", "a.records", "--png", "s.png")
    assert tile(0, (1, 2))[0, :, 0].tolist() == [0, 255]


def test_floats_are_stretched_by_one_rule_for_the_whole_sheet(run):
    save(np.array([[[-1, 0.5]], [[np.nan, 4]], [[np.inf, -np.inf]]]))
    assert "-1 as black and 4 as white" in run("show", "a.records", "--png", "s.png").out
    assert [tile(n, (1, 2))[0, :, 0].tolist() for n in range(3)] == [[0, 76], [0, 255], [255, 0]]


def test_files_are_decoded_and_ragged_pictures_drawn(run):
    write_pictures("pets", "cat/1.png", "dog/1.png")
    run("show", "pets", "--png", "s.png")
    assert tile(1)[0, 0].tolist() == [40, 100, 200]
    files = [np.fromfile(f"pets/{name}/1.png", "uint8") for name in ("dog", "cat")]
    preprocess_dataset(IndexableDataset({"name": [b"a", b"b"], "x": ragged(files)}), "a.h5")
    run("show", "a.h5", "--png", "s.png")
    assert tile(0)[0, 0].tolist() == [40, 100, 200]
    out = run("show", FUEL_FILES / "fuel_ragged.hdf5", "--png", "s.png").out
    assert out.startswith("Drew 5 pictures of 'images'")


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        (np.ones((1, 5)), None, "None of the sources ('x',) looks like pictures"),
        (np.ones((1, 9, 5, 5)), ("band", "y", "x"), "9 channels"),
        (np.ones((1, 5, 5), complex), None, "real numbers"),
        ([b"text"], None, "Example 0 of source 'x'"),
    ],
)
def test_what_is_no_picture_is_refused(refusal, values, labels, expected):
    save(values, labels)
    assert expected in refusal("show", "a.records", "--png", "s.png")
