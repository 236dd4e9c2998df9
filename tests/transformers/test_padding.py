import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.core.spec import SourceSpec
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


def test_the_mask_stops_at_the_last_ragged_axis():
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
        [np.ones((1, 2)), np.ones((2, 3, 4))],
        [np.ones(2), np.ones((2, 3))],
        [[[1], [2, 3]], [[4]]],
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


def by_numpy(examples, ragged, value, side, multiple):
    widths = {a: -(-max(e.shape[a] for e in examples) // multiple) * multiple for a in ragged}

    def pad(array, fill):
        gaps = [(0, widths.get(axis, size) - size) for axis, size in enumerate(array.shape)]
        return np.pad(
            array, [g[::-1] for g in gaps] if side == "left" else gaps, constant_values=fill
        )

    masks = [np.ones(example.shape[: max(ragged) + 1], "f4") for example in examples]
    return np.stack([pad(e, value) for e in examples]), np.stack([pad(m, 0) for m in masks])


@pytest.mark.parametrize("shape", [(None,), (None, 2), (3, None), (3, None, None), (None, 2, None)])
def test_value_side_and_multiple_apply_to_each_ragged_axis_in_memory_and_from_a_store(
    tmp_path, shape
):
    rng = np.random.default_rng(0)
    examples = [
        rng.integers(1, 99, [size or rng.integers(6) for size in shape], np.int16)
        for _ in range(13)
    ]
    ragged = [axis for axis, size in enumerate(shape) if size is None]
    dataset = IndexableDataset(examples)
    saved = preprocess_dataset(dataset.stream(), tmp_path / "a.h5")
    for options in [
        (0, "right", 1),
        (-100, "right", 1),
        (7, "right", 4),
        (0, "left", 1),
        (-1, "left", 4),
    ]:
        for source in (dataset, saved):
            named = dict(zip(("value", "side", "multiple"), options, strict=True))
            stream = Padding(source.stream(3), **named)
            assert stream.spec["data_mask"].shape == shape[: max(ragged) + 1]
            for number, batch in enumerate(stream):
                expected = by_numpy(examples[3 * number :][:3], ragged, *options)
                for got, wanted in zip(batch, expected, strict=True):
                    np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_later_axis_is_padded_without_a_spec():
    values, mask = padded([np.ones((2, 1)), np.ones((2, 2))], value=np.nan)
    np.testing.assert_equal(values, [[[1, np.nan]] * 2, [[1, 1]] * 2])
    assert mask.tolist() == [[[1, 0]] * 2, [[1, 1]] * 2]


def test_each_source_may_have_its_own_value():
    dataset = IndexableDataset({"ids": [[1], [2, 3]], "labels": [[1], [2, 3]], "w": [["a"], []]})
    ((ids, _, labels, _, words, _),) = Padding(
        dataset.stream(2), value={"labels": -100, "w": "pad"}
    )
    assert (ids[0].tolist(), labels[0].tolist()) == ([1, 0], [1, -100])
    assert words.tolist() == [["a"], ["pad"]]


def test_rows_of_one_length_are_rounded_up_and_the_spec_says_so():
    stream = Padding(IndexableDataset(np.ones((4, 5), "i4")).stream(2), multiple=4)
    assert stream.spec["data"] == SourceSpec("i4", (8,))
    assert [part.shape for part in next(iter(stream))] == [(2, 8), (2, 8)]


@pytest.mark.parametrize(("dtype", "value"), [("u2", -100), ("i4", 0.5), ("f2", 1e9), ("i4", "x")])
def test_a_value_that_the_source_cannot_hold_is_refused(dtype, value):
    rows = [np.ones(1, dtype), np.ones(2, dtype)]
    with pytest.raises(ValueError, match=r"'data' is .* cannot hold"):
        Padding(IndexableDataset(rows).stream(2), value=value)
    with pytest.raises(ValueError, match=r"'data' is .* cannot hold"):
        list(Padding(IterableDataset(iter(rows)).stream(2), value=value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"side": "top"}, "side must be"),
        ({"multiple": 0}, "multiple must be at least 1"),
        ({"value": {"labels": 1}}, r"value names \['labels'\]"),
        ({"value": None}, "no pad token"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        padded([[1]], **options)
