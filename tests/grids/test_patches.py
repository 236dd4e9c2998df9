import itertools
import pickle
import threading

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from fuel_stream import SourceSpec
from fuel_stream.fingerprint import describe
from fuel_stream.grids import PatchDataset
from fuel_stream.grids.arrays import GridArray
from fuel_stream.samplers import rows as row_samplers
from fuel_stream.testing import assert_resumable
from fuel_stream.transformers import Parallel
from tests.grids.conftest import KINDS, CountingStore, counted

IMAGE = np.arange(3 * 13 * 18, dtype=np.float32).reshape(3, 13, 18)
CYX = ("c", "y", "x")


def line(values, size, **kwargs):
    return PatchDataset({"data": values}, {"x": size}, {"data": ("x",)}, **kwargs)


def spans(patches):
    return [tuple(box) for (box,) in patches[:][-1].tolist()]


def test_patches_cross_the_borders_of_storage_chunks():
    patches = line(zarr.create_array({}, data=np.arange(6), chunks=(4,)), 2)
    assert spans(patches) == [(0, 2), (2, 4), (4, 6)]


@pytest.mark.parametrize(
    ("edge", "last", "values", "coverage"),
    [
        ("drop", [], [], 0.8),
        ("partial", [(4, 5)], [[4]], 1),
        ("shift", [(3, 5)], [[3, 4]], 1),
        ("pad", [(4, 5)], [[4, 3]], 1),
    ],
)
def test_each_way_to_treat_the_edge(edge, last, values, coverage):
    patches = line(np.arange(5), 2, edge=edge)
    assert spans(patches) == [(0, 2), (2, 4), *last]
    assert [patch.tolist() for patch, _ in patches] == [[0, 1], [2, 3], *values]
    assert patches.coverage == coverage


def test_a_halo_reflects_at_the_edge_and_is_no_part_of_the_position():
    patches = line(np.array([1, 2, 3, 4]), 2, halo={"x": 1})
    assert patches[:][0].tolist() == [[2, 1, 2, 3], [2, 3, 4, 3]]
    assert spans(patches) == [(0, 2), (2, 4)]


def plain_spans(length, size, overlap, edge):
    found, start = [], 0
    while start + size < length:
        found.append((start, start + size))
        start += size - overlap
    if start + size == length or edge != "drop":
        found.append((length - size if edge == "shift" else start, length))
    return found


@st.composite
def axes(draw, edge):
    length = draw(st.integers(1, 11))
    size = draw(st.integers(1, length if edge in ("shift", "drop") else 13))
    overlap, halo = draw(st.integers(0, size - 1)), draw(st.sampled_from([0, 0, 1, 3, 12]))
    return length, size, overlap, halo, draw(st.integers(3, 8))


@settings(max_examples=60)
@given(
    st.data(),
    st.sampled_from(["shift", "pad", "partial", "drop"]),
    st.sampled_from(["reflect", "symmetric", "edge", "wrap", "constant"]),
    st.sampled_from([None, None, 0, 2000, 10**8]),
    st.sampled_from([2, 2, 600]),
)
def test_patches_equal_plain_slices_of_the_padded_array(data, edge, pad_mode, cache, channels):
    lengths, sizes, overlaps, halos, chunks = zip(
        *(data.draw(axes(edge)) for _ in "yx"), strict=True
    )
    # The whole axis lies between the two that are cut, and `size` lists those the other way round.
    values = np.arange(1, 1 + channels * np.prod(lengths)).reshape(lengths[1], -1, lengths[0])
    array = values
    if cache is not None:
        array = zarr.create_array({}, data=values, chunks=(chunks[1], channels, chunks[0]))
    size, overlap, halo = (dict(zip("yx", n, strict=True)) for n in (sizes, overlaps, halos))
    patches = PatchDataset(
        array, size, "xcy", overlap, halo, edge, pad_mode, cache_bytes=cache or 0
    )

    per_axis = [plain_spans(*axis, edge) for axis in zip(lengths, sizes, overlaps, strict=True)]
    positions = PatchDataset(array, size, "xcy", overlap, halo, edge, sources=["position"])[:][0]
    boxes = [tuple(map(tuple, box)) for box in positions.tolist()]
    assert sorted(boxes) == list(itertools.product(*per_axis))

    padded = np.pad(values, [(25, 25), (0, 0), (25, 25)], pad_mode)
    rows = data.draw(st.lists(st.integers(0, len(patches) - 1), min_size=1, max_size=12))
    for row, patch in [*zip(rows, patches[rows][0], strict=True), (rows[0], patches[rows[0]][0])]:
        y, x = (
            slice(25 + start - h, 25 + (start + n if edge == "pad" else stop) + h)
            for (start, stop), n, h in zip(boxes[row], sizes, halos, strict=True)
        )
        np.testing.assert_array_equal(patch, padded[x, :, y], strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_aligned_arrays_of_every_kind_give_the_same_patches(stored, kind):
    labels = (IMAGE[0].T % 7).astype(np.uint8)
    arrays = {"image": stored(IMAGE, kind, (2, 6, 7)), "labels": stored(labels, kind, (9, 5))}
    patches = PatchDataset(
        arrays, {"y": 4, "x": 5}, {"image": CYX, "labels": ("x", "y")}, overlap={"x": 2}
    )
    assert len(patches) == 4 * 6
    for copy in (patches, pickle.loads(pickle.dumps(patches))):
        for images, targets, positions in copy.stream(7, shuffle=True):
            for image, target, (y, x) in zip(images, targets, positions, strict=True):
                np.testing.assert_array_equal(image, IMAGE[:, slice(*y), slice(*x)], strict=True)
                np.testing.assert_array_equal(target, labels[slice(*x), slice(*y)], strict=True)


@pytest.mark.parametrize("kind", ["zarr2", "zarr3", "hdf5"])
def test_axes_take_the_arrays_own_names(stored, kind):
    patches = PatchDataset({"image": stored(IMAGE, kind, (3, 8, 8), CYX)}, {"x": 6})
    assert patches.spec["image"] == SourceSpec(np.float32, (3, 13, 6), CYX)


@pytest.mark.parametrize("chunks", [None, {"x": 5}])
def test_xarray_arrays_are_cut_by_their_dimensions(chunks):
    array = xr.DataArray(IMAGE, dims=CYX, name="image")
    patches = PatchDataset((array.chunk(chunks) if chunks else array).to_dataset(), {"x": 6})
    np.testing.assert_array_equal(patches[[2, 0]][0], [IMAGE[..., 12:], IMAGE[..., :6]])


def test_the_spec_tells_halos_and_axes_that_vary():
    patches = PatchDataset(IMAGE, {"x": 6, "y": 4}, CYX, halo={"x": 1}, edge="partial")
    assert patches.spec == {
        "data": SourceSpec(np.float32, (3, None, 8), CYX),
        "position": SourceSpec(np.int64, (2, 2), ("axis", "bound")),
    }
    batch, positions = patches[2:4]
    assert [patch.shape for patch in batch] == [(3, 4, 8), (3, 1, 8)]
    assert positions[1].tolist() == [[0, 6], [12, 13]]


def test_a_billion_patches_are_made_at_once():
    array = zarr.create_array({}, shape=(2**21, 2**21), chunks=(512, 512), dtype="u1")
    array[-1, -1] = 9
    patches = PatchDataset(array, {"y": 64, "x": 64}, ("y", "x"))
    assert (len(patches), patches.coverage) == (2**30, 1)
    assert patches[-1][0][-1, -1] == 9
    assert next(iter(patches.stream(4)))[0].shape == (4, 64, 64)
    assert len(line(np.broadcast_to(0, 10**10), 10)) == 10**9


@given(
    st.lists(
        st.tuples(st.integers(4, 14), st.integers(0, 2), st.integers(3, 7)), min_size=1, max_size=3
    )
)
def test_patches_that_start_in_one_chunk_have_consecutive_numbers(axes):
    shape, overlaps, chunks = zip(*axes, strict=True)
    labels = "zyx"[: len(shape)]
    options = (
        dict.fromkeys(labels, 3),
        labels,
        dict(zip(labels, overlaps, strict=True)),
        None,
        "pad",
    )
    array = zarr.create_array({}, shape=shape, chunks=chunks, dtype="u1")
    (tiled,) = PatchDataset(array, *options, sources=["position"])[:]
    (plain,) = PatchDataset(np.zeros(shape), *options, sources=["position"])[:]
    by_chunk = sorted(plain.tolist(), key=lambda box: (np.array(box)[:, 0] // chunks).tolist())
    assert tiled.tolist() == by_chunk


def scene(cache_share):
    """The benchmark's grid, at an eighth of the size on each axis."""
    values = np.ones((3, 512, 512), np.float32)
    array, reads = counted(values, (3, 64, 64))
    cache_bytes = int(cache_share * values.nbytes)
    patches = PatchDataset(array, {"y": 8, "x": 8}, CYX, {"y": 4, "x": 4}, cache_bytes=cache_bytes)
    return patches, reads


def test_reading_in_order_decodes_each_chunk_once():
    patches, reads = scene(cache_share=0.25)
    assert sum(len(batch) for batch, _ in patches.stream(64)) == 127**2
    assert list(reads.values()) == [1] * 64


def test_a_stream_in_order_decodes_ahead_and_reports_an_error_only_where_it_lies(monkeypatch):
    array = zarr.create_array({}, data=np.arange(40), chunks=(4,))
    read, was_asked = zarr.Array.__getitem__, threading.Event()

    def failing(self, key):
        if key[0].start == 16:
            was_asked.set()
            raise OSError("This chunk is lost.")
        return read(self, key)

    monkeypatch.setattr(zarr.Array, "__getitem__", failing)
    batches = iter(line(array, 2).stream(2))
    assert [next(batches)[0][0, 0] for _ in range(2)] == [0, 4]
    assert was_asked.wait(30)
    copy = pickle.loads(pickle.dumps(batches))
    for iterator in (batches, copy):
        assert [next(iterator)[0][0, 0] for _ in range(2)] == [8, 12]
        with pytest.raises(OSError, match="chunk is lost"):
            next(iterator)


def test_the_cache_stays_within_its_bound():
    array, reads = counted(np.arange(1, 17), (4,))
    patches = line(array, 2, cache_bytes=2 * 4 * 8)
    for row in (0, 2, 1, 4, 0, 2):
        patches[row]
    assert reads == {"c/0": 1, "c/1": 2, "c/2": 1}


@pytest.mark.parametrize("kind", ["numpy", "zarr3"])
def test_changing_a_patch_changes_nothing_else(stored, kind):
    patches = line(stored(np.arange(8), kind, (8,)), 4, mask=np.ones(1, bool))
    for value in (*patches[0], *patches[:]):
        value[...] = -1
    assert [value.tolist() for value in patches[0]] == [[0, 1, 2, 3], [[0, 4]]]


def test_an_array_on_disk_pickles_as_its_path(stored, tmp_path):
    values = np.ones((3, 200, 200))
    np.save(tmp_path / "image.npy", values)
    for array in (np.load(tmp_path / "image.npy", "r"), stored(values, "zarr3", (3, 100, 200))):
        patches = PatchDataset(array, {"y": 50}, CYX)
        patches[:]
        assert len(pickle.dumps(patches)) < 5000


def test_a_shuffled_stream_of_patches_resumes():
    assert_resumable(lambda: PatchDataset(IMAGE, {"y": 7, "x": 7}, CYX).stream(4, shuffle=True))


@pytest.mark.parametrize("backend", ["thread", "process"])
def test_workers_give_the_same_patches(stored, backend):
    patches = PatchDataset(stored(IMAGE, "hdf5", (3, 8, 8), CYX), {"y": 4, "x": 4})
    stream = patches.stream(3, shuffle="chunks", seed=0).pipe(Parallel, 2, backend=backend)
    np.testing.assert_equal(list(stream), list(patches.stream(3, shuffle="chunks", seed=0)))
    stream.close()


def test_the_fingerprint_follows_the_patches_and_not_the_cache(stored):
    array = stored(IMAGE, "zarr3", (3, 8, 8), CYX)
    used = PatchDataset(array, {"x": 6}, cache_bytes=10**4)
    assert len(used[:][0]) == 3 * used.coverage
    reference = describe(used)
    assert describe(PatchDataset(array, {"x": 6}, cache_bytes=0)) == reference
    assert describe(PatchDataset(array, {"x": 6}, overlap={"x": 1})) != reference
    array[0, 0, 0] = 5
    assert describe(PatchDataset(array, {"x": 6})) != reference


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlap": {"Y": 1}}, r"overlap names the axis 'Y'.*\('y', 'x'\)"),
        ({"size": {"Y": 4}}, r"size names the axis 'Y'.*\('c', 'y', 'x'\)"),
        ({"halo": {"c": 1}}, "halo names the axis 'c'"),
        ({"overlap": {"y": 4}}, "not less than the size"),
        ({"overlap": {"y": -1}}, "at least 0"),
        ({"size": {"y": 14}}, "only 13 long"),
        ({"size": {"y": 14}, "edge": "drop"}, "only 13 long"),
        ({"size": {"y": 0}}, "at least 1"),
        ({"size": {}}, "at least one of the axes"),
        ({"edge": "clip"}, "edge must be one of"),
        ({"pad_mode": "mirror"}, "pad_mode must be one of"),
        ({"axis_labels": None}, "no names for its axes"),
        ({"axis_labels": ("y", "x")}, r"shape \(3, 13, 18\)"),
        ({"axis_labels": ("y", "y", "x")}, "a name of its own"),
        ({"axis_labels": {"imag": CYX}}, "imag"),
        ({"arrays": {"a": IMAGE, "b": IMAGE[:, 1:]}}, "agree on axis 'y'"),
        ({"arrays": {"a": IMAGE, "b": IMAGE}, "axis_labels": {"a": CYX, "b": "cyz"}}, "has only"),
        ({"arrays": {"position": IMAGE}}, "is taken"),
        ({"arrays": {}}, "no arrays"),
    ],
)
def test_a_bad_argument_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        PatchDataset(**{"arrays": IMAGE, "size": {"y": 4, "x": 4}, "axis_labels": CYX, **options})


def test_arguments_of_the_wrong_type_are_explained():
    with pytest.raises(TypeError, match="dict from axis label"):
        PatchDataset(IMAGE, (4, 4), CYX)
    with pytest.raises(TypeError, match="mask would be lost"):
        PatchDataset(np.ma.masked_less(IMAGE, 3), {"y": 4}, CYX)


def test_requests_may_be_empty_but_not_out_of_range():
    patches = line(np.arange(6), 2)
    assert [value.shape for value in patches[[]]] == [(0, 2), (0, 1, 2)]
    with pytest.raises(IndexError, match="there are 3"):
        patches[3]
    assert len(line(np.arange(0), 2, edge="pad")) == 0


def test_shuffling_by_chunks_decodes_each_at_most_three_times(monkeypatch):
    # The sampler's window shrinks with the array, so that it holds as few chunks as at full size.
    monkeypatch.setattr(row_samplers, "_WINDOW_BYTES", row_samplers._WINDOW_BYTES // 64)
    patches, reads = scene(cache_share=0.25)
    stream = patches.stream(64, shuffle="chunks")
    for _ in range(2):
        reads.clear()
        starts = [positions[..., 0] for _, positions in stream]
        assert len(np.unique(np.concatenate(starts), axis=0)) == 127**2
        assert 64 <= reads.total() <= 3 * 64
        assert np.mean([len(np.unique(batch // 64, axis=0)) for batch in starts]) > 10


@pytest.mark.parametrize("dtype", [">i4", np.dtypes.StringDType()], ids=["big-endian", "text"])
def test_padded_patches_keep_an_unusual_dtype(dtype):
    values = np.arange(5).astype(dtype)
    patches = PatchDataset(values, {"x": 2}, ("x",), halo={"x": 1})
    assert {patch.dtype for patch, _ in patches} == {values.dtype}
    assert patches[:][0].tolist() == [patch.tolist() for patch, _ in patches]
    assert patches.stitch(patches, "data", blend="last").tolist() == values.tolist()


def test_coordinates_that_run_opposite_ways_are_refused():
    north_up = xr.DataArray(np.ones(6), {"y": np.arange(6)[::-1]})
    with pytest.raises(ValueError, match="from 5 to 0 in 'a' and from 0 to 5 in 'b'"):
        PatchDataset({"a": north_up, "b": north_up[::-1]}, {"y": 2})
    with pytest.raises(ValueError, match="from 0 to 4 in 'the mask'"):
        PatchDataset(north_up, {"y": 2}, mask=north_up[::-2])
    assert len(PatchDataset(north_up, {"y": 2}, mask=north_up[::2])) == 3


@pytest.mark.parametrize("start", [0, 0.1, np.datetime64("2020-01-01", "ns")])
def test_fields_whose_coordinates_differ_are_refused(start):
    steps = np.arange(12).astype("m8[ns]" if isinstance(start, np.datetime64) else int)
    field = xr.DataArray(np.ones(12), {"x": start + steps})
    with pytest.raises(ValueError, match=r"do not line up.*drop_vars"):
        PatchDataset({"a": field[:8], "b": field[4:]}, {"x": 2})
    with pytest.raises(ValueError, match="do not line up"):
        PatchDataset({"a": field[:8], "b": field[4::2]}, {"x": 2}, scale={"b": 1 / 2})
    assert PatchDataset({"a": field[:8], "b": field[4:].drop_vars("x")}, {"x": 2})


def test_rounded_and_coarsened_coordinates_line_up():
    field = xr.DataArray(np.ones(12), {"x": np.linspace(50, 51, 12)})
    fields = {"a": field, "b": field.assign_coords(x=field.x.astype("f4"))}
    assert PatchDataset({**fields, "c": field.coarsen(x=2).mean()}, {"x": 2}, scale={"c": 1 / 2})


def test_an_xarray_variable_is_used_in_place_once_loaded_and_not_loaded_before():
    store = CountingStore(zarr.storage.MemoryStore())
    xr.Dataset({"image": (CYX, IMAGE)}).to_zarr(store, consolidated=False)
    image = xr.open_zarr(store, chunks=None, consolidated=False)["image"]
    store.reads.clear()
    assert GridArray(image, "image").memory is None
    assert not store.reads
    assert np.shares_memory(GridArray(image.load(), "image").memory, image.values)
