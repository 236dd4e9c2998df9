"""A true shuffle of data that is not in memory, or is compressed."""

import json
import os
import pickle
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.core import read_ahead
from fuel_stream.datasets import (
    ConcatenatedDataset,
    IndexableDataset,
    IterableDataset,
    MixedDataset,
    PackedDataset,
)
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.samplers import base, gathering
from fuel_stream.storage import block_layout, codecs
from fuel_stream.storage.reading import files, memory
from fuel_stream.storage.reading.store import Store, open_store
from fuel_stream.storage.writing import container

SUFFIXES = [".h5", ".zarr", ".records"]
ROWS = np.random.default_rng(0).integers(0, 16, (6000, 3072), np.uint8)


def save(values, path, **options):
    dataset = IndexableDataset({"x": values, "row": np.arange(len(values))})
    preprocess_dataset(dataset.stream(500), path, progress=False, **options)
    return path


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def evict(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def from_store(suffix, ragged=False, **options):
    def make(folder):
        values = [row[: 3000 + n % 70] for n, row in enumerate(ROWS)] if ragged else ROWS
        path = save(values, folder / f"store{suffix}", **options)
        return lambda: PreprocessedDataset(path)

    return make


def from_npy(folder):
    np.save(folder / "x.npy", ROWS)
    return lambda: IndexableDataset(
        {"x": np.load(folder / "x.npy", mmap_mode="r"), "row": np.arange(len(ROWS))}
    )


def from_hdf5(folder):
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = ROWS
    return lambda: IndexableDataset({"x": h5py.File(folder / "x.h5")["x"], "row": range(len(ROWS))})


def concatenated(folder):
    opened = from_npy(folder)
    return lambda: ConcatenatedDataset([opened(), opened()])


MAKERS = {
    **{suffix: from_store(suffix) for suffix in SUFFIXES},
    "ragged": from_store(".h5", ragged=True),
    "zstd": from_store(".zarr", compression="zstd"),
    "npy": from_npy,
    "hdf5": from_hdf5,
    "concatenated": concatenated,
}


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's count of reads")
@pytest.mark.parametrize("name", MAKERS)
def test_a_cold_shuffle_reads_little_more_than_its_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_HINTED_ROWS", 20)
    monkeypatch.setattr(gathering, "_LEAST_ROWS", 20)
    opened = MAKERS[name](tmp_path)
    evict(tmp_path)
    start = bytes_read()
    batches = iter(opened().stream(20, shuffle=True, rank=1, world_size=2))
    next(batches)
    if (before := bytes_read()) == start:
        pytest.skip("This file system has no disk behind it.")
    for values, rows in islice(batches, 10):
        assert all(np.array_equal(v, ROWS[r, : len(v)]) for v, r in zip(values, rows, strict=True))
    assert bytes_read() - before < 5 * 200 * 3072


def test_rows_in_memory_get_almost_no_advice(tmp_path, monkeypatch):
    advised = []
    monkeypatch.setattr(read_ahead, "disk_reads", lambda: (0, 0))
    monkeypatch.setattr(read_ahead, "advise", lambda addresses, _: advised.extend(addresses))
    list(from_npy(tmp_path)().stream(100, shuffle=True))
    assert 0 < len(advised) < 10


class Listening(IndexableDataset):
    heard = []  # noqa: RUF012

    def prefetch_rows(self, rows):
        self.heard.extend(rows.tolist())


@pytest.mark.parametrize("restore", ["state", "pickle"])
def test_each_row_of_a_rank_is_hinted_once_and_early_also_after_a_restore(restore, monkeypatch):
    monkeypatch.setattr(base, "_HINTED_ROWS", 20)
    monkeypatch.setattr(Listening, "heard", [])

    def epoch():
        return iter(Listening(np.arange(400)).stream(10, shuffle=True, rank=1, world_size=2))

    batches = epoch()
    (first,) = next(batches)
    assert Listening.heard[:10] == first.tolist()
    assert len(Listening.heard) == 40
    if restore == "pickle":
        batches = pickle.loads(pickle.dumps(batches))
    else:
        state, batches = json.loads(json.dumps(batches.state_dict())), epoch()
        batches.load_state_dict(state)
    Listening.heard.clear()
    assert np.concatenate([rows for (rows,) in batches]).tolist() == Listening.heard


def test_packing_and_mixing_pass_hints_down_but_not_for_very_long_examples(monkeypatch):
    monkeypatch.setattr(Listening, "heard", [])
    tokens = Listening([np.full(40_000 if n == 3 else 50 + n, n) for n in range(20)])
    for dataset in (
        PackedDataset(tokens, 64, shuffle=True),
        PackedDataset(MixedDataset([tokens], [1], 20), 64, method="best_fit"),
    ):
        Listening.heard.clear()
        next(iter(dataset.stream(2, shuffle=True)))
        assert set(Listening.heard) == set(range(20)) - {3}
    Listening.heard.clear()
    batches = list(MixedDataset([Listening(np.arange(90))], [1], 50).stream(10, shuffle=True))
    assert np.concatenate(batches, axis=None).tolist() == Listening.heard


@pytest.fixture
def cold(monkeypatch):
    """Give small arrays the checksums of their pieces, and make readers use them."""
    reads = iter(range(10**9))
    monkeypatch.setattr(container, "_LEAST_SUMMED_BYTES", 0)
    monkeypatch.setattr(memory, "disk_reads", lambda: next(reads))


@pytest.mark.usefixtures("cold")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cold_read_checks_its_own_rows_and_not_their_neighbours(suffix, tmp_path):
    path = save(ROWS[:200], tmp_path / f"store{suffix}")
    preprocess_dataset(
        IndexableDataset({"x": ROWS[200:300], "row": np.arange(200, 300)}).stream(500),
        path,
        if_exists="append",
    )
    file = next(path.glob("x/c/0/*")) if path.is_dir() else path
    data = bytearray(file.read_bytes())
    data[data.index(ROWS[240].tobytes()) + 3071] ^= 1
    file.write_bytes(data)
    dataset = PreprocessedDataset(path)
    dataset[[0, 100]]
    sound = [n for n in range(299, -1, -1) if abs(n - 240) > 2]
    assert np.array_equal(dataset[sound][0], ROWS[sound])
    for request in ([3, 240], 240, slice(200, 260)):
        with pytest.raises(CorruptStoreError, match="fails its checksum"):
            dataset[request]


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize(("width", "block_rows", "run"), [(3072, 1, 32), (1100, 2, 64)])
def test_zstd_has_a_frame_for_a_row_or_so_and_keeps_the_length_of_a_run(
    suffix, width, block_rows, run, tmp_path
):
    values = ROWS[:301, :width]
    path = save(values, tmp_path / f"store{suffix}", compression="zstd")
    dataset = PreprocessedDataset(path)
    assert open_store(path).manifest.arrays["s0.values"].block_rows == block_rows
    assert dataset.stored_block_rows == run
    for request in (np.random.default_rng(0).integers(301, size=400), slice(3, 301), 7, []):
        assert np.array_equal(dataset[request][0], values[request])
    dataset.verify()
    outside = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    assert np.array_equal(outside["x"][290:], values[290:])


def test_rows_that_turn_ragged_are_read_from_their_small_frames(tmp_path):
    values = [*ROWS[:500], *(row[: n * 7] for n, row in enumerate(ROWS[500:600]))]
    examples = IterableDataset({"x": iter(values)}).stream()
    path = tmp_path / "store.zarr"
    preprocess_dataset(examples, path, compression="zstd")
    assert open_store(path).manifest.arrays["s0.values"].block_bytes == 3072
    for batch in ([599, 3, 500, 550, 551, 3], range(490, 600)):
        (found,) = PreprocessedDataset(path)[list(batch)]
        assert all(np.array_equal(row, values[n]) for row, n in zip(found, batch, strict=True))


@pytest.mark.parametrize(("cache_bytes", "decodings"), [(1 << 40, 1), (500_000, 2)])
def test_small_frames_are_decoded_once_if_all_fit_the_cache(
    cache_bytes, decodings, tmp_path, monkeypatch
):
    dataset = PreprocessedDataset(
        save(ROWS[:200], tmp_path / "a.h5", compression="zstd"), sources="x"
    )
    counts, decode = [], codecs.decode_frames
    monkeypatch.setenv("FUEL_CACHE_BYTES", str(cache_bytes))
    monkeypatch.setattr(codecs, "decode_frames", lambda *a: counts.append(len(a[1])) or decode(*a))
    for rows in (slice(50), np.arange(200)[::-1], slice(50, 200)):
        (values,) = dataset[rows]
        assert np.array_equal(values, ROWS[:200][rows])
        values[:] = 0
    assert sum(counts) == 200 * decodings


@pytest.fixture(params=[".h5", ".zarr"])
def paged(request, tmp_path, monkeypatch):
    """A store, made in two steps, whose table has pages; and a way to change that table."""
    monkeypatch.setattr(container, "_LEAST_PAGED_BLOCKS", 200)
    monkeypatch.setattr(block_layout, "SHARD_BYTES", 100 * 3072)
    path = save(ROWS[:300], tmp_path / f"store{request.param}", compression="zstd")
    store = open_store(save(ROWS[300:400], path, if_exists="append"))
    start = store.manifest.table_offset + 24 * store.manifest.arrays["s0.values"].first_block
    return path, np.memmap(path / store.table_file, "<i8", "r+", start, (400, 3))


def test_a_long_table_is_never_read_whole(paged, monkeypatch):
    read, table = [], Store.table
    monkeypatch.setattr(Store, "table", lambda self, key: read.append(key) or table(self, key))
    dataset, rows = PreprocessedDataset(paged[0]), np.random.default_rng(0).permutation(400)
    assert np.array_equal(dataset[rows][0], ROWS[rows])
    assert "s0.values" not in read
    dataset.verify()


@pytest.mark.parametrize("verify", [True, False])
def test_damage_to_a_page_of_the_table_stops_only_its_own_rows(paged, verify):
    path, table = paged
    offset, length, crc = table[390].tolist()
    for entry in (
        table[391].copy(),
        (0, 0, 0),
        (offset, length + 1, crc),
        *((offset + shift, length, crc) for shift in (1, 2**40, 2**62, -(2**40))),
    ):
        table[390] = entry
        dataset = PreprocessedDataset(path, verify=verify)
        assert np.array_equal(dataset[[5, 383]][0], ROWS[[5, 383]])
        with pytest.raises(CorruptStoreError):
            dataset[[5, 390]]
        with pytest.raises(CorruptStoreError, match="block table"):
            dataset.verify()


def test_a_paged_store_is_read_and_checked_without_maps(paged, monkeypatch):
    path, table = paged
    monkeypatch.setattr(files, "_may_map", lambda: False)
    assert np.array_equal(PreprocessedDataset(path)[[399, 2]][0], ROWS[[399, 2]])
    table[2] = table[3]
    with pytest.raises(CorruptStoreError, match="block table"):
        PreprocessedDataset(path)[[2]]


def test_a_damaged_frame_is_named_by_its_row(tmp_path):
    path = save(ROWS[:100], tmp_path / "store.h5", compression="zstd")
    data = bytearray(path.read_bytes())
    data[open_store(path).table("s0.values")[40, 0] + 5] ^= 1
    path.write_bytes(data)
    for verify in (True, False):
        with pytest.raises(CorruptStoreError, match="rows 40 to 40"):
            PreprocessedDataset(path, verify=verify)[[3, 40, 5]]
