import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, ParquetDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.schemes import ConstantScheme, SequentialExampleScheme, SequentialScheme
from fuel_stream.transformers import Batch, Mapping, Unpack


def batch_of(examples):
    ((batch,),) = Batch(IterableDataset(examples).stream(), ConstantScheme(len(examples)))
    return batch


def five(batch_size=None):
    return IndexableDataset(np.arange(5)).stream(batch_size)


@pytest.mark.parametrize(("strictness", "sizes"), [(0, [2, 2, 1]), (1, [2, 2])])
def test_a_short_last_batch_is_kept_or_dropped(strictness, sizes):
    assert [len(batch) for (batch,) in Batch(five(), ConstantScheme(2), strictness)] == sizes


def test_strictness_2_refuses_only_a_short_batch():
    assert len(list(Batch(five(), ConstantScheme(5), 2))) == 1
    with pytest.raises(ValueError, match="1 examples, not 2"):
        list(Batch(five(), ConstantScheme(2), 2))


@pytest.mark.parametrize(
    "examples",
    [
        [[1], [2, 3]],
        [np.zeros((2, 3)), np.zeros((2, 4))],
        ["a\0", "b"],
        [b"a\0", b""],
        [1, "a"],
        [{"a": 1}, None],
        [2**63, -1],
        [[], []],
    ],
    ids=repr,
)
def test_what_one_array_would_damage_becomes_an_object_array(examples):
    batch = batch_of(examples)
    assert (batch.dtype, batch.shape) == (object, (2,))
    assert repr(list(batch)) == repr(examples)


def test_masks_survive():
    batch = batch_of([np.ma.array([1, 2], mask=[0, 1]), np.ma.array([3, 4])])
    assert batch.tolist() == [[1, None], [3, 4]]


def test_sparse_rows_are_joined_and_split():
    matrix = scipy.sparse.csr_array(np.eye(3))
    ((batch,),) = IndexableDataset(matrix).stream(2).pipe(Unpack).pipe(Batch, ConstantScheme(3))
    np.testing.assert_array_equal(batch.toarray(), np.eye(3))


@pytest.mark.parametrize("buffer", [np.zeros(1, int), [0]])
def test_a_refilled_buffer_is_batched_as_it_was_when_yielded(buffer):
    def refill(item):
        buffer[0] = item[0]
        return (buffer,)

    ((batch,),) = five().pipe(Mapping, refill).pipe(Batch, ConstantScheme(5))
    assert batch.ravel().tolist() == [0, 1, 2, 3, 4]


def test_unpack_carries_nothing_into_the_next_epoch():
    stream = Unpack(five(3))
    next(iter(stream))
    assert list(stream) == [(n,) for n in range(5)]


def test_unpack_steps_over_empty_batches():
    stream = five(2).pipe(Mapping, lambda batch: (batch[0][batch[0] > 3],)).pipe(Unpack)
    assert list(stream) == [(4,)]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: Batch(five(2), ConstantScheme(2)), "put Unpack"),
        (lambda: Batch(five(), SequentialExampleScheme(5)), "batch sizes"),
        (lambda: Batch(five(), ConstantScheme(2), 3), "strictness"),
        (lambda: list(Batch(five(), SequentialScheme(5, 2))), "batch size as its request"),
        (lambda: Batch(five(), ConstantScheme(2)).get_data(), "batch size as its request"),
        (lambda: Unpack(five()), "stream of batches"),
        (lambda: Unpack(five(2)).get_data(2), "no requests"),
        (lambda: list(Unpack(Mapping(five(2), lambda b: ([0],), "extra"))), "'extra': 1"),
    ],
)
def test_misuse_is_explained(use, message):
    with pytest.raises(ValueError, match=message):
        use()


def test_a_size_or_a_dataset_in_the_wrong_place_is_explained():
    with pytest.raises(TypeError, match=r"ConstantScheme\(32\)"):
        Batch(five(), 2)
    with pytest.raises(TypeError, match=r"stream\(\)"):
        Batch(IndexableDataset([1]), ConstantScheme(2))


@pytest.mark.parametrize(
    "wrap", [lambda b: {"x": b}, lambda b: [(b,)], lambda b: pd.Series(b, copy=False), "tensor"]
)
def test_a_refilled_buffer_is_copied_whatever_holds_it(wrap):
    buffer = np.zeros(1)
    if wrap == "tensor":
        wrap = pytest.importorskip("torch").from_numpy
    holder = wrap(buffer)

    def refilling():
        for number in (1, 2):
            buffer[:] = number
            yield holder

    ((batch,),) = IterableDataset(refilling()).stream(2)
    assert [np.sum(e["x"] if isinstance(e, dict) else e) for e in batch] == [1, 2]


@pytest.mark.parametrize(
    "examples",
    [
        [2**53 + 1, 0.5],
        [np.uint64(2**63 + 1), np.int64(1)],
        [[2**63 + 1], [-1]],
        [np.array([2**60 + 1]), np.zeros(1)],
    ],
)
def test_large_integers_are_not_rounded_to_share_an_array(examples):
    assert np.asarray(batch_of(examples)[0]).tolist() == np.asarray(examples[0]).tolist()


def test_a_masked_example_leaves_the_dtype_alone():
    batch = batch_of(np.ma.masked_array([1, 2], [False, True], "int16"))
    assert (batch.dtype, batch.tolist()) == ("int16", [1, None])


@pytest.mark.parametrize("container", [dict, pd.DataFrame])
def test_a_batch_of_columns_is_not_unpacked_into_their_names(container):
    with pytest.raises(TypeError, match="columns"):
        list(Unpack(Mapping(five(2), lambda batch: (container({"a": batch[0]}),))))


@pytest.mark.parametrize("layout", [scipy.sparse.coo_matrix, scipy.sparse.csc_array])
def test_any_sparse_source_gives_csr_batches(layout):
    (batch,) = IndexableDataset(layout(np.eye(3)))[[2, 0]]
    assert (batch.format, batch.toarray().tolist()) == ("csr", [[0, 0, 1], [1, 0, 0]])


def test_text_from_parquet_is_batched_as_any_text_is(tmp_path):
    pq.write_table(pa.table({"text": ["a", "b"]}), tmp_path / "a.parquet")
    ((batch,),) = Batch(ParquetDataset(tmp_path / "a.parquet").stream(), ConstantScheme(2))
    assert batch.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "values", [[1, 2, 3.5, 4], [[0.5], [1], [2], [3]], [2**60 + 1, 2, 0.5, None], [1, 2, None, 4]]
)
def test_python_numbers_may_mix_from_batch_to_batch_in_a_store(tmp_path, values):
    saved = preprocess_dataset(IterableDataset(values).stream(2), tmp_path / "a.h5")
    assert [value for (value,) in saved] == values
    assert [value for (batch,) in saved.stream() for value in batch.tolist()] == values


def test_numpy_dtypes_may_not_mix_from_batch_to_batch_in_a_store(tmp_path):
    stream = IterableDataset([np.int64(1), np.float64(2)]).stream(1)
    with pytest.raises(SpecError, match="expected int64, got float64"):
        preprocess_dataset(stream, tmp_path / "a.h5")
