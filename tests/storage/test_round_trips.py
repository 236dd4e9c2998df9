"""Seeded round trips, which also hold the mapped reader equal to the plain one."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fuel_stream import PreprocessedDataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.storage import open_store
from fuel_stream.storage.reading import files
from fuel_stream.storage.reading.column import Column
from fuel_stream.storage.reading.mapped import MappedColumn
from fuel_stream.transformers import Cast, Mapping, Padding, Rename
from tests.storage.test_conformance import images
from tests.stores import assert_same, every_format, examples, saved

pytestmark = pytest.mark.usefixtures("small_blocks")
numbers = itertools.count()


@st.composite
def sources(draw, count):
    kind = draw(st.sampled_from(["dense", "ragged", "late ragged", "text", "bytes"]))
    if kind in ("text", "bytes"):
        values = st.text(max_size=90) if kind == "text" else st.binary(max_size=300)
        return draw(st.lists(values, min_size=count, max_size=count))
    # Native order, since stacking examples into a batch makes it native.
    dtype = draw(hnp.scalar_dtypes()).newbyteorder("=")
    rank = draw(st.integers(0, 3))
    shapes = hnp.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=6)
    usual = draw(shapes)
    first_odd = {"dense": count, "ragged": 0, "late ragged": count - 1}[kind]
    rng = np.random.default_rng(draw(st.integers(0, 9)))

    def random_bits(shape):
        size = int(np.prod(shape)) * dtype.itemsize
        data = rng.integers(0, 2 if dtype.kind == "b" else 256, size, "u1")
        return data.view(dtype).reshape(shape)[()]

    return [random_bits(usual if n < first_odd else draw(shapes)) for n in range(count)]


@every_format
@settings(max_examples=30)
@given(data=st.data(), count=st.integers(1, 40), batch_size=st.none() | st.integers(1, 12))
def test_any_stream_comes_back(tmp_path, suffix, data, count, batch_size):
    values = {name: data.draw(sources(count), label=name) for name in ("a", "b")}
    codecs = [None] if suffix == ".records" else [None, "lz4", "zstd", "gzip"]

    def stream():
        return IterableDataset({name: iter(v) for name, v in values.items()}).stream(batch_size)

    path = tmp_path / f"{next(numbers)}{suffix}"
    store = saved(stream(), path, compression=data.draw(st.sampled_from(codecs)))
    assert_same(list(store.stream()), list(stream()))
    rows = data.draw(st.lists(st.integers(0, count - 1), max_size=20))
    for found, wanted in zip(store[rows], values.values(), strict=True):
        assert_same(list(found), [wanted[row] for row in rows])


@every_format
def test_mapped_columns_equal_plain_ones(tmp_path, suffix):
    rng = np.random.default_rng(0)
    saved(examples(list(rng.integers(0, 256, (300, 7), "u1"))), tmp_path / f"s{suffix}")
    store = open_store(tmp_path / f"s{suffix}")
    for key, info in store.manifest.arrays.items():
        fast, plain = store.column(key), Column(store.blocks(key))
        assert type(fast) is MappedColumn
        # Once while blocks are still unchecked, and once after.
        for _ in range(2):
            rows = rng.integers(0, info.rows, 9)
            starts = rng.integers(0, fast.nbytes - 600, 9)
            stops = starts + rng.integers(0, 600, 9)
            assert_same(fast.take(rows), plain.take(rows))
            assert_same(fast.spans(starts, stops), plain.spans(starts, stops))
            for ends in (stops, starts + (stops - starts) // 4):
                assert_same(fast.padded(starts, ends), plain.padded(starts, ends))
            for size in (5, 600):
                assert_same(fast.gather(starts, size), plain.gather(starts, size))
            assert_same(fast.between(0, info.rows), plain.between(0, info.rows))


@every_format
def test_stores_read_right_when_no_more_maps_may_be_opened(tmp_path, suffix, monkeypatch):
    saved(images(200).stream(32), tmp_path / f"s{suffix}")
    limit = len(files._maps) + (2 if suffix == ".zarr" else 0)
    monkeypatch.setattr(files, "_MOST_MAPS", limit)
    store = PreprocessedDataset(tmp_path / f"s{suffix}")
    assert_same(list(store.stream(64, shuffle=True)), list(images(200).stream(64, shuffle=True)))
    assert len(files._maps) <= limit


@every_format
@pytest.mark.parametrize(
    ("longest", "dtype"), [(1, "i4"), (20, "i4"), (200, "i4"), (20, "f2"), (20, ">i2")]
)
def test_padding_as_rows_are_read_equals_padding_them_afterwards(path, suffix, longest, dtype):
    rng = np.random.default_rng(0)
    rows = [rng.integers(-9, 9, n).astype(dtype) for n in rng.integers(0, longest, 90)]
    dataset = IndexableDataset({"ids": [*rows, np.ones(1, dtype)], "fixed": np.ones((91, 2))})
    compression = "lz4" if suffix == ".zarr" and dtype == "f2" else None
    store = saved(dataset.stream(7), path, compression=compression)
    for options in ({"batch_size": 8, "shuffle": True}, {"batch_size": 8}, {}):
        fast = store.stream(**options).pipe(Padding, mask_dtype="int8")
        plain = store.stream(**options).pipe(Rename, {}).pipe(Padding, mask_dtype="int8")
        assert_same(list(fast), list(plain))
        assert (
            bool(fast.child_epoch_iterator.get_data_override),
            plain.child_epoch_iterator.get_data_override,
        ) == (True, None)
    iterator = iter(store.stream(8).pipe(Padding))
    next(iterator)
    assert_same(list(pickle.loads(pickle.dumps(iterator))), list(iterator))


def test_subclass_of_padding_sees_the_plain_batch(tmp_path):
    class Halved(Padding):
        def transform_batch(self, batch):
            return super().transform_batch(([row[::2] for row in batch[0]],))

    store = saved(examples([np.arange(4), np.arange(1)]), tmp_path / "s.h5")
    assert next(iter(store.stream(2).pipe(Halved)))[0].tolist() == [[0, 2], [0, 0]]


@every_format
@pytest.mark.parametrize("width", [3, 16])
def test_examples_saved_a_block_at_a_time_give_the_same_arrays(tmp_path, suffix, width):
    dataset = IndexableDataset(
        {"x": np.arange(75 * width).reshape(75, -1), "y": np.arange(75, dtype="i2")}
    )
    stream = dataset.stream(shuffle=True).pipe(Cast, "float32", which_sources="x")
    saved(stream, tmp_path / f"fast{suffix}")
    saved(stream.pipe(Mapping, lambda item: item), tmp_path / f"plain{suffix}", commit_interval=0)
    fast, plain = (open_store(tmp_path / f"{name}{suffix}") for name in ("fast", "plain"))
    for key, info in plain.manifest.arrays.items():
        assert fast.manifest.arrays[key].rows == info.rows
        assert_same(fast.column(key).between(0, info.rows), plain.column(key).between(0, info.rows))
