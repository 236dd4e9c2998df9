from xml.etree import ElementTree

import numpy as np
import pytest

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import Dataset, IndexableDataset, IterableDataset
from fuel_stream.streams import DataStream
from fuel_stream.streams.epochs import root_epochs
from fuel_stream.transformers import Cast, Filter, Mapping, Merge, Take, Transformer
from tests.transformers.test_every_builtin import ENTRIES

HOSTILE = "<script>alert(1)</script>\x1b[2J\u202e"
ESCAPED = r"<script>alert(1)</script>\x1b[2J\u202e"


def cells(shown):
    table = ElementTree.fromstring(shown._repr_html_())
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


@pytest.fixture
def dataset():
    return IndexableDataset(
        {"x": np.zeros((10, 2, 3), "uint8"), "y": np.arange(10)},
        axis_labels={"x": ("batch", "height", "width")},
    )


def test_a_dataset_and_its_spec_show_a_row_for_each_source(dataset):
    assert cells(dataset) == cells(dataset.spec)
    assert cells(dataset)[1:] == [
        ["x", "uint8", "(2, 3)", "height, width"],
        ["y", "int64", "()", ""],
    ]
    assert repr(dataset) == "<IndexableDataset of 10 examples: x, y>"


def test_a_store_shows_its_path_and_split(dataset, tmp_path):
    saved = preprocess_dataset(dataset, tmp_path / "a.records")
    caption = ElementTree.fromstring(saved._repr_html_()).find("caption").text
    assert caption == f"PreprocessedDataset, {tmp_path / 'a.records'}, train, 10 examples"


def test_a_source_named_path_is_not_taken_for_one():
    assert "a.jpg" not in IndexableDataset({"path": ["a.jpg"]})._repr_html_()


def test_a_stream_shows_each_stage_and_what_it_changes(dataset):
    stream = dataset.stream(4).pipe(Take, 1).pipe(Cast, "float32", which_sources="x")
    assert [row[:5] for row in cells(stream)[1:]] == [
        ["1", "DataStream(IndexableDataset)", "3 batches", "x", "uint8"],
        ["", "", "", "y", "int64"],
        ["2", "Take", "1 batch", "unchanged", ""],
        ["3", "Cast", "1 batch", "x", "float32"],
        ["", "", "", "y", "int64"],
    ]
    assert repr(stream) == "<DataStream(IndexableDataset) > Take > Cast of 1 batch: x, y>"


def test_a_join_says_which_stages_it_reads(dataset):
    merged = Merge([dataset.stream().pipe(Take, 5), dataset.stream()], tuple("abcd"), strict=False)
    assert "Merge of 2, 3" in [row[1] for row in cells(merged)]
    assert repr(merged).startswith("<2 streams > Merge")


def test_showing_reads_no_item_and_calls_no_function():
    calls = []
    dataset = IterableDataset({"x": (calls.append(n) or n for n in range(3))})
    stream = dataset.stream().pipe(Filter, lambda item: not calls.append(item)).pipe(Mapping, tuple)
    for shown in (dataset, stream, stream.spec):
        assert "x" in repr(shown)
        assert any("x" in row for row in cells(shown))
    assert calls == []
    assert list(stream) == [(0,), (1,), (2,)]


def test_showing_leaves_the_next_epoch_as_it_was(dataset):
    shown, unseen = (dataset.stream(10, shuffle=True) for _ in range(2))
    cells(shown), repr(shown)
    assert next(iter(shown))[1].tolist() == next(iter(unseen))[1].tolist()


def test_names_and_labels_are_shown_as_text():
    dataset = IndexableDataset(
        {HOSTILE: np.zeros((1, 2))}, spec={HOSTILE: SourceSpec("f8", (2,), (HOSTILE,))}
    )
    for shown in (dataset, dataset.spec, dataset.stream()):
        assert cells(shown)[1].count(ESCAPED) == 2
        assert ESCAPED in repr(shown)


@pytest.mark.parametrize("cls", [IndexableDataset, DataStream, Cast])
def test_a_half_built_object_can_be_shown(cls):
    unbuilt = cls.__new__(cls)
    assert repr(unbuilt) == f"<{cls.__name__}>"
    assert "?" in cells(unbuilt)[1]


def test_what_a_subclass_fails_to_say_is_shown_as_unknown(dataset):
    class Sulky(Transformer):
        def transform_spec(self, spec):
            raise RuntimeError

    class Endless(Dataset):
        provides_sources = ("x",)
        num_examples = property(lambda self: 1 // 0)

        def get_data(self, state=None, request=None):
            raise AssertionError

    assert cells(Sulky(dataset.stream(), produces_examples=True))[-1][3:5] == ["y", "?"]
    assert repr(Endless()) == "<Endless: x>"


@pytest.mark.parametrize("entry", [entry for _, entry in ENTRIES], ids=[n for n, _ in ENTRIES])
def test_every_builtin_shows_its_spec_and_starts_no_epoch(entry):
    stream = entry.build()
    expected = [list(row) for row in stream.spec.table_rows()[1:]]
    assert [row[3:] for row in cells(stream)[-len(expected) :]] == expected
    name = type(stream).__name__ if "by_name" not in type(stream).__module__ else stream.stage_title
    assert name in repr(stream)
    assert set(root_epochs(stream)) == {None}
    stream.close()
