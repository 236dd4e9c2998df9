import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

from fuel_stream.core.values import object_array

torch = pytest.importorskip("torch")
to_tensors = pytest.importorskip("fuel_stream.pytorch.tensors").to_tensors


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([255], "u1"), "uint8"),
        (np.array([1, 2], ">i4"), "int32"),
        (np.arange(3.0)[::-1], "float64"),
        (np.broadcast_to(np.float16(0.5), (2, 2)), "float16"),
        (np.array([1.5, -2], ml_dtypes.bfloat16), "bfloat16"),
        (np.bool_(True), "bool"),
        (2**53 + 1, "int64"),
        ([[0.1, 1e300]], "float64"),
    ],
)
def test_numbers_keep_their_dtype_and_value(value, dtype):
    tensor = to_tensors(value)
    assert tensor.dtype == getattr(torch, dtype)
    assert tensor.tolist() == np.asarray(value).tolist()


@pytest.mark.parametrize(
    "value",
    ["text", b"bytes", None, np.array(["2020"], "M8[s]"), np.ma.array([1], mask=[1]), 2**70],
)
def test_what_a_tensor_cannot_hold_is_left_alone(value):
    assert to_tensors(value) is value


def test_ragged_batches_and_dicts_are_converted_inside():
    found = to_tensors({"rows": object_array([np.arange(2), np.arange(1), "text"])})["rows"]
    assert [torch.is_tensor(row) and row.tolist() for row in found] == [[0, 1], [0], False]


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
def test_sparse_rows_stay_sparse_with_their_columns_in_order():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 3.0], [2, 0, 1], [0, 2, 2, 3]), shape=(3, 4))
    tensor = to_tensors(matrix)
    assert tensor.col_indices().tolist() == [0, 2, 1]
    assert np.array_equal(tensor.to_dense().numpy(), matrix.toarray())
    assert matrix.indices.tolist() == [2, 0, 1]
