import numpy as np
import pytest
import tables
from numpy.testing import assert_array_equal

from fuel_stream import SourceSpec
from fuel_stream.datasets.hdf5 import PytablesDataset
from tests.datasets.pickling import assert_pickles_and_resumes

X = np.arange(120, dtype="float32").reshape(40, 3)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "a.h5"
    with tables.open_file(path, "w") as file:
        group = file.create_group("/", "Data")
        file.create_carray(group, "x", obj=X, chunkshape=(8, 3), filters=tables.Filters(5, "blosc"))
        file.create_array(group, "y", list(range(40)))
        file.create_table(group, "records", np.rec.fromarrays([X[:, 0]], names="a"))
        ragged = file.create_vlarray("/", "ragged", tables.Int32Atom())
        for length in (2, 0, 3):
            ragged.append(np.arange(length))
    return path


def test_requests_count_from_start(path):
    dataset = PytablesDataset(path, ("x", "y", "records"), 10, 35)
    assert (dataset.start, dataset.stop, dataset.num_examples) == (10, 35, 25)
    for request in (slice(2, 9), [24, 0, 24, 3], 4):
        x, y, records = dataset.get_data(request=request)
        assert_array_equal(x, X[10:][request], strict=True)
        assert_array_equal(y, np.arange(10, 40)[request])
        assert_array_equal(records["a"], X[10:, 0][request])
    assert dataset.spec["x"] == SourceSpec("float32", (3,))
    assert dataset.stored_block_rows == 8
    with pytest.raises(IndexError):
        dataset.get_data(request=[25])


def test_other_group_and_names(path):
    dataset = PytablesDataset(path, ("ids",), data_node="/", sources_in_file=("ragged",))
    assert (dataset.sources, dataset.stop) == (("ids",), 3)
    assert [row.tolist() for row in dataset[[2, 1, 0]][0]] == [[0, 1, 2], [], [0, 1]]


def test_close_file_closes_the_nodes_and_reading_opens_them_again(path):
    dataset = PytablesDataset(path, ("y",))
    (node,) = dataset.nodes
    assert node.name == "y"
    dataset.close_file()
    assert not node._v_isopen
    assert dataset[7] == (7,)


def test_missing_node_lists_those_that_exist(path):
    with pytest.raises(ValueError, match=r"no node /Data/z.*/Data/x"):
        PytablesDataset(path, ("z",))


def test_pickles_and_resumes(path):
    assert_pickles_and_resumes(lambda: PytablesDataset(path, ("x",), 6, 9).stream(2, shuffle=True))


@pytest.mark.parametrize("request_", [True, False, np.True_, 1.5, "3", [[1]], None])
def test_request_of_another_type_raises_value_error_as_in_fuel(path, request_):
    with pytest.raises(ValueError, match="request"):
        PytablesDataset(path, ("y",)).get_data(None, request_)
