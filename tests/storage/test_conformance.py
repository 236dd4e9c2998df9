"""What every format must do alike."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.schemes import SequentialExampleScheme, ShuffledScheme
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Cast, Padding
from tests.stores import (
    Items,
    array_formats,
    assert_same,
    batches,
    declared,
    every_format,
    examples,
    ragged,
    saved,
)

pytestmark = pytest.mark.usefixtures("small_blocks")

ALIGNED = np.dtype([("a", "u1"), ("b", ">f8", (2,))], align=True)
EXTREMES = {
    "float64": np.array([1e300, -0.0, np.nan]),
    "uint8": np.array([255, 0, 1], "u1"),
    "float16": np.array([65504, 6e-8, np.inf], "f2"),
    "bool": np.array([True, False, True]),
    "int64": np.array([2**53 + 1, -(2**63), 0]),
    "datetime": np.array(["2020-01-02T03:04:05.123456789", "NaT", "1970"], "M8[ns]"),
    "timedelta": np.array([1, -2, 3], "m8[D]"),
    "complex": np.array([1 + 2j, 0, -1j], "c8"),
    "big-endian": np.array([[1], [2], [3]], ">i4"),
    "longdouble": np.array([1, 2, 3], np.longdouble) / 3,
    "bfloat16": np.array([1.5, -2, 3], ml_dtypes.bfloat16),
    "struct": np.array([(1, (2, 3))] * 3, ALIGNED),
    "like complex": np.array([(1, 2)] * 3, [("r", "f4"), ("i", "f4")]),
    "accented field": np.array([(1,)] * 3, [("é中", "i2")]),
}


@pytest.fixture
def path(tmp_path, suffix):
    return tmp_path / f"store{suffix}"


def images(count=50):
    features = np.random.default_rng(0).integers(0, 256, (count, 3, 4, 5), "u1")
    return IndexableDataset(
        {"features": features, "targets": np.arange(count)},
        axis_labels={"features": ("batch", "channel", "height", "width")},
    )


@every_format
@pytest.mark.parametrize("batch_size", [None, 2])
def test_dtypes_and_extreme_values_come_back_unchanged(path, batch_size):
    dataset = IndexableDataset(EXTREMES)
    store = saved(dataset.stream(batch_size), path)
    assert store.spec == dataset.spec
    assert_same(list(store.stream()), list(dataset.stream(batch_size)))
    assert_same(store[[2, 0]], dataset[[2, 0]])


@every_format
def test_ragged_rows_of_every_dtype_come_back_unchanged(path):
    rows = {name: ragged([values[:1], values, values[:0]]) for name, values in EXTREMES.items()}
    dataset = IndexableDataset(rows)
    assert_same(saved(dataset.stream(2), path)[[1, 2, 0]], dataset[[1, 2, 0]])


@every_format
def test_main_job_needs_no_schema(path):
    stream = images().stream(16).pipe(Cast, "float32", which_sources=("features",))
    store = saved(stream, path)
    assert store.spec == stream.spec
    assert store.axis_labels == {"features": ("batch", "channel", "height", "width")}
    assert (store.stream().num_examples, store.stream().num_batches) == (50, 4)
    assert_same(list(store.stream()), list(stream))


@every_format
def test_any_scheme_rebatches_and_reshuffles(path):
    dataset = images()
    store = saved(dataset.stream(16), path)
    for scheme in (lambda: ShuffledScheme(50, 7), lambda: SequentialExampleScheme([4, 4, 49])):
        assert_same(list(DataStream(store, scheme())), list(DataStream(dataset, scheme())))
    assert_same(
        list(store.stream(9, shuffle=True, seed=3)), list(dataset.stream(9, shuffle=True, seed=3))
    )


@every_format
@pytest.mark.parametrize(
    "request_", [[5, 1, 5, 0], 7, -1, slice(2, 9), slice(None, None, -7), [], np.array([-2, 3])]
)
def test_requests_give_those_rows_in_that_order(path, request_):
    assert_same(saved(images(), path)[request_], images()[request_])


@every_format
def test_rows_out_of_range_are_refused(path):
    store = saved(images(), path)
    for request in (50, -51, [0, 50], range(45, 55)):
        with pytest.raises(IndexError, match="out of range"):
            store[request]


@every_format
def test_shuffling_saved_batches_moves_them_whole(path):
    store = saved(images().stream(8), path)
    targets = [batch[1].tolist() for batch in store.stream(shuffle=True)]
    in_order = [batch[1].tolist() for batch in store.stream()]
    assert targets != in_order
    assert sorted(targets) == in_order


@every_format
def test_one_shot_generator_replays_with_its_short_last_batch(path):
    store = saved(IterableDataset(np.full(2, n) for n in range(23)).stream(5), path)
    assert [len(batch) for (batch,) in store.stream()] == [5, 5, 5, 5, 3]
    assert len(store) == 23


@every_format
@pytest.mark.parametrize("stream", [examples([[], [1, 2], [3]]), batches([[[]], [[1, 2], [3]]])])
def test_empty_first_list_fixes_no_dtype(path, stream):
    store = saved(stream, path)
    assert store.spec["x"] == SourceSpec("int64", (None,))
    assert_same(store[[2, 0, 1]][0], ragged([np.array(row, "i8") for row in ([3], [], [1, 2])]))


@every_format
def test_only_empty_lists_leave_the_dtype_unknown(path):
    store = saved(examples([[], []]), path)
    assert store.spec["x"] == SourceSpec(None, (0,))
    assert [row.shape for (row,) in store.stream()] == [(0,), (0,)]


@every_format
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize(
    ("shapes", "common"),
    [
        ([(2, 4), (2, 4), (3, 4), (0, 4)], (None, 4)),
        ([(2, 3, 1)] * 41 + [(1, 5, 1)], (None, None, 1)),
        ([(2,)] * 40 + [(2, 2), (), (0, 3)], None),
        ([(), (), (3,)], None),
        ([(3, 0), (3, 0)], (3, 0)),
    ],
)
def test_each_example_comes_back_in_its_own_shape(path, shapes, common, batch_size):
    rows = [np.arange(np.prod(s), dtype="f4").reshape(s)[()] + n for n, s in enumerate(shapes)]
    store = saved(IterableDataset(iter(rows)).stream(batch_size), path)
    assert store.spec["data"].shape == common
    assert_same([row for (row,) in store], rows)
    assert_same(list(store[list(range(len(rows)))[::-1]][0]), rows[::-1])
    assert_same(list(store.stream()), list(IterableDataset(iter(rows)).stream(batch_size)))


@every_format
def test_padded_batches_replay_as_arrays_and_index_as_ragged(path):
    tokens = IndexableDataset({"t": [np.arange(n, dtype="i4") for n in (1, 3, 2, 5, 4)]})
    stream = tokens.stream(2).pipe(Padding)
    store = saved(stream, path)
    assert_same(list(store.stream()), list(stream))
    assert [len(row) for row in store[[0, 2, 4]][0]] == [3, 5, 4]


@every_format
@pytest.mark.parametrize("batch_size", [None, 3])
def test_text_and_bytes_keep_every_character(path, batch_size):
    text = ["", "naïve 中文 🙂", "nul\0\0", "\ud800", "x" * 700, "same", "same"]
    data = [b"\0", b"", b"ab\0\0", b"\xff" * 700, b"a", b"a", b"b"]
    store = saved(IndexableDataset({"text": text, "data": data}).stream(batch_size), path)
    assert list(store.spec.values()) == [SourceSpec(str, ()), SourceSpec(bytes, ())]
    assert_same(list(store), list(zip(text, data, strict=True)))
    assert_same(store[[4, 2]], (ragged([text[4], text[2]]), ragged([data[4], data[2]])))


@every_format
@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_fixed_width_string_arrays_are_text(path, batch_size):
    dataset = IndexableDataset({"u": np.array(["a", "long"]), "s": np.array([b"a", b"long"])})
    assert_same(list(saved(dataset.stream(batch_size), path)), [("a", b"a"), ("long", b"long")])


@every_format
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("batch_size", [None, 7])
def test_sparse_rows_stay_sparse(path, kind, batch_size):
    matrix = kind(scipy.sparse.random(40, 1000, 0.01, dtype="f4", rng=0))
    dataset = IndexableDataset({"X": matrix})
    store = saved(dataset.stream(batch_size), path)
    assert store.spec["X"] == SourceSpec("f4", (1000,), sparse=True)
    assert_same(list(store.stream()), list(dataset.stream(batch_size)))
    assert_same(store[[30, 2, 30]], dataset[[30, 2, 30]])


@every_format
@pytest.mark.parametrize("batch_size", [None, 4])
def test_empty_stream_keeps_its_spec(path, batch_size):
    store = saved(images(0).stream(batch_size), path)
    assert (len(store), list(store.stream()), store.spec) == (0, [], images(0).spec)
    assert store[[]][0].shape == (0, 3, 4, 5)


@every_format
def test_empty_stream_without_a_spec_keeps_its_sources(path):
    store = saved(Items([], sources=("a", "b")), path)
    assert (store.sources, list(store.stream(3))) == (("a", "b"), [])


@every_format
def test_empty_batches_replay(path):
    values = [np.ones((0, 2)), np.ones((3, 2)), np.ones((0, 2))]
    assert_same([batch for (batch,) in saved(batches(values), path).stream()], values)


@every_format
@pytest.mark.parametrize("batch_size", [None, 3])
def test_refilled_buffer_is_saved_as_it_was_when_yielded(path, batch_size):
    def refill(buffer):
        for number in range(200):
            buffer[:] = number
            yield buffer

    store = saved(IterableDataset(refill(np.zeros(4))).stream(batch_size), path)
    assert store[:][0][:, 0].tolist() == list(range(200))


@every_format
def test_arrays_in_any_memory_order_come_back_equal(path):
    values = np.arange(600.0).reshape(10, 6, 10)
    views = [
        np.asfortranarray(values),
        values[::-1, :, ::-1],
        np.broadcast_to(values[0], (2, 6, 10)),
    ]
    assert_same([batch for (batch,) in saved(batches(views), path).stream()], views)


@every_format
def test_returned_arrays_are_the_callers_own(path):
    rows = {"dense": np.ones((9, 2)), "ragged": [np.ones(n) for n in range(1, 10)]}
    store = saved(IndexableDataset(rows).stream(4), path)
    for item in (store[0], store[0:3], store[[2, 0]], next(iter(store.stream()))):
        for value in item:
            for array in value if value.dtype == object else [value]:
                array[...] = 7
    assert all((dense == 1).all() and (row == 1).all() for dense, row in store)


@every_format
def test_awkward_source_and_split_names_are_restored(path):
    names = ["a/b", "..", "zarr.json", "", "A", "a", "n\0l", "_fuel_stream", "é" * 300, "batch"]
    dataset = IndexableDataset({name: np.arange(3) + n for n, name in enumerate(names)})
    preprocess_dataset({"x/y": dataset.stream(2)}, path)["x/y"].verify()
    store = PreprocessedDataset(path)
    assert (store.sources, store.splits) == (tuple(names), ("x/y",))
    assert_same(store[:], dataset[:])


@every_format
def test_splits_have_their_own_sources_shapes_and_batching(path):
    train = images().stream(16)
    test = IndexableDataset({"features": np.ones((3, 1, 2, 2), "u1")})
    result = preprocess_dataset({"train": train, "test": test}, path, attrs={"mean": [0.5]})
    assert_same(list(result["train"].stream()), list(train))
    assert_same(result["test"][:], test[:])
    assert (result["test"].splits, result["test"].attrs) == (("train", "test"), {"mean": [0.5]})
    both = PreprocessedDataset(path, ("test", "train"))
    assert (both.sources, len(both)) == (("features",), 53)
    assert_same(list(both[[3, 0]][0]), [images()[0][0], test[0][0]])
    assert_same(both[52], images()[49][:1])


@every_format
def test_several_splits_must_be_chosen_between(path):
    preprocess_dataset({"train": images(), "test": images(3)}, path)
    with pytest.raises(ValueError, match=r"splits \('train', 'test'\)"):
        PreprocessedDataset(path)
    with pytest.raises(ValueError, match="valid"):
        PreprocessedDataset(path, ("valid",))
    assert_same(PreprocessedDataset(path, "test", sources=["targets"])[:], (np.arange(3),))


@array_formats
@pytest.mark.parametrize("compression", ["lz4", "zstd", "gzip"])
def test_compression_changes_no_value(path, compression):
    rows = {
        "dense": np.arange(3000, dtype="f4").reshape(300, 10) % 7,
        "ragged": ragged([np.arange(n % 9) for n in range(300)]),
        "text": ragged([f"line {n}" for n in range(300)]),
    }
    dataset = IndexableDataset(rows)
    store = saved(dataset.stream(64), path, compression=compression)
    assert_same(list(store.stream()), list(dataset.stream(64)))
    assert_same(list(store.stream(50, shuffle=True)), list(dataset.stream(50, shuffle=True)))


@every_format
@pytest.mark.parametrize(
    ("values", "spec", "message"),
    [
        ([1, 2, 0.5], SourceSpec(int), "item 2: expected int64, got float64"),
        ([1, 300], SourceSpec("uint8"), "item 1: expected uint8, got int64"),
        ([np.zeros((3, 32, 32))], SourceSpec(shape=(32, 32, 3)), r"3\), got \(3, 32, 32\)"),
        ([np.zeros((1, 2)), np.zeros((1, 3))], SourceSpec(shape=(None, 2)), "item 1"),
        (["a", None], SourceSpec(str), "item 1: expected str, got a NoneType"),
    ],
)
def test_item_that_contradicts_its_spec_is_refused(path, values, spec, message):
    with pytest.raises(SpecError, match=f"source 'x'.*{message}"):
        preprocess_dataset(declared(values, spec), path)
    assert list(path.parent.iterdir()) == []


@every_format
def test_python_ints_take_the_declared_width(path):
    store = saved(declared([[1, 2], []], SourceSpec("int16", (None,))), path)
    assert_same(store[:][0], ragged([np.array([1, 2], "i2"), np.array([], "i2")]))


OBJECTS = {
    "dict": [{"a": 1, "b": np.arange(2)[0]}, {}],
    "None": [None, None],
    "mixed list": [[1, "a"], [2, "b"]],
    "uneven list": [[[1], [2, 3]], [[4]]],
    "huge int": [2**70, 1],
    "inexact": [[2**53 + 1, 0.5]],
    "changing dtype": [np.ones(2, "i4"), np.ones(2, "i4"), np.ones(2, "f8")],
    "text then number": ["a", np.float32(1)],
    "array of words": [np.array(["a", "bc"])],
}


@pytest.mark.parametrize("name", OBJECTS)
def test_records_hold_any_object(tmp_path, name):
    store = saved(examples(OBJECTS[name]), tmp_path / "store.records")
    assert store.spec["x"] == SourceSpec(object)
    assert_same([value for (value,) in store.stream()], OBJECTS[name])
    assert_same(store[[-1, 0]][0], ragged([OBJECTS[name][-1], OBJECTS[name][0]]))


@array_formats
@pytest.mark.parametrize("values", [OBJECTS["changing dtype"], [{1, 2}], [1, {"a": [range(2)]}]])
def test_array_formats_point_objects_to_records(path, values):
    with pytest.raises(SpecError, match=r"(?s)source 'x', item \d.*\.records"):
        preprocess_dataset(examples(values), path)


def test_masks_are_kept_or_refused(tmp_path):
    stream = batches([np.ma.masked_array([1.0, 2.0], [True, False])])
    ((batch,),) = saved(stream, tmp_path / "store.records").stream()
    assert batch.mask.tolist() == [True, False]
    with pytest.raises(SpecError, match="MaskedArray"):
        preprocess_dataset(stream, tmp_path / "store.zarr")


def test_batches_that_change_dtype_keep_each_in_records(tmp_path):
    values = [np.arange(3), ragged(["a", "b"]), np.ones((1, 2), "f2")]
    store = saved(batches(values), tmp_path / "store.records")
    assert_same([batch for (batch,) in store.stream()], values)
    assert_same(store[[5, 3, 1]][0], ragged([values[2][0], "a", values[0][1]]))


@every_format
def test_batches_with_uneven_sources_replay_from_records_only(path, suffix):
    items = [(np.arange(2), np.arange(2)), (np.arange(3), np.arange(5))]
    stream = Items(items, ("nodes", "edges"), batched=True)
    if suffix != ".records":
        with pytest.raises(SpecError, match=r"(?s)item 1.*'nodes' has 3, 'edges' has 5.*records"):
            preprocess_dataset(stream, path)
        return
    store = saved(stream, path)
    assert_same(list(store.stream()), items)
    for use in (lambda: store[0], lambda: store.stream(2)):
        with pytest.raises(ValueError, match="differ in length"):
            use()
