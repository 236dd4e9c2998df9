import pytest

from fuel_stream.preprocess import commits, running
from fuel_stream.streams import loop
from tests.preprocess.faults import Disk, Work


@pytest.fixture
def work(monkeypatch):
    work = Work()
    for module in (commits, running, loop):
        monkeypatch.setattr(module, "monotonic", lambda: work.seconds)
    return work


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)
