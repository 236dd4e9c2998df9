"""Damage gives the right data or a CorruptStoreError, and verify() finds all of it."""

import contextlib
import random
import re
import shutil

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage import open_store
from tests.storage.samples import (
    LAYOUTS,
    MANIFEST_FILE,
    TABLE_FILE,
    block_place,
    files_of,
    flip,
    reads_of,
    save_sample,
)
from tests.stores import THOROUGH, array_formats, assert_same, every_format, examples

pytestmark = pytest.mark.usefixtures("small_blocks")

MUTATIONS = 2000 if THOROUGH else 25


def mutated(rng, data, others, landmarks):
    """Give a file's new bytes, or None for a file that is lost."""
    at = rng.choice([rng.randrange(len(data)), min(rng.choice(landmarks), len(data) - 1)])
    size = rng.choice([1, 8, 64])
    return rng.choice(
        [
            *[data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]] * 4,
            data[:at] + bytes(size) + data[at + size :],
            data[:at],
            data[:at] + data[at + size :],
            data + bytes(size),
            *(data[:at] + other[at:] for other in others[:1] if len(others) == 1),
            *((None, rng.choice(others)) if len(others) > 1 else ()),
        ]
    )


@pytest.mark.parametrize(("suffix", "compression"), LAYOUTS)
@pytest.mark.slow
def test_no_mutation_gives_wrong_data_or_escapes_verify(path, compression):
    save_sample(path, compression)
    save_sample(twin := path.with_stem("twin"), compression, seed=1)
    expected, store = [read() for read in reads_of(path)], open_store(path)
    starts = [start for key in store.manifest.arrays for start in store.table(key)[:, 0].tolist()]
    landmarks = [*starts, store.manifest.table_offset, *range(0, 400, 40)]
    others = [file.read_bytes() for file in files_of(twin)]
    rng = random.Random(0)
    for _ in range(MUTATIONS):
        file = rng.choice(files_of(path))
        data = file.read_bytes()
        # The twin's file alone is no damage, as it is a whole store.
        if (new := mutated(rng, data, others, landmarks)) == data or [new] == others:
            continue
        file.unlink()
        if new is not None:
            file.write_bytes(new)
        with pytest.raises(CorruptStoreError, match=re.escape(str(path))):  # noqa: PT012
            for read, wanted in zip(reads_of(path), expected, strict=True):
                with contextlib.suppress(CorruptStoreError):
                    assert_same(read(), wanted)
            PreprocessedDataset(path, "train").verify()
        file.unlink(missing_ok=True)
        file.write_bytes(data)


@array_formats
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_damage_names_its_source_and_rows_and_spares_the_others(path, compression):
    items = save_sample(path, compression)["train"]
    flip(*block_place(path, "s0.values", 2))
    store = PreprocessedDataset(path, "train")
    for request in (9, [0, 8], slice(None)):
        with pytest.raises(
            CorruptStoreError, match="source 'dense', rows 8 to 11 of split 'train'"
        ):
            store[request]
    assert_same(store[16:32], items[1])


@every_format
def test_damage_to_values_of_varying_length_is_traced_to_their_rows(path):
    texts = [f"{row:03}" * 30 for row in range(20)]
    preprocess_dataset(examples(texts), path)
    for file in files_of(path):
        file.write_bytes(file.read_bytes().replace(b"012012", b"012013", 1))
    with pytest.raises(CorruptStoreError, match=r"source 'x', rows (9|1[0-2]) to 1[2-4] of split"):
        PreprocessedDataset(path)[12]
    assert PreprocessedDataset(path)[3] == (texts[3],)
    assert PreprocessedDataset(path, verify=False)[12] != (texts[12],)
    with pytest.raises(CorruptStoreError):
        PreprocessedDataset(path, verify=False).verify()


@pytest.mark.parametrize("suffix", [".zarr"])
def test_true_zeros_read_and_a_deleted_chunk_raises(path):
    preprocess_dataset(IndexableDataset({"x": np.zeros((48, 8))}), path)
    (path / "x/c/1/0").unlink()
    store = PreprocessedDataset(path)
    assert_same(store[:16], (np.zeros((16, 8)),))
    with pytest.raises(CorruptStoreError, match=r"source 'x', rows 16 .* missing in .*x/c/1/0"):
        store[16]


@pytest.mark.parametrize("suffix", [".records"])
def test_a_records_file_cut_between_any_two_records_is_an_error(path):
    preprocess_dataset(examples([np.arange(3), {"a": 1}, np.arange(3)]), path)
    data, ends = path.read_bytes(), []
    with open(path, "rb") as file:
        while file.tell() < len(data):
            ends.append(file.tell())
            np.load(file, allow_pickle=True)
    assert len(ends) > 5
    for end in ends:
        path.write_bytes(data[:end])
        with pytest.raises(CorruptStoreError, match=r"cut short|empty"):
            PreprocessedDataset(path)


@pytest.mark.parametrize("suffix", [".h5", ".records"])
def test_no_flip_or_cut_in_the_header_passes_it_off_as_a_plain_record(path):
    preprocess_dataset(examples([1, 2]), path)
    data = path.read_bytes()
    for offset in range(448):
        for new in (data[:offset], data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]):
            path.write_bytes(new)
            with pytest.raises(CorruptStoreError):
                PreprocessedDataset(path)


def report_of(store):
    with pytest.raises(CorruptStoreError) as caught:
        store.verify()
    return str(caught.value)


@every_format
def test_verify_lists_every_damaged_run_even_when_the_manifest_is_hit_too(path):
    save_sample(path)
    store, header = PreprocessedDataset(path, "test"), open_store(path).header
    store.verify()
    key = "body" if path.suffix == ".records" else "s0.values"
    places = [block_place(path, key, block) for block in (1, 2, 5)]
    places += [block_place(path, "s2.offsets", 0), block_place(path, "p0.batches", 0)]
    places.append((path, header.manifest_offset) if header else (path / MANIFEST_FILE, 0))
    for place in places:
        flip(*place)
    lines = report_of(store).splitlines()[1:-1]
    assert len(lines) == 5
    assert "the manifest fails its checksum" in lines[0]
    for place in ("source 'dense'", "source 'text', rows 0 to", "The index of split 'train'"):
        assert any(place in line for line in lines)


@pytest.mark.parametrize("suffix", [".zarr"])
def test_verify_lists_every_damaged_file_even_without_the_block_table(path):
    save_sample(path)
    store = PreprocessedDataset(path, "train")
    flip(*block_place(path, "s0.values", 1))
    flip(path / "dense/c/2/0", -1)
    flip(path / "zarr.json", 5)
    shutil.rmtree(path / "text/values")
    (path / TABLE_FILE).unlink()
    report = report_of(store)
    for name in (TABLE_FILE, "dense/c/0/0", "dense/c/2/0", "zarr.json", "text/values/zarr.json"):
        assert f"{path}/{name}" in report
    assert "source 'dense', rows 4 to 7 of" in report
    assert f"{path}/dense/c/1/0" not in report


@pytest.mark.parametrize("suffix", [".zarr"])
def test_two_shards_that_change_places_are_noticed(path):
    save_sample(path)
    first, second = path / "dense/c/0/0", path / "dense/c/1/0"
    data = first.read_bytes()
    second.replace(first)
    second.write_bytes(data)
    for row in (0, 16):
        with pytest.raises(CorruptStoreError, match=f"'dense', rows {row} "):
            PreprocessedDataset(path, "train")[row]
