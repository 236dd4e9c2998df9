"""Folders of small files, pipelines over them that count their work, and a store's whole truth."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, preprocess_dataset
from fuel_stream.core.values import is_object_array
from fuel_stream.datasets import FileDataset, ImageFolder, JSONLinesDataset
from fuel_stream.schemes import ConstantScheme
from fuel_stream.transformers import Batch, Filter, FlatMapping, Mapping, SkipErrors, Unpack

# The most inputs that a spot check computes, unless a filter drops them.
SPOT_CHECK = 10


class Encoder:
    """Turns text into a vector whose length varies, and refuses text that says "broken"."""

    _transient = ("seen", "trouble")

    def __init__(self):
        self.seen, self.trouble = [], {}

    def encode(self, text):
        text = text.decode() if isinstance(text, bytes) else text
        self.trouble.pop(text, lambda: None)()
        self.seen.append(text)
        if "broken" in text:
            raise ValueError(f"{text} cannot be encoded")
        number = zlib.crc32(text.encode())
        return np.arange(1 + number % 2, dtype="f4") + number % 2**20

    def example(self, item):
        return (self.encode(item[0]), *item[1:])

    def batch(self, item):
        return ([self.encode(text) for text in item[0]], *item[1:])


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def lines(*texts):
    return "".join(json.dumps({"text": text, "size": len(text)}) + "\n" for text in texts)


def photos(count, start=0):
    return {f"{'bd'[n % 2]}/{n:03}.jpg": f"photo {n}" for n in range(start, start + count)}


def shards(count, size=5):
    return {
        f"{n:02}.jsonl": lines(*(f"shard {n} line {k}" for k in range(size))) for n in range(count)
    }


def is_wanted(item):
    return zlib.crc32(str(item[0]).encode()) % 3 > 0


def pieces(item):
    for number in range(zlib.crc32(str(item[0]).encode()) % 4):
        yield (f"{item[0]!s:.{40 if number == 1 else 5}} {number}", *item[1:])


DATASETS = {
    "pictures": ImageFolder,
    "files": lambda folder: FileDataset(folder, sources=("data", "path")),
    "lines": lambda folder: JSONLinesDataset(folder, ["text", "size"]),
}
CHAINS = {
    "examples": lambda data, f: data.stream().pipe(Mapping, f.example).pipe(SkipErrors),
    "batches": lambda data, f: data.stream(4).pipe(Mapping, f.batch).pipe(SkipErrors),
    "unpacked": lambda data, f: CHAINS["batches"](data, f).pipe(Unpack),
    "filtered, then batched": lambda data, f: (
        CHAINS["examples"](data, f).pipe(Filter, is_wanted).pipe(Batch, ConstantScheme(3))
    ),
    "by name": lambda data, f: (
        data.map(lambda row: {"vector": f.encode(next(iter(row.values())))})
        .pipe(SkipErrors)
        .filter(lambda row: row["vector"][0] % 3)
        .flat_map(lambda row: [{"part": part} for part in row["vector"]], drop="vector")
        .batch(3)
    ),
    "pieces, skipped in batches": lambda data, f: (
        data.stream()
        .pipe(FlatMapping, pieces)
        .pipe(Batch, ConstantScheme(3))
        .pipe(Mapping, f.batch)
        .pipe(SkipErrors)
    ),
}


def _exactly(value):
    if is_object_array(value) or isinstance(value, list | tuple):
        return type(value).__name__, [_exactly(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return str(value.dtype), value.shape, value.tolist()
    return type(value).__name__, value


def everything(saved):
    """Give a dataset's spec, items, failures, parts and keys, with the type of every value."""
    parts = saved._selection.parts()
    tables = parts and (parts.table.tolist(), parts.ends.tolist())
    keys = saved.row_keys(range(saved.length_if_known or 0)).tolist()
    return dict(saved.spec), list(map(_exactly, saved.stream())), saved.failures, tables, keys


def assert_equals_rebuild(stream, path, **options):
    if (fresh := path.with_stem("rebuilt")).exists():
        (shutil.rmtree if fresh.is_dir() else Path.unlink)(fresh)
    # Only an update gives a table in memory its parts.
    rebuilt = preprocess_dataset(stream, fresh, if_exists="update", **options)
    saved = PreprocessedDataset(path, allow_pickle=True)
    saved.verify()
    assert everything(saved) == everything(rebuilt)
