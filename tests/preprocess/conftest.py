import pytest

from fuel_stream.preprocess import drive
from tests.preprocess.faults import Disk, Work


@pytest.fixture
def work(monkeypatch):
    work = Work()
    monkeypatch.setattr(drive, "monotonic", lambda: work.seconds)
    return work


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)
