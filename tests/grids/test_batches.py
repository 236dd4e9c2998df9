import pickle
import subprocess
import sys
import warnings

import dask.array
import numpy as np
import pytest
import xarray as xr
import xbatcher
from hypothesis import assume, given
from hypothesis import strategies as st

from fuel_stream import SourceSpec
from fuel_stream.grids import BatchGenerator
from fuel_stream.testing import assert_resumable
from tests.grids.conftest import assert_same_batches, climate, watched

ARGUMENTS = [
    {"input_dims": {"x": 3}},
    {"input_dims": {"x": 3, "y": 2}, "input_overlap": {"x": 1}},
    {"input_dims": {"y": 5}, "batch_dims": {"time": 3}, "input_overlap": {"time": 2}},
    {"input_dims": {}, "batch_dims": {"time": 2}},
    {"input_dims": {"y": 2, "x": 4}, "concat_input_dims": True},
    {"input_dims": {"x": 3}, "batch_dims": {"time": 2}, "concat_input_dims": True},
    {"input_dims": {"x": 2, "y": 5}, "batch_dims": {"x": 4, "time": 2}, "concat_input_dims": True},
]


def reference(data, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return list(xbatcher.BatchGenerator(data, **arguments))


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_batches_of_a_dataset_equal_xbatchers(arguments):
    assert_same_batches(BatchGenerator(climate(), **arguments), reference(climate(), **arguments))


@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_batches_of_a_data_array_equal_xbatchers(arguments):
    array = climate()["heat"]
    # With coordinates, xbatcher joins a DataArray's windows side by side and fills in NaN.
    if arguments.get("concat_input_dims"):
        expected = [batch["heat"] for batch in reference(array.to_dataset(), **arguments)]
    else:
        expected = reference(array, **arguments)
    assert_same_batches(BatchGenerator(array, **arguments), expected)


@st.composite
def cuts(draw):
    arguments = {"input_dims": {}, "input_overlap": {}, "batch_dims": {}}
    for dim, length in draw(st.permutations([("t", 3), ("y", 4), ("x", 7)])):
        size = draw(st.integers(2, length))
        roles = draw(st.sampled_from(["i", "i", "b", "ib", ""]))
        if "i" in roles:
            arguments["input_dims"][dim] = size
        if "b" in roles:
            arguments["batch_dims"][dim] = draw(st.integers(size, length))
        if roles:
            arguments["input_overlap"][dim] = draw(st.integers(0, 1))
    return arguments


@pytest.mark.filterwarnings("ignore:.*both input_dims and batch_dims")
@given(cuts(), st.booleans(), st.permutations(["x", "t", "v"]))
def test_any_arguments_give_xbatchers_batches(arguments, concat, order):
    values = np.arange(84).reshape(3, 4, 7)
    variables = {"x": ("x", np.arange(7)), "t": ("t", [5, 3, 4]), "v": (("t", "y", "x"), values)}
    data = xr.Dataset({name: variables[name] for name in order})
    try:
        expected = reference(data, concat_input_dims=concat, **arguments)
    except ValueError:  # It counts some batches that have no window, and fails on them.
        assume(False)
    assert_same_batches(BatchGenerator(data, concat_input_dims=concat, **arguments), expected)


def test_batches_are_counted_and_indexed():
    generator = BatchGenerator(climate(), {"x": 3})
    assert len(generator) == 2
    xr.testing.assert_identical(generator[-1], generator[np.int64(1)])
    with pytest.raises(IndexError, match="there are 2"):
        generator[2]
    with pytest.raises(TypeError, match="integer"):
        generator[:1]


def test_a_billion_windows_are_made_at_once():
    array = xr.DataArray(np.broadcast_to(0, (10**5, 10**5)), dims=("y", "x"))
    generator = BatchGenerator(array, {"y": 2, "x": 5})
    assert (len(generator), generator[-1].shape) == (10**9, (2, 5))


@pytest.mark.parametrize(
    ("edge", "last"), [("drop", []), ("partial", [[4]]), ("shift", [[3, 4]]), ("pad", [[4, 3]])]
)
def test_each_way_to_treat_the_edge(edge, last):
    array = xr.DataArray(np.arange(5), {"x": 10 * np.arange(5)})
    batches = list(BatchGenerator(array, {"x": 2}, edge=edge))
    assert [batch.values.tolist() for batch in batches] == [[0, 1], [2, 3], *last]
    assert all((batch.x.values == 10 * batch.values).all() for batch in batches)


@pytest.mark.parametrize("edge", ["shift", "pad"])
def test_concatenated_batches_reach_every_value(edge):
    data = climate()["heat"]
    generator = BatchGenerator(data, {"x": 2, "y": 3}, None, {"x": 4, "time": 3}, True, edge=edge)
    seen = np.concatenate([batch.values.ravel() for batch in generator])
    assert set(seen) == set(data.values.ravel())


@pytest.mark.parametrize("concat", [False, True])
def test_a_lazy_input_is_read_only_where_a_batch_lies(concat):
    data, reads = watched(climate())
    options = {"input_dims": {"x": 3}, "batch_dims": {"time": 1}, "concat_input_dims": concat}
    generator = BatchGenerator(data, **options)
    assert generator.as_dataset().spec["heat"].dtype == np.float32
    lazy = BatchGenerator(data, preload_batch=False, **options)[-1]
    assert isinstance(lazy["heat"].data, dask.array.Array)
    assert not reads.months
    loaded = generator[-1]
    assert (type(loaded["heat"].data), reads.months) == (np.ndarray, [3])
    assert isinstance(data["heat"].data, dask.array.Array)
    xr.testing.assert_identical(lazy, loaded)


@pytest.mark.parametrize("edge", ["drop", "shift", "pad", "partial"])
def test_windows_that_share_a_chunk_compute_it_once(edge):
    data, reads = watched(climate())
    options = {"input_dims": {"x": 3, "y": 4}, "batch_dims": {"time": 1}, "edge": edge}
    generator = BatchGenerator(data, **options)
    generator[0]["heat"][...] = -1
    assert_same_batches(generator, BatchGenerator(climate(), **options))
    assert reads.months == [0, 1, 2, 3]
    assert_same_batches([generator[-1]["heat"]], [BatchGenerator(data["heat"], **options)[-1]])


@pytest.mark.parametrize("chunks", [None, {}], ids=["lazy", "dask"])
def test_a_file_gives_the_same_batches_as_its_loaded_data(tmp_path, chunks):
    data = climate().assign(rain=("time", np.arange(4)), scale=2.5)
    data.chunk(x=4, time=2).to_zarr(tmp_path, consolidated=False)
    lazy = xr.open_zarr(tmp_path, chunks=chunks, consolidated=False)
    for arguments in (ARGUMENTS[0], ARGUMENTS[3], ARGUMENTS[6]):
        expected = BatchGenerator(lazy.copy(deep=True).load(), **arguments)
        assert_same_batches(BatchGenerator(lazy, **arguments), expected)


def test_as_dataset_feeds_ordinary_streams():
    data = climate()
    generator = BatchGenerator(data, {"y": 2, "x": 4})
    dataset = pickle.loads(pickle.dumps(generator.as_dataset()))
    assert dataset.spec == {
        "heat": SourceSpec(np.float32, (4, 2, 4), ("time", "y", "x")),
        "land": SourceSpec(bool, (2, 4), ("y", "x")),
    }
    heat, _ = next(iter(dataset.stream(2)))
    np.testing.assert_array_equal(heat, [batch["heat"] for batch in generator], strict=True)
    assert generator.as_dataset(["y"])[[1, 0]][0].tolist() == [[2, 1], [4, 3]]
    generator.as_dataset()[0][0][...] = -1
    xr.testing.assert_identical(data, climate())
    assert_resumable(lambda: generator.as_dataset().stream(shuffle=True), epochs=1)


def test_as_dataset_tells_windows_that_vary():
    dataset = BatchGenerator(xr.DataArray(np.arange(5), dims="x"), {"x": 2}, edge="partial")
    assert dataset.as_dataset().spec == {"data": SourceSpec(np.int64, (None,), ("x",))}
    assert [row.tolist() for row in dataset.as_dataset()[1:][0]] == [[2, 3], [4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_dims": {"X": 2}}, r"input_dims names the axis 'X'.*'x'"),
        ({"input_overlap": {"X": 1}}, "input_overlap names the axis 'X'"),
        ({"input_overlap": {"x": 3}}, "not less than the size"),
        ({"input_dims": {"x": 8}}, "only 7 long"),
        ({"batch_dims": {"x": 8}, "concat_input_dims": True}, "only 7 long"),
        ({"edge": "partial", "concat_input_dims": True}, "cannot be concatenated"),
        ({"edge": "wrap"}, "edge must be one of"),
    ],
)
def test_a_bad_argument_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        BatchGenerator(climate(), **{"input_dims": {"x": 3}, **options})


@pytest.mark.parametrize("options", [{"batch_dims": {"x": 6}}, {"input_overlap": {"y": 1}}])
def test_an_argument_without_effect_gives_a_warning(options):
    with pytest.warns(UserWarning, match="no effect"):
        BatchGenerator(climate(), {"x": 3}, **options)


def test_importing_grids_loads_no_array_library():
    code = "import sys, fuel_stream.grids; print({'xarray', 'zarr', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
