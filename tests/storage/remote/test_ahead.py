"""Downloads that run ahead of the reader."""

import re
import threading

import numpy as np
import pytest

from fuel_stream import PreprocessedDataset
from fuel_stream.datasets import ConcatenatedDataset
from fuel_stream.samplers import ChunkSampler
from fuel_stream.storage.remote import ahead, pages
from fuel_stream.streams import DataStream
from tests.storage.remote.test_web import publish
from tests.stores import assert_same

# With small blocks, each row is a page and a shard.
ROWS = np.arange(48 << 8, dtype=np.int32).reshape(48, -1)
SHARD = re.compile(r"/x/(?:values/)?c/(\d+)")


@pytest.fixture(autouse=True)
def _eight_rows_ahead(small_blocks, monkeypatch):
    monkeypatch.setattr(ahead, "_AHEAD_BYTES", 8 << 10)


def rows_requested(website, saved):
    """Wait for the downloads under way, and list all so far."""
    with pages.lock:
        columns = saved._selection.store._columns.values()
        tasks = [task for column in columns for task in column._pages._running.values()]
    for task in tasks:
        task.result()
    return sorted(int(found[1]) for _, path in website.requests if (found := SHARD.search(path)))


STREAMS = {
    "in order": lambda saved: saved.stream(2),
    "shuffled": lambda saved: saved.stream(2, shuffle=True),
    "by chunks": lambda saved: DataStream(
        saved, ChunkSampler(48, 2, chunk_size=2, preload_nchunks=2)
    ),
    "through views": lambda saved: ConcatenatedDataset(
        [saved.select(slice(20)), saved.select(slice(20, 48))]
    ).stream(2, shuffle=True),
}


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize("order", STREAMS)
@pytest.mark.slow
def test_the_next_rows_are_downloaded_early_and_each_only_once(website, order, is_ragged):
    values = [*ROWS[:-1], ROWS[-1, :-1]] if is_ragged else ROWS
    saved = PreprocessedDataset(publish(website, values, block_bytes=1024))
    local = PreprocessedDataset(website.folder / "a.zarr")
    expected, batches = list(STREAMS[order](local)), iter(STREAMS[order](saved))
    assert_same([next(batches), next(batches)], expected[:2])
    early = rows_requested(website, saved)
    assert {int(row[0]) >> 8 for row in expected[2][0]} <= set(early)
    assert len(early) <= 4 + 8
    assert_same(list(batches), expected[2:])
    assert rows_requested(website, saved) == list(range(48))


def test_a_read_does_not_wait_for_the_rows_after_it(website):
    saved, go = PreprocessedDataset(publish(website, ROWS)), threading.Event()
    late = []
    website.intercept = lambda request: (
        late.append(not go.wait(20)) if "/c/9/" in request.path else None
    )
    saved.prefetch_rows(np.array([0, 9]))
    assert_same(saved[0], (ROWS[0],))
    go.set()
    assert_same(saved[9], (ROWS[9],))
    assert late == [False]


def test_a_process_that_only_hears_hints_downloads_nothing(website):
    saved = PreprocessedDataset(publish(website, ROWS))
    saved.prefetch_rows(np.arange(48))
    assert not rows_requested(website, saved)


def test_a_worker_that_reads_few_of_the_hinted_rows_stops_following_hints(website):
    saved = PreprocessedDataset(publish(website, ROWS))
    for first in range(0, 48, 4):
        saved.prefetch_rows(np.arange(first, first + 4))
        saved[first]
    assert [row for row in rows_requested(website, saved) if row >= 12] == list(range(12, 48, 4))


def test_a_failure_ahead_of_the_reader_is_not_its_error(website):
    saved = PreprocessedDataset(publish(website, ROWS))
    refusals = [403]
    website.intercept = lambda request: "/c/9/" in request.path and refusals and refusals.pop()
    saved.prefetch_rows(np.array([0, 9]))
    assert_same([saved[0], saved[9]], [(ROWS[0],), (ROWS[9],)])
    assert not refusals


@pytest.mark.parametrize("setting", ["FUEL_NUM_THREADS", "FUEL_CACHE_BYTES"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_without_threads_or_memory_each_row_is_still_downloaded_once(
    website, monkeypatch, setting, shuffle
):
    saved = PreprocessedDataset(publish(website, ROWS))
    monkeypatch.setenv(setting, "0")
    found = np.concatenate([x for (x,) in saved.stream(4, shuffle=shuffle)])
    assert_same(found[found[:, 0].argsort()], ROWS)
    assert rows_requested(website, saved) == list(range(48))
