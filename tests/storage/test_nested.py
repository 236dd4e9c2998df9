"""Dicts, lists, gaps and times in HDF5 and zarr."""

import datetime as dt
import uuid
from collections import namedtuple
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from fuel_stream import PreprocessedDataset, SourceSpec, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.exceptions import CorruptStoreError, SpecError
from fuel_stream.storage import nested, open_store
from fuel_stream.transformers import Mapping
from tests.storage.other_reader import OtherReader
from tests.storage.samples import block_place, flip, forge_manifest, manifest_of
from tests.storage.test_conformance import EXTREMES, OBJECTS
from tests.stores import array_formats, assert_same, batches, declared, examples, ragged, saved

pytestmark = pytest.mark.usefixtures("small_blocks")

PARIS = ZoneInfo("Europe/Paris")
VALUES = [
    [{"role": "user", "content": "é\0\ud800"}, {"role": "tool", "content": None}],
    {"bbox": [1, 2.5, 3, 4], "area": 7, "segmentation": [[1.5, 2], [3]], "crowd": False},
    {1: b"\0", (2, "a"): (), None: [(1, [2])], 0.5: {}},
    [2**70, -(2**200), 2**64 - 1, -0.0, float("inf"), 1j, Decimal("1.10"), uuid.UUID(int=5)],
    [dt.date(1, 2, 3), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3), dt.datetime(2020, 1, 2)],
    [dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=fold) for fold in (0, 1)],
    [dt.datetime(2020, 1, 2, tzinfo=zone) for zone in (dt.UTC, dt.timezone(dt.timedelta(0, 60)))],
    [pd.NA, pd.NaT, pd.Timedelta(1), pd.Timestamp(1), pd.Timestamp(10**18 + 1, tz=PARIS)],
    {"words": np.array([["a", "bc"]]), "any": ragged([1, "a"]), "long": np.array(["a"], "T")},
    {"empty": np.empty((0, 3), "i2"), "no axes": np.array(2), "scalar": np.float32(0.1)},
]


def rows_of(store):
    return [value for (value,) in store]


def assert_alike(actual, expected):
    """Their text shows types, zones and signs, which equality does not."""
    assert repr(actual) == repr(expected)


@array_formats
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_nested_values_come_back_as_they_were(path, compression):
    store = saved(examples(VALUES), path, compression=compression)
    assert store.spec["x"] == SourceSpec(object)
    assert_alike(rows_of(store), VALUES)
    assert_alike(store[[3, 0, 3]][0].tolist(), [VALUES[3], VALUES[0], VALUES[3]])
    assert store[[]][0].shape == (0,)


def test_arrays_of_every_dtype_are_kept_inside_a_value_and_can_be_edited():
    found = nested.decode(*nested.encode([EXTREMES]), 1)[0]
    assert_same(list(found.values()), list(EXTREMES.values()))
    assert all(array.flags.writeable for array in found.values())


LEAVES = st.one_of(st.none(), st.integers(), st.floats(), st.text(), st.binary(), st.datetimes())


@given(
    st.recursive(
        LEAVES,
        lambda s: st.lists(s) | st.tuples(s, s) | st.dictionaries(st.text(), s),
        max_leaves=9,
    )
)
def test_any_plain_value_comes_back(value):
    assert_alike(nested.decode(*nested.encode([value]), 1)[0], value)


@array_formats
@pytest.mark.parametrize("name", sorted(OBJECTS.keys() - {"changing dtype"}))
def test_plain_objects_need_no_records_file(path, name):
    assert_alike(rows_of(saved(examples(OBJECTS[name]), path)), OBJECTS[name])


@array_formats
@pytest.mark.parametrize(
    ("early", "late"),
    [
        (7, 0.5),
        (0.5, 2**60 + 1),
        (True, 2),
        (7, None),
        ([1, 2], [0.5]),
        ([], ["a", "word"]),
        ("text", None),
        (b"bytes", float("nan")),
        (np.arange(3, dtype="i2"), None),
        (np.float32(1), {}),
    ],
    ids=repr,
)
def test_a_source_turns_nested_however_late(path, early, late):
    values = [early] * 300 + [late, early]
    store = saved(examples(values), path)
    assert_alike(rows_of(store), values)
    assert_alike(store[[300, 0, 301, 299]][0].tolist(), [late, early, early, early])


@array_formats
def test_batches_keep_their_form_when_a_source_turns_nested(path):
    values = [np.ones((2, 3), "f4"), ragged([None, "a"]), np.zeros((1, 3), "f4"), ragged([])]
    assert_same([batch for (batch,) in saved(batches(values), path).stream()], values)


@array_formats
@pytest.mark.parametrize(
    "stream",
    [
        examples([np.int32(1), np.float32(1)]),
        examples([1, 2, np.float32(1)]),
        examples([1, np.int64(2), 0.5]),
        batches([[np.ones(1, "i4"), np.ones(2, "f4")]]),
        examples([scipy.sparse.csr_array(np.ones((1, 2))), None]),
        examples([None, scipy.sparse.csr_array(np.ones((1, 2)))]),
        examples([{"a": namedtuple("Point", "x")(1)}]),
        examples([{"a": np.ma.array([1], mask=[True])}]),
    ],
)
def test_numpy_dtypes_that_differ_and_values_that_would_change_are_refused(path, stream):
    with pytest.raises(SpecError, match=r"(?s)source 'x', item.*\.records"):
        preprocess_dataset(stream, path)


@array_formats
def test_declared_objects_are_nested_from_the_start_and_can_be_appended_to(path):
    preprocess_dataset(declared([1, [2]], SourceSpec(object)), path)
    store = preprocess_dataset(examples([np.ones(1, "f4"), None]), path, if_exists="append")
    assert_alike(rows_of(store), [1, [2], np.ones(1, "f4"), None])


@array_formats
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_table_of_words_comes_back(path, batch_size):
    dataset = IndexableDataset(np.array([["a", "b"], ["c", "dd"], ["", "é"]]))
    stream = dataset.stream(batch_size)
    assert_same(list(saved(stream, path).stream()), list(stream))


@array_formats
@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_data_frame_with_gaps_and_zones_comes_back(path, batch_size):
    table = pd.DataFrame(
        {
            "count": pd.array([1, 2**60 + 1, None], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "name": pd.array(["a", "b", None], "string"),
            "note": ["a", "b", np.nan],
            "when": pd.to_datetime([1, None, 10**18], utc=True).tz_convert("Asia/Tokyo"),
        }
    )
    store = saved(IndexableDataset(table.astype({"when": object})).stream(batch_size), path)
    for (name, column), found in zip(table.items(), store[:], strict=True):
        pd.testing.assert_series_equal(pd.Series(found, dtype=column.dtype, name=name), column)
    assert str(store[0][-1].tz) == "Asia/Tokyo"


@array_formats
@pytest.mark.parametrize("stop", [3, 8])
def test_a_save_resumes_before_and_after_it_turns_nested(path, stop):
    def value_of(item):
        assert item[0] not in stops
        return (values[item[0]],)

    values, stops = [1, 2, 3, 4, 5, 0.5, None, 8, 9], [stop]
    stream = IndexableDataset(np.arange(9)).stream().pipe(Mapping, value_of)
    with pytest.raises(AssertionError):
        preprocess_dataset(stream, path, fingerprint="1", commit_interval=0)
    stops[:] = [0]
    assert_alike(rows_of(saved(stream, path, fingerprint="1")), values)


@array_formats
def test_only_a_nested_source_raises_the_formats_version(path):
    preprocess_dataset(examples([1]), path, commit_interval=0)
    manifest = OtherReader(path).manifest
    assert manifest["version"] == 1
    assert {"python", "head"}.isdisjoint(manifest["sources"]["x"])
    values = [[1], [2, 3], {"a": [None, 0.5]}]
    preprocess_dataset(examples(values), path, if_exists="overwrite")
    assert OtherReader(path).manifest["version"] == 2
    assert OtherReader(path).examples("train", "x") == values


@array_formats
@pytest.mark.parametrize(
    ("key", "rows"), [("values", "0 to 4"), ("nested", "5 to 7"), ("nested_offsets", "5 to 7")]
)
def test_damage_to_a_nested_source_names_its_rows(path, key, rows):
    preprocess_dataset(examples([1] * 5 + [None] * 3), path)
    flip(*block_place(path, f"s0.{key}", 0))
    with pytest.raises(CorruptStoreError, match=f"source 'x', rows {rows}"):
        PreprocessedDataset(path)[:]


@pytest.mark.parametrize("suffix", [".zarr"])
@pytest.mark.parametrize("claim", [{"rows": 9}, {"kind": "nested"}, {"kind": "text"}])
def test_a_forged_head_is_refused(path, claim):
    preprocess_dataset(examples([1, None]), path)
    manifest = manifest_of(path)
    manifest["sources"]["x"]["head"].update(claim)
    forge_manifest(path, manifest)
    with pytest.raises(CorruptStoreError):
        open_store(path)


@pytest.mark.parametrize(
    "parts",
    [
        ["eval", "1"],
        ["array", [1], "O", bytes(8)],
        ["array", [10**12], "<f8", b""],
        ["decimal", "x"],
        ["datetime", "2020-01-01T00:00+00:00", 0, "../outside"],
        ["int"],
    ],
)
def test_a_malformed_value_is_refused(parts):
    with pytest.raises(ValueError):  # noqa: PT011
        nested.decode(msgpack.packb([msgpack.ExtType(0, parts[0].encode()), *parts[1:]]), 1)
