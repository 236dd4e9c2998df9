import multiprocessing
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import getitem

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import StoreError
from fuel_stream.testing import assert_resumable
from tests.stores import SUFFIXES, assert_same, every_format

pytestmark = pytest.mark.usefixtures("small_blocks")

DATA = IndexableDataset(
    {
        "x": np.arange(4000.0).reshape(400, 10),
        "text": np.array([str(n) for n in range(400)], object),
    }
)


@pytest.fixture
def stores(tmp_path):
    plain = [preprocess_dataset(DATA.stream(64), tmp_path / f"s{suffix}") for suffix in SUFFIXES]
    return [*plain, preprocess_dataset(DATA.stream(64), tmp_path / "c.zarr", compression="lz4")]


def read_inherited(stores, rows):
    for store in stores:
        assert_same(store[rows], DATA[rows])


def test_parent_forked_and_spawned_children_all_read_right_values(stores):
    read_inherited(stores, [0, 399])
    requests = [[5, 1, 5, 0], list(range(399, 0, -3))]
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=read_inherited, args=(stores, rows)) for rows in requests]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        for child in children:
            child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        found = list(pool.map(getitem, stores * 2, [r for r in requests for _ in stores]))
    assert_same(found, [DATA[rows] for rows in requests for _ in stores])
    read_inherited(stores, [7, 200])


def test_threads_share_one_dataset(stores):
    requests = np.random.default_rng(0).integers(0, 400, (40, 30)).tolist()
    with ThreadPoolExecutor(8) as pool:
        for store in stores:
            assert_same(list(pool.map(store.__getitem__, requests)), [DATA[r] for r in requests])


@every_format
def test_pickles_as_its_absolute_path(tmp_path, suffix, monkeypatch):
    monkeypatch.chdir(tmp_path)
    preprocess_dataset(DATA.stream(64), f"s{suffix}")
    iterator = iter(PreprocessedDataset(f"s{suffix}", sources=("x",)).stream())
    next(iterator)
    pickled = pickle.dumps(iterator)
    monkeypatch.chdir("/")
    assert len(pickled) < 3000
    assert_same(list(pickle.loads(pickled)), list(iterator))


def test_unpickling_after_an_overwrite_is_an_error(tmp_path):
    pickled = pickle.dumps(preprocess_dataset(DATA, tmp_path / "s.h5"))
    preprocess_dataset(DATA.stream(shuffle=True), tmp_path / "s.h5", if_exists="overwrite")
    with pytest.raises(StoreError, match="replaced"):
        pickle.loads(pickled)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"batch_size": 150, "shuffle": True}])
def test_replay_is_resumable(tmp_path, options):
    preprocess_dataset(DATA.stream(90), tmp_path / "s.h5")
    assert_resumable(lambda: PreprocessedDataset(tmp_path / "s.h5").stream(**options))


def test_ranks_share_saved_batches_out(tmp_path):
    store = preprocess_dataset(DATA.stream(50), tmp_path / "s.h5")
    shares = [list(store.stream(shuffle=True, rank=rank, world_size=2)) for rank in (0, 1)]
    assert [len(share) for share in shares] == [4, 4]
    assert sorted(int(text[0]) for share in shares for _, text in share) == list(range(0, 400, 50))


def test_is_an_indexable_dataset_with_lazy_sources(stores):
    assert isinstance(stores[0], IndexableDataset)
    assert_same(stores[0].x[[3, 1]], DATA.x[[3, 1]])
    assert [len(source) for source in stores[0].indexables] == [400, 400]


def test_reading_goes_by_content_and_loads_neither_h5py_nor_zarr(tmp_path):
    paths = [tmp_path / "hdf5.zarr", tmp_path / "zarr.npy", tmp_path / "records.h5"]
    for path in paths:
        preprocess_dataset(DATA, path, format=path.stem)
    script = (
        "import sys, fuel_stream\n"
        "print([fuel_stream.PreprocessedDataset(p)[7][1] for p in sys.argv[1:]],"
        " {'h5py', 'zarr'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert output.strip() == "['7', '7', '7'] set()"


@pytest.mark.parametrize("batch_size", [None, 2])
def test_examples_in_another_byte_order_are_saved_as_declared(tmp_path, batch_size):
    numbers = np.arange(3, dtype=">i4")
    stream = IterableDataset({"n": numbers, "row": numbers[:, np.newaxis]}).stream(batch_size)
    n, row = preprocess_dataset(stream, tmp_path / "swapped.h5")[:]
    assert (n.dtype, n.tolist(), row.tolist()) == (">i4", [0, 1, 2], [[0], [1], [2]])


def test_replacing_a_source_is_refused_rather_than_ignored(tmp_path):
    saved = preprocess_dataset(IterableDataset([1, 2]), tmp_path / "kept.records")
    with pytest.raises(ValueError, match="cannot be replaced"):
        saved.indexables = [np.zeros(2)]


@pytest.mark.parametrize("name", ["a.zarr", "a.h5", "a.records"])
def test_a_source_that_has_been_read_is_pickled(name, tmp_path):
    rows = np.arange(20_000.0).reshape(100, 200)
    source = preprocess_dataset(IterableDataset(rows), tmp_path / name).data
    assert_same(source[[5, 1]], rows[[5, 1]])
    assert_same(pickle.loads(data := pickle.dumps(source))[[7, 1]], rows[[7, 1]])
    assert name != "a.zarr" or len(data) < rows.nbytes / 10
