"""The main job, as check_install.py runs it in an empty folder with no extras installed."""

import importlib
import importlib.util
import pkgutil
import sys
from pathlib import Path

import numpy as np

import fuel_stream
from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset
from fuel_stream.transformers import Cast

EXTRAS = ("PIL", "dask", "distributed", "obstore", "scipy", "tables", "torch", "xarray", "zmq")


def check_package() -> None:
    home = Path(fuel_stream.__file__).parent
    assert home.is_relative_to(sys.prefix), f"{home} is not the installed copy"
    assert (home / "py.typed").exists()
    assert not any(map(importlib.util.find_spec, EXTRAS)), "There are extras"
    for module in pkgutil.walk_packages(fuel_stream.__path__, "fuel_stream."):
        try:
            importlib.import_module(module.name)
        except ImportError as error:
            if (error.name or getattr(error.__cause__, "name", None)) not in EXTRAS:
                raise


def save_and_replay(path: str, workers: int) -> None:
    features = np.arange(23 * 6, dtype="uint8").reshape(23, 2, 3)
    tokens, text = [np.arange(n % 4) for n in range(23)], [f"é{n}" for n in range(23)]
    dataset = IndexableDataset({"features": features, "tokens": tokens, "text": text})
    stream = dataset.stream(5).pipe(Cast, "float32", which_sources="features")
    preprocess_dataset(stream, path, workers=workers)
    preprocess_dataset(stream, path).verify()

    saved = PreprocessedDataset(path)
    assert [len(batch[0]) for batch in saved.stream()] == [5, 5, 5, 5, 3]
    ((pixels, ids, names),) = saved.stream(23, shuffle=True)
    rows = list(map(text.index, names))
    assert rows != sorted(rows) == list(range(23))
    np.testing.assert_array_equal(pixels, features[rows].astype("float32"), strict=True)
    assert [own.tolist() for own in ids] == [tokens[row].tolist() for row in rows]
    print(f"{path} replays what was saved.")


if __name__ == "__main__":
    check_package()
    save_and_replay("train.h5", workers=0)
    save_and_replay("train.zarr", workers=2)
    save_and_replay("train.records", workers=0)
