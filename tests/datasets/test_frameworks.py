import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from tests.samplers.helpers import Recording


def squares():
    return IndexableDataset({"number": np.arange(10), "square": np.arange(10) ** 2})


def test_several_examples_come_from_one_read():
    dataset = Recording(9)
    assert dataset.__getitems__([5, 1, 5]) == [(5,), (1,), (5,)]
    assert dataset.reads == [[5, 1, 5]]


def test_a_dataset_is_a_grain_source():
    grain = pytest.importorskip("grain")
    batches = list(grain.MapDataset.source(squares()).shuffle(seed=0).batch(4))
    numbers, found = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(numbers) == list(range(10))
    assert np.array_equal(found, numbers**2)


def test_a_grain_checkpoint_restores_on_a_dataset_that_is_built_again():
    grain = pytest.importorskip("grain")

    def start():
        sampler = grain.samplers.IndexSampler(10, shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=squares(), sampler=sampler))

    first, second = start(), start()
    next(first)
    second.set_state(first.get_state())
    assert len(rest := list(second)) == 9
    assert rest == list(first)


@pytest.mark.parametrize("suffix", [None, ".h5", ".zarr", ".records"])
def test_a_data_loader_takes_big_endian_data(tmp_path, suffix):
    torch = pytest.importorskip("torch")
    rows = np.arange(8, dtype=">f4").reshape(4, 2)
    dataset = IndexableDataset({"x": rows, "y": np.arange(4, dtype=">i2"), "listed": list(rows)})
    if suffix:
        dataset = preprocess_dataset(dataset, tmp_path / f"swapped{suffix}")
    x, y, listed = next(iter(torch.utils.data.DataLoader(dataset, batch_size=4)))
    assert (x.dtype, y.dtype) == (torch.float32, torch.int16)
    assert (x.tolist(), y.tolist(), listed.tolist()) == (rows.tolist(), [0, 1, 2, 3], rows.tolist())
