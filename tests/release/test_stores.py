"""Each release's stores open, grow and are adopted, and its unfinished saves start again."""

import logging
import re
import shutil
from pathlib import Path

import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.exceptions import StaleStoreError
from tests.release import added, saves
from tests.release.inputs import every_kind, numbers, text
from tests.release.recording import PIPELINES, RELEASES, STORES, cases, contents, items, stamps

pytestmark = pytest.mark.filterwarnings(r"ignore:SourcewiseMapping\(Jitter\) draws from")
every_release = pytest.mark.parametrize("commit", RELEASES)
# The first recorded neither digests of files nor parts.
later_releases = pytest.mark.parametrize("commit", list(RELEASES)[1:])
IN_PARTS = [name for name in STORES if "in_parts" in name]


def opened(path, names):
    return {name: PreprocessedDataset(path, name, allow_pickle=True) for name in names}


def by_split(recorded):
    return {"train": recorded} if "spec" in recorded else recorded


def shuffled_runs(splits):
    return [items(saved.stream(2, shuffle="chunks")) for saved in splits.values() if len(saved)]


@pytest.mark.parametrize(
    ("commit", "name"), [*cases("stores"), *((c, n) for c in RELEASES for n in saves.APPENDED)]
)
def test_stores_open_whole_and_verify(record, fixtures, name):
    old = by_split(record["stores"][name])
    splits = opened(fixtures / "stores" / name, old)
    assert contents(splits) == old
    splits["train"].verify()


@every_release
@pytest.mark.parametrize("name", saves.LAYOUTS)
def test_stores_take_more_rows_and_splits(record, copy, name):
    path, old = copy("stores", name), record["stores"][name]
    preprocess_dataset({"test": every_kind(), "new": text()}, path, if_exists="append")
    splits = opened(path, [*old, "new"])
    splits["test"].verify()
    assert items(splits.pop("new").stream()) == items(text())
    assert contents(splits) == {**old, "test": {**old["test"], "items": old["test"]["items"] * 2}}


@later_releases
@pytest.mark.parametrize("name", [name for name in STORES if name.startswith(("nested", "in_"))])
def test_stores_with_nested_values_parts_or_failures_take_more_rows(record, copy, name):
    saved = STORES[name](copy("stores", name), if_exists="append")
    saved.verify()
    old, rows = record["stores"][name]["items"], items(saved.stream())
    # A first number is kept as NumPy's, until a later value shows that the source is nested.
    assert rows[: len(old)] + rows[len(old) + 1 :] == old + old[1:]


@every_release
@pytest.mark.parametrize("name", saves.APPENDED)
def test_appended_stores_take_more_rows_but_are_not_adopted(record, copy, name):
    path, old = copy("stores", name), record["stores"][name]["test"]["items"]
    for if_exists in ("refresh", "adopt"):
        with pytest.raises(StaleStoreError, match=r"(?s)appended.*Pass if_exists='overwrite'"):
            preprocess_dataset({"train": text(), "test": text(2)}, path, if_exists=if_exists)
    saved = preprocess_dataset({"test": text(2)}, path, if_exists="append")
    assert items(saved["test"].stream()) == old * 2


@pytest.mark.parametrize(("commit", "name"), cases("stores"))
def test_stores_are_kept_until_the_call_that_made_them_adopts_them(record, copy, name):
    path, save, old = copy("stores", name), STORES[name], record["stores"][name]
    before, order = stamps(path.parent), shuffled_runs(opened(path, by_split(old)))
    for if_exists in ("reuse", "refresh"):
        if name.startswith("fingerprint"):
            assert contents(save(path, if_exists=if_exists)) == old
        else:
            with pytest.raises(StaleStoreError, match=r"'adopt' once to keep it, or .*'overwrite'"):
                save(path, if_exists=if_exists)
    assert stamps(path.parent) == before
    assert contents(save(path, if_exists="adopt")) == old
    splits = opened(path, by_split(old))
    splits["train"].verify()
    assert shuffled_runs(splits) == order
    before = stamps(path.parent)
    for if_exists in ("reuse", "refresh", "adopt"):
        assert contents(save(path, if_exists=if_exists)) == old
    # Where a failure's message names another folder, that file is computed again.
    if name not in IN_PARTS:
        assert contents(save(path, if_exists="update")) == old
    assert stamps(path.parent) == before


@every_release
@pytest.mark.parametrize("name", ["plain.h5", "fingerprint.h5"])
def test_an_update_does_not_rebuild_a_store_that_it_cannot_compare(copy, name):
    before = stamps((path := copy("stores", name)).parent)
    with pytest.raises(StaleStoreError, match="'adopt' once"):
        STORES[name](path, if_exists="update")
    assert stamps(path.parent) == before


@every_release
def test_stores_can_be_overwritten(copy):
    saved = preprocess_dataset(numbers(3), copy("stores", "plain.zarr"), if_exists="overwrite")
    assert items(saved.stream()) == items(numbers(3).stream())


@pytest.mark.slow
@pytest.mark.parametrize(("commit", "name"), cases("pipelines"))
def test_stores_are_adopted_and_then_reused_by_the_pipeline_that_made_them(record, copy, name):
    path, old = copy("pipelines", name), record["pipelines"][name]["saved"]
    preprocess_dataset(PIPELINES[name](), path, if_exists="adopt")
    before = stamps(path.parent)
    assert contents(preprocess_dataset(PIPELINES[name](), path)) == old
    assert stamps(path.parent) == before


@later_releases
@pytest.mark.usefixtures("_own_inputs")
@pytest.mark.parametrize("name", IN_PARTS)
def test_an_update_keeps_the_rows_of_an_adopted_store(copy, name):
    path, save = copy("stores", name), STORES[name]
    if not name.startswith("fingerprint"):
        save(path, if_exists="adopt")
    added.write_documents("corpus/3.jsonl", 12)
    saved = save(path, if_exists="update")
    # The new file is computed, and so is the one with a failure.
    assert saved.last_update == (3, 2, 0)
    assert contents(saved) == contents(save(path.with_stem("rebuilt")))


@every_release
@pytest.mark.usefixtures("_own_inputs")
@pytest.mark.parametrize(
    ("name", "file"), [("TextFile-examples", "b.txt"), ("function-that-opens-a-file", "a.json")]
)
def test_an_adopted_store_follows_its_inputs(copy, name, file):
    path, build = copy("pipelines", name), PIPELINES[name]
    preprocess_dataset(build(), path, if_exists="adopt")
    Path(file).write_text('{"one": 8}')
    with pytest.raises(StaleStoreError, match=f"{file} changed"):
        preprocess_dataset(build(), path)
    rebuilt = preprocess_dataset(build(), path.with_stem("rebuilt"))
    assert contents(preprocess_dataset(build(), path, if_exists="update")) == contents(rebuilt)


@every_release
def test_a_store_of_integers_that_wrapped_around_is_not_adopted(copy):
    with pytest.raises(ValueError, match="beyond what uint8 can hold"):
        preprocess_dataset(
            saves.EDITS["argument"](False), copy("edits", "argument"), if_exists="adopt"
        )


@every_release
@pytest.mark.parametrize("name", [name for name in saves.EDITS if name != "argument"])
def test_an_edited_pipeline_or_input_is_not_adopted(copy, name):
    before = stamps((path := copy("edits", name)).parent)
    with pytest.raises(StaleStoreError, match="cannot be adopted"):
        preprocess_dataset(saves.EDITS[name](True), path, if_exists="adopt")
    assert stamps(path.parent) == before
    if not name.endswith("-file"):
        preprocess_dataset(saves.EDITS[name](False), path, if_exists="adopt")


@later_releases
@pytest.mark.usefixtures("_own_inputs")
@pytest.mark.parametrize("is_adopted", [False, True])
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("JSONLinesDataset-examples", "corpus/2.jsonl"),
        ("JSONLinesDataset-many-examples", "shards/17.jsonl"),
        ("Shuffle-of-many-files", "shards/17.jsonl"),
        ("function-that-opens-a-file-for-each-row", "notes/11.txt"),
    ],
)
def test_an_edit_beyond_the_first_items_is_found_by_its_digest(copy, name, file, is_adopted):
    path, build = copy("pipelines", name), PIPELINES[name]
    if is_adopted:
        preprocess_dataset(build(), path, if_exists="adopt")
    Path(file).write_text(Path(file).read_text().replace("17", "71").replace("11", "99"))
    for if_exists in ("reuse", "adopt"):
        with pytest.raises(StaleStoreError, match=re.escape(file)):
            preprocess_dataset(build(), path, if_exists=if_exists)


@every_release
@pytest.mark.parametrize("name", saves.UNFINISHED)
def test_unfinished_saves_start_again_and_say_so(record, copy, caplog, name):
    with caplog.at_level(logging.WARNING, "fuel_stream"):
        saved = saves.UNFINISHED[name](path := copy("unfinished", name))
    assert contents(saved) == record["unfinished"][name]
    assert f"Starting {path} again, as another version" in caplog.text
    assert list(path.parent.iterdir()) == [path]


@every_release
def test_a_published_append_is_known_by_its_fingerprint_and_not_repeated(copy):
    path = copy("published", "fingerprint.h5")
    assert len(saves.PUBLISHED[path.name](path)) == 3 + 8
    assert list(path.parent.iterdir()) == [path]


@every_release
def test_a_published_append_that_cannot_be_compared_is_neither_repeated_nor_skipped(copy):
    path = copy("published", "described.zarr")
    with pytest.raises(StaleStoreError, match=f"Remove {path}.partial"):
        saves.PUBLISHED[path.name](path)
    assert len(PreprocessedDataset(path)) == 3 + 8
    shutil.rmtree(f"{path}.partial")
    assert len(preprocess_dataset(numbers(2), path, if_exists="append")) == 3 + 8 + 2
