"""The format is what docs/format.md says, and stores of every version stay readable."""

import dataclasses
import runpy
import shutil
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import scipy.sparse

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.storage import manifest
from fuel_stream.storage.header import Header
from fuel_stream.storage.reading.store import Store
from tests.storage.other_reader import OtherPartitionedReader, OtherReader
from tests.storage.samples import LAYOUTS, SOURCES, files_of, manifest_of, save_sample
from tests.stores import Items, array_formats, assert_same, every_format

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"
SCRIPT = runpy.run_path(str(ROOT / "scripts/make_fixtures.py"))

VERSION_1 = {
    "train": {
        "image": list(np.arange(30, dtype="u1").reshape(5, 2, 3)),
        "tokens": [np.array(tokens, "<i4") for tokens in ([0, 1], [], [0, 1, 2], [0], [0])],
        "text": ["one", "", "três", "四", "five"],
        "counts": [scipy.sparse.csr_array(np.eye(1, 4, row, "<f4")) for row in range(5)],
    },
    "test": {"image": [np.full((2, 3), 255, "u1")] * 2, "blob": [b"\0a\0", b""]},
}


@every_format
def test_a_store_of_version_1_opens_in_both_readers(suffix):
    path = FIXTURES / f"v1{suffix}"
    other = OtherReader(path)
    for split, sources in VERSION_1.items():
        if (split, suffix) == ("test", ".records"):
            sources = {**sources, "note": [{"a": 1}, None]}
        store = PreprocessedDataset(path, split)
        assert store.sources == tuple(sources)
        assert_same(list(store), list(zip(*sources.values(), strict=True)))
        assert_same([other.examples(split, name) for name in sources], list(sources.values()))
    store = PreprocessedDataset(path, "train")
    store.verify()
    assert store.attrs == {"made by": "make_fixtures.py"}
    assert store.spec["image"] == SourceSpec("u1", (2, 3), ("height", "width"))
    assert [len(batch[0]) for batch in store.stream()] == other.batch_sizes("train") == [2, 2, 1]


@array_formats
def test_a_store_of_version_2_opens(suffix):
    store = PreprocessedDataset(FIXTURES / f"v2{suffix}")
    store.verify()
    assert repr(store[:][0].tolist()) == repr(SCRIPT["NESTED"])


@every_format
def test_a_store_of_version_3_opens_in_both_readers(suffix):
    store = PreprocessedDataset(path := FIXTURES / f"v3{suffix}")
    other, given = OtherPartitionedReader(path), SCRIPT["PARTITIONED"]
    store.verify()
    expected = [[np.array(tokens, "i8") for tokens in given["tokens"]], given["score"]]
    assert_same([list(column) for column in store[:]], expected)
    assert_same([other.examples("train", name) for name in given], expected)
    assert [len(batch[0]) for batch in store.stream()] == other.batch_sizes("train") == [2, 2, 1]


@array_formats
def test_a_store_of_small_frames_is_read_by_the_pages_of_its_table(suffix, monkeypatch):
    store, other = PreprocessedDataset(path := FIXTURES / f"frames{suffix}"), OtherReader(path)
    store.verify()
    read, table = [], Store.table
    monkeypatch.setattr(Store, "table", lambda self, key: read.append(key) or table(self, key))
    assert np.array_equal(store[[139, 0, 77]][0], SCRIPT["WIDE"][[139, 0, 77]])
    assert (read, store.stored_block_rows) == (["p0.s0_values_pages"], 32)
    assert np.array_equal(other.examples("train", "x"), SCRIPT["WIDE"])
    entries = np.frombuffer(other.table, "<u8", 3 * 140, other.manifest["table_offset"])
    pages = np.split(entries.reshape(-1, 3)[:, 1:], [128])
    crcs = [google_crc32c.value(page.tobytes()) for page in pages]
    assert other.arrays["p0.s0_values_pages"].tolist() == crcs


def test_a_records_file_is_checked_by_pieces_that_end_at_its_pages():
    store, other = PreprocessedDataset(path := FIXTURES / "pieces.records"), OtherReader(path)
    store.verify()
    assert np.array_equal(other.examples("train", "x"), SCRIPT["WIDE"][:9])
    crcs = [google_crc32c.value(other.arrays["body"][:end].tobytes()) for end in (3648, 8192)]
    assert other.arrays["p0.body_sums"][0].tolist() == crcs
    body = store._selection.store.column("body")._mapped
    body.ahead.was_cold = True
    assert np.array_equal(store[[0]][0], SCRIPT["WIDE"][:1])
    assert not body.checked.any()


@pytest.mark.parametrize("name", ["parts.h5", "v3-parts.records"])
def test_a_store_with_parts_and_a_failure_opens_and_is_updated(name, quick_path):
    copy = shutil.copytree if (FIXTURES / name).is_dir() else shutil.copy
    store = PreprocessedDataset(copy(FIXTURES / name, quick_path / name))
    store.verify()
    assert store[:][0].tolist() == [1, 2, 3, 5, 6]
    ((where, stage, error),) = store.failures
    assert (where[-15:], stage[:7], error[:10]) == ("b.jsonl, line 2", "Mapping", "ValueError")
    updated = SCRIPT["update_parts"](store.path)
    assert updated.last_update.kept == 2
    assert updated[:][0].tolist() == [1, 2, 3, 5, 6]


@pytest.mark.parametrize("name", ["keys.h5", "v3-keys.records", "parts.h5"])
def test_the_page_is_enough_to_read_the_keys(name):
    store = PreprocessedDataset(path := FIXTURES / name)
    keys = (OtherPartitionedReader if name.startswith("v3") else OtherReader)(path).keys("train")
    assert keys == store.row_keys(range(5)).tolist()
    if "keys" in name:
        assert keys == SCRIPT["keyed"]().row_keys(range(5)).tolist()


def test_the_layout_does_not_change_without_a_new_version_and_its_fixtures(quick_path):
    def layout(path):
        is_partitioned = path.name.startswith("v3")
        found = OtherPartitionedReader(path).manifest if is_partitioned else manifest_of(path)
        if is_partitioned:
            # The list of partitions spells out their sizes, which may vary.
            del found["arrays"]["p0.partitions"]["rows"]
        # These follow from the releases of the libraries that compress and write metadata.
        varying = {"table_crc": 0}
        # The order of the arrays in the block table is free.
        varying["first_block"] = 0
        arrays = {key: {**array, **varying} for key, array in found["arrays"].items()}
        return list(found), found["sources"], found["splits"], arrays, list(found["files"])

    SCRIPT["make"](quick_path)
    made = list(quick_path.iterdir())
    assert len(made) == 11
    for path in made:
        assert layout(path) == layout(FIXTURES / path.name)
        assert not any(str(quick_path).encode() in file.read_bytes() for file in files_of(path))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(("suffix", "compression"), [*LAYOUTS, (".zarr", "lz4"), (".zarr", "gzip")])
def test_the_page_is_enough_to_read_many_blocks_and_shards(quick_path, suffix, compression):
    splits = save_sample(path := quick_path / f"store{suffix}", compression)
    other = OtherReader(path)
    for split, items in splits.items():
        assert other.batch_sizes(split) == [len(item[0]) for item in items]
        for name, batches in zip(SOURCES, zip(*items, strict=True), strict=True):
            rows = [(batch, row) for batch in batches for row in range(batch.shape[0])]
            wanted = [batch[[row] if name == "sparse" else row] for batch, row in rows]
            assert_same(other.examples(split, name), wanted)


@every_format
def test_the_page_is_enough_to_read_the_rarer_layouts(quick_path, suffix):
    columns = {
        "a/b": list(np.array([(1, (2, 3)), (4, (5, 6))], [("a", "u1"), ("b", ">f8", (2,))])),
        "any rank": [np.ones((2, 1), "i2"), np.int16(3)],
        "no dtype": [[], []],
    }
    stream = Items(list(zip(*columns.values(), strict=True)), tuple(columns))
    store = preprocess_dataset(stream, path := quick_path / f"store{suffix}")
    for number, name in enumerate(columns):
        assert_same(OtherReader(path).examples("train", name), [row[number] for row in store])


def test_the_page_names_every_field():
    page = (ROOT / "docs/format.md").read_text(encoding="utf-8")
    records = [value for value in vars(manifest).values() if dataclasses.is_dataclass(value)]
    own = [record for record in records if record.__module__ == manifest.__name__]
    names = [*Header._fields, *(field.name for r in own for field in dataclasses.fields(r))]
    assert [name for name in names if f"`{name}`" not in page] == []
