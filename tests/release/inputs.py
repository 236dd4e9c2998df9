"""The data that the pipelines read. Files are named relative to the folder that holds them."""

import io
import json
import warnings
from pathlib import Path

import h5py
import numpy as np
import scipy.sparse
import zarr
from PIL import Image

from fuel_stream import preprocess_dataset
from fuel_stream.converters import fill_hdf5_file
from fuel_stream.datasets import IndexableDataset

ROWS = 7
FILES = ("mnist", "binarized_mnist", "cifar10", "cifar100", "iris", "svhn_format_2")


def pixels(*shape):
    """Give scrambled bytes that depend on no library's random generator."""
    return (np.arange(np.prod(shape)) ** 2 * 37 % 251).astype("u1").reshape(shape)


def tokens():
    return [np.arange(row, row + n, dtype="i4") for row, n in enumerate([3, 1, 0, 5, 2, 2, 4])]


def dense(size=None, **options):
    labels = {"features": ("batch", "channel", "height", "width"), "targets": ("batch",)}
    sources = {"features": pixels(ROWS, 3, 4, 5), "targets": np.arange(ROWS)}
    return IndexableDataset(sources, axis_labels=labels).stream(size, **options)


def ragged(size=None, **options):
    labels = {"tokens": ("batch", "time"), "targets": ("batch",)}
    sources = {"tokens": tokens(), "targets": np.arange(ROWS)}
    return IndexableDataset(sources, axis_labels=labels).stream(size, **options)


def text(size=None, **options):
    words = ["one", "", "thrée", "four\0", "five", "六", "seven"]
    sources = {"words": words, "raw": [w.encode() for w in words], "targets": np.arange(ROWS)}
    return IndexableDataset(sources).stream(size, **options)


def doubles(size=None, **options):
    sources = {"features": np.arange(10).reshape(5, 2) / 8, "targets": np.arange(5.0)}
    sources["ragged"] = [np.ones(length) for length in range(5)]
    return IndexableDataset(sources).stream(size, **options)


def encoded(size=None, **options):
    files = [path.read_bytes() for path in sorted(Path("few").glob("*/*.png"))]
    return IndexableDataset({"features": files}).stream(size, **options)


def shuffled(source, size=None):
    return source(size, shuffle=True, seed=3)


def numbers(rows=23):
    return IndexableDataset({"row": np.arange(rows)})


def every_kind():
    """Give a source of each kind that all the formats hold."""
    words = ["one", "", "três", "四", "five\0", "six", "seven"]
    sources = {
        "image": pixels(ROWS, 2, 3),
        "big-endian": np.array([0.5, np.nan, -np.inf, 0, -0.0, 3, 4], ">f8"),
        "flag": np.arange(ROWS) % 2 == 0,
        "day": np.arange(ROWS).astype("M8[D]"),
        "record": np.array([(n, n / 2) for n in range(ROWS)], [("a", "u1"), ("b", "f4")]),
        "tokens": tokens(),
        "picture": [pixels(1 + n % 3, 1 + n % 2) for n in range(ROWS)],
        "text": words,
        "blob": [word.encode() for word in words],
        "counts": scipy.sparse.csr_array(np.eye(ROWS, 4, dtype="f4")),
    }
    return IndexableDataset(sources, axis_labels={"image": ("batch", "height", "width")})


def write_files():
    """Write the input files into the working folder."""
    np.save("rows.npy", pixels(12, 4))
    for name in ("a", "edited"):
        Path(f"{name}.txt").write_text("the cat sat\na dog\nthe end\nof a cat\n")
        Path(f"{name}.json").write_text(json.dumps({"one": 1, "five": 5}))
    Path("b.txt").write_text("dog sat\nthe dog\n")
    # A store names a few input files one by one, and more by one digest.
    for folder, count in (("few", 5), ("many", 18)):
        for n in range(count):
            path = Path(folder, ("cat", "dog")[n % 2], f"{n:02}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels(4 + n % 4, 4 + n * 2 % 5, 3)).save(path)
    Image.fromarray(pixels(16, 16, 3)).save(jpeg := io.BytesIO(), "jpeg")
    Path("photo.jpg").write_bytes(jpeg.getvalue())
    zarr.create_array("rows.zarr", data=pixels(12, 4), chunks=(4, 4))
    zarr.create_array("scene.zarr", data=pixels(2, 9, 10), chunks=(2, 4, 5))
    for suffix, compression in ((".h5", "gzip"), (".zarr", "zstd"), (".records", None)):
        splits = {"train": dense(), "test": dense(3)}
        preprocess_dataset(splits, f"store{suffix}", compression=compression, fingerprint="input")
    _write_hdf5_files()


def _write_hdf5_files():
    import anndata
    import pandas as pd
    import tables

    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("rows", data=pixels(12, 4), chunks=(4, 4), compression="gzip")
    for name in FILES:
        with h5py.File(f"{name}.hdf5", "w") as file:
            train = [("train", "features", pixels(6, 4)), ("train", "targets", pixels(6, 1))]
            test = [("test", "features", pixels(3, 4)), ("test", "targets", pixels(3, 1))]
            fill_hdf5_file(file, train + test)
    with tables.open_file("tables.h5", "w") as file:
        file.create_array(file.create_group("/", "Data"), "x", pixels(9, 2))
    obs = {"kind": pd.Categorical(list("TBTTBNT")), "depth": np.arange(ROWS, dtype="f4")}
    # anndata warns of its own coming changes.
    with warnings.catch_warnings(action="ignore"):
        counts = scipy.sparse.csr_matrix(np.eye(ROWS, 4, dtype="f4"))
        cells = anndata.AnnData(counts, pd.DataFrame(obs, list("abcdefg")))
        cells.layers["dense"] = pixels(ROWS, 4)
        cells.write_h5ad("cells.h5ad")
