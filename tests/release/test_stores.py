"""The release's stores open, grow and are reused, and its unfinished saves get finished."""

import logging
import re
import shutil
from importlib import metadata

import pytest

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.fingerprint import origins
from tests.release import saves, user_code
from tests.release.inputs import every_kind, text
from tests.release.recording import PIPELINES, contents, items, stamps


@pytest.fixture(scope="module", autouse=True)
def _packages_report_their_old_versions(record):
    """Hide upgrades of NumPy and the like, which rightly make a store stale."""
    installed = metadata.version
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metadata, "version", lambda n: record["packages"].get(n) or installed(n))
        origins.version.cache_clear()
        yield
    origins.version.cache_clear()


@pytest.fixture
def copy(fixtures, quick_path):
    """A function that copies a store, with its unfinished save if it has one."""

    def copy(folder, name):
        for path in (fixtures / folder / name, fixtures / folder / f"{name}.partial"):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, quick_path / path.name)
        return quick_path / name

    return copy


def opened(path, names):
    return {name: PreprocessedDataset(path, name) for name in names}


@pytest.mark.parametrize("name", saves.LAYOUTS)
def test_stores_open_whole_and_verify(record, fixtures, name):
    splits = opened(fixtures / "stores" / name, record["stores"][name])
    assert contents(splits) == record["stores"][name]
    splits["train"].verify()


@pytest.mark.parametrize("name", saves.LAYOUTS)
def test_stores_take_more_rows_and_splits(record, copy, name):
    path, old = copy("stores", name), record["stores"][name]
    preprocess_dataset({"test": every_kind(), "new": text()}, path, if_exists="append")
    splits = opened(path, [*old, "new"])
    splits["test"].verify()
    assert items(splits.pop("new").stream()) == items(text())
    assert contents(splits) == {**old, "test": {**old["test"], "items": old["test"]["items"] * 2}}


@pytest.mark.parametrize("name", saves.STORES)
def test_stores_are_reused_by_the_call_that_made_them(record, copy, name):
    path = copy("stores", name)
    before = stamps(path.parent)
    assert contents(saves.STORES[name](path)) == record["stores"][name]
    assert stamps(path.parent) == before


@pytest.mark.parametrize("name", PIPELINES)
def test_stores_are_reused_by_the_pipeline_that_made_them(record, copy, needs_same_python, name):
    needs_same_python(name in user_code.PIPELINES)
    if "pandas" in name or name.startswith("BatchGenerator"):
        for package in ("pandas", "xarray"):
            if metadata.distribution(package).version != record["packages"][package]:
                pytest.skip(f"The store describes the insides of another version of {package}")
    path = copy("pipelines", name)
    before = stamps(path.parent)
    assert (
        contents(preprocess_dataset(PIPELINES[name](), path)) == record["pipelines"][name]["saved"]
    )
    assert stamps(path.parent) == before


@pytest.mark.parametrize("name", saves.EDITS)
def test_stores_are_stale_after_an_edit(copy, needs_same_python, name):
    needs_same_python(name in ("closure", "code", "function-file"))
    path, is_file = copy("edits", name), name.endswith("-file")
    with pytest.raises(StaleStoreError, match=r"edited\." if is_file else None):
        preprocess_dataset(saves.EDITS[name](True), path)
    if not is_file:
        preprocess_dataset(saves.EDITS[name](False), path)


@pytest.mark.parametrize("name", saves.UNFINISHED)
def test_unfinished_saves_resume_or_say_that_they_start_again(
    record, copy, needs_same_python, caplog, name
):
    needs_same_python(not name.startswith("fingerprint"))
    with caplog.at_level(logging.INFO, "fuel_stream"):
        saved = saves.UNFINISHED[name](path := copy("unfinished", name))
    assert contents(saved) == record["unfinished"][name]
    assert re.search(f"Resuming .*{name}|Starting .*{name}.* again", caplog.text)
    assert list(path.parent.iterdir()) == [path]
