import asyncio
import itertools
import threading
import time

import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore, WrapperStore

from fuel_stream.exceptions import SpecError
from fuel_stream.grids import chunk_regions, get_chunk, iter_chunks, map_chunks
from tests.grids.conftest import KINDS, counted

VALUES = np.arange(3 * 7 * 9, dtype=np.int32).reshape(3, 7, 9)
CHUNKS = (2, 3, 4)
CHUNKED = ["zarr2", "zarr3", "sharded", "hdf5"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shards", [False, True])
def test_every_element_is_in_exactly_one_chunk(stored, kind, shards):
    array, visits = stored(VALUES, kind, CHUNKS), np.zeros(VALUES.shape, int)
    chunks = list(iter_chunks(array, shards=shards))
    for region, data in chunks:
        np.testing.assert_array_equal(data, VALUES[region], strict=True)
        visits[region] += 1
    assert (visits == 1).all()
    assert chunk_regions(array, shards=shards) == [region for region, _ in chunks]


@pytest.mark.parametrize("kind", CHUNKED)
def test_regions_are_the_stored_chunks_clipped_at_the_edges(stored, kind):
    regions = chunk_regions(stored(VALUES, kind, CHUNKS))
    assert len(regions) == 2 * 3 * 3
    assert regions[:2] == [np.s_[0:2, 0:3, 0:4], np.s_[0:2, 0:3, 4:8]]
    assert regions[-1] == np.s_[2:3, 6:7, 8:9]
    with pytest.raises(IndexError, match="there are 18"):
        regions[18]


def test_shards_are_given_on_request(stored):
    regions = chunk_regions(stored(VALUES, "sharded", CHUNKS), shards=True)
    assert (len(regions), regions[1]) == (4, np.s_[0:3, 0:6, 8:9])


def test_a_trillion_regions_are_not_listed():
    regions = chunk_regions(
        zarr.create_array({}, shape=(10**7, 10**7), chunks=(10, 10), dtype="u1")
    )
    assert len(regions) == 10**12
    assert regions[10**6 + 2] == np.s_[10:20, 20:30]


def test_a_large_array_without_chunks_is_cut_into_slabs():
    regions = chunk_regions(np.broadcast_to(np.uint8(0), (3, 5000, 4096)))
    assert regions[:3] == [
        np.s_[0:1, 0:4096, 0:4096],
        np.s_[0:1, 4096:5000, 0:4096],
        np.s_[1:2, 0:4096, 0:4096],
    ]


def test_an_empty_array_has_no_chunk_and_a_scalar_has_one():
    assert list(iter_chunks(zarr.create_array({}, shape=(0, 4), chunks=(2, 2), dtype="u1"))) == []
    assert list(iter_chunks(np.array(7))) == [((), 7)]
    assert map_chunks(lambda x: x + 1, np.array(7)) == 8


@pytest.mark.parametrize("kind", CHUNKED)
def test_order_picks_any_chunks_in_any_order(stored, kind):
    array, order = stored(VALUES, kind, CHUNKS), [(1, 2, 2), (0, 0, 1), (-1, -1, -1)]
    expected = [np.s_[2:3, 6:7, 8:9], np.s_[0:2, 0:3, 4:8], np.s_[2:3, 6:7, 8:9]]
    for (region, data), coords, wanted in zip(
        iter_chunks(array, order), order, expected, strict=True
    ):
        assert region == wanted
        np.testing.assert_array_equal(data, VALUES[wanted])
        np.testing.assert_array_equal(get_chunk(array, coords), VALUES[wanted])


@pytest.mark.parametrize("coords", [(2, 0, 0), (0, 0), (0, 0, -4)])
def test_a_chunk_that_does_not_exist_is_refused_before_any_read(coords):
    array, reads = counted(VALUES, CHUNKS)
    with pytest.raises(IndexError, match=r"grid of \(2, 3, 3\)"):
        iter_chunks(array, [(0, 0, 0), coords])
    assert not reads


def test_chunks_are_read_concurrently():
    class Rendezvous(WrapperStore):
        barrier = None

        async def get(self, key, prototype, byte_range=None):
            if self.barrier:
                await asyncio.wait_for(self.barrier.wait(), 30)
            return await super().get(key, prototype, byte_range)

    store = Rendezvous(MemoryStore())
    array = zarr.create_array(store, data=np.arange(6), chunks=(2,))
    store.barrier = asyncio.Barrier(3)
    assert [data.tolist() for _, data in iter_chunks(array, [2, 0, 1])] == [[4, 5], [0, 1], [2, 3]]


def test_leaving_early_reads_only_a_few_chunks():
    array, reads = counted(np.arange(1, 41), (1,))
    chunks = iter_chunks(array)
    next(chunks)
    chunks.close()
    assert len(reads) <= 9


def test_a_chunk_is_the_callers_own():
    array = VALUES.copy()
    get_chunk(array, (0, 0, 0))[...] = 0
    np.testing.assert_array_equal(array, VALUES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("workers", [0, 3])
def test_map_chunks_writes_in_place(stored, kind, workers):
    array = stored(VALUES, kind, CHUNKS)
    assert map_chunks(lambda x: 2 * x, array, workers=workers) is array
    np.testing.assert_array_equal(array[...], 2 * VALUES)


@pytest.mark.parametrize("kind", ["numpy", "sharded", "hdf5"])
def test_the_function_sees_the_inputs_chunks_whatever_the_outputs_are(stored, kind):
    array, out = stored(VALUES, "zarr3", CHUNKS), stored(np.zeros(VALUES.shape), kind, (1, 2, 3))
    assert map_chunks(lambda x: x - x.min(), array, out, workers=2) is out
    for region in chunk_regions(array):
        np.testing.assert_array_equal(out[region], VALUES[region] - VALUES[region].min())
    np.testing.assert_array_equal(array[...], VALUES)


@pytest.mark.parametrize("chunk", [2, 3, 8], ids=["aligned", "misaligned", "larger"])
def test_two_workers_never_write_one_shard(monkeypatch, chunk):
    array = zarr.create_array({}, data=np.arange(48), chunks=(chunk,))
    out = zarr.create_array({}, shape=(48,), chunks=(2,), shards=(4,), dtype=int)
    write, busy, clashes, threads = zarr.Array.__setitem__, [], [], set()

    def watched(self, key, values):
        shards = {index // 4 for index in range(key[0].start, key[0].stop)}
        busy.append(shards)
        clashes.extend(other for other in list(busy) if other is not shards and other & shards)
        threads.add(threading.get_ident())
        time.sleep(0.002)
        write(self, key, values)
        busy.remove(shards)

    monkeypatch.setattr(zarr.Array, "__setitem__", watched)
    map_chunks(np.negative, array, out, workers=4)
    assert not clashes
    assert len(threads) > 1
    np.testing.assert_array_equal(out[:], -np.arange(48))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x + 0.5, "float64 values that uint8 cannot hold"),
        (lambda x: x.astype(int) + 300, "int64 values"),
        (lambda x: -x.astype(np.int8), "int8 values"),
        (lambda x: x + 1j, "complex128 values"),
        (lambda x: x.astype(str), "values that uint8"),
        (lambda x: x[:1], r"shape \(1,\)"),
        (lambda x: None, "is None"),
    ],
)
def test_a_result_that_does_not_fit_is_never_cast_or_broadcast(fn, message):
    array = np.array([1, 2], np.uint8)
    with pytest.raises(SpecError, match=message):
        map_chunks(fn, array)
    assert array.tolist() == [1, 2]


def test_floats_round_but_never_overflow():
    array = np.ones(2, np.float32)
    assert map_chunks(lambda x: x / np.float64(3), array)[0] == np.float32(1 / 3)
    with pytest.raises(SpecError, match="float32 cannot hold"):
        map_chunks(lambda x: x * np.float64(1e300), array)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_keeps_its_type_and_names_the_chunk(workers):
    array = zarr.create_array({}, data=np.arange(6), chunks=(2,))
    with pytest.raises(ZeroDivisionError, match=r"starts at \(4,\)"):
        map_chunks(lambda x: x + 0 // (int(x[0]) - 4), array, workers=workers)
    with pytest.raises(RuntimeError, match="StopIteration"):
        map_chunks(lambda x: next(itertools.chain()), array, workers=workers)


def test_a_wrong_output_is_refused_before_any_work(tmp_path):
    zarr.create_array(tmp_path, data=VALUES)
    with pytest.raises(ValueError, match="read-only"):
        map_chunks(pytest.fail, zarr.open_array(tmp_path, mode="r"))
    with pytest.raises(ValueError, match=r"out has the shape \(3,\)"):
        map_chunks(pytest.fail, VALUES, np.zeros(3))
    with pytest.raises(TypeError, match="not a list"):
        map_chunks(pytest.fail, [1, 2])
