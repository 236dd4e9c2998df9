import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.transformers import Padding


def padded(examples, **options):
    (batch,) = Padding(IterableDataset(examples).stream(len(examples)), **options)
    return batch


def test_each_mask_follows_its_source():
    dataset = IndexableDataset({"a": [[1], [2, 3]], "n": [7, 8], "b": [[4.5], []]})
    stream = Padding(dataset.stream(2), ("b", "a"))
    (batch,) = stream.get_epoch_iterator(as_dict=True)
    assert [(name, np.asarray(value).tolist()) for name, value in batch.items()] == [
        ("a", [[1, 0], [2, 3]]),
        ("a_mask", [[1, 0], [1, 1]]),
        ("n", [7, 8]),
        ("b", [[4.5], [0]]),
        ("b_mask", [[1], [0]]),
    ]
    assert batch["a_mask"].dtype == np.float32


@pytest.mark.parametrize("empty", [[], np.array([])])
def test_an_empty_row_does_not_turn_ids_into_floats(empty):
    values, mask = padded([empty, [2**53 + 1]], mask_dtype=bool)
    assert (values.dtype, values.tolist()) == (np.int64, [[0], [2**53 + 1]])
    assert (mask.dtype, mask.tolist()) == (bool, [[False], [True]])


def test_a_batch_of_empty_rows_has_its_sources_dtype_and_axes():
    rows = [[], [], [0.5]]
    assert next(iter(Padding(IndexableDataset(rows).stream(2))))[0].dtype == np.float64
    values, mask = padded([np.zeros((0, 4), "u1")] * 2)
    assert (values.dtype, values.shape, mask.shape) == (np.uint8, (2, 0, 4), (2, 0))


def test_only_the_first_axis_is_padded():
    values, mask = padded([np.ones((1, 2)), np.ones((2, 2))])
    assert values.tolist() == [[[1, 1], [0, 0]], [[1, 1], [1, 1]]]
    assert mask.tolist() == [[1, 0], [1, 1]]


def test_words_are_padded_with_empty_ones_and_never_cut():
    assert padded([["a"], ["longer", "b"]])[0].tolist() == [["a", ""], ["longer", "b"]]


def test_masked_values_stay_masked():
    values, _ = padded([np.ma.array([1, 2], mask=[0, 1]), np.ma.array([3])])
    assert values.tolist() == [[1, None], [3, 0]]


@pytest.mark.parametrize(
    "examples",
    [
        [np.ones((1, 2)), np.ones((2, 3))],
        [np.ones((0, 2)), np.ones((2, 3))],
        [1, 2],
        ["text", "more"],
        [[1], ["a", "b"]],
    ],
)
def test_what_cannot_be_padded_names_its_source(examples):
    with pytest.raises(ValueError, match=r"'data'.*mask_sources"):
        padded(examples)


def test_misuse_is_explained():
    dataset = IndexableDataset({"a": [[1]], "a_mask": [[1]]})
    with pytest.raises(ValueError, match="put Batch"):
        Padding(dataset.stream())
    with pytest.raises(ValueError, match="repeat a name"):
        Padding(dataset.stream(1), "a")
    with pytest.raises(ValueError, match="mask_sources names"):
        Padding(dataset.stream(1), "b")


def test_large_integers_are_not_rounded_to_be_padded_with_floats():
    with pytest.raises(ValueError, match="mixes floats"):
        padded([[2**60 + 1], [0.5, 1.5]])
