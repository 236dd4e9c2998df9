"""Stores whose checksums agree with false claims. None may crash a reader or exhaust it."""

import contextlib
import copy
import os
import random
import tracemalloc

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, SpecError, StoreError
from fuel_stream.storage import codecs, open_store
from fuel_stream.storage.block_layout import BlockLayout, new_array
from fuel_stream.storage.reading.mapped import MappedColumn
from tests.storage.samples import (
    LAYOUTS,
    MANIFEST_FILE,
    block_place,
    forge_header,
    forge_manifest,
    forge_table,
    manifest_of,
    reads_of,
    save_sample,
)
from tests.stores import THOROUGH, array_formats, every_format

pytestmark = pytest.mark.usefixtures("small_blocks")

FORGERIES = 2000 if THOROUGH else 36
ODDITIES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**55,
    2**64,
    1.5,
    "",
    "|O",
    "V0",
    "(1,",
    "..",
    [],
    [0],
    {},
]


@pytest.fixture
def guarded(monkeypatch):
    """Fail on any read of a mapped array that touches an address outside its own maps."""

    class Guard:
        def __init__(self, column, view, size=None):
            self.view, self.size = view, size
            base = column._memory.__array_interface__["data"][0]
            maps = column._mapped._maps
            starts = [data.__array_interface__["data"][0] - base for data in maps]
            self.spans = [(s, s + len(data)) for s, data in zip(starts, maps, strict=True)]

        def __getitem__(self, index):
            if self.size is None:
                spans = [(index.start, index.stop)]
            else:
                spans = [(start, start + self.size) for start in index.tolist()]
            for start, stop in spans:
                assert any(low <= start <= stop <= high for low, high in self.spans)
            return self.view[index]

    def __init__(self, *args, original=MappedColumn.__init__):
        original(self, *args)
        if not self._is_contiguous:
            items_of = self._gather.items_of
            self._view = Guard(self, self._view)
            self._gather.items_of = lambda size: Guard(self, items_of(size), size)

    monkeypatch.setattr(MappedColumn, "__init__", __init__)


def read_or_refuse(path, verify):
    """Tell whether all of a store can be read. A refusal has to be one of our own errors."""
    try:
        reads = [*reads_of(path, verify=verify)]
    except StoreError:
        return False
    refusals = 0
    for read in reads:
        try:
            read()
        except StoreError:
            refusals += 1
    with contextlib.suppress(CorruptStoreError):
        PreprocessedDataset(path, "train").verify()
    return not refusals


def fields(value):
    """Yield each (holder, key) of a manifest, at any depth."""
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list) and key not in ("files", "pipelines"):
            yield from fields(child)


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize(("suffix", "compression"), LAYOUTS)
def test_no_forged_manifest_or_table_leads_a_reader_astray(path, compression):
    save_sample(path, compression)
    true, store, rng = manifest_of(path), open_store(path), random.Random(0)
    tables = {key: store.table(key).copy() for key in true["arrays"]}
    victim = path / "_fuel_stream/blocks/c/0/0" if path.is_dir() else path
    original, outcomes = victim.read_bytes(), set()
    for number in range(FORGERIES):
        if number % 3:
            manifest = copy.deepcopy(true)
            holder, key = rng.choice(list(fields(manifest)))
            value = holder[key]
            is_count = type(value) is int and rng.random() < 0.7
            holder[key] = rng.choice([value + 1, value - 1, value * 2] if is_count else ODDITIES)
            forge_manifest(path, manifest)
        else:
            table = tables[key := rng.choice(list(tables))].copy()
            table[rng.randrange(len(table)), rng.randrange(2)] += rng.choice([-1, 1, 900, 2**40])
            forge_table(path, true, key, table)
        outcomes.add(read_or_refuse(path, verify=number % 2))
        victim.unlink()
        victim.write_bytes(original)
    assert outcomes == {True, False}


@pytest.mark.usefixtures("guarded")
@every_format
def test_no_false_index_leads_an_unchecked_reader_astray(path):
    save_sample(path)
    arrays, rng = open_store(path).manifest.arrays, random.Random(0)
    keys = [key for key in arrays if key != "body" and not key.endswith(".values")]
    outcomes = set()
    for _ in range(FORGERIES // 2):
        file, offset = block_place(path, rng.choice(keys), 0)
        data, offset = file.read_bytes(), offset + 8 * rng.randrange(2)
        lie = np.int64(rng.choice([-1, -(2**63), 3, 10**6, 2**40, 2**61, 2**63 - 1]))
        file.unlink()
        file.write_bytes(data[:offset] + lie.tobytes() + data[offset + 8 :])
        outcomes.add(read_or_refuse(path, verify=False))
        file.unlink()
        file.write_bytes(data)
    assert False in outcomes


@array_formats
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("rows", "block_rows", "width"), [(2**50, 1, 1), (2**45, 2**45, 1), (1, 1, 2**30)]
)
def test_absurd_sizes_that_agree_with_each_other_are_refused_before_any_allocation(
    path, compression, rows, block_rows, width
):
    preprocess_dataset(IndexableDataset(np.ones((1, 1), "u1")), path, compression=compression)
    manifest = manifest_of(path)
    manifest["arrays"]["s0.values"].update(rows=rows, block_rows=block_rows, row_shape=[width])
    manifest["sources"]["data"].update(rows=rows, shape=[width])
    manifest["splits"]["train"].update(items=rows, examples=rows)
    forge_manifest(path, manifest)
    tracemalloc.start()
    try:
        with pytest.raises(CorruptStoreError, match=r"absurd|shorter than"):
            PreprocessedDataset(path)[0]
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@every_format
def test_deep_nesting_and_other_nonsense_are_refused(path):
    preprocess_dataset(IndexableDataset([1]), path)
    true = manifest_of(path)
    deep = {**true, "attrs": {"a": eval("[" * 70 + "]" * 70)}}
    for manifest, problem in [
        (b"[" * 100_000, "nests deeper"),
        (deep, "nests deeper"),
        (b"\xff{", "refused"),
        (b"[]", "malformed"),
        ({**true, "complete": False}, "not of a whole store"),
        ({**true, "files": {"../secret": 0}}, "outside the store"),
        ({**true, "pipelines": [{}]}, "pipeline"),
    ]:
        forge_manifest(path, manifest)
        with pytest.raises(CorruptStoreError, match=problem):
            PreprocessedDataset(path)


@every_format
def test_a_manifest_over_64_mib_is_not_read(path):
    preprocess_dataset(IndexableDataset([1]), path)
    if path.is_dir():
        os.truncate(path / MANIFEST_FILE, 65 << 20)
    else:
        forge_header(path, manifest_bytes=65 << 20)
    with pytest.raises(CorruptStoreError, match=r"larger than 64 MiB|absurd size"):
        PreprocessedDataset(path)


@pytest.mark.parametrize("suffix", [".zarr"])
@pytest.mark.parametrize("place", ["../other", "/etc", "a/../../b", "C:\\x"])
def test_an_array_cannot_lie_outside_its_store(path, place):
    preprocess_dataset(IndexableDataset([1]), path)
    manifest = manifest_of(path)
    manifest["arrays"]["s0.values"]["path"] = place
    forge_manifest(path, manifest)
    with pytest.raises(CorruptStoreError, match="outside the store"):
        PreprocessedDataset(path)


@every_format
def test_a_newer_version_says_to_upgrade_and_is_not_replaced(path):
    preprocess_dataset(IndexableDataset([1]), path)
    forge_manifest(path, {"version": 4, "anything": "else"})
    if path.suffix == ".h5":
        forge_header(path, version=4, manifest_bytes=0)
    with pytest.raises(StoreError, match=r"version 4.*Upgrade"):
        PreprocessedDataset(path)
    with pytest.raises(StoreError, match="Upgrade"):
        preprocess_dataset(IndexableDataset([1]), path, if_exists="refresh")


@pytest.mark.parametrize("codec", codecs.CODECS)
@pytest.mark.parametrize("size", [1, 255, 256, 70_000, 1 << 22])
def test_a_block_decodes_only_to_its_exact_size(codec, size):
    data = np.frombuffer(codecs.encode(codec, [bytes(size)], 1)[0], np.uint8)
    codecs.decode(codec, data, out := np.ones(size, np.uint8))
    assert not out.any()
    for block, wanted in [(data, size + 1), (data, size - 1), (data[: len(data) // 3], size)]:
        with pytest.raises(ValueError, match="cannot be decompressed"):
            codecs.decode(codec, block, np.ones(wanted, np.uint8))


def test_a_row_too_large_for_a_compressed_block_is_refused_when_it_is_saved():
    with pytest.raises(SpecError, match="2 GiB"):
        new_array(np.dtype("f4"), (2**15, 2**14), "zstd", BlockLayout())
