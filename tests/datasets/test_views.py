import pickle
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream import preprocess_dataset
from fuel_stream.core.values import PaddedRows, object_array
from fuel_stream.datasets import (
    ConcatenatedDataset,
    Dataset,
    IndexableDataset,
    IterableDataset,
    MergedDataset,
    MixedDataset,
    ParquetDataset,
)
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.streams import DataStream
from fuel_stream.testing import _equal, assert_resumable
from fuel_stream.transformers import Mapping, Padding, Parallel, ScaleAndShift
from tests.samplers.helpers import ListsOnly, Recording

COLUMNS = {
    "dense": np.arange(24, dtype=">i2").reshape(12, 2),
    "names": [f"row {row}" for row in range(12)],
    "ragged": object_array([np.arange(row) for row in range(12)]),
    "sparse": scipy.sparse.random_array((12, 5), density=0.4, format="csr", rng=0),
}
masks = st.lists(st.booleans(), min_size=12, max_size=12).map(np.array)


def column(name, values):
    return IndexableDataset({name: values})


def read(stream):
    return np.concatenate([batch[0] for batch in stream]).tolist()


@given(st.lists(st.integers(-12, 11)) | st.slices(12) | masks, st.data())
def test_a_view_gives_the_rows_that_were_selected(rows, data):
    whole = IndexableDataset(COLUMNS)
    view, numbers = whole.select(rows), np.arange(12)[rows]
    assert (len(view), view.spec) == (len(numbers), whole.spec)
    places = st.integers(-len(view), len(view) - 1) if len(view) else st.nothing()
    request = data.draw(places | st.slices(len(view)) | st.lists(places, max_size=len(view)))
    assert _equal(view[request], whole[numbers[request]])


def test_selecting_reads_nothing_and_a_batch_is_one_read():
    whole, rows = Recording(10), np.array([7, 1, 4, 2])
    view = whole.select(rows).select([3, 0, 1])
    rows[:] = 0
    assert whole.reads == []
    assert (view[:][0].tolist(), whole.reads) == ([2, 7, 1], [[2, 7, 1]])


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([12], IndexError, "out of range"),
        ([True, False], ValueError, "each of the 12 examples"),
        (3, TypeError, "flat list"),
        ([0.5], TypeError, "flat list"),
        ("dense", TypeError, "flat list"),
    ],
)
def test_bad_rows_are_refused(rows, error, message):
    with pytest.raises(error, match=message):
        IndexableDataset(COLUMNS).select(rows)


def test_a_dataset_that_is_read_in_order_cannot_be_selected_from():
    with pytest.raises(TypeError, match=r"save.*filter"):
        IterableDataset(range(3)).select([0])


def test_a_dataset_written_for_fuel_gets_lists():
    merged = MergedDataset([ListsOnly(), column("row", np.arange(20))]).select(slice(4, 8))
    assert _equal(
        next(iter(merged.stream(2))), (np.array([8, 10]), ["row 4", "row 5"], np.r_[4, 5])
    )


class CountsEpochs(Dataset):
    provides_sources = ("epoch",)
    num_examples = 4
    example_iteration_scheme = IndexableDataset(range(4)).example_iteration_scheme

    def open(self):
        return 0

    def next_epoch(self, state):
        return state + 1

    def get_data(self, state=None, request=None):
        return (np.full(len(request), state),)


def test_a_view_passes_on_the_state_and_the_epochs():
    stream = CountsEpochs().select([1, 2]).stream(2)
    assert [read(stream) for _ in range(3)] == [[0, 0], [1, 1], [2, 2]]
    assert_resumable(lambda: CountsEpochs().select([1, 2, 3]).stream(2))


def test_a_view_keeps_the_default_transformers():
    whole = column("x", np.arange(4.0))
    whole.default_transformers = [(ScaleAndShift, [2, 0], {})]
    view = whole.select([1, 3])
    assert read(view.apply_default_transformers(view.stream(2))) == [2, 6]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    tokens = object_array([np.arange(1, 2 + row % 5) for row in range(200)])
    dataset = IndexableDataset({"row": np.arange(200), "tokens": tokens})
    return preprocess_dataset(dataset.stream(50), tmp_path_factory.mktemp("views") / "a.h5")


def thirds(saved):
    return MergedDataset([saved, column("minus", -np.arange(200))]).select(slice(0, None, 3))


@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
def test_ranks_share_the_rows_of_a_view_and_sources_stay_in_line(saved, shuffle):
    view = thirds(saved).select(slice(64))
    streams = [view.stream(8, shuffle=shuffle, rank=rank, world_size=2) for rank in range(2)]
    batches = [batch for stream in streams for batch in stream]
    assert sorted(read(batches)) == list(range(0, 192, 3))
    assert all((row == -minus).all() for row, _, minus in batches)
    assert_resumable(lambda: view.stream(16, shuffle=shuffle))


def test_a_view_pickles_and_is_read_in_workers(saved):
    view = pickle.loads(pickle.dumps(thirds(saved)))
    with closing(Parallel(view.stream(8), 2)) as stream:
        assert read(stream) == list(range(0, 200, 3))


def test_a_view_of_a_store_is_padded_as_it_is_read(saved):
    view = thirds(saved)
    assert type(view.get_padded(["tokens"], range(3))[1]) is PaddedRows
    _, tokens, mask, _ = next(iter(Padding(view.stream(3), mask_sources=["tokens"])))
    assert tokens.tolist() == [[1, 0, 0, 0], [1, 2, 3, 4], [1, 2, 0, 0]]
    assert mask.sum(1).tolist() == [1, 4, 2]


def test_a_view_tells_the_dataset_which_of_its_rows_come_next():
    heard = []

    class Listens(IndexableDataset):
        def prefetch_rows(self, rows):
            heard.append(list(rows))

    Listens(np.arange(10)).select([7, 1, 4]).prefetch_rows(range(1, 3))
    assert heard == [[1, 4]]


def test_runs_of_a_view_span_about_one_block():
    class Blocks(IndexableDataset):
        stored_block_rows = 100

    whole = Blocks(np.arange(1000))
    assert whole.select(slice(0, None, 4)).stored_block_rows == 25
    assert whole.select(slice(300)).stored_block_rows == 100
    assert MergedDataset([column("x", np.arange(1000)), whole]).stored_block_rows == 100


def test_a_state_of_other_rows_is_refused():
    whole = column("x", np.arange(10_000))
    first, second = (whole.select(slice(n, None, 2)).stream(8).get_epoch_iterator() for n in (0, 1))
    with pytest.raises(ValueError, match="another pipeline"):
        second.load_state_dict(first.state_dict())


def test_a_save_is_stale_when_the_rows_or_the_data_change(tmp_path):
    def save(rows, offset=0):
        np.save(tmp_path / "x.npy", np.arange(10) + offset)
        view = column("x", np.load(tmp_path / "x.npy", mmap_mode="r")).select(rows)
        return preprocess_dataset(view.stream(), tmp_path / "view.h5")

    assert save([1, 2])[:][0].tolist() == save([1, 2])[:][0].tolist() == [1, 2]
    for changed in (([1, 3],), ([1, 2], 5)):
        with pytest.raises(StaleStoreError):
            save(*changed)


def test_an_error_names_the_row_of_the_dataset_underneath():
    whole = ConcatenatedDataset([column("x", [1, 1]), column("x", [1, 1, 0])])
    with pytest.raises(ZeroDivisionError) as caught:
        list(Mapping(whole.select([4]).stream(), lambda item: (1 / item[0],)))
    assert "row 2 (dataset 1)" in " ".join(caught.value.__notes__)


class Unreadable(list):
    def __getitem__(self, row):
        raise AssertionError("This source was not asked for.")


def test_sources_that_are_not_asked_for_are_not_read():
    whole = IndexableDataset({"big": Unreadable(range(4)), "label": np.array([0, 0, 1, 1])})
    view = ConcatenatedDataset([whole]).split({"a": 0.5, "b": 0.5}, stratify="label")["a"]
    view.sources = ("label",)
    assert (view[:][0].tolist(), whole.sources) == ([0, 1], ("big", "label"))


def test_merged_sources_come_in_the_order_asked_for():
    parts = [IndexableDataset({"a": [1], "b": [2]}), column("c", [3])]
    assert MergedDataset(parts)[0] == (1, 2, 3)
    assert MergedDataset(parts, sources=["c", "a"])[0] == (3, 1)


def test_datasets_that_do_not_fit_are_not_merged():
    with pytest.raises(ValueError, match=r"\[2, 1\] examples"):
        MergedDataset([column("a", [1, 2]), column("b", [1])])
    with pytest.raises(ValueError, match="0 and 1 both have the source 'a'"):
        MergedDataset([column("a", [1]), column("a", [1])])
    with pytest.raises(TypeError, match="transformer Merge"):
        MergedDataset([column("a", [1]), IterableDataset([1])])


@pytest.mark.parametrize("name", ["split", "select"])
def test_the_new_names_give_way_to_sources_and_attributes(name):
    assert getattr(column(name, [5, 6]), name) == [5, 6]
    assert Dataset.select(column(name, [5, 6]), [1])[0] == (6,)
    dataset = column("x", [5, 6])
    setattr(dataset, name, "train")
    assert (getattr(dataset, name), read(dataset.stream(2))) == ("train", [5, 6])
    assert len(Dataset.split(dataset, {"all": 1})["all"]) == 2


def test_views_of_parquet_are_saved_in_blocks(tmp_path, monkeypatch):
    pq.write_table(pa.table({"text": [f"row {row}" for row in range(500)]}), tmp_path / "a.parquet")
    texts, alone = ParquetDataset(tmp_path / "a.parquet"), []
    views = [
        texts.select(slice(5, None)),
        MergedDataset([column("number", np.arange(500)), texts]).select(np.arange(500)[::-1]),
        ConcatenatedDataset([texts, texts]),
    ]
    expected, read = [list(view) for view in views], IndexableDataset.get_data

    def counting(self, state=None, request=None):
        alone.append(isinstance(request, int))
        return read(self, state, request)

    with monkeypatch.context() as patch:
        patch.setattr(IndexableDataset, "get_data", counting)
        saved = [preprocess_dataset(v, tmp_path / f"{n}.h5") for n, v in enumerate(views)]
    assert sum(alone) < 400
    assert list(map(list, saved)) == expected
    assert views[0].usual_row_bytes() == texts.usual_row_bytes()


def scaled(source, scale):
    dataset = IndexableDataset({source: np.ones((2, 2))})
    dataset.default_transformers = [(ScaleAndShift, [np.full(2, scale), 0], {})]
    return dataset


def by_default(dataset):
    stream = DataStream.default_stream(dataset, iteration_scheme=dataset.example_iteration_scheme)
    return [[value[0] for value in item] for item in stream]


@pytest.mark.parametrize("join", [ConcatenatedDataset, lambda two: MixedDataset(two, [1, 1], 4)])
def test_joined_rows_keep_default_transformers_that_agree(join):
    assert by_default(join([scaled("x", 2), scaled("x", 2)])) == [[2]] * 4
    differing = join([scaled("x", 2), scaled("x", 3)])
    assert len(list(differing.get_example_stream())) == 4
    with pytest.raises(ValueError, match="different default_transformers"):
        by_default(differing)
    differing.default_transformers = ()
    assert by_default(differing) == [[1]] * 4


def test_merged_datasets_keep_their_default_transformers_to_their_own_sources():
    datasets = [scaled("x", 2), IndexableDataset({"y": np.ones((2, 2))}), scaled("z", 3)]
    assert by_default(MergedDataset(datasets)) == [[2, 1, 3]] * 2
    assert by_default(MergedDataset(datasets, sources=("z",))) == [[3]] * 2
    datasets[1].default_transformers = [(Mapping, [tuple], {})]
    with pytest.raises(ValueError, match="other datasets' sources"):
        by_default(MergedDataset(datasets))
