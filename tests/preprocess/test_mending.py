import os

import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import ImageFolder, JSONLinesDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Mapping, Parallel, RandomMapping
from tests.preprocess.faults import die, killed, raising
from tests.preprocess.folders import (
    CHAINS,
    SPOT_CHECK,
    Encoder,
    assert_equals_rebuild,
    lines,
    photos,
    shards,
    write,
)

STRICT = {
    "examples": lambda data, f: data.stream().pipe(Mapping, f.example),
    "batches": lambda data, f: data.stream(4).pipe(Mapping, f.batch),
    "random": lambda data, f: STRICT["examples"](data, f).pipe(
        RandomMapping, lambda item, rng: (item[0] + rng.integers(9), *item[1:]), seed=1
    ),
    "read ahead": lambda data, f: (
        data.stream()
        .pipe(Batch, ConstantScheme(4))
        .pipe(Mapping, f.batch)
        .pipe(Parallel, 2, backend="thread")
    ),
}


@pytest.fixture
def folder(quick_path):
    return quick_path / "data"


@pytest.fixture
def suffix():
    return ".h5"


@pytest.fixture
def encoder():
    return Encoder()


def save(stream, path, **options):
    return preprocess_dataset(stream, path, commit_interval=0, **options)


@pytest.mark.parametrize("chain", STRICT)
@pytest.mark.parametrize("remedy", ["mended", "removed", "mended, and more added"])
def test_a_save_goes_on_once_the_file_that_stopped_it_is_put_right(
    remedy, chain, folder, path, encoder
):
    write(folder, {**photos(30), "d/021.jpg": "broken"})
    with pytest.raises(ValueError, match="broken"):
        save(STRICT[chain](ImageFolder(folder), encoder), path)
    write(folder, {"d/021.jpg": "mended", **({"e/1.jpg": "more"} if "added" in remedy else {})})
    if remedy == "removed":
        os.remove(folder / "d/021.jpg")
    encoder.seen.clear()
    stream = STRICT[chain](ImageFolder(folder), encoder)
    save(stream, path)
    assert len(encoder.seen) <= 11
    assert_equals_rebuild(stream, path)
    encoder.seen.clear()
    save(stream, path)
    assert encoder.seen == []


def test_a_shard_that_nothing_was_committed_from_may_change(folder, path, encoder):
    write(folder, {**shards(5), "03.jsonl": "{not json\n"})
    with pytest.raises(ValueError, match=r"03\.jsonl"):
        save(STRICT["examples"](JSONLinesDataset(folder), encoder), path)
    write(folder, {"03.jsonl": lines("mended")})
    encoder.seen.clear()
    stream = STRICT["examples"](JSONLinesDataset(folder), encoder)
    save(stream, path)
    assert encoder.seen[:2] == ["shard 2 line 4", "mended"]
    assert_equals_rebuild(stream, path)


@pytest.mark.parametrize("chain", ["examples", "batches", "read ahead"])
def test_a_shard_that_failed_halfway_may_change_after_its_committed_lines(
    chain, folder, path, encoder
):
    def save_with(*texts):
        write(folder, {"01.jsonl": lines(*texts)})
        return save(STRICT[chain](JSONLinesDataset(folder), encoder), path)

    write(folder, shards(3))
    with pytest.raises(ValueError, match="broken"):
        save_with(*"abcdefgh", "broken", "i")
    with pytest.raises(StaleStoreError):
        save_with(*"abcdefGh", "mended")
    encoder.seen.clear()
    save_with(*"abcdefgh", "mended", "longer")
    assert "a" not in encoder.seen
    assert_equals_rebuild(STRICT[chain](JSONLinesDataset(folder), encoder), path)


@pytest.mark.parametrize(
    "edit", [{"b/002.jpg": "edited"}, {"b/002a.jpg": "added"}, {"a/1.jpg": "renumbers the labels"}]
)
def test_a_change_among_the_committed_files_is_stale(edit, folder, path, encoder):
    write(folder, {**photos(30), "d/021.jpg": "broken"})
    with pytest.raises(ValueError, match="broken"):
        save(STRICT["batches"](ImageFolder(folder), encoder), path)
    write(folder, {"d/021.jpg": "mended", **edit})
    stream = STRICT["batches"](ImageFolder(folder), encoder)
    with pytest.raises(StaleStoreError, match="unfinished"):
        save(stream, path)
    save(stream, path, if_exists="update")
    assert_equals_rebuild(stream, path)


def test_a_skipped_file_counts_as_committed(folder, path, encoder):
    write(folder, {**photos(30), "b/006.jpg": "broken"})
    encoder.trouble["photo 8"] = raising(RuntimeError("stop"))
    with pytest.raises(RuntimeError):
        save(CHAINS["batches"](ImageFolder(folder), encoder), path)
    write(folder, {"b/006.jpg": "mended"})
    with pytest.raises(StaleStoreError):
        save(CHAINS["batches"](ImageFolder(folder), encoder), path)


def test_a_split_that_is_done_must_be_unchanged_and_a_later_one_need_not(folder, path, encoder):
    def splits():
        return {name: STRICT["batches"](ImageFolder(folder / name), encoder) for name in "bde"}

    write(folder, {**photos(12), "d/011.jpg": "broken", "e/1.jpg": "one"})
    with pytest.raises(ValueError, match="broken"):
        save(splits(), path)
    write(folder, {"d/011.jpg": "mended", "e/0.jpg": "zero", "b/last.jpg": "late"})
    with pytest.raises(StaleStoreError, match="split 'b'"):
        save(splits(), path)
    os.remove(folder / "b/last.jpg")
    encoder.seen.clear()
    assert list(map(len, save(splits(), path).values())) == [6, 6, 2]
    assert "photo 0" not in encoder.seen


def test_rows_of_files_that_changed_under_a_fingerprint_are_never_kept(folder, path, encoder):
    write(folder, {**photos(12), "d/011.jpg": "broken"})
    with pytest.raises(ValueError, match="broken"):
        save(STRICT["examples"](ImageFolder(folder), encoder), path, fingerprint="v1")
    write(folder, {"d/011.jpg": "mended", "b/000.jpg": "edited"})
    stream = STRICT["examples"](ImageFolder(folder), encoder)
    with pytest.raises(StaleStoreError, match=r"unfinished(?s:.*)data of split 'train' changed"):
        save(stream, path, fingerprint="v1")
    assert save(stream, path, fingerprint="v1", if_exists="update").last_update.kept == 0


@pytest.mark.parametrize("chain", ["examples", "batches", "pieces, skipped in batches"])
def test_a_killed_update_resumes_and_the_old_store_stays_whole(chain, folder, path, encoder):
    def stream():
        return CHAINS[chain](JSONLinesDataset(folder), encoder)

    write(folder, shards(8))
    before = len(preprocess_dataset(stream(), path))
    for n in range(8):
        write(
            folder, {f"{n:02}a.jsonl": lines(*(f"{n}{k} {'broken' * (k == 2)}" for k in range(6)))}
        )
    encoder.seen.clear()
    list(stream())
    new = [text for text in encoder.seen if text[0].isdigit()]
    encoder.trouble[next(text for text in new if text.startswith("64"))] = die
    killed(lambda: save(stream(), path, if_exists="update"))
    encoder.trouble.clear()
    with pytest.raises(StaleStoreError):
        save(stream(), path)
    assert len(PreprocessedDataset(path)) == before

    encoder.seen.clear()
    assert save(stream(), path, if_exists="update").last_update == (8, 8, 0)
    assert not any(text[0] in "01234" for text in encoder.seen)
    assert_equals_rebuild(stream(), path)


def test_an_update_goes_on_once_the_file_that_stopped_it_is_mended(folder, path, encoder):
    def update():
        return save(STRICT["examples"](ImageFolder(folder), encoder), path, if_exists="update")

    write(folder, photos(20))
    update()
    write(folder, {**photos(20, 20), "d/037.jpg": "broken"})
    with pytest.raises(ValueError, match="broken"):
        update()
    write(folder, {"d/037.jpg": "mended"})
    encoder.seen.clear()
    assert update().last_update == (20, 20, 0)
    assert len(encoder.seen) <= 4 + SPOT_CHECK
    assert_equals_rebuild(STRICT["examples"](ImageFolder(folder), encoder), path)
