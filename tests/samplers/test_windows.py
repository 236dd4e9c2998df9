import multiprocessing
import os
import pickle
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.core.values import object_array
from fuel_stream.datasets import Dataset, IndexableDataset
from fuel_stream.samplers import ChunkSampler, WeightedSampler
from fuel_stream.streams import DataStream
from fuel_stream.testing import _equal, assert_resumable
from tests.samplers.helpers import ListsOnly, Recording, batches, epoch


def chunks(rows=20, batch_size=3):
    return ChunkSampler(rows, batch_size, chunk_size=4, preload_nchunks=2)


@pytest.mark.parametrize("batch_size", [3, None])
def test_what_is_cut_from_a_window_equals_plain_indexing(batch_size):
    dataset = IndexableDataset(
        {
            "dense": np.arange(120, dtype="f2").reshape(20, 2, 3),
            "labels": np.arange(20, dtype="u1"),
            "list": [f"row {row}" for row in range(20)],
            "ragged": object_array([np.arange(row) for row in range(20)]),
            "sparse": scipy.sparse.random_array((20, 7), density=0.3, format="csr", rng=0),
        }
    )
    requests = epoch(chunks(20, batch_size))
    expected = [dataset[rows if batch_size else rows[0]] for rows in requests]
    assert _equal(list(DataStream(dataset, chunks(20, batch_size))), expected)


@pytest.mark.parametrize("make", [chunks, lambda: WeightedSampler(np.ones(20), 3)])
def test_a_dataset_written_for_fuel_is_asked_with_lists(make):
    for (doubles, names), rows in zip(DataStream(ListsOnly(), make()), epoch(make()), strict=True):
        assert doubles.tolist() == [2 * row for row in rows]
        assert names == [f"row {row}" for row in rows]


@pytest.mark.parametrize("batch_size", [3, None])
def test_a_request_means_the_same_to_a_dataset_that_is_asked_directly(batch_size):
    dataset = IndexableDataset(np.arange(20))
    direct = [dataset[request] for request in chunks(20, batch_size).get_request_iterator()]
    assert batches(direct) == epoch(chunks(20, batch_size))


@pytest.mark.parametrize("name", ["rows.h5", "rows.zarr", "rows.records"])
def test_a_store_of_sparse_rows_is_chunk_shuffled_on_ranks(tmp_path, name):
    matrix = scipy.sparse.random_array((301, 40), density=0.1, format="csr", rng=0)
    dataset = IndexableDataset({"row": np.arange(301), "counts": matrix})
    saved, seen = preprocess_dataset(dataset.stream(64), tmp_path / name), []
    for rank in range(2):
        for rows, counts in saved.stream(32, shuffle="chunks", rank=rank, world_size=2):
            assert (counts != matrix[rows]).nnz == 0
            seen += rows.tolist()
    assert seen != sorted(seen) == list(range(301))


def test_each_window_is_one_read_in_ascending_order():
    dataset = Recording(20)
    list(DataStream(dataset, chunks(20, 4)))
    assert [len(rows) for rows in dataset.reads] == [8, 8, 4]
    assert all(rows == sorted(rows) for rows in dataset.reads)


@pytest.mark.parametrize("batch_size", [3, None])
def test_copies_of_requests_are_right_in_any_order_in_any_copy_of_the_stream(batch_size):
    stream = DataStream(IndexableDataset(np.arange(20)), chunks(20, batch_size))
    requests = [*stream.iteration_scheme.get_request_iterator()]
    requests += stream.iteration_scheme.get_request_iterator()
    random.Random(0).shuffle(requests)
    stream.get_data(requests[0])
    other = pickle.loads(pickle.dumps(stream))
    for request in requests:
        copy = pickle.loads(pickle.dumps(request))
        assert copy.group == request.group
        assert other.get_data(copy)[0].tolist() == np.asarray(request).tolist()


def test_requests_pickle_small_and_share_a_group_only_within_a_window():
    sampler = ChunkSampler(10**6, 8, chunk_size=10**4, preload_nchunks=10)
    assert len(pickle.dumps(next(sampler.get_request_iterator()))) < 1000
    groups = [request.group for request in chunks(20, 4).get_request_iterator()]
    assert [groups.index(group) for group in groups] == [0, 0, 2, 2, 4]


def test_threads_share_a_window_and_do_not_disturb_each_other():
    dataset = Recording(16)
    stream = DataStream(dataset, chunks(16, 4))
    requests = list(stream.iteration_scheme.get_request_iterator())
    together = threading.Barrier(len(requests))

    def read(request):
        together.wait()
        return stream.get_data(request)

    with ThreadPoolExecutor(len(requests)) as pool:
        assert batches(pool.map(read, requests)) == [list(request) for request in requests]
    assert len(dataset.reads) == 2


@pytest.mark.parametrize("batch_size", [4, None])
def test_a_window_is_let_go_before_the_next_is_read(batch_size):
    windows = []

    class Watched(Dataset):
        provides_sources = ("data",)

        def get_data(self, state=None, request=None):
            assert all(window() is None for window in windows)
            data = np.zeros((len(request), 2))
            windows.append(weakref.ref(data))
            return (data,)

    kept = list(DataStream(Watched(), chunks(20, batch_size)))
    assert (len(windows), len(kept)) == (3, 20 // (batch_size or 1))


def test_a_dataset_that_returns_too_few_rows_is_named():
    class Short(ListsOnly):
        def get_data(self, state=None, request=None):
            return super().get_data(state, request[1:])

    with pytest.raises(ValueError, match="asked for 6 rows, but Short gave 5 of source 'double'"):
        list(DataStream(Short(), chunks()))


def test_a_dataset_that_draws_random_numbers_is_restored_within_a_window():
    class Noisy(Dataset):
        provides_sources = ("noise",)

        def __init__(self):
            self.rng = np.random.RandomState(0)

        def get_data(self, state=None, request=None):
            return (self.rng.rand(len(request)),)

    assert_resumable(lambda: DataStream(Noisy(), chunks(12)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_fork_while_a_thread_reads_a_window_does_not_hang():
    parent, is_reading, may_go_on = os.getpid(), threading.Event(), threading.Event()

    class Slow(Dataset):
        provides_sources, num_examples = ("row",), 20

        def get_data(self, state=None, request=None):
            if os.getpid() == parent:
                is_reading.set()
                may_go_on.wait()
            return (np.array(request),)

    stream = DataStream(Slow(), sampler := chunks())
    request = next(sampler.get_request_iterator())
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stream.get_data, request)
        is_reading.wait()
        child = multiprocessing.get_context("fork").Process(target=stream.get_data, args=(request,))
        child.start()
        may_go_on.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
