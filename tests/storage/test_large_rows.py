"""Large rows are checked a batch at a time, and that finds what a check of each block would."""

import google_crc32c
import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage import open_store
from fuel_stream.storage.codecs import rows_have_crcs
from fuel_stream.storage.reading import memory
from tests.storage.samples import files_of, flip, forge_table, manifest_of
from tests.stores import array_formats, assert_same, every_format

# Two rows of the first width share a block. A row of the second has its own.
SHARED, OWN = 1 << 16, 70_001


def random_rows(count, width):
    return np.random.default_rng(0).integers(0, 256, (count, width), np.uint8)


def save_rows(path, width):
    rows = random_rows(12, width)
    preprocess_dataset(IndexableDataset({"x": rows}).stream(4), path, progress=False)
    return rows


def damage(path, row):
    needle = row[1000:1032].tobytes()
    (file,) = (file for file in files_of(path) if needle in file.read_bytes())
    flip(file, file.read_bytes().index(needle))


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("width", [1, 7, SHARED, OWN])
def test_rows_match_their_own_checksums_and_no_others(count, width):
    rows = random_rows(count, width)
    crcs = [google_crc32c.value(row.tobytes()) for row in rows]
    assert rows_have_crcs(rows, crcs)
    assert rows_have_crcs(rows, crcs[::-1]) == (count == 1)
    for bit in range(64):
        wrong = np.array(crcs, np.uint64)
        wrong[bit % count] ^= np.uint64(1 << bit)
        assert not rows_have_crcs(rows, wrong.view(np.int64).tolist())
    for row in rows:
        row[-1] ^= 1
        assert not rows_have_crcs(rows, crcs)


@every_format
@pytest.mark.parametrize("width", [SHARED, OWN])
@pytest.mark.parametrize("read_before", [[], [0, 1, 2, 3]])
def test_damage_is_named_each_time_and_spares_the_other_rows(path, width, read_before):
    rows = save_rows(path, width)
    damage(path, rows[6])
    store = PreprocessedDataset(path)
    assert_same(store[read_before], (rows[read_before],))
    named = "4 to 7" if path.suffix == ".records" else "6 to 7" if width == SHARED else "6 to 6"
    for request in ([6, 6], [3, 6, 0, 1], slice(None), 6):
        with pytest.raises(CorruptStoreError, match=f"'x', rows {named} .* fails its checksum"):
            store[request]
    assert_same(store[[11, 0, 4, 4]], (rows[[11, 0, 4, 4]],))


@every_format
def test_the_same_damage_in_two_rows_does_not_cancel_out(path):
    rows = save_rows(path, OWN)
    damage(path, rows[2])
    damage(path, rows[3])
    with pytest.raises(CorruptStoreError):
        PreprocessedDataset(path)[[2, 3]]


@array_formats
@pytest.mark.parametrize("error", [(0, 1, 0), (0, 0, 1 << 40)], ids=["length", "checksum"])
def test_a_wrong_entry_of_the_table_is_refused_even_if_its_row_is_whole(path, error):
    save_rows(path, OWN)
    table = open_store(path).table("s0.values").copy()
    table[6] += error
    forge_table(path, manifest_of(path), "s0.values", table)
    with pytest.raises(CorruptStoreError, match=r"rows 6 to 6 .* fails its checksum"):
        PreprocessedDataset(path)[[5, 6, 7]]


@array_formats
def test_a_sound_batch_is_checked_by_one_call_and_only_once(path, monkeypatch):
    rows, calls = save_rows(path, OWN), []
    store = PreprocessedDataset(path)
    for name in ("rows_have_crcs", "extend_array_crc32c"):
        real = getattr(memory, name)
        monkeypatch.setattr(memory, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
    for _ in range(2):
        assert_same(store[[9, 2, 2, 5]], (rows[[9, 2, 2, 5]],))
    assert calls == ["rows_have_crcs"]
    assert_same(store[[9, 2, 5, 0]], (rows[[9, 2, 5, 0]],))
    assert calls == ["rows_have_crcs", "extend_array_crc32c"]
