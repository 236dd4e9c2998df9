import json
import shutil
import sys
import tarfile
from pathlib import Path

import filelock
import pytest

from tests.release.recording import ARCHIVE, stamps


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def record(fixtures):
    return json.loads((fixtures / "record.json").read_text())


@pytest.fixture(scope="session")
def home(fixtures, record):
    """The inputs, at the path and with the times that the release saw. All test runs share them."""
    home = Path(record["home"])
    with filelock.FileLock(f"{home}.lock"):
        if stamps(home) != stamps(fixtures / "inputs"):
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(fixtures / "inputs", home)
    return home


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setenv("FUEL_DATA_PATH", str(home))


@pytest.fixture
def needs_same_python(record):
    """A function that skips a test of user code, which other Pythons compile differently."""

    def check(has_user_code):
        if has_user_code and list(sys.version_info[:2]) != record["python"]:
            pytest.skip(
                "The fixture holds digests of Python {}.{}'s bytecode".format(*record["python"])
            )

    return check
