import pickle
import shutil

import numpy as np
import pytest
import scipy.sparse

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, SpecError, StaleStoreError, StoreError
from fuel_stream.preprocess import save
from fuel_stream.storage import open_store
from fuel_stream.storage.reading import files
from tests.preprocess.faults import contents, die, killed, raising, staging_of
from tests.stores import Items, assert_same, batches, declared, every_format, examples

pytestmark = pytest.mark.usefixtures("small_blocks")

VECTORS = np.arange(24 * 60).reshape(60, 24)


def append(data, path, **options):
    return preprocess_dataset(data, path, if_exists="append", **options)


@pytest.mark.parametrize(
    ("suffix", "compression"),
    [(".h5", None), (".h5", "gzip"), (".zarr", None), (".zarr", "zstd"), (".records", None)],
)
def test_appends_add_up_across_block_and_shard_ends(path, compression):
    # A row fills a block, and five blocks fill a shard.
    dataset = IndexableDataset({"x": VECTORS, "id": np.arange(60)})
    start = 0
    for stop in (0, 1, 5, 10, 10, 17, 60):
        part = IndexableDataset({"x": VECTORS[start:stop], "id": np.arange(start, stop)})
        store = append(part, path, compression=None if start else compression)
        store.verify()
        assert_same(store[:], dataset[:stop])
        start = stop
    assert open_store(path).manifest.compression == compression


@every_format
def test_every_kind_of_source_is_appended_with_its_batch_ends(path):
    def batch(*sizes):
        arrays = np.fromiter((np.arange(size) for size in sizes), object)
        texts = np.array(["é" * size for size in sizes], object)
        return arrays, texts, scipy.sparse.csr_array(np.eye(9)[list(sizes)])

    items = [batch(1, 2), batch(0), batch(3, 1, 8), batch(2, 2)]
    preprocess_dataset(Items(items[:2], tuple("abc"), batched=True), path)
    store = append(Items(items[2:], tuple("abc"), batched=True), path)
    store.verify()
    assert_same(list(store.stream()), items)


@every_format
def test_rows_go_to_the_last_split_or_a_new_one(path):
    preprocess_dataset({"train": examples([1]), "valid": examples([2])}, path, attrs={"a": 1})
    assert append({"valid": examples([3])}, path)["valid"].which_sets == ("valid",)
    added = append({"test": Items([("t",)], ("y",)), "valid": examples([4])}, path, attrs={"b": 2})
    assert added["test"].attrs == {"a": 1, "b": 2}
    rows = {name: items for name, (_, items) in contents(path).items()}
    assert rows == {"train": [[1]], "valid": [[2], [3], [4]], "test": [["t"]]}
    with pytest.raises(ValueError, match=r"only to the last split .* 'test'"):
        append({"train": examples([5])}, path)


ROW = np.zeros(3, "f4")
MISMATCHES = {
    "dtype": lambda: examples([ROW, ROW.astype("f8")]),
    "declared dtype": lambda: declared([], SourceSpec("f8", (3,))),
    "shape": lambda: examples([ROW, ROW[:2]]),
    "declared to vary": lambda: declared([ROW[:2]], SourceSpec("f4", (None,))),
    "labels": lambda: declared([ROW], SourceSpec("f4", (3,), ("time",))),
    "text": lambda: examples(["a"]),
    "object": lambda: examples([{"a": 1}]),
    "sparse": lambda: examples([scipy.sparse.csr_array(ROW[None])]),
    "source": lambda: Items([(ROW,)], ("y",)),
    "batches": lambda: batches([ROW[None]]),
    "new split": lambda: {"test": examples([ROW.astype("f8")])},
}


@every_format
def test_a_mismatch_is_refused_and_changes_nothing(path):
    preprocess_dataset(declared([ROW], SourceSpec("f4", (3,), ("colour",))), path)
    before = contents(path)
    for make in MISMATCHES.values():
        with pytest.raises(SpecError):
            append(make(), path)
        assert contents(path) == before
        assert not staging_of(path).exists()


@every_format
def test_an_uneven_batch_cannot_spoil_a_store_of_even_ones(path):
    preprocess_dataset(Items([(ROW, ROW)], ("x", "y"), batched=True), path)
    with pytest.raises(SpecError, match="'x' has 3, 'y' has 2"):
        append(Items([(ROW, ROW[:2])], ("x", "y"), batched=True), path)


@pytest.mark.parametrize("suffix", [".records"])
def test_objects_and_uneven_batches_are_appended_to_their_like(path):
    items = [(ROW, [{"a": 1}]), (ROW[:1], [None, 2])]
    for item in items:
        store = append(Items([item], ("x", "y"), batched=True), path)
    assert_same(list(store.stream()), items)


@pytest.mark.parametrize("suffix", [".zarr"])
@pytest.mark.parametrize("setting", [{"format": "hdf5"}, {"compression": "lz4"}])
def test_the_stores_own_settings_cannot_be_contradicted(path, setting):
    preprocess_dataset(examples([1]), path)
    with pytest.raises(ValueError, match="cannot be added"):
        append(examples([2]), path, **setting)


@every_format
def test_an_appended_store_is_not_reused_for_its_first_part(path):
    preprocess_dataset(examples([1]), path)
    append(examples([2]), path)
    with pytest.raises(StaleStoreError, match="appended"):
        preprocess_dataset(examples([1]), path)
    assert len(PreprocessedDataset(path)) == 2


@every_format
def test_an_unfinished_append_is_not_finished_by_other_rows_or_onto_another_store(path, work):
    preprocess_dataset(work.stream(range(3)), other := path.with_stem("other"))
    preprocess_dataset(work.stream(range(3)), path)
    work.trouble[8] = raising(ZeroDivisionError)
    with pytest.raises(ZeroDivisionError):
        append(work.stream(range(5, 10)), path)
    with pytest.raises(StaleStoreError, match="Remove that folder"):
        append(work.stream(range(20, 22)), path)
    path.rename(path.with_stem("moved"))
    other.rename(path)
    with pytest.raises(StaleStoreError, match="same store"):
        append(work.stream(range(5, 10)), path)


@every_format
@pytest.mark.parametrize("row", [7, 58])
def test_an_append_does_not_give_damage_a_new_checksum(row, path):
    preprocess_dataset(IndexableDataset(VECTORS[:59]), path)
    for file in path.rglob("*") if path.is_dir() else [path]:
        if file.is_file():
            file.write_bytes(file.read_bytes().replace(VECTORS[row].tobytes(), bytes(192)))
    with pytest.raises(CorruptStoreError, match="'data'"):
        append(IndexableDataset(VECTORS[59:]), path)[row]


@every_format
@pytest.mark.parametrize("if_exists", ["overwrite", "append"])
@pytest.mark.parametrize("can_map", [True, False])
def test_open_readers_get_the_old_rows_or_a_clear_error(if_exists, can_map, path, monkeypatch):
    if not can_map:
        monkeypatch.setattr(files, "_MOST_MAPS", 0)
    preprocess_dataset(IndexableDataset(VECTORS), path)
    unread, read = PreprocessedDataset(path, verify=False), PreprocessedDataset(path)
    pickled, _ = pickle.dumps(read), read[0]
    preprocess_dataset(IndexableDataset(-VECTORS), path, if_exists=if_exists)
    for reader in (unread, read):
        if can_map and (reader is read or not path.is_dir()):
            assert_same(reader[:], (VECTORS,))
        else:
            with pytest.raises(StoreError, match=r"replaced .* Open it again"):
                reader[:]
    for action in (read.verify, lambda: pickle.loads(pickled)):
        with pytest.raises(StoreError, match=r"replaced .* Open it again"):
            action()


@every_format
def test_a_store_can_be_rewritten_from_itself(path):
    store = append(preprocess_dataset(IndexableDataset(VECTORS), path), path)
    store = preprocess_dataset(store.stream(50), path, if_exists="overwrite")
    assert_same(store[:], (np.concatenate([VECTORS, VECTORS]),))


@pytest.mark.parametrize("suffix", [".h5"])
def test_the_manifest_grows_by_only_a_digest_for_each_append(path):
    sizes = []
    for day in range(9):
        append(IndexableDataset(np.array([day])), path)
        sizes.append(len(repr(open_store(path).manifest.pipelines)))
    assert np.diff(sizes[2:]).max() < 40


@every_format
@pytest.mark.parametrize("step", [(save, "open_splits"), (shutil, "rmtree")])
def test_an_append_killed_after_it_was_published_is_not_doubled(path, step, monkeypatch):
    def die_once_published(*args, **kwargs):
        return die() if len(PreprocessedDataset(path)) == 2 else original(*args, **kwargs)

    append(examples([1]), path)
    with monkeypatch.context() as patch:
        original = getattr(*step)
        patch.setattr(*step, die_once_published)
        for _ in range(2):
            killed(lambda: append(examples([2]), path))
    assert append(examples([2]), path)[:][0].tolist() == [1, 2]
    assert not staging_of(path).exists()


def test_a_value_that_the_store_cannot_take_is_blamed_on_the_append(tmp_path):
    preprocess_dataset(Items([(1,)], ("x",)), path := tmp_path / "saved.h5")
    with pytest.raises(SpecError, match="An append keeps the store's dtypes"):
        append(Items([(None,)], ("x",)), path)
