"""``block_bytes=`` sets the size of the blocks, and nothing that a reader of the data can see."""

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import FileDataset, IndexableDataset, IterableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.storage import block_layout, open_store
from fuel_stream.transformers import Mapping
from tests.preprocess.faults import raising
from tests.preprocess.folders import photos, write
from tests.stores import assert_same

ROWS = np.random.default_rng(0).integers(0, 9, (500, 1500), np.uint8)


def block_size(path, key="s0.values"):
    return open_store(path).manifest.arrays[key].block_bytes


def by_chunks(saved):
    saved.verify()
    return saved.stored_block_rows, list(saved.stream(50, shuffle="chunks", seed=1))


@pytest.mark.parametrize(
    ("suffix", "compression"),
    [(".h5", None), (".h5", "zstd"), (".zarr", "lz4"), (".records", None)],
)
@pytest.mark.parametrize("turns_ragged", [False, True])
def test_the_blocks_change_and_the_order_does_not(suffix, compression, turns_ragged, quick_path):
    def save(size):
        dataset = IterableDataset({"x": iter([*ROWS, ROWS[0, : 7 if turns_ragged else None]])})
        path = quick_path / f"{size}{suffix}"
        return preprocess_dataset(dataset, path, compression=compression, block_bytes=size)

    usual = by_chunks(save(None))
    for size in (7000, 400_000):
        assert_same(by_chunks(saved := save(size)), usual)
        key = "body" if suffix == ".records" else "s0.values"
        assert size / 2 < block_size(saved.path, key) <= size


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_an_append_keeps_the_size(suffix, path, monkeypatch):
    monkeypatch.setattr(block_layout, "SHARD_BYTES", 100_000)
    dataset = IndexableDataset(ROWS)
    preprocess_dataset(dataset, path, block_bytes=6000)
    saved = preprocess_dataset(dataset, path, if_exists="append", attrs={"run": 2})
    assert (block_size(path), saved.stored_block_rows) == (6000, 64)
    assert np.array_equal(saved[:][0], np.tile(ROWS, (2, 1)))
    with pytest.raises(ValueError, match="has block_bytes=6000, so 3000 cannot be added"):
        preprocess_dataset(dataset, path, if_exists="append", block_bytes=3000)


@pytest.mark.usefixtures("small_blocks")
def test_a_resumed_save_keeps_the_size_and_the_order(quick_path, work):
    def save(name, size=1024):
        return preprocess_dataset(work.stream(range(200)), quick_path / name, block_bytes=size)

    work.trouble[150] = raising(ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        save("a.zarr")
    with pytest.raises(StaleStoreError, match="block_bytes changed"):
        save("a.zarr", 2048)
    work.made.clear()
    resumed = save("a.zarr")
    assert len(work.made) < 60
    assert block_size(resumed.path) == 1024
    assert_same(by_chunks(resumed), by_chunks(save("b.zarr", None)))


def test_an_update_keeps_rows_only_at_the_same_size(quick_path):
    def update(size):
        stream = FileDataset(quick_path / "in", sources="data").stream()
        stream = stream.pipe(Mapping, lambda item: (np.full(1000, len(item[0]), "u1"),))
        path = quick_path / "a.h5"
        saved = preprocess_dataset(stream, path, if_exists="update", block_bytes=size)
        return saved.last_update.kept, block_size(path)

    write(quick_path / "in", photos(9))
    update(2000)
    write(quick_path / "in", photos(1, 9))
    assert update(2000) == (9, 2000)
    assert update(4000) == (0, 4000)


@pytest.mark.parametrize("size", [0, 32, True, 2**30 + 1, 4096.0, "4k"])
def test_a_bad_size_is_refused(size, quick_path):
    with pytest.raises((TypeError, ValueError), match="block_bytes must be"):
        preprocess_dataset(IndexableDataset(ROWS), quick_path / "a.h5", block_bytes=size)
    assert not list(quick_path.iterdir())
