import numpy as np
import pytest

from fuel_stream.datasets import IndexableDataset
from fuel_stream.samplers.rows import scheme_for
from fuel_stream.testing import assert_resumable
from tests.samplers.helpers import ListsOnly, Recording, batches, flat, restored


@pytest.mark.parametrize("batch_size", [1000, None])
@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_shuffling_65537_rows_gives_each_once(shuffle, batch_size):
    options = {"seed": 0, "drop_last": False, "rank": 0, "world_size": 1}
    requests = list(
        scheme_for(65_537, batch_size, shuffle=shuffle, **options).get_request_iterator()
    )
    rows = flat(requests) if batch_size else requests
    assert rows != sorted(rows) == list(range(65_537))


@pytest.mark.parametrize("shuffle", [True, "chunks"])
def test_seeds_and_epochs_do_not_overlap(shuffle):
    def epochs(seed):
        stream = IndexableDataset(np.arange(50)).stream(50, shuffle=shuffle, seed=seed)
        return batches(stream) + batches(stream)

    assert epochs(1) == epochs(1) == epochs(None)
    assert len({tuple(rows) for rows in epochs(1) + epochs(2)}) == 4


@pytest.mark.parametrize("batch_size", [3, None])
@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
def test_every_order_is_restored_at_every_step(shuffle, batch_size):
    assert_resumable(lambda: IndexableDataset(np.arange(7)).stream(batch_size, shuffle=shuffle))


def test_a_state_from_another_seed_is_refused():
    dataset = IndexableDataset(np.arange(9))
    state = iter(dataset.stream(2, shuffle="chunks", seed=1)).state_dict()
    with pytest.raises(ValueError, match="another seed"):
        restored(dataset.stream(2, shuffle="chunks", seed=2), state)


@pytest.mark.parametrize("shuffle", [False, True, "chunks"])
def test_a_dataset_written_for_fuel_streams_in_every_order(shuffle):
    assert sorted(flat(batches(ListsOnly().stream(3, shuffle=shuffle)))) == list(range(0, 40, 2))


def test_chunks_follow_the_blocks_of_the_dataset():
    class Blocked(Recording):
        stored_block_rows = 100

    dataset = Blocked(10_000)
    next(iter(dataset.stream(50, shuffle="chunks")))
    blocks, counts = np.unique(np.array(dataset.reads[0]) // 100, return_counts=True)
    assert len(blocks) == 32
    assert set(counts) == {100}


def test_a_window_of_large_rows_holds_fewer_runs():
    images = np.broadcast_to(np.uint8(0), (10_000, 1024, 1024))
    scheme = IndexableDataset(images).stream(8, shuffle="chunks").iteration_scheme
    assert len(next(scheme.get_request_iterator()).window.runs) == 256


def test_an_unknown_kind_of_shuffle_is_refused():
    with pytest.raises(ValueError, match='False, True or "chunks"'):
        IndexableDataset(np.arange(4)).stream(2, shuffle="blocks")
