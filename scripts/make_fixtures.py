"""Make the stores that every later release must open: ``python scripts/make_fixtures.py``.

Run it once for each new format version. The stores of a released version are never made again.
"""

from pathlib import Path

import numpy as np
import scipy.sparse

from fuel_stream import preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.storage.manifest import VERSION

FOLDER = Path(__file__).parents[1] / "tests" / "storage" / "fixtures"
COMPRESSIONS = {".h5": "gzip", ".zarr": "zstd", ".records": None}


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
        preprocess_dataset(
            splits(with_objects=suffix == ".records"),
            folder / f"v{VERSION}{suffix}",
            compression=compression,
            attrs={"made by": "make_fixtures.py"},
            # With a fingerprint, a store says nothing of the machine that made it.
            fingerprint="fixture",
        )


if __name__ == "__main__":
    make(FOLDER)
