import logging
import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import (
    FileDataset,
    ImageFolder,
    IndexableDataset,
    IterableDataset,
    JSONLinesDataset,
    ParquetDataset,
    TarDataset,
    TextFile,
)
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.transformers import (
    Filter,
    Mapping,
    Padding,
    Parallel,
    Prefetch,
    RandomMapping,
    Shuffle,
    SourcewiseMapping,
    Unpack,
)
from fuel_stream.transformers.sequences import Tokenize
from tests.preprocess.folders import (
    CHAINS,
    DATASETS,
    SPOT_CHECK,
    Encoder,
    assert_equals_rebuild,
    everything,
    lines,
    photos,
    shards,
    write,
)
from tests.storage.partitions import partitions_of
from tests.stores import SUFFIXES, THOROUGH, every_format


@pytest.fixture
def suffix():
    return ".records"


@pytest.fixture
def folder(quick_path):
    return quick_path / "data"


@pytest.fixture
def encoder():
    return Encoder()


def update(stream, path, **options):
    return preprocess_dataset(stream, path, if_exists="update", **options)


@every_format
@pytest.mark.parametrize("chain", ["examples", "batches"])
def test_only_new_and_changed_files_are_computed(chain, folder, path, encoder):
    def stream():
        return CHAINS[chain](ImageFolder(folder), encoder)

    write(folder, photos(40))
    assert preprocess_dataset(stream(), path).last_update is None
    write(folder, {"b/000a.jpg": "new", "d/011.jpg": "edited"})
    os.remove(folder / "d/021.jpg")
    os.rename(folder / "b/004.jpg", folder / "b/renamed.jpg")
    with pytest.raises(StaleStoreError, match="if_exists='update'"):
        preprocess_dataset(stream(), path)

    encoder.seen.clear()
    assert update(stream(), path).last_update == (38, 2, 2)
    assert encoder.seen[-2:] == ["new", "edited"]
    assert len(encoder.seen) <= 2 + SPOT_CHECK

    encoder.seen.clear()
    assert update(stream(), path).last_update == (40, 0, 0)
    assert len(preprocess_dataset(stream(), path)) == 40
    assert encoder.seen == []
    assert_equals_rebuild(stream(), path)


def test_a_new_class_computes_only_the_pictures_whose_label_it_changes(folder, path, encoder):
    write(folder, photos(20))
    assert update(CHAINS["batches"](ImageFolder(folder), encoder), path).last_update == (0, 20, 0)
    write(folder, {"c/new.jpg": "new"})
    stream = CHAINS["batches"](ImageFolder(folder), encoder)
    assert update(stream, path).last_update == (10, 11, 10)
    assert_equals_rebuild(stream, path)


def text_file(folder, number):
    write(folder, {f"{number}.txt": "a b\n" * number + "b\n" * 9})
    vocabulary = {"a": 0, "b": 1}
    return TextFile(sorted(folder.iterdir()), vocabulary, None, None, None, preprocess=lambda s: s)


def tar_file(folder, number):
    write(folder, {f"{k}.txt": f"{number} {k}" for k in range(9)})
    with tarfile.open(folder / f"{number}.tar", "w") as archive:
        for k in range(9):
            archive.add(folder / f"{k}.txt", f"{number}-{k}.txt")
    return TarDataset(folder / "*.tar")


def parquet_file(folder, number):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    folder.mkdir(exist_ok=True)
    table = pandas.DataFrame({"x": np.arange(9) * number, "y": list("abcdefghi")})
    table.to_parquet(folder / f"{number}.parquet", row_group_size=4)
    return ParquetDataset(folder)


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("add", [text_file, tar_file, parquet_file])
def test_a_shard_is_added_between_others(add, batch_size, folder, path):
    for number in (1, 3, 4):
        dataset = add(folder, number)
    preprocess_dataset(dataset.stream(batch_size), path)
    stream = add(folder, 2).stream(batch_size)
    assert update(stream, path).last_update == (3, 1, 0)
    assert_equals_rebuild(stream, path)


@pytest.mark.parametrize("batch_size", [None, 4])
def test_tokens_are_updated(batch_size, folder, path):
    tokenizers = pytest.importorskip("tokenizers")
    model = tokenizers.models.WordLevel({"?": 0, "shard": 1, "line": 2, "1": 3}, "?")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()

    def stream():
        return JSONLinesDataset(folder, ["text"]).stream(batch_size).pipe(Tokenize, tokenizer)

    write(folder, shards(4))
    preprocess_dataset(stream(), path)
    write(folder, {"01a.jsonl": lines("line", "", "shard 1")})
    assert update(stream(), path).last_update == (4, 1, 0)
    assert_equals_rebuild(stream(), path)


def test_a_spot_check_reads_only_the_start_of_large_files(folder, path, encoder):
    write(folder, shards(9, 50))
    preprocess_dataset(CHAINS["batches"](JSONLinesDataset(folder), encoder), path)
    write(folder, {"04a.jsonl": lines("x", "y")})
    encoder.seen.clear()
    update(CHAINS["batches"](JSONLinesDataset(folder), encoder), path)
    assert 2 < len(encoder.seen) <= 2 + SPOT_CHECK


@pytest.mark.parametrize("suffix", [".zarr"])
def test_python_numbers_turn_nested_and_back_as_in_a_rebuild(folder, path):
    write(folder, {f"{n}.jsonl": f'{{"x": {n}, "y": [{n}]}}\n' * 3 for n in (1, 3, 4)})
    preprocess_dataset(JSONLinesDataset(folder), path)
    for text in ('{"x": 0.5, "y": [null]}', '{"x": 2, "y": [1, 2]}'):
        write(folder, {"2.jsonl": text})
        assert update(JSONLinesDataset(folder), path).last_update.kept == 3
        assert_equals_rebuild(JSONLinesDataset(folder), path)


@every_format
def test_batches_of_tensors_are_updated(folder, path):
    torch = pytest.importorskip("torch")

    def embed(batch):
        return (torch.tensor([[len(data), 0.5] for data in batch[0]]),)

    def stream():
        return FileDataset(folder, sources=["data"]).stream(4).pipe(Mapping, embed)

    write(folder, photos(12))
    preprocess_dataset(stream(), path)
    write(folder, {"a": "new"})
    saved = update(stream(), path)
    assert saved.last_update == (12, 1, 0)
    for (got,), (expected,) in zip(saved.stream(), stream(), strict=True):
        assert torch.is_tensor(got) == (path.suffix == ".records")
        assert got.tolist() == expected.tolist()


def test_failed_files_are_tried_again_and_the_store_stays_if_they_fail_alike(folder, path, encoder):
    def stream():
        return CHAINS["batches"](ImageFolder(folder), encoder)

    write(folder, {**photos(9), "b/003a.jpg": "broken", "d/x.jpg": "flaky"})
    encoder.trouble["flaky"] = lambda: (encoder.trouble.update(flaky=lambda: int("")), int(""))
    assert len(update(stream(), path).failures) == 2
    healed = update(stream(), path)
    assert (healed.last_update, len(healed), len(healed.failures)) == ((9, 2, 0), 10, 1)
    encoder.seen.clear()
    again = update(stream(), path)
    assert (again.last_update, set(encoder.seen)) == ((10, 1, 0), {"broken"})
    assert again._selection.identity == healed._selection.identity
    assert_equals_rebuild(stream(), path)


def sizes(folder, batch_size=4, **options):
    stream = FileDataset(folder, sources=["data"]).stream(batch_size, **options)
    return SourcewiseMapping(stream, lambda batch: np.array([sum(data) / 2 for data in batch]))


REBUILT = {
    "depends on its batch": lambda f: sizes(f).pipe(SourcewiseMapping, lambda x: x - x.mean()),
    "comes out differently": lambda f: sizes(f).pipe(SourcewiseMapping, lambda x: x[::-1]),
    "is random": lambda f: sizes(f).pipe(
        RandomMapping, lambda item, rng: (item[0] + rng.random(),)
    ),
    "not declared stateless": lambda f: sizes(f).pipe(Mapping, tuple, stateful=True),
    "does not record": lambda f: sizes(f).pipe(SourcewiseMapping, lambda x: x[1:]).pipe(Unpack),
    "whole batches": lambda f: sizes(f).pipe(Filter, lambda item: len(item[0]) == 4),
    "drops its last batch": lambda f: sizes(f, drop_last=True),
    "whole and in order": lambda f: sizes(f, shuffle=True),
    "across examples": lambda f: sizes(f).pipe(Unpack).pipe(Shuffle, 5),
    "pads each example": lambda f: (
        FileDataset(f, sources=["data"])
        .stream(4)
        .pipe(SourcewiseMapping, lambda batch: [np.array(list(data)) for data in batch])
        .pipe(Padding)
    ),
    "does not tell which file": lambda f: IterableDataset(sorted(os.listdir(f / "b"))).stream(),
}


@pytest.mark.parametrize("reason", REBUILT)
def test_a_chain_whose_rows_depend_on_others_is_rebuilt_with_a_reason(reason, folder, path, caplog):
    write(folder, photos(14))
    preprocess_dataset(REBUILT[reason](folder), path)
    write(folder, {"b/001a.jpg": "a new one"})
    with caplog.at_level(logging.WARNING):
        assert update(REBUILT[reason](folder), path).last_update.kept == 0
    assert reason in caplog.text
    assert_equals_rebuild(REBUILT[reason](folder), path)


def test_a_function_of_its_batch_is_caught_when_the_only_kept_row_was_alone(folder, path):
    write(folder, {"a": "one"})
    preprocess_dataset(REBUILT["depends on its batch"](folder), path)
    write(folder, {"b": "another"})
    assert update(REBUILT["depends on its batch"](folder), path).last_update.kept == 0


def test_a_vocabulary_is_caught_when_only_the_first_file_is_kept(folder, path, caplog):
    def ids():
        known = {}
        words = JSONLinesDataset(folder, ["text"]).stream()
        return words.pipe(SourcewiseMapping, lambda word: known.setdefault(word, len(known)))

    write(folder, {"a.jsonl": lines("one", "two")})
    update(ids(), path)
    write(folder, {"b.jsonl": lines("three")})
    assert sorted(update(ids(), path)[:][0]) == [0, 1, 2]
    assert "stateful=True" in caplog.text


def test_rounding_that_depends_on_the_batch_is_let_pass(folder, path):
    def stream():
        return sizes(folder).pipe(SourcewiseMapping, lambda x: (x + x.sum() * 1e-7).astype("f4"))

    write(folder, photos(14))
    preprocess_dataset(stream(), path)
    write(folder, {"a": "new"})
    assert update(stream(), path).last_update.kept == 14


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_huge_column_hides_no_dependence_on_the_batch(dtype, folder, path):
    def centre(x):
        return np.column_stack([np.full(len(x), 1e6), (x - x.mean()) / 9]).astype(dtype)

    write(folder, photos(14))
    preprocess_dataset(sizes(folder).pipe(SourcewiseMapping, centre), path)
    write(folder, {"a": "new"})
    assert update(sizes(folder).pipe(SourcewiseMapping, centre), path).last_update.kept == 0


def test_rounding_noise_in_an_embeddings_smallest_elements_is_let_pass(folder, path):
    def embed(x):
        directions = np.append(np.sin(np.arange(61)), [1e-9, -1e-7, 0])
        return (np.outer(x, directions) + x.sum() * 1e-6).astype("f4")

    write(folder, photos(14))
    preprocess_dataset(sizes(folder).pipe(SourcewiseMapping, embed), path)
    write(folder, {"a": "new"})
    assert update(sizes(folder).pipe(SourcewiseMapping, embed), path).last_update.kept == 14


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1, 3, 4), (0, 2, 1, *range(3, 12))])
def test_a_function_that_sorts_its_batch_is_rebuilt_when_a_file_goes(order, sign, folder, path):
    def stream():
        return sizes(folder).pipe(SourcewiseMapping, lambda x: sign * np.sort(sign * x))

    for removed in range(3):
        write(folder, {f"{n:02}": "a" * (1 + size) for n, size in enumerate(order)})
        preprocess_dataset(stream(), path, if_exists="overwrite")
        os.remove(folder / f"{removed:02}")
        update(stream(), path)
        assert_equals_rebuild(stream(), path)


@pytest.mark.parametrize("batch_size", [None, 2, 9])
@pytest.mark.parametrize("partition_bytes", [None, 40])
@pytest.mark.parametrize("value", ["%s", "[%s]"])
@pytest.mark.parametrize(("place", "suffix"), [(0, ".h5"), (2, ".records"), (4, ".zarr")])
def test_ints_are_int64_again_when_the_only_float_goes(
    place, value, partition_bytes, batch_size, folder, path
):
    def stream():
        return JSONLinesDataset(folder).stream(batch_size)

    line = f'{{"x": {value}}}\n'
    write(folder, {"1.jsonl": line % 1 * 3, "3.jsonl": line % 3 * 4, f"{place}.jsonl": line % 0.5})
    update(stream(), path, partition_bytes=partition_bytes)
    os.remove(folder / f"{place}.jsonl")
    assert update(stream(), path).spec["x"].dtype == np.int64
    assert_equals_rebuild(stream(), path)


def test_a_new_file_whose_batch_loses_rows_turns_the_update_into_a_rebuild(folder, path, caplog):
    def stream():
        return sizes(folder).pipe(SourcewiseMapping, lambda x: x[x > 0])

    write(folder, photos(14))
    preprocess_dataset(stream(), path)
    write(folder, {"c": "", "cc": "new"})
    assert update(stream(), path).last_update.kept == 0
    assert "changes the number of rows" in caplog.text
    assert_equals_rebuild(stream(), path)


def test_changed_code_or_another_file_that_was_read_rebuilds_with_no_hint(folder, path, caplog):
    def stream(factor):
        offset = path.with_name("offset.txt")
        return sizes(folder).pipe(SourcewiseMapping, lambda x: factor * x + int(offset.read_text()))

    write(path.parent, {"offset.txt": "1"})
    write(folder, photos(8))
    preprocess_dataset(stream(1), path)
    write(folder, {"a": "new"})
    with pytest.raises(StaleStoreError) as caught:
        preprocess_dataset(stream(2), path)
    assert "'update'" not in str(caught.value)
    assert update(stream(2), path).last_update == (0, 9, 8)
    assert "factor changed from 1 to 2" in caplog.text

    os.remove(folder / "a")
    assert update(stream(2), path).last_update == (8, 0, 1)
    write(path.parent, {"offset.txt": "2"})
    assert update(stream(2), path).last_update.kept == 0
    assert "offset.txt changed" in caplog.text


def test_a_fingerprint_stands_for_the_code_and_the_data_is_still_compared(folder, path):
    write(folder, photos(8))
    preprocess_dataset(sizes(folder), path, fingerprint="v1")
    write(folder, {"a": "new"})
    with pytest.raises(StaleStoreError, match="data of split 'train' changed"):
        preprocess_dataset(sizes(folder), path, fingerprint="v1")
    assert update(sizes(folder), path, fingerprint="v1").last_update == (8, 1, 0)
    assert update(sizes(folder), path, fingerprint="v1").last_update == (9, 0, 0)
    assert update(sizes(folder), path, fingerprint="v2").last_update == (0, 9, 9)
    for values, kept in [([1, 2], 0), ([1, 2], 2), ([1, 3], 1)]:
        saved = update(IndexableDataset(values), path, fingerprint="v2")
        assert (saved[:][0].tolist(), saved.last_update.kept) == (values, kept)


def test_each_split_keeps_what_it_can(folder, path):
    def splits():
        return {"train": sizes(folder / "b"), "test": sizes(folder / "d", shuffle=True)}

    write(folder, photos(12))
    preprocess_dataset(splits(), path)
    write(folder, photos(2, 12))
    saved = update(splits(), path)
    assert [each.last_update for each in saved.values()] == [(6, 1, 0), (0, 7, 6)]
    rebuilt = preprocess_dataset(splits(), path.with_stem("other"))
    assert list(map(everything, saved.values())) == list(map(everything, rebuilt.values()))


def test_a_moved_project_is_updated(quick_path, encoder):
    def save(root):
        return update(CHAINS["examples"](ImageFolder(root / "data"), encoder), root / "a.h5")

    write(quick_path / "old/data", photos(10))
    save(quick_path / "old")
    shutil.move(quick_path / "old", quick_path / "new")
    assert save(quick_path / "new").last_update == (10, 0, 0)
    write(quick_path / "new/data", photos(1, 10))
    assert save(quick_path / "new").last_update == (10, 1, 0)


def test_a_store_with_damaged_rows_is_rebuilt(folder, path, caplog):
    write(folder, {"a": "precious", "b": "two", "c": "three"})
    update(FileDataset(folder), path)
    path.write_bytes(path.read_bytes().replace(b"precious", b"PRECIOUS"))
    write(folder, {"d": "four"})
    assert update(FileDataset(folder), path)[0] == ("a", b"precious")
    assert "damaged" in caplog.text


@pytest.mark.parametrize("dataset", ["pictures", "lines"])
@pytest.mark.parametrize("way", ["processes", "stages"])
@pytest.mark.slow
def test_workers_change_nothing(dataset, way, folder, path, encoder):
    def stream():
        return CHAINS["batches"](DATASETS[dataset](folder), encoder)

    def save():
        if way == "processes":
            return update(stream(), path, workers=2)
        return update(stream().pipe(Parallel, 2, backend="thread").pipe(Prefetch), path)

    is_lines = dataset == "lines"
    write(folder, shards(6) if is_lines else photos(20))
    preprocess_dataset(stream(), path) if way == "processes" else save()
    texts = ["x", "broken", "y", "z", "broken too", "w"]
    write(folder, {"02a.jsonl": lines(*texts)} if is_lines else {f"d/0{t}.jpg": t for t in texts})
    assert save().last_update.computed == (1 if is_lines else 6)
    assert_equals_rebuild(stream(), path)


TEXTS = st.lists(st.sampled_from(["broken", *"abcdefghijklmnop"]), max_size=5)
NAMES = st.builds("{}/{}".format, st.sampled_from("abc"), st.integers(0, 5))
EDITS = st.lists(st.tuples(NAMES, st.one_of(TEXTS, st.none(), NAMES)), min_size=1, max_size=4)


@settings(max_examples=500 if THOROUGH else 15)
@given(
    st.sampled_from(list(DATASETS)),
    st.sampled_from(list(CHAINS)),
    st.sampled_from(SUFFIXES if THOROUGH else [".records", ".h5"]),
    st.dictionaries(NAMES, TEXTS, min_size=4, max_size=12),
    st.lists(EDITS, min_size=1, max_size=2),
    st.sampled_from([None, None, 1, 40]),
    st.sampled_from([0] * 9 + [2] if THOROUGH else [0]),
)
def test_after_random_edits_an_update_equals_a_rebuild(
    dataset, chain, suffix, files, rounds, partition_bytes, workers
):
    """An edit writes a file, removes it, or renames it."""
    ending, encoder = ".jsonl" if dataset == "lines" else ".jpg", Encoder()
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as root:
        folder, path, before = Path(root, "data"), Path(root, f"saved{suffix}"), {}
        for edits in [[], *rounds]:
            for name, change in edits:
                if isinstance(change, list):
                    files[name] = change
                elif name in files and (texts := files.pop(name)) and change:
                    files[change] = texts
            # Enough sound files, or SkipErrors would refuse to drop most of the epoch.
            broken = sum(texts.count("broken") for texts in files.values())
            files |= {f"b/last{n:02}": ["always", "there"] for n in range(1 + broken)}
            shutil.rmtree(folder, ignore_errors=True)
            spell = (lambda texts: lines(*texts)) if dataset == "lines" else " ".join
            write(folder, {name + ending: spell(texts) for name, texts in files.items()})
            stream = CHAINS[chain](DATASETS[dataset](folder), encoder)
            options = {"partition_bytes": partition_bytes, "workers": workers}
            counts = update(stream, path, **options).last_update
            assert counts.kept + counts.computed == len(files)
            if chain in ("examples", "batches") and dataset != "pictures":
                sound = [n for n, t in files.items() if before.get(n) == t and "broken" not in t]
                assert counts.kept >= len(sound)
            assert_equals_rebuild(stream, path, partition_bytes=partition_bytes)
            if partition_bytes:
                stores = map(partitions_of, (path, path.with_stem("rebuilt")))
                assert len({tuple(each.rows for each in store) for store in stores}) == 1
            before = dict(files)


@pytest.mark.parametrize("way", ["filtered", "selected"])
def test_a_function_that_opens_another_of_the_datasets_files_is_rebuilt(way, folder, caplog):
    def captions(suffix):
        files = FileDataset(folder, sources=("path",))
        stream = files.stream().pipe(Filter, lambda item: item[0].endswith(".jpg"))
        stream = stream if way == "filtered" else files.select(range(0, 40, 2)).stream()
        return stream.pipe(
            SourcewiseMapping, lambda n: (folder / n).with_suffix(suffix).read_text()
        )

    write(folder, {f"{n:02}.{kind}": f"{kind} {n}" for n in range(20) for kind in ("jpg", "txt")})
    for suffix in (".txt", ".jpg"):
        update(captions(suffix), folder.with_suffix(suffix + "s"))
    write(folder, {"03.txt": "edited"})
    assert update(captions(".jpg"), folder.with_suffix(".jpgs")).last_update.kept >= 20
    assert update(captions(".txt"), folder.with_suffix(".txts"))[3] == ("edited",)
    assert "03.txt changed" in caplog.text


def test_batches_of_python_numbers_that_turn_nested_stay_pythons(folder):
    def stream():
        return JSONLinesDataset(folder).stream(2)

    write(folder, {f"{n}.jsonl": f'{{"size": {n}}}\n' * 3 for n in range(4)})
    update(stream(), path := folder.with_suffix(".zarr"))
    for name, size in [("5.jsonl", "null"), ("0a.jsonl", 7)]:
        write(folder, {name: f'{{"size": {size}}}\n'})
        assert update(stream(), path).last_update.computed == 1
        assert_equals_rebuild(stream(), path)


def test_batches_of_numbers_are_stacked_when_the_checked_rows_are_null(folder):
    def stream():
        return JSONLinesDataset(folder).stream(2)

    write(folder, {"a.jsonl": '{"size": 1}\n' * 3, "c.jsonl": '{"size": null}\n'})
    update(stream(), path := folder.with_suffix(".zarr"))
    write(folder, {"b.jsonl": '{"size": 1.5}\n'})
    saved = update(stream(), path)
    assert saved.last_update == (2, 1, 0)
    assert [sizes.dtype for (sizes,) in saved.stream()][1:] == [np.float64, object]
    assert_equals_rebuild(stream(), path)


def test_other_attrs_keep_the_rows(folder):
    write(folder, {"a.jsonl": '{"size": 1}\n', "b.jsonl": '{"size": 2}\n'})
    stream, path = JSONLinesDataset(folder).stream(), folder.with_suffix(".zarr")
    update(stream, path, attrs={"day": 1, "old": True})
    saved = update(stream, path, attrs={"day": 2})
    assert (saved.last_update, saved.attrs) == ((2, 0, 0), {"day": 2})
    assert list(saved.stream()) == [(1,), (2,)]


def test_an_unexpected_key_in_a_new_file_does_not_start_a_rebuild(folder, caplog):
    write(folder, {"a.jsonl": '{"size": 1}\n'})
    update(JSONLinesDataset(folder).stream(), path := folder.with_suffix(".zarr"))
    write(folder, {"b.jsonl": '{"size": 2}\n{"szie": 3}\n'})
    with pytest.raises(SpecError, match="line 2 has 'szie'"):
        update(JSONLinesDataset(folder).stream(), path, commit_interval=0)
    write(folder, {"b.jsonl": '{"size": 2}\n{"size": 3}\n'})
    assert update(JSONLinesDataset(folder).stream(), path).last_update == (1, 1, 0)
    assert "Rebuilding" not in caplog.text
