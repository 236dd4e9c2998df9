"""Segments, columns and the batcher leave a store as writing item by item does."""

import itertools
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from fuel_stream.core.spec import UNKNOWN, SourceSpec
from fuel_stream.core.values import PackedStrings, object_array, stack
from fuel_stream.exceptions import CorruptStoreError, SpecError
from fuel_stream.storage import open_store
from fuel_stream.storage.containers import container_for
from fuel_stream.storage.manifest import Manifest
from fuel_stream.storage.writing.batcher import Batcher
from fuel_stream.storage.writing.copying import Inexact
from fuel_stream.storage.writing.segment import Segment
from fuel_stream.storage.writing.segment_writer import SegmentWriter
from fuel_stream.storage.writing.writer import StoreWriter
from tests.storage.samples import block_place, flip

FIXTURES = Path(__file__).parent / "fixtures"
LAYOUTS = [("hdf5", None), ("hdf5", "gzip"), ("zarr", None), ("zarr", "zstd"), ("records", None)]
SEEDS = [*range(19), 66]


def decoded(segment):
    columns = [rows.examples(segment.start, segment.stop) for rows in segment.sources.values()]
    return list(zip(*columns, strict=True))


def rarely(rare, usual):
    return lambda r: rare(r) if r.random() < 0.06 else usual(r)


def array(r, *shape):
    return np.full(shape, r.randrange(99), "int16")


def text(r):
    return "é" * r.randrange(2) + str(r.random())[: r.randrange(12)]


def number(r):
    return r.randrange(99)


def tokens(r):
    return [number(r) for _ in range(r.randrange(3))]


PYTHON = {
    "int": number,
    "bool": lambda r: r.random() < 0.5,
    "int or float": rarely(lambda r: r.random(), number),
    "int or None": rarely(lambda r: None, number),
    "tokens": tokens,
    "mostly empty": rarely(tokens, lambda r: []),
    "pairs or None": rarely(lambda r: None, lambda r: (number(r), number(r))),
}
MAKERS = {
    **PYTHON,
    "text": text,
    "bytes": lambda r: r.randbytes(r.randrange(5)),
    "text or None": rarely(lambda r: None, text),
    "scalar": lambda r: np.float32(r.random()),
    "scalar or None": rarely(lambda r: None, lambda r: np.float32(r.random())),
    "dense": lambda r: array(r, 2, 3),
    "dense or None": rarely(lambda r: None, lambda r: array(r, 3)),
    "mostly dense": rarely(
        lambda r: array(r, r.randrange(3), r.randrange(2, 4)), lambda r: array(r, 2, 3)
    ),
    "ragged": lambda r: array(r, r.randrange(4)),
    "any rank": rarely(lambda r: array(r, 2, 2), lambda r: array(r, r.randrange(1, 3))),
    "dict": lambda r: {"a": [number(r), None]},
    "sparse": lambda r: scipy.sparse.csr_array(np.eye(1, 5, r.randrange(7)) * r.random()),
}


class Saving:
    """Writes stores of one layout, each in a folder of its own."""

    def __init__(self, folder, format, codec=None):
        self.folders = (folder / str(n) for n in itertools.count())
        self.format, self.codec = format, codec

    def __call__(self, spec, batched, write):
        (folder := next(self.folders)).mkdir()
        manifest = Manifest("id", self.format, self.codec)
        manifest.pipelines = [{"settings": {}, "fingerprint": None, "splits": {}}]
        writer = StoreWriter(folder, manifest, container_for(self.format))
        write(writer.open_split("train", spec, batched))
        writer.seal()
        return open_store(writer.assemble())

    def one_by_one(self, spec, batched, items):
        return self(spec, batched, lambda split: [split.add(item) for item in items])

    def segment(self, spec, batched, items, nested=()):
        writer = SegmentWriter(self.format, spec, batched, nested)
        writer.split.add_items(items)
        return pickle.loads(pickle.dumps(writer.finish(), 5))


@pytest.fixture(params=LAYOUTS, ids=str)
def save(request, tmp_path):
    return Saving(tmp_path, *request.param)


def contents(store):
    columns = {key: store.column(key) for key in store.manifest.arrays}
    arrays = {key: column.read(0, column.nbytes).tobytes() for key, column in columns.items()}
    return store.manifest.to_json()["sources"], arrays, store.manifest.to_bytes()


def assert_same(found, expected):
    if found.manifest.format != "records" or contents(found) == contents(expected):
        assert contents(found) == contents(expected)
        return
    # Pickles of equal batches differ in which of their parts are one object.
    assert found.manifest.splits["train"].batched
    assert contents(found)[0] == contents(expected)[0]
    assert found.manifest.splits == expected.manifest.splits
    assert contents(found)[1]["p0.batches"] == contents(expected)[1]["p0.batches"]
    assert len({repr(decoded(Segment.of_store(s, "train"))) for s in (found, expected)}) == 1


def sample(seed):
    r = random.Random(seed)
    names = list(dict.fromkeys([list(MAKERS)[seed % len(MAKERS)], r.choice(list(MAKERS))]))
    examples = [tuple(MAKERS[name](r) for name in names) for _ in range(r.randrange(30, 70))]
    return r, dict.fromkeys(names, UNKNOWN), examples


def spans(r, count):
    return list(itertools.pairwise([0, *sorted(r.choices(range(count), k=4)), count]))


def batches_of(examples, size, join=stack):
    groups = [examples[n : n + size] for n in range(0, len(examples), size)]
    return [tuple(map(join, zip(*group, strict=True))) for group in groups]


def append_or_add(target, segment, items):
    try:
        target.append(segment)
    except Inexact:
        assert (
            not {"pairs or None", "tokens", "mostly empty", "sparse"}.isdisjoint(segment.sources)
            or segment.batched
        )
        target.add_items(items)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_columns_and_segments_equal_single_examples(save, seed):
    r, spec, examples = sample(seed)
    whole = Segment.of_store(save.one_by_one(spec, False, examples), "train", PYTHON)
    kept = r.sample(spans(r, len(examples)), 4)

    def write(split, way):
        for a, b in kept:
            if way == "items":
                split.add_items(examples[a:b])
            elif way == "store":
                append_or_add(split, whole[a:b], examples[a:b])
            else:
                nested = [s.name for s in split.sources if s.dtype is object]
                nested = nested if r.random() < 0.5 else ()
                append_or_add(
                    split, save.segment(spec, False, examples[:b], nested)[a:], examples[a:b]
                )

    expected = save.one_by_one(spec, False, [e for a, b in kept for e in examples[a:b]])
    for way in ("items", "store", "worker"):
        assert_same(save(spec, False, lambda split, way=way: write(split, way)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_batched_segments_keep_their_batches(save, seed):
    r, spec, examples = sample(seed)
    join = stack if "sparse" in spec else r.choice([stack, list, object_array])
    if join is stack and not PYTHON.keys().isdisjoint(spec):
        spec, examples = (
            dict.fromkeys(["ragged"], UNKNOWN),
            [(MAKERS["ragged"](r),) for _ in examples],
        )
    batches = batches_of(examples, 3, join)

    def write(split):
        for a, b in spans(r, len(batches)):
            append_or_add(split, save.segment(spec, True, batches[a:b]), batches[a:b])

    assert_same(save(spec, True, write), save.one_by_one(spec, True, batches))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_batcher_equals_stacking_each_batch(save, seed):
    r, spec, examples = sample(seed)
    join = stack if "sparse" in spec else r.choice([stack, stack, list, object_array])
    # Held rows are decoded, which makes lists of tuples.
    examples = [tuple(list(v) if type(v) is tuple else v for v in e) for e in examples]
    whole = Segment.of_store(save.one_by_one(spec, False, examples), "train", PYTHON)

    def write(split, way):
        batcher = Batcher(split, r.choice([4, itertools.repeat(4)]), dict.fromkeys(spec, join))
        for a, b in spans(r, len(examples)):
            if way == "items":
                batcher.add_items(examples[a:b])
            else:
                segment = whole[a:b] if way == "store" else save.segment(spec, False, examples[a:b])
                append_or_add(batcher, segment, examples[a:b])
            assert (split.info.examples, len(batcher.held)) == (b - b % 4, b % 4)
        batcher.flush()

    def write_each(split):
        for batch, first in zip(batches_of(examples, 4, join), examples[::4], strict=True):
            split.add(
                batch, [n in PYTHON and v is not None for n, v in zip(spec, first, strict=True)]
            )

    expected = save(spec, True, write_each)
    for way in ("items", "store", "worker"):
        assert_same(save(spec, True, lambda split, way=way: write(split, way)), expected)


def test_batched_store_is_cut_anew_or_unpacked(save):
    spec, r = dict.fromkeys(["ragged", "text", "dict", "int"], UNKNOWN), random.Random(0)
    examples = [tuple(MAKERS[name](r) for name in spec) for _ in range(40)]
    old = Segment.of_store(save.one_by_one(spec, True, batches_of(examples, 7)), "train", ["int"])
    assert len(old) == 40
    found = save(spec, True, lambda split: Batcher(split, 5, {}).append(old[3:38]))
    assert_same(found, save.one_by_one(spec, True, batches_of(examples[3:38], 5)))
    found = save(spec, False, lambda split: split.append(old[3:38]))
    assert_same(found, save.one_by_one(spec, False, examples[3:38]))


def test_columns_of_every_form_equal_their_examples(save):
    strings, matrix = ["a", "é", ""], scipy.sparse.csr_array(np.eye(3))
    columns = [np.eye(3), PackedStrings.of(strings, True), object_array([1, 2, 3]), matrix]
    spec = dict.fromkeys("abcd", UNKNOWN) | {"c": SourceSpec("uint8", ())}
    examples = [(np.eye(3)[n], strings[n], n + 1, matrix[n : n + 1]) for n in range(3)]
    found = save(spec, False, lambda split: split.add_examples(columns))
    assert_same(found, save.one_by_one(spec, False, examples))


def test_places_left_out_shorten_batches(tmp_path):
    def write(split):
        batcher = Batcher(split, 3, {})
        batcher.add_items([(0,)])
        batcher.leave_out(6)
        batcher.add_items([(n,) for n in range(1, 7)])
        batcher.flush()

    store = Saving(tmp_path, "zarr")({"x": UNKNOWN}, True, write)
    assert store.column("p0.batches")[:][:, 0].tolist() == [1, 3, 6, 7]


@pytest.mark.parametrize("way", ["items", "segment"])
@pytest.mark.parametrize(
    ("declared", "odd"), [(UNKNOWN, np.zeros(2, "f4")), (SourceSpec(shape=(2,)), np.zeros(3))]
)
def test_error_names_the_item(tmp_path, way, declared, odd):
    save, good = Saving(tmp_path, "zarr"), [(np.zeros(2),)] * 5

    def write(split):
        split.add_items(good)
        if way == "items":
            split.add_items([*good, (odd,)])
        split.append(save.segment({"x": UNKNOWN}, False, [*good, (odd,)], nested=["x"]))

    with pytest.raises(SpecError, match="source 'x', item 10: expected"):
        save({"x": declared}, False, write)


def test_inexact_rows_are_refused_before_any_is_written(save):
    spec = dict.fromkeys("ab", UNKNOWN)

    def write(split):
        split.add(("a", None))
        with pytest.raises(Inexact):
            split.append(save.segment(spec, False, [("b", (1, 2.5))]))

    assert_same(save(spec, False, write), save.one_by_one(spec, False, [("a", None)]))


def test_large_segment_waits_in_files(save, tmp_path):
    spec, folder = dict.fromkeys("ab", UNKNOWN), tmp_path / "segments"
    folder.mkdir()
    examples = [(bytes([n]) * (100_000 + n), n) for n in range(100)]
    writer = SegmentWriter(save.format, spec, False, folder=folder)
    writer.split.add_items(examples)
    segment = writer.finish()
    assert len(pickle.dumps(segment)) < 20_000
    assert 1e7 < segment.nbytes < 1.1e7
    assert decoded(segment[98:]) == examples[98:]
    found = save(spec, False, lambda split: split.append(segment))
    assert_same(found, save.one_by_one(spec, False, examples))
    segment.discard()
    assert not any(folder.iterdir())


def test_damage_in_the_old_store_is_not_copied(tmp_path):
    save, spec = Saving(tmp_path, "zarr"), {"x": UNKNOWN}
    old = save(spec, False, lambda split: split.add_examples([np.arange(100_000)]))
    path = Path(old.files.location)
    flip(*block_place(path, "s0.values", 3))
    with pytest.raises(CorruptStoreError):
        save(spec, False, lambda split: split.append(Segment.of_store(open_store(path), "train")))


def test_workers_need_neither_zarr_nor_h5py():
    code = (
        "import sys; from fuel_stream.storage.writing.segment_writer import SegmentWriter; "
        "SegmentWriter('hdf5', {}, False).finish(); assert not {'zarr', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "path", sorted({*FIXTURES.glob("*.*")} - {*FIXTURES.glob("v3*")}), ids=lambda path: path.name
)
def test_released_stores_are_segments(path, tmp_path):
    store = open_store(path)
    save = Saving(tmp_path, store.manifest.format)
    for name, info in store.manifest.splits.items():
        segment, spec = Segment.of_store(store, name), dict.fromkeys(info.parts, UNKNOWN)
        copied = save(spec, info.batched, lambda split, segment=segment: split.append(segment))
        assert repr(decoded(Segment.of_store(copied, "train"))) == repr(decoded(segment))
