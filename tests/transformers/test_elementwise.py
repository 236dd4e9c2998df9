import numpy as np
import pytest
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.transformers import Cast, Flatten, ScaleAndShift


def stream(values, batch_size=None):
    return IndexableDataset(values).stream(batch_size)


def test_only_the_chosen_sources_change():
    sources = stream({"x": np.uint8([2]), "xy": np.uint8([3])})
    ((x, xy),) = sources.pipe(ScaleAndShift, 0.5, 1, which_sources="xy").pipe(Cast, "floatX")
    assert (x, xy, x.dtype) == (2, 2.5, np.float32)
    with pytest.raises(ValueError, match=r"which_sources names \['y'\]"):
        Cast(sources, int, which_sources="y")


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("stage", [Flatten, lambda rows: ScaleAndShift(rows, 2, 1)])
def test_an_empty_list_takes_the_dtype_of_its_source(stage, batch_size):
    (first,) = next(iter(stage(stream([[], [1, 2]], batch_size))))
    assert (first[0] if batch_size else first).dtype == np.int64


def test_flatten_keeps_the_batch_axis_even_of_scalars():
    ((x, y),) = Flatten(stream({"x": np.arange(8).reshape(2, 2, 2), "y": [5, 6]}, 2))
    assert (x.tolist(), y.tolist()) == ([[0, 1, 2, 3], [4, 5, 6, 7]], [[5], [6]])


def test_a_flattened_example_is_not_a_view_of_the_dataset():
    values = np.zeros((1, 2, 2))
    assert not np.shares_memory(next(iter(Flatten(stream(values))))[0], values)


def test_masks_survive():
    masked = stream(np.ma.array([[1, 2]], mask=[[0, 1]]), 1)
    ((batch,),) = masked.pipe(Cast, float).pipe(ScaleAndShift, 2, 1).pipe(Flatten)
    assert batch.tolist() == [[3, None]]


def test_sparse_sources_stay_sparse_or_say_why_not():
    rows = stream(scipy.sparse.csr_array(np.eye(2, dtype=int)), 2)
    ((batch,),) = rows.pipe(ScaleAndShift, 3, 0).pipe(Cast, "f4").pipe(Flatten)
    assert (batch.dtype, batch.toarray().tolist()) == (np.float32, [[3, 0], [0, 3]])
    with pytest.raises(ValueError, match="dense"):
        list(ScaleAndShift(rows, 1, 1))


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("shape", [(4,), (4, 3)])
def test_masked_arrays_are_cast_and_saved_to_records_with_their_masks(tmp_path, shape, batch_size):
    values = np.arange(np.prod(shape)).reshape(shape)
    masked = np.ma.masked_array(values, values % 5 == 2)
    cast = Cast(IndexableDataset({"x": masked}).stream(batch_size), "float32")
    stream = ScaleAndShift(cast, 2, 0)
    saved = preprocess_dataset(stream, tmp_path / "masked.records")
    rows = [np.ma.asarray(saved[row][0]) for row in range(4)]
    assert [row.tolist() for row in rows] == (2 * masked).tolist()
    assert rows[0].dtype == np.float32
    with pytest.raises(SpecError, match=r"Masked(.|\n)*\.records"):
        preprocess_dataset(stream, tmp_path / "masked.h5")


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([[1, 70000]]), "uint16"),
        ([[np.int64(-100)]], "uint16"),
        (np.array([np.nan]), "int64"),
        (np.array([2.0**63]), "int64"),
        (np.array([70000]), "float16"),
        (np.array([1e300]), "float32"),
        (np.array([1j]), "float32"),
        (scipy.sparse.csr_array([[0, 300]]), "uint8"),
    ],
)
def test_cast_refuses_a_value_that_the_dtype_cannot_hold(values, dtype, batch_size):
    with pytest.raises(ValueError, match=f"which {dtype} cannot hold"):
        list(Cast(stream(values, batch_size), dtype))


def test_cast_cuts_fractions_and_keeps_infinity():
    assert [x for (x,) in Cast(stream(np.array([255.9, -0.5])), "uint8")] == [255, 0]
    assert [x for (x,) in Cast(stream(np.array([-np.inf])), "float16")] == [-np.inf]


@pytest.mark.parametrize(("scale", "shift"), [(2, 0), (1, 56), (2, 0.5)])
def test_scale_and_shift_refuses_integers_that_wrap(scale, shift):
    with pytest.raises(ValueError, match="beyond what uint8 can hold"):
        list(ScaleAndShift(stream(np.uint8([[200]])), scale, shift))
    assert next(iter(ScaleAndShift(stream(np.uint8([100])), scale, shift))) == (
        100 * scale + shift,
    )


def test_scale_and_shift_checks_sparse_rows_and_keeps_large_integers_exact():
    with pytest.raises(ValueError, match="beyond what uint8 can hold"):
        list(ScaleAndShift(stream(scipy.sparse.csr_array(np.uint8([[200]])), 1), 2, 0))
    assert next(iter(ScaleAndShift(stream(np.array([2**61 + 1])), 3, 1))) == (3 * 2**61 + 4,)
