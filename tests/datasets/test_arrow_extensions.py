"""A column of an extension type gives the same rows, whichever process knows the type."""

import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_equal

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, ParquetDataset
from fuel_stream.transformers import Mapping

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")


class ShoutedScalar(pa.ExtensionScalar):
    def as_py(self, **_):
        return self.value.as_py().upper()


class Shouted(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.string(), "tests.shouted")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls()

    def __arrow_ext_scalar_class__(self):
        return ShoutedScalar


@pytest.fixture
def table():
    pa.register_extension_type(Shouted())
    words = pa.ExtensionArray.from_storage(Shouted(), pa.array(["a", "b"]))
    months = pa.array(pd.period_range("1970-02", periods=2, freq="M").array)
    yield pa.table(
        {
            "period": months,
            "interval": pa.array(pd.interval_range(0, 2).array),
            "own": words,
            "in a list": pa.ListArray.from_arrays([0, 2, 2], months),
            "in a large list": pa.LargeListArray.from_arrays([0, 1, 2], words),
            "in a fixed list": pa.FixedSizeListArray.from_arrays(months, 1),
            "in a struct": pa.StructArray.from_arrays([words], ["word"]),
            "in a map": pa.MapArray.from_arrays([0, 1, 2], pa.array([7, 8]), words),
        }
    )
    pa.unregister_extension_type("tests.shouted")


ROWS = [
    (1, {"left": 0, "right": 1}, "a", [1, 2], ["a"], [1], {"word": "a"}, [(7, "a")]),
    (2, {"left": 1, "right": 2}, "b", [], ["b"], [2], {"word": "b"}, [(8, "b")]),
]


def in_a_bare_process(expression, value):
    """Evaluate an expression of `value` where nothing has registered a type."""
    code = (
        "import pickle, sys; from fuel_stream.datasets import ParquetDataset;"
        f"value = pickle.load(sys.stdin.buffer); pickle.dump({expression}, sys.stdout.buffer)"
    )
    return pickle.loads(
        subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(value))
    )


def test_the_stored_values_come_whichever_process_knows_the_type(table, tmp_path):
    pq.write_table(table, path := tmp_path / "a.parquet")
    dataset = ParquetDataset(path)
    made_there, read_there = in_a_bare_process(
        "(ParquetDataset(value[0]), list(value[1]))", (path, dataset)
    )
    for rows in (dataset, made_there, read_there, IndexableDataset(table)):
        assert_equal(list(rows), ROWS)
    assert dataset.spec == made_there.spec


def test_a_period_column_is_saved_with_workers(table, tmp_path):
    pq.write_table(table, tmp_path / "a.parquet")
    stream = ParquetDataset(tmp_path / "a.parquet", "period").stream().pipe(Mapping, tuple)
    assert list(preprocess_dataset(stream, tmp_path / "saved.h5", workers=1)) == [(1,), (2,)]


def test_hugging_faces_arrays_come_as_lists(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"x": datasets.Array2D((1, 2), "int32")})
    table = datasets.Dataset.from_dict({"x": [[[1, 2]], [[3, 4]]]}, features).data.table
    pq.write_table(table, tmp_path / "a.parquet")
    dataset = ParquetDataset(tmp_path / "a.parquet")
    assert list(dataset) == in_a_bare_process("list(value)", dataset) == [([[1, 2]],), ([[3, 4]],)]
