"""A shuffle of many stores or of a compressed one is read in windows, which change no batch."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest

import fuel_stream as fs
from fuel_stream.exceptions import CorruptStoreError
from tests.stores import assert_same

ROWS, STORES = 40_000, 8


def table(rows):
    text = np.array([f"row {row}" * (row % 3) for row in rows], object)
    return fs.IndexableDataset({"row": rows + 0x1122330000, "text": text})


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("stores"), np.split(np.arange(ROWS), STORES)
    return [table(rows).save(folder / f"{n}.h5") for n, rows in enumerate(parts)]


@pytest.fixture(scope="module", params=["concatenated", "mixed", "partitioned", "selected", "zstd"])
def dataset(request, stores, tmp_path_factory):
    whole = fs.ConcatenatedDataset(stores)
    if request.param == "partitioned":
        path = tmp_path_factory.mktemp("parts") / "parts.zarr"
        return whole.save(path, partitioned=True, partition_bytes=100_000)
    if request.param == "zstd":
        return whole.save(tmp_path_factory.mktemp("zstd") / "a.zarr", compression="zstd")
    if request.param == "mixed":
        return fs.MixedDataset(stores, range(1, STORES + 1), ROWS)
    return whole.select(range(5, ROWS, 2)) if request.param == "selected" else whole


@pytest.mark.parametrize("world_size", [1, 3])
def test_each_batch_is_what_its_rows_give_by_themselves(dataset, world_size):
    def stream(source):
        return source.stream(333, shuffle=True, seed=1, rank=0, world_size=world_size)

    requests = stream(dataset).iteration_scheme.get_request_iterator()
    assert_same(list(stream(dataset)), [dataset[rows] for rows in requests])


def test_a_checkpoint_or_a_pickle_goes_on_from_within_a_window(dataset):
    def epoch():
        return iter(dataset.stream(100, shuffle=True, seed=1))

    expected, batches, restored = list(epoch()), epoch(), epoch()
    list(islice(batches, 7))
    state, pickled = json.loads(json.dumps(batches.state_dict())), pickle.dumps(batches)
    list(islice(restored, 3))
    restored.load_state_dict(state)
    assert_same(list(restored), expected[7:])
    assert_same(list(pickle.loads(pickled)), expected[7:])


def test_a_window_spares_most_calls_to_the_stores(stores, monkeypatch):
    calls, get_data = [], fs.PreprocessedDataset.get_data
    monkeypatch.setattr(
        fs.PreprocessedDataset, "get_data", lambda *args: calls.append(1) or get_data(*args)
    )
    assert len(list(fs.ConcatenatedDataset(stores).stream(100, shuffle=True))) == 400
    assert len(calls) < 12 * STORES


def test_damage_in_a_window_raises(tmp_path):
    for n in range(2):
        table(np.arange(n * 1000, n * 1000 + 1000)).save(tmp_path / f"{n}.h5")
    data = (tmp_path / "1.h5").read_bytes()
    (tmp_path / "1.h5").write_bytes(data.replace(b"row 1001", b"row 9001"))
    whole = fs.ConcatenatedDataset([fs.PreprocessedDataset(tmp_path / f"{n}.h5") for n in (0, 1)])
    with pytest.raises(CorruptStoreError):
        list(whole.stream(1, shuffle=True, seed=0))
