import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fuel_stream import SourceSpec
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, ForceFloatX, Normalize, OneHot, Parallel, Transpose

# All sizes are equal, so that a wrong axis cannot fail by its shape alone.
CUBES = np.arange(81, dtype=np.uint8).reshape(3, 3, 3, 3)
CHW = ("channel", "height", "width")


def stream_of(values, batch_size=None, axes=None):
    labels = axes and {"data": ("batch", *axes)}
    return IndexableDataset(values, axis_labels=labels).stream(batch_size)


def epoch(stream):
    values = [value for (value,) in stream]
    return values if stream.produces_examples else [row for batch in values for row in batch]


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize(
    ("axes", "axis", "shape"),
    [
        (CHW, "channel", (3, 1, 1)),
        (CHW, None, (3, 1, 1)),
        (CHW, "height", (3, 1)),
        (None, 0, (3, 1, 1)),
        (None, -2, (3, 1)),
        (None, None, (3,)),
    ],
)
def test_normalize_finds_its_axis(batch_size, axes, axis, shape):
    mean, std = np.float32([10, 50, 90]), np.float32([1, 2, 4])
    stream = Normalize(stream_of(CUBES, batch_size, axes), mean, std, axis=axis)
    expected = (CUBES - mean.reshape(shape)) / std.reshape(shape)
    assert_array_equal(np.array(epoch(stream)), expected, strict=True)


def test_normalize_takes_a_mean_picture():
    stream = Normalize(stream_of(CUBES, 2, CHW), CUBES[0], 27)
    assert [set(cube.flat) for cube in epoch(stream)] == [{0}, {1}, {2}]


@pytest.mark.parametrize(
    ("values", "mean", "dtype"),
    [
        (np.float64([1 + 2**-40]), 1, "float64"),
        (np.float16([60000]), 100_000, "float16"),
        (np.int64([2**40 + 1]), 2**40, "float32"),
    ],
)
def test_normalize_loses_nothing_on_the_way(values, mean, dtype):
    ((batch,),) = Normalize(stream_of(values, 1), mean, 2)
    assert batch.dtype == dtype
    assert_allclose(batch, (values.astype(float) - mean) / 2)


def test_normalize_keeps_a_mask():
    ((batch,),) = Normalize(stream_of(np.ma.array([[2.0, 9]], mask=[[0, 1]]), 1), 1, 1)
    assert batch.tolist() == [[1, None]]


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    "axes", [("height", "width", "channel"), ("batch", "height", "width", 0), (1, -1, 0)]
)
def test_transpose_moves_data_and_labels_alike(batch_size, axes):
    stream = Transpose(stream_of(CUBES[..., :2], batch_size, CHW), axes)
    assert_array_equal(epoch(stream), CUBES[..., :2].transpose(0, 2, 3, 1))
    assert stream.spec["data"] == SourceSpec("uint8", (3, 2, 3), ("height", "width", "channel"))


def test_one_hot_adds_a_class_axis():
    stream = OneHot(stream_of(np.uint8([2, 0, 255]), 2), 256)
    assert_array_equal(np.array(epoch(stream)), np.eye(256, dtype="f4")[[2, 0, 255]], strict=True)
    assert stream.axis_labels == {"data": ("batch", "class")}
    rows = epoch(OneHot(stream_of([[1], [], [0, 1]], 3), 2, bool))
    assert [row.tolist() for row in rows] == [[[0, 1]], [], [[1, 0], [0, 1]]]


def test_batching_afterwards_gives_the_same_batches_and_names_the_same_item():
    def add(stream):
        return Transpose(Normalize(OneHot(stream, 81), 0.5, [1, 2, 4], axis=0), (3, 0, 1, 2))

    later = Batch(add(stream_of(CUBES)), ConstantScheme(2))
    assert_array_equal(epoch(later), epoch(add(stream_of(CUBES, 2))), strict=True)
    with pytest.raises(ValueError, match=r"OneHot, at item 2\."):
        list(Batch(OneHot(stream_of(np.arange(4)), 2), ConstantScheme(4)))


def test_batching_afterwards_works_when_workers_run_the_stage():
    stream = Parallel(
        Batch(OneHot(stream_of(np.arange(5)), 5), ConstantScheme(2)), backend="thread"
    )
    assert_array_equal(epoch(stream), np.eye(5))
    stream.close()


def test_force_floatx_converts_numpy_floats_only():
    sources = {
        "double": np.ones((2, 2)),
        "half": np.ones(2, "float16"),
        "sparse": scipy.sparse.csr_array(np.eye(2)),
        "whole": np.arange(2),
        "complex": np.ones(2, complex),
    }
    stream = ForceFloatX(stream_of(sources, 2))
    expected = ["float32", "float32", "float32", "int64", "complex128"]
    assert [value.dtype for value in next(iter(stream))] == expected
    assert [spec.dtype for spec in stream.spec.values()] == expected


def test_force_floatx_promises_no_dtype_for_python_floats():
    stream = ForceFloatX(stream_of({"python": [[0.1], [0.2]], "numpy": np.ones((2, 1))}, 2))
    assert next(iter(stream))[0] == [[0.1], [0.2]]
    assert stream.spec["python"].dtype is None


@pytest.mark.parametrize(
    ("error", "message", "build"),
    [
        (AxisLabelsMismatchError, "no axis labels", lambda: Normalize(stream_of(CUBES), 0, 1, "c")),
        (AxisLabelsMismatchError, "'height'", lambda: Transpose(stream_of(CUBES, 1, CHW), "y")),
        (ValueError, "std of 1", lambda: Normalize(stream_of(CUBES), 0, [1, 0, 1])),
        (ValueError, "finite", lambda: Normalize(stream_of(CUBES), np.nan, 1)),
        (ValueError, "do not fit", lambda: Normalize(stream_of(CUBES[:, :1]), [1, 2, 3], 1, 0)),
        (ValueError, "do not fit", lambda: Normalize(stream_of(CUBES), [1, 2, 3], 1, 3)),
        (ValueError, "do not fit", lambda: Normalize(stream_of(np.ones(3), 3), [1, 2, 3], 1)),
        (ValueError, "vectors", lambda: Normalize(stream_of(CUBES), CUBES[0], 1, 0)),
        (TypeError, "which_sources", lambda: Normalize(stream_of(["a"], 1), 0, 1)),
        (TypeError, "dense", lambda: Normalize(stream_of(scipy.sparse.csr_array((1, 1))), 0, 1)),
        (ValueError, "3 axes", lambda: Transpose(stream_of(CUBES), (1, 0))),
        (ValueError, "3 axes", lambda: Transpose(stream_of(CUBES), (1, 1, 0))),
        (ValueError, "class -1", lambda: OneHot(stream_of([0, -1], 2), 3)),
        (ValueError, "class 3", lambda: OneHot(stream_of([3]), 3)),
        (TypeError, "integers", lambda: OneHot(stream_of([0.5]), 3)),
    ],
)
def test_bad_input_says_what_is_wrong(error, message, build):
    with pytest.raises(error, match=message):
        list(build())
