import collections

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import JSONLinesDataset, ParquetDataset, WrappedDataset
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.transformers import SkipErrors
from tests.datasets.pickling import assert_pickles_and_resumes

Point = collections.namedtuple("Point", "x y z")


class Squares:
    """Its first example is broken, and it has no end of its own."""

    def __len__(self):
        return 4

    def __getitem__(self, row):
        if row == 0:
            raise OSError("unreadable")
        return {"n": row, "square": row**2}


@pytest.mark.parametrize(
    ("example", "given", "expected"),
    [
        ({"b": 1, "a": 2}, None, {"b": 1, "a": 2}),
        ({"b": 1, "a": 2}, ["a", "c"], {"a": 2, "c": None}),
        ((1, 2), None, {"features": 1, "targets": 2}),
        ([1, 2], None, {"data": [1, 2]}),
        ([1, 2], ["x", "y"], {"x": 1, "y": 2}),
        ("text", "line", {"line": "text"}),
        (Point(1, 2, 3), None, {"x": 1, "y": 2, "z": 3}),
    ],
)
def test_sources_are_keys_fields_or_the_names_given(example, given, expected):
    dataset = WrappedDataset([example] * 2, given)
    assert dict(zip(dataset.sources, dataset[-1], strict=True)) == expected
    assert [batch.tolist() for batch in dataset[:]] == [[v, v] for v in expected.values()]


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match=r"3 values.*sources="):
        WrappedDataset([(1, 2, 3)])
    with pytest.raises(SpecError, match="Example 1 does not have"):
        WrappedDataset([(1, 2), (1, 2, 3)])[1]
    with pytest.raises(SpecError, match=r"Example 1 has 'b'.*sources="):
        WrappedDataset([{"a": 1}, {"b": 1}])[:]
    with pytest.raises(IndexError):
        WrappedDataset(Squares())[4]
    for other in (iter([]), {"train": [1]}):
        with pytest.raises(TypeError, match="IterableDataset"):
            WrappedDataset(other)


@pytest.mark.parametrize("kind", [pd.Series, pd.DataFrame])
def test_pandas_is_refused_since_it_indexes_by_label(kind):
    with pytest.raises(TypeError, match="Use IndexableDataset"):
        WrappedDataset(kind([5, 6], index=[1, 0]))


def test_broken_example_is_skipped_even_if_first():
    stream = WrappedDataset(Squares()).stream(2).pipe(SkipErrors)
    assert_equal(list(stream), [([1], [1]), ([2, 3], [4, 9])])
    assert [failure.where for failure in stream.failures] == ["row 0"]


def test_editing_an_example_leaves_the_wrapped_dataset_alone():
    held = [(np.zeros(2), 1)]
    next(iter(WrappedDataset(held)))[0][0] = 9
    assert not held[0][0].any()


def test_pickles_and_resumes():
    examples = [(n, str(n)) for n in range(5)]
    assert_pickles_and_resumes(lambda: WrappedDataset(examples).stream(2, shuffle=True))


def test_torch_dataset_is_batched_and_saved(tmp_path):
    torch = pytest.importorskip("torch")

    def save(features):
        tensors = torch.utils.data.TensorDataset(features, torch.arange(4))
        dataset = WrappedDataset(torch.utils.data.Subset(tensors, [3, 1]))
        assert_equal(dataset[:], (features[[3, 1]].numpy(), [3, 1]))
        return preprocess_dataset(dataset, tmp_path / "s.zarr")

    for _ in range(2):
        assert_equal(save(torch.eye(4))[0], ([0, 0, 0, 1], 3))
    with pytest.raises(StaleStoreError):
        save(torch.ones(4, 4))


def test_hugging_face_dataset_and_the_files_that_it_wrote(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    columns = {"text": ["a/é", "b", None], "ids": [[1], [], [2, 3]], "chat": [[{"by": "me"}]] * 3}
    rows = list(zip(*columns.values(), strict=True))
    theirs = datasets.Dataset.from_dict(columns)
    theirs.to_json(tmp_path / "a.jsonl.gz", compression="gzip")
    theirs.to_parquet(tmp_path / "a.parquet")
    assert list(JSONLinesDataset(tmp_path / "*.gz")) == list(WrappedDataset(theirs)) == rows
    assert_equal(list(ParquetDataset(tmp_path / "*.parquet")), rows)
    assert WrappedDataset(theirs, "text")[[2, 0]][0].tolist() == [None, "a/é"]

    def save(order):
        chosen = datasets.Dataset.from_dict(columns).select(order)
        return preprocess_dataset(WrappedDataset(chosen, "text"), tmp_path / "s.zarr")

    assert list(save([1, 0])) == list(save([1, 0])) == [("b",), ("a/é",)]
    with pytest.raises(StaleStoreError):
        save([0, 1])
