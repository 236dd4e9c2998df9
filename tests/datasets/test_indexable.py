import numpy as np
import pytest
import scipy.sparse

from fuel_stream.datasets import IndexableDataset
from tests.stores import assert_same

MATRIX = np.arange(24).reshape(6, 4)
SOURCES = {
    "array": MATRIX,
    "fortran": np.asfortranarray(MATRIX),
    "strided": MATRIX[:, ::2],
    "list": MATRIX.tolist(),
    "sparse": scipy.sparse.csr_array(MATRIX),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("rows", [range(1, 4), range(6), range(6, 6), range(-2, 1), range(0, 6, 2)])
def test_a_range_an_array_and_a_list_of_rows_give_the_same_batch(source, rows):
    dataset = IndexableDataset({"x": source})
    for request in (rows, np.array(rows, np.int64), np.array(rows, np.int8)):
        assert_same(dataset.get_data(None, request), dataset.get_data(None, list(rows)))


def test_a_batch_is_the_callers_own():
    for (batch,) in IndexableDataset(MATRIX).stream(4):
        assert not np.shares_memory(batch, MATRIX)


@pytest.mark.parametrize("rows", [range(4, 7), np.array([0, 6]), np.array([-7]), [6]])
def test_rows_out_of_range_are_refused(rows):
    with pytest.raises(IndexError, match="out of range: there are 6"):
        IndexableDataset(MATRIX).get_data(None, rows)


def test_sources_must_have_one_length():
    with pytest.raises(ValueError, match="one length"):
        IndexableDataset({"x": MATRIX, "y": [1]})
