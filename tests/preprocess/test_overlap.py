import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.storage.writing.split import SplitWriter
from fuel_stream.transformers import Mapping, Normalize, OneHot
from fuel_stream.transformers.image import RandomFixedSizeCrop

# A batch of four is large enough to be read and written by other threads.
X = np.random.default_rng(0).random((48, 1, 182, 182))


@pytest.fixture
def threads(monkeypatch):
    """The threads that read and write."""
    found = {"read": set(), "write": set()}

    def noting(duty, method):
        def call(*args):
            found[duty].add(threading.current_thread())
            return method(*args)

        return call

    monkeypatch.setattr(IndexableDataset, "get_data", noting("read", IndexableDataset.get_data))
    monkeypatch.setattr(SplitWriter, "add_items", noting("write", SplitWriter.add_items))
    return found


def batches(y=None):
    return IndexableDataset({"x": X, "y": np.arange(48) if y is None else y}).stream(4)


def assert_same(saved, stream):
    for found, expected in zip(saved.stream(), stream, strict=True):
        np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("suffix", ["h5", "zarr", "records"])
def test_the_function_stays_on_the_callers_thread_and_may_refill_its_result(
    threads, suffix, tmp_path
):
    buffer, callers = np.empty_like(X[:4]), set()

    def double(item):
        callers.add(threading.current_thread())
        return np.multiply(item[0], 2, out=buffer), item[1]

    stream = batches().pipe(Normalize, 1, 2, which_sources="x").pipe(Mapping, double)
    saved = preprocess_dataset(stream, tmp_path / f"a.{suffix}", fingerprint="1")
    assert callers == {threading.current_thread()}
    assert threads["read"] - callers
    assert threads["write"] - callers
    assert not any(thread.is_alive() for thread in threads["read"] - callers)
    assert_same(saved, stream)


def test_a_small_save_starts_no_thread(threads, tmp_path):
    stream = IndexableDataset(np.arange(400)).stream(2).pipe(Mapping, tuple)
    assert_same(preprocess_dataset(stream, tmp_path / "a.h5"), stream)
    assert threads["read"] | threads["write"] == {threading.current_thread()}


def test_large_batches_are_read_ahead_from_the_first_one_on(threads, tmp_path):

    def wait_for_the_reader(item):
        deadline = time.monotonic() + 30
        while len(threads["read"]) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        return item

    stream = batches().pipe(Mapping, wait_for_the_reader)
    assert_same(preprocess_dataset(stream, tmp_path / "a.h5", fingerprint="1"), batches())


def test_an_object_in_an_array_of_no_axes_passes_in_and_out(tmp_path):
    stream = IterableDataset([np.array({"label": 1})] * 3).stream().pipe(Mapping, tuple)
    saved = preprocess_dataset(stream, tmp_path / "a.records")
    assert [value.item() for (value,) in saved.stream()] == [{"label": 1}] * 3


def test_a_dataset_of_the_users_is_read_on_the_callers_thread(threads, tmp_path):
    class Computed:
        def __len__(self):
            return 12

        def __getitem__(self, row):
            return X[row]

    preprocess_dataset(
        IndexableDataset(Computed()).stream(4).pipe(Mapping, tuple), tmp_path / "a.h5"
    )
    assert threads["read"] == {threading.current_thread()}


def test_a_generator_that_the_function_shares_is_drawn_from_in_order(threads, tmp_path):
    def chain():
        rng = np.random.RandomState(0)
        crops = RandomFixedSizeCrop(batches(), 181, rng, which_sources="x")
        return Mapping(crops, lambda item: (item[0] + rng.rand(), item[1]))

    assert_same(preprocess_dataset(chain(), tmp_path / "a.h5"), chain())


def test_an_error_in_reading_comes_in_its_turn(threads, tmp_path):
    seen = []
    stream = batches().pipe(OneHot, 22, which_sources="y")
    stream = stream.pipe(Mapping, lambda item: seen.append(item) or item)
    with pytest.raises(ValueError, match=r"(?s)class 22.*OneHot, at item 5.*row 20"):
        preprocess_dataset(stream, tmp_path / "a.h5", fingerprint="1")
    assert len(seen) == 5


def test_an_error_in_writing_goes_before_that_of_the_next_item(threads, tmp_path):
    def spoil(item):
        if item[1][0] == 24:
            raise KeyError("the next item")
        return item[0].astype("f4" if item[1][0] == 20 else "f8"), item[1]

    with pytest.raises(SpecError, match="'x', item 5"):
        preprocess_dataset(batches().pipe(Mapping, spoil), tmp_path / "a.h5")


@pytest.mark.parametrize("interval", [0, 60])
def test_a_save_that_was_stopped_goes_on_to_the_same_result(work, tmp_path, interval):
    stops = [28]

    def stop_once(item):
        work.seconds += 1
        if item[1][0] in stops:
            raise KeyboardInterrupt(stops.pop())
        return item

    def chain():
        return RandomFixedSizeCrop(batches(), 181, which_sources="x").pipe(
            Mapping, stop_once, stateful=False
        )

    options = {"fingerprint": "1", "commit_interval": interval}
    with pytest.raises(KeyboardInterrupt):
        preprocess_dataset(chain(), tmp_path / "a.h5", **options)
    assert_same(preprocess_dataset(chain(), tmp_path / "a.h5", **options), chain())


def test_only_the_writing_thread_waits_for_results_that_are_still_on_a_gpu(
    threads, monkeypatch, tmp_path
):
    """With a stand-in for CUDA, whose copies arrive only when their event is waited for."""
    torch = pytest.importorskip("torch")
    waiters, copies = [], []

    class OnGpu(torch.Tensor):
        is_cuda = True

        def numpy(self, **options):
            waiters.append(threading.current_thread())
            return self.as_subclass(torch.Tensor).numpy(**options)

        def to(self, device, non_blocking):
            copies.append((torch.zeros(self.shape, dtype=self.dtype), self))
            return copies[-1][0]

    class Event:
        def __init__(self, blocking):
            self.copy, self.source = copies.pop()

        def synchronize(self):
            self.copy.numpy()[:] = self.source.numpy()

    queue = SimpleNamespace(record_event=lambda event: event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: queue)
    monkeypatch.setattr(torch.cuda, "Event", Event)

    def strided(item):
        twice = torch.from_numpy(np.stack([item[0]] * 2, -1))
        return twice[..., 0].as_subclass(OnGpu), item[1]

    stream = batches().pipe(Mapping, strided)
    assert_same(preprocess_dataset(stream, tmp_path / "a.h5", fingerprint="1"), batches())
    # The caller waits only to hash a marked batch, such as the first.
    assert len(waiters) - waiters.count(threading.current_thread()) == 12
    assert waiters.count(threading.current_thread()) < 6
