"""Make the stores that every later release must open: ``python scripts/make_fixtures.py``.

Add stores for each new format version. Those of a released version are never made again.
"""

import datetime as dt
import shutil
import tempfile
from decimal import Decimal
from pathlib import Path
from unittest import mock
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset, IterableDataset, JSONLinesDataset
from fuel_stream.storage.writing import container
from fuel_stream.transformers import Mapping, SkipErrors

FOLDER = Path(__file__).parents[1] / "tests" / "storage" / "fixtures"
COMPRESSIONS = {".h5": "gzip", ".zarr": "zstd", ".records": None}
PARIS = ZoneInfo("Europe/Paris")
# The first two become the head of the source. The rest hold each type that has a name.
NESTED = [
    [1, 2],
    [3],
    {"a": (None, 2**70, 1j, Decimal("1.10"), UUID(int=5))},
    [dt.date(2020, 1, 2), dt.time(3), dt.timedelta(1), dt.datetime(2020, 1, 2, tzinfo=PARIS)],
    [np.ones((1, 2), "<f4"), np.int8(3), np.array([None]), np.array(["a"], "T")],
    [pd.NA, pd.NaT, pd.Timedelta(1), pd.Timestamp(10**18, tz=PARIS)],
]
# Each row differs from the others, and compresses to a few bytes.
WIDE = np.arange(140, dtype="<u2").repeat(1100).reshape(140, 1100)
PARTITIONED = {"tokens": [[1, 2], [3, 4], [5], [], [6]], "score": [1, 2, 3, None, 5]}
LINES = {"a.jsonl": ["1", "2"], "b.jsonl": ["3", "four", "5"], "c.jsonl": ["6"]}


def objects(values):
    return np.fromiter(values, object)


def splits(with_objects):
    train = IndexableDataset(
        {
            "image": np.arange(30, dtype="u1").reshape(5, 2, 3),
            "tokens": objects(np.arange(size, dtype="<i4") for size in (2, 0, 3, 1, 1)),
            "text": objects(["one", "", "três", "四", "five"]),
            "counts": scipy.sparse.csr_array(np.eye(5, 4, dtype="<f4")),
        },
        axis_labels={"image": ("batch", "height", "width")},
    )
    test = {"image": np.full((2, 2, 3), 255, "u1"), "blob": objects([b"\0a\0", b""])}
    if with_objects:
        test["note"] = objects([{"a": 1}, None])
    return {"train": train.stream(2), "test": IndexableDataset(test)}


def make(folder):
    for suffix, compression in COMPRESSIONS.items():
        versions = {1: splits(with_objects=suffix == ".records")}
        if suffix != ".records":
            versions[2] = IterableDataset({"x": iter(NESTED)})
        for version, data in versions.items():
            preprocess_dataset(
                data,
                folder / f"v{version}{suffix}",
                compression=compression,
                attrs={"made by": "make_fixtures.py"},
                # With a fingerprint, a store says nothing of the machine that made it.
                fingerprint="fixture",
            )
        # Its rows are cut by size, so these partitions differ in their layouts.
        preprocess_dataset(
            IterableDataset({name: iter(values) for name, values in PARTITIONED.items()}).stream(2),
            folder / f"v3{suffix}",
            compression=compression,
            partition_bytes=100,
            fingerprint="fixture",
        )
    # These get the arrays that only a large store would.
    with mock.patch.multiple(container, _LEAST_PAGED_BLOCKS=100, _LEAST_SUMMED_BYTES=0):
        for name, rows, options in (
            ("frames.h5", 140, {"compression": "zstd"}),
            ("frames.zarr", 140, {"compression": "zstd"}),
            ("pieces.records", 9, {"block_bytes": 8192}),
        ):
            dataset = IndexableDataset({"x": WIDE[:rows]})
            preprocess_dataset(dataset, folder / name, fingerprint="fixture", **options)


def keyed():
    """Give rows whose keys are their own numbers, other numbers, and a hash for the repeated 9."""
    return IndexableDataset(pd.DataFrame({"x": range(5)}, index=[0, 1, 9, 9, 4]))


def update_parts(path, **options):
    """Save or update a store that has parts and a failure, whose place names a temporary file."""
    with tempfile.TemporaryDirectory() as inputs:
        for name, texts in LINES.items():
            Path(inputs, name).write_bytes("".join(f'{{"x": "{t}"}}\n' for t in texts).encode())
        stream = Mapping(JSONLinesDataset(inputs).stream(), lambda item: (np.int32(item[0]),))
        return preprocess_dataset(
            SkipErrors(stream), path, if_exists="update", fingerprint="fixture", **options
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch))
        update_parts(Path(scratch, "parts.h5"))
        update_parts(Path(scratch, "v3-parts.records"), partition_bytes=1)
        preprocess_dataset(keyed(), Path(scratch, "keys.h5"), fingerprint="fixture")
        preprocess_dataset(
            keyed(), Path(scratch, "v3-keys.records"), fingerprint="fixture", partition_bytes=16
        )
        for store in Path(scratch).iterdir():
            if not (FOLDER / store.name).exists():
                shutil.move(store, FOLDER)
