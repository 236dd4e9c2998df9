import functools
import json
import shutil
import tarfile

import pytest

from tests.release.recording import archive_of, truncating_blend


@pytest.fixture(scope="session")
def unpack(tmp_path_factory):
    """A function that gives the folder of a release's archive, and its record."""

    @functools.cache
    def unpack(commit):
        folder = tmp_path_factory.mktemp(commit)
        with tarfile.open(archive_of(commit)) as archive:
            archive.extractall(folder, filter="data")
        return folder, json.loads((folder / "record.json").read_text())

    return unpack


@pytest.fixture
def fixtures(unpack, commit, monkeypatch):
    """The folder of the archive of the test's `commit`. The test runs among its inputs."""
    folder, _ = unpack(commit)
    monkeypatch.chdir(folder / "inputs")
    monkeypatch.setenv("FUEL_DATA_PATH", str(folder / "inputs"))
    with truncating_blend():
        yield folder


@pytest.fixture
def record(unpack, commit, fixtures):
    return unpack(commit)[1]


@pytest.fixture
def copy(fixtures, quick_path):
    """A function that copies a store, with its unfinished save if it has one."""

    def copy(folder, name):
        for path in (fixtures / folder / name, fixtures / folder / f"{name}.partial"):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copy2)(path, quick_path / path.name)
        return quick_path / name

    return copy


@pytest.fixture
def _own_inputs(fixtures, tmp_path, monkeypatch):
    """Run among a copy of the inputs, which the test may edit."""
    monkeypatch.chdir(shutil.copytree(fixtures / "inputs", tmp_path / "inputs"))
