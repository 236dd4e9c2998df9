import threading

import pytest

from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Prefetch


@pytest.mark.parametrize("has_started", [False, True])
def test_ctrl_c_as_the_thread_starts_spoils_no_epoch(has_started, monkeypatch):
    start = threading.Thread.start

    def interrupted(thread):
        monkeypatch.undo()
        if has_started:
            start(thread)
        raise KeyboardInterrupt

    iterator = iter(stream := Prefetch(IndexableDataset([1, 2, 3]).stream()))
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(iterator)
    assert list(iterator) == list(stream) == [(1,), (2,), (3,)]
