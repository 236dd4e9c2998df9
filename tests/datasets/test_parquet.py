import datetime as dt
import decimal
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_equal

from fuel_stream import SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, ParquetDataset
from fuel_stream.exceptions import SpecError, StaleStoreError
from fuel_stream.readers import parquet
from fuel_stream.transformers import Mapping, SkipErrors
from tests.datasets.pickling import assert_pickles_and_resumes

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

UTC = dt.datetime(2024, 1, 2)
OBJECTS, UNKNOWN = SourceSpec(object), SourceSpec()
# An Arrow type, three values, and the spec.
COLUMNS = {
    "int": (pa.int16(), [1, 2, 3], SourceSpec("int16", ())),
    "int or null": (pa.int64(), [2**62 + 1, 2, None], OBJECTS),
    "float": (pa.float32(), [0.5, np.nan, 1], SourceSpec("float32", ())),
    "bool": (pa.bool_(), [True, False, True], SourceSpec(bool, ())),
    "text": (pa.string(), ["é", "", "\0"], SourceSpec(str, ())),
    "text.view": (pa.string_view(), ["é", "", "b"], SourceSpec(str, ())),
    "text or null": (pa.large_string(), ["a", "", None], UNKNOWN),
    "binary": (pa.binary(), [b"\0", b"", b"\xff\0"], SourceSpec(bytes, ())),
    "dictionary": (pa.dictionary(pa.int8(), pa.string()), ["b", "a", "b"], SourceSpec(str, ())),
    "dictionary or null": (pa.dictionary(pa.int8(), pa.string()), ["b", "a", None], UNKNOWN),
    "struct": (pa.struct({"a": pa.int8(), "b": pa.string()}), [{"a": 1, "b": None}] * 3, OBJECTS),
    "map": (pa.map_(pa.string(), pa.int8()), [[("a", 1)], [], None], OBJECTS),
    "ids": (pa.list_(pa.int32()), [[1, 2], [3], [4]], SourceSpec("int32", (None,))),
    "ids or null": (pa.list_(pa.int32()), [[1, 2], [3, None], None], UNKNOWN),
    "vector": (pa.list_(pa.float32(), 2), [[1, 2], [3, 4], [5, 6]], SourceSpec("float32", (2,))),
    "points": (
        pa.large_list(pa.list_(pa.int8(), 2)),
        [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]],
        SourceSpec("int8", (None, 2)),
    ),
    "words": (pa.list_(pa.string()), [["a"], [], ["b", "c"]], OBJECTS),
    "time": (pa.timestamp("us"), [dt.datetime(2024, 1, 2)] * 3, SourceSpec("M8[us]", ())),
    "zoned": (
        pa.timestamp("us", "Asia/Tokyo"),
        [UTC, UTC, None],
        SourceSpec("M8[us]", (), timezone="Asia/Tokyo"),
    ),
    "date": (pa.date32(), [dt.date(2024, 1, 2)] * 3, SourceSpec("M8[D]", ())),
    "decimal": (pa.decimal128(5, 2), [decimal.Decimal("1.10")] * 3, OBJECTS),
    "null": (pa.null(), [None] * 3, OBJECTS),
}
TABLE = pa.table({name: pa.array(values, kind) for name, (kind, values, _) in COLUMNS.items()})


def plain(value):
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def assert_reads_table_twice(dataset):
    expected = {name: values * 2 for name, (_, values, _) in COLUMNS.items()}
    assert dataset.sources == tuple(COLUMNS)
    for rows in (range(6), range(1, 5), [5, 0, 3, 0, 1], []):
        for name, batch in zip(COLUMNS, dataset[rows], strict=True):
            assert_equal(list(map(plain, batch)), [expected[name][row] for row in rows], name)
    for row, example in enumerate(dataset):
        assert_equal(list(map(plain, example)), [values[row] for values in expected.values()])


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **{"row_group_size": 2, **options})
        return tmp_path / name

    return save


@pytest.fixture(params=["parquet", "table"])
def typed(request, save):
    if request.param == "table":
        return IndexableDataset(pa.concat_tables([TABLE[:1], TABLE[1:], TABLE[:0], TABLE]))
    turned = TABLE.select(TABLE.column_names[::-1])
    return ParquetDataset([save(TABLE), save(TABLE[:0], "empty.pq"), save(turned, "b.parquet")])


def test_every_type_reads_alike_in_any_request_and_has_its_spec(typed):
    assert_reads_table_twice(typed)
    assert_reads_table_twice(pickle.loads(pickle.dumps(typed)))
    assert typed.spec == {name: spec for name, (_, _, spec) in COLUMNS.items()}


@pytest.mark.parametrize("name", ["s.zarr", "s.h5", "s.records"])
def test_every_type_is_saved_and_comes_back_equal(typed, name, tmp_path):
    for _ in range(2):
        assert_reads_table_twice(preprocess_dataset(typed, tmp_path / name))


def test_nulls_are_found_in_a_file_with_no_statistics(save):
    dataset = ParquetDataset(save(pa.concat_tables([TABLE] * 2), write_statistics=False))
    assert_reads_table_twice(dataset)
    assert (dataset.spec["int"].dtype, dataset.spec["int or null"]) == ("int16", OBJECTS)


def test_lists_of_numbers_are_arrays_even_if_some_are_empty(save, tmp_path):
    dataset = ParquetDataset(save({"ids": pa.array([[], [1], [], [2, 3]], pa.list_(pa.uint16()))}))
    for (batch,) in (dataset[:], preprocess_dataset(dataset, tmp_path / "s.zarr")[:]):
        assert [(ids.dtype, len(ids)) for ids in batch] == [("uint16", n) for n in (0, 1, 0, 2)]


def test_tensors_keep_their_shape(save):
    values = np.arange(24.0).reshape(4, 2, 3)
    dataset = ParquetDataset(save({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}))
    assert_equal(dataset[[3, 0]], (values[[3, 0]],))
    assert_equal(dataset[1], (values[1],))


def test_editing_a_batch_leaves_the_data_alone(typed):
    for values in typed[0:1], typed[0]:
        by_name = dict(zip(typed.sources, values, strict=True))
        by_name["vector"][0] = by_name["ids"][0] = 9
    assert_reads_table_twice(typed)


def test_dictionaries_that_differ_between_files_give_their_values(save):
    parts = {"a.pq": pa.array(["x", "y"]).dictionary_encode(), "c.pq": pa.array(["z"])}
    parts["b.pq"] = pa.array(["y", "w"]).dictionary_encode()
    paths = [save({"kind": values}, name) for name, values in parts.items()]
    assert ParquetDataset(paths[0].parent)[:][0].tolist() == list("xyywz")


def test_columns_that_differ_between_files(save):
    first, second = save({"a": [1], "b": [2]}), save({"a": [None], "c": ["x"]}, "b.parquet")
    assert list(ParquetDataset([first, second], ["c", "a"])) == [(None, 1), ("x", None)]
    with pytest.raises(SpecError, match=r"b\.parquet has the columns \['c'\].*sources="):
        ParquetDataset([first, second])
    with pytest.raises(SpecError, match=r"'a' is int64 in .*a\.parquet, but string in .*c\.pq"):
        ParquetDataset([first, save({"a": ["x"]}, "c.pq")])
    with pytest.raises(ValueError, match=r"No file has the columns \['d'\]"):
        ParquetDataset(first, ["d"])


def refuse_four(example):
    if example[0] == 4:
        raise ValueError("no")
    return example


def test_later_error_names_the_file_and_its_row(save):
    paths = [save({"n": [0, 1, 2]}), save({"n": [3, 4, 5]}, "b.parquet")]
    dataset = ParquetDataset(paths, start=1)
    stream = dataset.stream(shuffle=True).pipe(Mapping, refuse_four).pipe(SkipErrors)
    assert sorted(stream) == [(1,), (2,), (3,), (5,)]
    assert [failure.where for failure in stream.failures] == [f"{paths[1]}, row 1"]


def test_damaged_or_changed_file_is_named_and_never_skipped(save):
    path = save({"n": range(9)}, compression=None, write_page_checksum=True)
    whole, dataset = path.read_bytes(), ParquetDataset(path)
    pair = np.array([4, 5], "<i8").tobytes()
    path.write_bytes(whole.replace(pair, pair[::-1], 1))
    with pytest.raises(OSError, match=r"(?s)checksum.*a\.parquet"):
        list(dataset.stream().pipe(SkipErrors))
    save({"n": [0, 1, None] * 3})
    with pytest.raises(ValueError, match=r"(?s)has changed.*a\.parquet"):
        list(dataset.stream().pipe(SkipErrors))
    path.write_bytes(whole[:-9])
    with pytest.raises(ValueError, match=r"a\.parquet"):
        ParquetDataset(path)


@pytest.mark.parametrize("batch_size", [None, 7])
@pytest.mark.parametrize(("shuffle", "most"), [(False, 1), ("chunks", 2), (True, 3)])
def test_row_group_is_not_decoded_for_every_request(batch_size, shuffle, most, save, monkeypatch):
    dataset = ParquetDataset(save({"n": range(400), "other": range(400)}, row_group_size=50), "n")
    reads, read = [], parquet.read_group
    monkeypatch.setattr(parquet, "read_group", lambda *args: reads.append(args[2]) or read(*args))
    items = [n for (n,) in dataset.stream(batch_size, shuffle=shuffle)]
    assert sorted(np.hstack(items)) == list(range(400))
    assert dataset.stored_block_rows == 50
    assert set(reads) == {"n"}
    assert len(reads) <= 8 * most


def test_reading_in_order_keeps_one_row_group(save):
    dataset = ParquetDataset(save({"n": np.arange(10**6)}, row_group_size=10**4))
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in dataset.stream(3000)) - before < 3 * 8 * 10**4
    assert len(pickle.dumps(dataset)) < 10**4


@pytest.mark.slow
def test_more_files_than_may_be_open(save, tmp_path):
    pytest.importorskip("resource")
    for number in range(300):
        save({"n": [number]}, f"{number:03}.parquet")
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from fuel_stream.datasets import ParquetDataset
stream = ParquetDataset({str(tmp_path)!r}).stream(300, shuffle=True)
assert sorted(next(iter(stream))[0]) == list(range(300))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_pickles_and_resumes(save):
    path = save({"n": range(7), "text": list("abcdefg")})
    assert_pickles_and_resumes(lambda: ParquetDataset(path).stream(3, shuffle="chunks"))


@pytest.mark.parametrize("make", [ParquetDataset, lambda p: IndexableDataset(pq.read_table(p))])
def test_store_is_reused_until_the_data_changes(make, save, tmp_path):
    for _ in range(2):
        assert preprocess_dataset(make(save({"n": [1, 2, 3]})), tmp_path / "s.zarr")[2] == (3,)
    with pytest.raises(StaleStoreError):
        preprocess_dataset(make(save({"n": [1, 2, 4]})), tmp_path / "s.zarr")


def test_file_that_pandas_wrote(tmp_path):
    pd = pytest.importorskip("pandas")
    when = pd.Timestamp("2024-01-02 03:04:05.000000006", tz="Europe/Paris")
    columns = {"x": [0.5, np.nan], "kind": pd.Categorical(["b", "a"]), "when": [when, pd.NaT]}
    pd.DataFrame(columns, index=[7, 3]).to_parquet(tmp_path / "a.PARQUET")
    first, second = ParquetDataset(tmp_path)
    assert first == (0.5, "b", when.asm8)
    assert_equal(second, (np.nan, "a", np.datetime64("NaT", "ns")))


def test_table_is_indexed_by_row():
    pl = pytest.importorskip("polars")
    columns = {"a": [1, 2, 3], "b": [10, 20, 30]}
    for make in (pa.table, pa.record_batch, pl.DataFrame):
        assert IndexableDataset(make(columns))[1] == (2, 20)
    frame = pl.DataFrame({"s": ["x", None], "ids": [[1], [2, 3]]})
    dataset = IndexableDataset(frame.with_columns(kind=pl.col("s").cast(pl.Categorical)))
    assert dataset[[1, 0]][2].tolist() == [None, "x"]
    assert_equal(list(dataset), [("x", [1], "x"), (None, [2, 3], None)])
    with pytest.raises(TypeError, match="in place of the dict"):
        IndexableDataset({"x": pa.table(columns)})
    with pytest.raises(ValueError, match="several columns named 'a'"):
        IndexableDataset(pa.table([[1], [2]], names=["a", "a"]))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_text_that_is_not_utf8_can_be_skipped(tmp_path, batch_size):
    texts = pa.array([b"a", b"b", b"\xff", b"c"]).view(pa.string())
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "a.parquet")
    stream = ParquetDataset(path).stream(batch_size).pipe(SkipErrors)
    saved = preprocess_dataset(stream, tmp_path / "saved.h5")
    assert list(saved[0:3][0]) == ["a", "b", "c"]
    assert [failure.where for failure in saved.failures] == [f"{path}, row 2"]
