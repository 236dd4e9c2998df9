"""The main job and the README's example, as check_install.py runs them outside the checkout.

No extra is installed or, with ``--extras``, all but PyTorch are.
"""

import importlib
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np
from xopen import xopen

import fuel_stream
from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.datasets import IndexableDataset, JSONLinesDataset
from fuel_stream.transformers import Cast

EXTRAS = (
    *("PIL", "cftime", "dask", "distributed", "hdf5plugin", "ml_dtypes", "obstore", "scipy"),
    *("tables", "tifffile", "xarray", "zmq"),
)


def check_package(has_extras: bool) -> None:
    home = Path(fuel_stream.__file__).parent
    assert home.is_relative_to(sys.prefix), f"{home} is not the installed copy"
    assert (home / "py.typed").exists()
    missing = ("torch",) if has_extras else ("torch", *EXTRAS)
    assert not any(map(importlib.util.find_spec, missing)), "There are extras"
    for name in EXTRAS if has_extras else ():
        importlib.import_module(name)
    for module in pkgutil.walk_packages(fuel_stream.__path__, "fuel_stream."):
        try:
            importlib.import_module(module.name)
        except ImportError as error:
            if (error.name or getattr(error.__cause__, "name", None)) not in missing:
                raise


def save_and_replay(path: str, compression: str | None = None, workers: int = 0) -> None:
    features = np.arange(23 * 6, dtype="uint8").reshape(23, 2, 3)
    tokens, text = [np.arange(n % 4) for n in range(23)], [f"é{n}" for n in range(23)]
    dataset = IndexableDataset({"features": features, "tokens": tokens, "text": text})
    stream = dataset.stream(5).pipe(Cast, "float32", which_sources="features")
    preprocess_dataset(stream, path, compression=compression, workers=workers)
    preprocess_dataset(stream, path, compression=compression).verify()

    saved = PreprocessedDataset(path)
    assert [len(batch[0]) for batch in saved.stream()] == [5, 5, 5, 5, 3]
    ((pixels, ids, names),) = saved.stream(23, shuffle=True)
    rows = list(map(text.index, names))
    assert rows != sorted(rows) == list(range(23))
    np.testing.assert_array_equal(pixels, features[rows].astype("float32"), strict=True)
    assert [own.tolist() for own in ids] == [tokens[row].tolist() for row in rows]
    print(f"{path} replays what was saved.")


def read_compressed_files() -> None:
    for suffix in ("gz", "bz2", "xz", "zst"):
        with xopen(f"lines.jsonl.{suffix}", "wb", threads=0) as file:
            file.write(b'{"n": 1}\n{"n": 2}\n')
    assert list(JSONLinesDataset("lines.jsonl.{gz,bz2,xz,zst}")) == [(1,), (2,)] * 4


def run_readme() -> None:
    examples = re.findall(r"```python\n(.*?)```", Path("README.md").read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {"__name__": "__main__"})


if __name__ == "__main__":
    has_extras = "--extras" in sys.argv
    check_package(has_extras)
    run_readme()
    read_compressed_files()
    save_and_replay("plain.h5")
    save_and_replay("plain.zarr", workers=2)
    save_and_replay("plain.records", workers=2 * has_extras)
    for compression in ("gzip", "lz4", "zstd"):
        workers = 2 * (has_extras and compression == "zstd")
        save_and_replay(f"{compression}.zarr", compression, workers)
        if has_extras or compression == "gzip":
            save_and_replay(f"{compression}.h5", compression, workers)
