"""A partitioned store reads as an ordinary store of the same rows does."""

import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.cli import main
from fuel_stream.core.spec import SourceSpec
from fuel_stream.datasets import PackedDataset
from fuel_stream.exceptions import CorruptStoreError, SpecError, StoreError
from fuel_stream.storage.partitioned import store as partitioned_store
from fuel_stream.transformers import Padding
from tests.storage.other_reader import OtherPartitionedReader
from tests.storage.partitions import (
    numbers,
    partitions_of,
    save_partitioned,
    values,
)
from tests.storage.samples import LAYOUTS, files_of, flip
from tests.stores import array_formats, assert_same, declared, every_format, examples

pytestmark = pytest.mark.usefixtures("small_blocks")
one_format = pytest.mark.parametrize("suffix", [".records"])


def rows(count, *shape, dtype="i4"):
    return list(np.random.default_rng(count).integers(1, 99, (count, *shape)).astype(dtype))


def sparse_rows(count, width=5, kind=sparse.csr_array):
    return [kind(row[np.newaxis] * (row > 50)) for row in rows(count, width)]


TOKENS = [[[], []], rows(3, 4, dtype="i8"), [], [[1], [], [2, 3, 4]], rows(2, 2, dtype="i8")]
ARRAYS = {
    "dense": [rows(40, 3), [], rows(5, 3), rows(1, 3)],
    "byte-swapped": [rows(2, 3, dtype=">f4"), rows(3, 3, dtype=">f4")],
    "numbers": [[1, 2], [3]],
    "two shapes": [rows(3, 2, 3), rows(4, 5, 3)],
    "two ranks": [rows(3), rows(4, 2), rows(2, 2, 2)],
    "tokens": TOKENS,
    "only empty lists": [[[]], [[], []]],
    "text": [["a", "é"], [], ["", "bc"]],
    "bytes": [[b"a"], [b"", b"bc"]],
    "sparse": [sparse_rows(3), [], sparse_rows(4, kind=sparse.csr_matrix)],
    "dicts": [[{"a": 1}], [{"b": [2]}, None]],
    "no rows": [[], []],
    "no partitions": [],
}
MIXED = {
    "ints and None": [[1, 2], [None], [3, 4]],
    "ints and floats": [[1, 2], [0.5], [3]],
    "late None": [[[1], [2, 3]], [[4], None], [[]]],
    "text and numbers": [["a"], [1, 2], [b"b"]],
    "arrays and None": [rows(2, 3), [None], rows(2, 3, dtype="f4")],
}


def ordinary(path, groups, **options):
    stream = examples([value for group in groups for value in group])
    return preprocess_dataset(stream, path.with_stem("joined"), fingerprint="1", **options)


def assert_reads_alike(actual, expected):
    assert (len(actual), actual.spec) == (len(expected), expected.spec)
    order = np.random.default_rng(0).permutation(len(expected))
    for request in (slice(None), slice(1, -1), slice(0, 0), order, order[:1], *order[:9]):
        if len(expected):
            assert_same(actual[request], expected[request])
    for options in ({}, {"batch_size": 3}, {"batch_size": 3, "shuffle": True, "seed": 1}):
        assert_same(list(actual.stream(**options)), list(expected.stream(**options)))


@every_format
@pytest.mark.parametrize("case", ARRAYS)
def test_each_kind_of_source_reads_as_in_the_joined_store(path, case):
    saved = save_partitioned(path, ARRAYS[case])
    assert_reads_alike(saved, ordinary(path, ARRAYS[case]))
    saved.verify()
    assert not path.with_name(path.name + ".partial").exists()


@array_formats
@pytest.mark.parametrize("case", MIXED)
def test_partitions_of_different_types_join_as_python_values(path, case):
    assert_reads_alike(save_partitioned(path, MIXED[case]), ordinary(path, MIXED[case]))


@one_format
def test_records_hold_any_mixture(path):
    groups = [rows(2, 3), rows(1, 3, dtype="f4"), sparse_rows(1), ["a", None]]
    assert_reads_alike(save_partitioned(path, groups), ordinary(path, groups))


@pytest.mark.parametrize(("suffix", "compression"), LAYOUTS)
@pytest.mark.parametrize("groups", [TOKENS, MIXED["ints and None"], ARRAYS["text"]])
def test_a_reader_written_from_the_manual_agrees(path, compression, groups):
    saved = save_partitioned(path, groups, compression=compression)
    assert_same(OtherPartitionedReader(path).examples("train", "x"), [x for (x,) in saved])


@array_formats
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([rows(2), [], rows(3, dtype="f8")], "item 2: expected int32, got float64"),
        ([[1], [np.float32(1), None]], "item 1: expected int64, got float32"),
        ([sparse_rows(1), sparse_rows(1, 6)], "item 1: expected sparse int32 with 5 columns"),
        ([[None], sparse_rows(1)], "item 1: "),
    ],
)
def test_types_that_one_store_cannot_hold_are_refused(path, groups, message):
    for save in (save_partitioned, ordinary):
        with pytest.raises(SpecError, match=f"(?s)source 'x', {message}.*records file"):
            save(path, groups)
    assert os.listdir(path.parent) == ["inputs"]


@one_format
def test_a_declared_spec_describes_a_store_without_rows(path):
    spec = {"x": SourceSpec(np.dtype("f4"), (2,), ("side",))}
    saved = preprocess_dataset(declared([], spec["x"]), path, partitioned=True, fingerprint="1")
    assert saved.spec["x"] == spec["x"]
    assert_same(saved[:], (np.empty((0, 2), "f4"),))


@every_format
def test_splits_keep_their_own_shapes(path):
    splits = {"train": [rows(2, 3), rows(3, 3)], "valid": [], "test": [rows(4, 2)]}
    save_partitioned(path, splits)
    streams = {name: examples(list(itertools.chain(*each))) for name, each in splits.items()}
    preprocess_dataset(streams, joined := path.with_stem("joined"), fingerprint="1")
    for names in ("train", "test", ("test", "train"), tuple(splits)):
        assert_reads_alike(PreprocessedDataset(path, names), PreprocessedDataset(joined, names))


@every_format
def test_packing_padding_and_views_work(path):
    saved, joined = save_partitioned(path, TOKENS), ordinary(path, TOKENS)
    for read in (
        lambda store: PackedDataset(store, 5, shuffle=True, seed=1).stream(2),
        lambda store: PackedDataset(store, 3).stream(1),
        lambda store: Padding(store.stream(2)),
        lambda store: Padding(store.stream(4, shuffle=True, seed=1)),
        lambda store: store.select([8, 0, 3]).stream(2),
    ):
        assert_same(list(read(saved)), list(read(joined)))
    chunks = saved.stream(shuffle="chunks", seed=1)
    assert sorted(x.tolist() for (x,) in chunks) == sorted(x.tolist() for (x,) in joined)


@every_format
def test_an_update_leaves_kept_partitions_untouched_and_deletes_the_rest(path):
    before = save_partitioned(path, numbers(2, 2))
    kept, dropped = partitions_of(path)
    files = files_of(path / "partitions" / kept.name)
    stamps = [(file.stat().st_ino, file.stat().st_mtime_ns) for file in files]
    path.chmod(0o750)
    assert values(save_partitioned(path, [*numbers(2), [np.int64(7)]])) == [0, 1, 7]
    assert stamps == [(file.stat().st_ino, file.stat().st_mtime_ns) for file in files]
    assert not (path / "partitions" / dropped.name).exists()
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o750
    assert before[1] == (1,)
    for read in (lambda: before[2], before.verify):
        with pytest.raises(StoreError, match="was replaced"):
            read()


@every_format
def test_either_form_replaces_the_other(path):
    preprocess_dataset(examples([5]), path, fingerprint="1")
    assert values(save_partitioned(path, numbers(1, 1), if_exists="refresh")) == [0, 1]
    assert sorted(os.listdir(path)) == ["_fuel_stream", "partitions"]
    (path / "partitions" / "notes.txt").touch()
    with pytest.raises(FileExistsError, match="also holds"):
        preprocess_dataset(examples([6]), path, if_exists="overwrite", partitioned=False)
    (path / "partitions" / "notes.txt").unlink()
    saved = preprocess_dataset(examples([6]), path, if_exists="overwrite", partitioned=False)
    assert values(saved) == [6]
    assert not (path / "partitions").exists()


@every_format
def test_verify_finds_a_flipped_bit_in_any_file(path):
    save_partitioned(path, numbers(2, 2))
    for file in files_of(path):
        flip(file, offset := file.stat().st_size // 2)
        with pytest.raises(CorruptStoreError):
            PreprocessedDataset(path).verify()
        flip(file, offset)


@one_format
def test_a_missing_or_foreign_partition_is_damage(path):
    saved = save_partitioned(path, numbers(2, 2, 2))
    first, second, _ = (path / "partitions" / each.name for each in partitions_of(path))
    first.replace(second)
    assert saved[4] == (4,)
    for row, problem in ((0, "it is missing"), (2, "not the store that the index names")):
        with pytest.raises(CorruptStoreError, match=problem):
            saved[row]
    with pytest.raises(CorruptStoreError, match=r"(?s)From row 0 .*From row 2 "):
        saved.verify()


@one_format
@pytest.mark.parametrize("name", ["index", "manifest/c/0"])
def test_a_store_with_a_damaged_index_can_be_overwritten(path, name):
    save_partitioned(path, numbers(2))
    (path / "_fuel_stream" / name).unlink()
    with pytest.raises(CorruptStoreError, match=f"{name} is damaged: it is missing"):
        PreprocessedDataset(path)
    assert values(save_partitioned(path, [[5]])) == [5]
    assert len(os.listdir(path / "partitions")) == 1


@one_format
def test_threads_and_pickles_read_with_few_partitions_open(path, monkeypatch):
    monkeypatch.setattr(partitioned_store, "_MOST_OPEN", 2)
    saved = pickle.loads(pickle.dumps(save_partitioned(path, numbers(*[3] * 10))))
    orders = [np.random.default_rng(seed).permutation(30) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert_same([x for (x,) in pool.map(saved.__getitem__, orders)], orders)


@every_format
def test_the_command_line_describes_verifies_and_joins(path, capsys):
    saved, joined = save_partitioned(path, TOKENS), path.with_name("joined.h5")
    for command in (["info"], ["verify"], ["show"], ["convert", str(joined)]):
        assert main([command[0], str(path), *command[1:]]) == 0
    assert "train: 10 examples, in 4 partitions" in capsys.readouterr().out
    assert joined.is_file()
    assert_reads_alike(PreprocessedDataset(joined), saved)


@one_format
def test_convert_joins_even_over_a_partitioned_store(path):
    save_partitioned(path, numbers(2, 2))
    save_partitioned(joined := path.with_name("joined.h5"), [[9]])
    assert main(["convert", str(path), str(joined), "--overwrite"]) == 0
    assert joined.is_file()
    assert values(PreprocessedDataset(joined)) == [0, 1, 2, 3]
