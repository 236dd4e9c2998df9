"""Inputs, pipelines and saves for what release ffb74d0 added to 1d8cc2c.

The earlier release imports this module too, so new names are looked up only inside functions.
"""

import gzip
import io
import json
import tarfile
from functools import partial
from pathlib import Path

import numpy as np

from fuel_stream import SourceSpec, grids, preprocess_dataset, samplers
from fuel_stream import datasets as d
from fuel_stream import transformers as t
from fuel_stream.streams import DataStream
from fuel_stream.transformers import image, sequences
from tests.release.inputs import dense, encoded, numbers, pixels, ragged, shuffled, text, tokens
from tests.release.sources import AXES, LABELS, PATCH, WORDS, scene
from tests.release.stages import on_both, on_pictures
from tests.release.user_code import looked_up, reversed_sources

SENTENCES = ["the cat", "a dog", "the dog sat", "cat", "a cat a dog"]
SHARES = {"train": 0.7, "valid": 0.3}


def write_documents(path, first, count=4):
    records = [{"id": n, "text": SENTENCES[n % 5]} for n in range(first, first + count)]
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def write_files():
    import pyarrow as pa
    import pyarrow.parquet as pq

    for folder in ("corpus", "shards", "tables", "many-tables", "archives", "notes"):
        Path(folder).mkdir()
    for n in range(3):
        write_documents(f"corpus/{n}.jsonl", 4 * n)
        columns = {"id": np.arange(4) + 4 * n, "text": SENTENCES[:4], "ids": tokens()[n : n + 4]}
        pq.write_table(pa.table(columns), f"tables/{n}.parquet", row_group_size=3)
        with tarfile.open(f"archives/{n}.tar", "w") as archive:
            for name in (f"{n}{key}.{suffix}" for key in "ab" for suffix in ("txt", "cls")):
                info = tarfile.TarInfo(name)
                info.size = len(name)
                archive.addfile(info, io.BytesIO(name.encode()))
    # More than a store names one by one.
    for n in range(18):
        write_documents(f"shards/{n:02}.jsonl", n, 1)
        pq.write_table(pa.table({"id": [n], "half": [n / 2]}), f"many-tables/{n:02}.parquet")
    for n in range(12):
        Path(f"notes/{n}.txt").write_text(f"note {n}")
    values = [1, None, 2.5, [1, "a"], {"k": [True, None]}, "x"]
    lines = "".join(json.dumps({"id": n, "value": v}) + "\n" for n, v in enumerate(values))
    Path("nested.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    Path("broken.jsonl").write_text('{"id": 20, "text": "a"}\n{"id":\n{"id": 21, "text": "cat"}\n')
    preprocess_dataset(documents().stream(), "corpus.zarr")


def documents():
    return d.JSONLinesDataset("corpus/*.jsonl")


def classes():
    return d.IndexableDataset({"row": np.arange(23), "label": LABELS, "group": np.arange(23) // 3})


def kinds(*names):
    spec = {"kind": SourceSpec("int64", (), categories=names)}
    return d.IndexableDataset({"kind": np.arange(5) % len(names)}, spec=spec)


def packed(**options):
    return d.PackedDataset(d.IndexableDataset({"tokens": tokens()}), 4, **options)


def tokenized(size=None):
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel(WORDS, "<UNK>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return sequences.Tokenize(documents().stream(size), tokenizer, which_sources="text", eos=1)


def skipping(size=None):
    return t.SkipErrors(d.JSONLinesDataset(["corpus/*.jsonl", "broken.jsonl"]).stream(size))


class Pairs:
    def __len__(self):
        return 7

    def __getitem__(self, row):
        return np.full(2, row), row % 2


# This file also runs on the releases, whose splits were always exact.
EXACT = {"exact": True} if hasattr(d.Dataset, "row_keys") else {}


def words_of(item):
    for word in item[1].split():
        yield item[0], word


def unless_two(item):
    if np.any(item[-1] == 2):
        raise ValueError("It is two.")
    return item


def global_noise(item, rng):
    return (item[0] + np.random.randint(100),)


def note_of(number):
    return Path("notes", f"{number}.txt").read_text()


INDEXABLE = {
    "ParquetDataset": lambda: d.ParquetDataset("tables"),
    "ParquetDataset-many": lambda: d.ParquetDataset("many-tables"),
    "ConcatenatedDataset-of-tables": lambda: d.ConcatenatedDataset(
        [d.ParquetDataset(f"many-tables/{digit}*") for digit in "10"]
    ),
    "FileDataset": lambda: d.FileDataset("notes/*.txt"),
    "FileDataset-many": lambda: d.FileDataset("shards"),
    "WrappedDataset": lambda: d.WrappedDataset(Pairs()),
    "select": lambda: numbers().select([9, 2, 4, 4, 20]),
    "select-of-files": lambda: d.ImageFolder("many").select(range(2, 12)),
    "split": lambda: classes().split(SHARES, **EXACT)["train"],
    "split-stratified": lambda: classes().split(SHARES, seed=2, stratify="label")["valid"],
    "split-by-groups": lambda: classes().split(SHARES, groups="group")["valid"],
    "MergedDataset": lambda: d.MergedDataset([numbers(7), ragged().dataset]),
    "MixedDataset": lambda: d.MixedDataset([numbers(3), numbers(9)], [2, 1], 11, seed=1),
    "PackedDataset": packed,
    "PackedDataset-best-fit": partial(packed, method="best_fit", shuffle=True, seed=1),
    "ConcatenatedDataset-of-categories": lambda: d.ConcatenatedDataset(
        [kinds("a", "b"), kinds("c", "a")]
    ),
    "ConcatenatedDataset-of-folders": lambda: d.ConcatenatedDataset(
        [d.ImageFolder("many"), d.ImageFolder("few")]
    ),
    "AnnDataDataset-genes": lambda: d.AnnDataDataset("cells.h5ad", var=["2", "9"], missing="zeros"),
    "PatchDataset-resampled": lambda: grids.PatchDataset.random(
        scene(), PATCH, 5, seed=1, resample=True, axis_labels=AXES
    ),
    "PreprocessedDataset-with-parts": lambda: d.PreprocessedDataset("corpus.zarr"),
}
IN_ORDER = {
    "JSONLinesDataset": documents,
    "JSONLinesDataset-many": lambda: d.JSONLinesDataset("shards"),
    "JSONLinesDataset-nested": lambda: d.JSONLinesDataset("nested.jsonl.gz"),
    "TarDataset": lambda: d.TarDataset("archives"),
}
DATASETS = {**INDEXABLE, **IN_ORDER}


def by_length():
    return samplers.LengthSampler(1 + np.arange(23) * 7 % 5, 12, seed=1)


PIPELINES = {
    **{f"{name}-examples": lambda make=make: make().stream() for name, make in DATASETS.items()},
    **{f"{name}-batches": lambda make=make: make().stream(3) for name, make in IN_ORDER.items()},
    **{
        f"{name}-shuffle-{shuffle}": lambda make=make, shuffle=shuffle: make().stream(
            3, shuffle=shuffle, seed=1
        )
        for name, make in INDEXABLE.items()
        for shuffle in (True, "chunks")
    },
    "Shuffle-of-many-files": lambda: t.Shuffle(d.JSONLinesDataset("shards").stream(), 3),
    "store-in-examples": lambda: d.PreprocessedDataset("store.h5", "test").stream(examples=True),
    "LengthSampler": lambda: DataStream(numbers(), by_length()),
    "DistributedSampler-LengthSampler": lambda: DataStream(
        numbers(), samplers.DistributedSampler(by_length(), rank=1, world_size=2)
    ),
    "by_class-ignoring": lambda: DataStream(
        numbers(), samplers.WeightedSampler.by_class(LABELS, 4, ignore=[0])
    ),
    "FlatMapping": lambda: t.FlatMapping(documents().stream(), words_of),
    "Repeat": lambda: t.Repeat(shuffled(dense, 3), 2),
    "Repeat-endless": lambda: t.Take(t.Repeat(shuffled(text)), 10),
    "SkipErrors-of-lines": skipping,
    "SkipErrors-of-lines-in-batches": partial(skipping, 3),
    **on_both("SkipErrors", lambda stream: t.SkipErrors(t.Mapping(stream, unless_two)), [dense]),
    "Tokenize-examples": tokenized,
    "Tokenize-batches": partial(tokenized, 5),
    "Padding-left": lambda: t.Padding(ragged(3), "tokens", value=-1, side="left", multiple=4),
    "Mapping-to-other-sources": lambda: t.Mapping(ragged(), reversed_sources, sources=("y", "x")),
    "RandomMapping-of-globals": lambda: t.RandomMapping(
        numbers(6).stream(), global_noise, seed_globals=True
    ),
    "function-that-opens-a-file-for-each-row": lambda: t.SourcewiseMapping(
        numbers(12).stream(), note_of
    ),
    **on_pictures("ColorJitter", lambda *a, **k: image.ColorJitter(*a, **k), 0.4, 0.4, 0.4, 0.1),
    **on_pictures("RandomResizedCrop", lambda *a, **k: image.RandomResizedCrop(*a, **k), (3, 3)),
    # Decoded again, as the bytes depend on the version of zlib.
    **on_pictures(
        "ImagesToBytes",
        lambda stream, **k: image.ImagesFromBytes(image.ImagesToBytes(stream, "PNG", **k), **k),
    ),
    "ImagesFromBytes-min-size": lambda: image.ImagesFromBytes(encoded(), min_size=2),
}
IN_TORCH = ["LengthSampler", "JSONLinesDataset-batches", "MixedDataset-shuffle-True"]


def nested(path, **options):
    return preprocess_dataset(d.JSONLinesDataset("nested.jsonl.gz"), path, **options)


def in_parts(path, **options):
    stream = t.SourcewiseMapping(skipping(), looked_up, "text")
    return preprocess_dataset(stream, path, attrs={"language": "en"}, **options)


def in_parts_with_fingerprint(path, **options):
    return in_parts(path, fingerprint="v1", **options)


def with_categories(path, **options):
    splits = {"train": kinds("cat", "dog"), "test": kinds("eel", "cat").stream(2)}
    return preprocess_dataset(splits, path, **options)


def in_small_blocks(path, **options):
    rows = d.IndexableDataset({"x": pixels(40, 200)})
    return preprocess_dataset(rows, path, compression="zstd", block_bytes=1024, **options)


STORES = {
    **{
        f"{save.__name__}.{suffix}": save
        for save in (nested, in_parts, with_categories)
        for suffix in ("h5", "zarr", "records")
    },
    "fingerprint-in_parts.zarr": in_parts_with_fingerprint,
    "small-blocks.zarr": in_small_blocks,
}
