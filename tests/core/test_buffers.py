import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.core import buffers
from fuel_stream.core.gather import LARGE_ROW_BYTES
from fuel_stream.datasets import IndexableDataset
from fuel_stream.streams.delegation import call_with


@pytest.mark.parametrize(
    "hold",
    [
        lambda lent: lent[3:][::2],
        lambda lent: np.ndarray((2, 5), "f4", lent).T,
        lambda lent: lent.data,
        lambda lent: lent.base,
        lambda lent: pytest.importorskip("torch").from_numpy(lent.view("i4"))[1:],
    ],
)
def test_a_buffer_is_lent_again_only_when_the_last_reference_is_gone(hold):
    pool = buffers.BufferPool()
    lent = pool.lend(1000)
    address, held = lent.ctypes.data, hold(lent)
    del lent
    other = pool.lend(1000)
    assert other.ctypes.data != address
    del held
    assert pool.lend(900).ctypes.data == address


def test_a_pool_whose_buffers_are_all_kept_stops_growing(monkeypatch):
    monkeypatch.setattr(buffers, "_MOST_POOL_BYTES", 2048)
    sizes = []
    pool = buffers.BufferPool(lambda size: sizes.append(size) or np.empty(size, "u1"))
    assert [len(lent) for lent in [pool.lend(1000) for _ in range(5)]] == [1000] * 5
    assert sizes == [1024, 1024]


def test_idle_buffers_make_room_for_another_size():
    pool = buffers.BufferPool(most_bytes=2048)
    pool.lend(1000)
    assert isinstance(pool.lend(2000).base, buffers._LentBuffer)


@pytest.mark.parametrize("name", ["x.npy", "x.h5", "x.zarr", "x.records"])
def test_a_large_batch_reuses_the_memory_of_one_that_was_let_go(name, tmp_path):
    values = np.random.default_rng(0).integers(256, size=(32, LARGE_ROW_BYTES), dtype="u1")
    if name == "x.npy":
        np.save(tmp_path / name, values)
        dataset = IndexableDataset(np.load(tmp_path / name, mmap_mode="r"))
    else:
        preprocess_dataset(IndexableDataset(values), tmp_path / name)
        dataset = PreprocessedDataset(tmp_path / name)
    rows = np.arange(31, 11, -1)
    kept, address = dataset[rows][0][3:], dataset[rows - 1][0].ctypes.data
    decoy = np.ones(20 * LARGE_ROW_BYTES + 64, "u1")
    assert dataset[rows - 2][0].ctypes.data == address != decoy.ctypes.data
    assert np.array_equal(kept, values[rows[3:]])


def _size_of_new_batch():
    return len(buffers.batch_memory(1 << 20))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_worker_that_is_forked_while_a_pool_is_set_does_not_use_it():
    pool = buffers.BufferPool(lambda size: pytest.fail("A forked child cannot pin memory."))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        future = call_with(buffers.current_pool, pool, executor.submit, _size_of_new_batch)
        assert future.result() == 1 << 20
