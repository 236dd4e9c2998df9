import functools
import itertools
import random
import time

import numpy as np
import pytest

from fuel_stream import preprocess_dataset
from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.schemes import ConstantScheme, ShuffledScheme
from fuel_stream.streams import DataStream, profiling
from tests.transformers.test_every_builtin import ENTRIES

ROWS = IndexableDataset(np.arange(400.0).reshape(100, 4))


class Clock:
    """Stands for the real one, so that a stage's time is exactly what it says it takes."""

    now = 0.0

    @classmethod
    def perf_counter(cls):
        return cls.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(profiling, "time", Clock)


def taking(seconds):
    def work(item, rng=None):
        Clock.now += seconds
        return item

    return work


def test_real_clock_finds_the_stage_that_waits():
    def waits(item):
        time.sleep(0.002)
        return item

    assert ROWS.stream().pipe(t.Mapping, waits).profile(5)[1].seconds >= 0.01


def test_each_stage_gets_its_own_time_examples_and_bytes(clock):
    stream = ROWS.stream().pipe(t.Mapping, taking(1)).pipe(t.Batch, ConstantScheme(5))
    rows = stream.pipe(t.Cast, "float32").pipe(t.Mapping, taking(15)).pipe(t.Prefetch).profile(4)
    assert [(row.stage, row.seconds, row.examples, row.bytes, row.share) for row in rows] == [
        ("DataStream(IndexableDataset)", 0, 20, 640, 0),
        ("Mapping(work)", 20, 20, 640, 0.25),
        ("Batch", 0, 20, 640, 0),
        ("Cast", 0, 20, 320, 0),
        ("Mapping(work)", 60, 20, 320, 0.75),
    ]
    assert rows[1].rate == 1
    assert repr(rows).splitlines()[2].split() == ["Mapping(work)", "20.0000", "25%", "1", "32"]
    assert repr(rows).endswith(rows.advice)
    assert "<td" in rows._repr_html_()


def test_stages_that_run_on_whole_blocks_are_still_counted():
    stream = ROWS.stream().pipe(t.Cast, "int16").pipe(t.Batch, ConstantScheme(10))
    assert [(row.examples, row.bytes) for row in stream.profile(3)] == [(30, 960), *[(30, 240)] * 2]


def test_items_that_a_buffer_still_holds_do_not_count_against_earlier_stages(clock):
    stream = ROWS.stream(100).pipe(t.Mapping, taking(100)).pipe(t.Unpack)
    rows = stream.pipe(t.Mapping, taking(3)).profile(10)
    assert [row.share for row in rows] == pytest.approx([0, 0.25, 0, 0.75])


def test_stage_that_makes_its_own_iterator_is_timed(clock):
    class Own(t.Transformer):
        def get_epoch_iterator(self, as_dict=False):
            return map(taking(2), self.data_stream.get_epoch_iterator())

    assert Own(ROWS.stream(), True).profile(7)[1].seconds == 14


def draws(item):
    return taking(1)((item[0] + random.random() + np.random.rand(),))


@pytest.mark.parametrize(
    ("add", "said", "unsaid"),
    [
        (lambda s: t.Mapping(s, taking(1)), "Parallel, or compute it once", "batch"),
        (lambda s: t.Mapping(s, taking(1e-6)), "stream(batch_size)", "Parallel"),
        (lambda s: t.RandomMapping(s, taking(1)), "with Parallel", "preprocess_dataset"),
        (lambda s: t.Parallel(t.Mapping(s, taking(1)), backend="thread"), "more workers", "spread"),
        (lambda s: t.Mapping(s, taking(1), stateful=True), "Prefetch", "Parallel"),
        (lambda s: t.Mapping(s, draws), "RandomMapping", "preprocess_dataset"),
    ],
)
def test_advice_fits_the_slowest_stage(clock, add, said, unsaid):
    advice = add(ROWS.stream()).profile().advice
    assert "takes 100% of the time" in advice
    assert said in advice
    assert unsaid not in advice


def test_data_that_is_read_in_order_gets_advice_that_it_can_follow(clock):
    dataset = IterableDataset(range(9))
    assert "preprocess_dataset" in dataset.stream(2).profile().advice
    assert "put Batch" in t.Mapping(dataset.stream(), taking(1e-6)).profile().advice


def test_scattered_reads_of_a_store_get_the_advice_to_use_chunks(tmp_path):
    saved = preprocess_dataset(ROWS, tmp_path / "rows.h5", compression="gzip", progress=False)
    assert "chunks" in saved.stream(10, shuffle=True).profile().advice
    assert "chunks" not in saved.stream(10, shuffle="chunks").profile().advice


def read(build, between):
    """Read two epochs, and call `between` before, within and after the first."""
    random.seed(0), np.random.seed(0)
    stream = build()
    between(stream)
    items = iter(stream)
    found = list(itertools.islice(items, 2))
    between(stream)
    found += items
    between(stream)
    found += stream
    stream.close()
    return repr(found)


def check_undisturbed(build):
    assert read(build, lambda stream: stream.profile(3)) == read(build, id)


def numbered():
    seen = []

    def number(item):
        seen.append(item)
        return (len(seen),)

    return t.Mapping(ROWS.stream(), number, stateful=True)


class Counting(t.Transformer):
    def __init__(self, stream):
        super().__init__(stream, True)
        self.seen, self.rng = [], np.random.RandomState(0)

    def transform_example(self, example):
        self.seen.append(example)
        return (len(self.seen) + self.rng.rand(),)


def captures():
    rng = np.random.default_rng(0)
    return t.Mapping(ROWS.stream(), lambda item: (rng.random(),))


@pytest.mark.parametrize(
    "build",
    [
        numbered,
        captures,
        lambda: t.Prefetch(captures()),
        lambda: t.Parallel(
            t.RandomMapping(ROWS.stream(shuffle=True, seed=0), taking(0)), backend="thread"
        ),
        lambda: Counting(ROWS.stream()),
        lambda: t.Mapping(ROWS.stream(), draws),
        lambda: DataStream(ROWS, ShuffledScheme(100, 10)),
        lambda: IterableDataset(range(9)).stream(2),
    ],
)
def test_stream_with_state_is_left_as_it_was(build):
    check_undisturbed(build)


def test_every_built_in_stage_is_left_as_it_was():
    builds = {name.partition("-")[0]: entry.build for name, entry in ENTRIES}
    for name, build in builds.items():
        # Starting processes would take most of the time.
        if not name.startswith(("Parallel", "MultiProcessing")):
            check_undisturbed(build)


def test_one_shot_iterator_keeps_its_items():
    stream = IterableDataset(iter(range(3))).stream()
    assert stream.profile()[0].examples == 2
    assert list(stream) == [(0,), (1,), (2,)]


def test_file_that_was_loaded_only_for_the_profile_still_makes_a_store_stale(tmp_path):
    (tmp_path / "factor").write_text("2")

    def build():
        load = functools.cache((tmp_path / "factor").read_text)
        return t.Mapping(ROWS.stream(50), lambda item: (item[0] * int(load()),))

    stream = build()
    stream.profile()
    preprocess_dataset(stream, tmp_path / "rows.h5", progress=False)
    preprocess_dataset(build(), tmp_path / "rows.h5", progress=False)
    (tmp_path / "factor").write_text("3")
    with pytest.raises(StaleStoreError, match="factor"):
        preprocess_dataset(build(), tmp_path / "rows.h5", progress=False)


def test_empty_stream_has_a_profile_and_the_name_is_free_for_subclasses():
    stream = IterableDataset([]).stream()
    assert [row.examples for row in stream.profile()] == [0]
    stream.profile = "dev"
    assert list(stream) == []
