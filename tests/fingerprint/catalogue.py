"""Objects of every public class, with a second value for each argument.

Paths are relative to the folder that `write_inputs` has filled. Run as a script, it prints the
descriptions of all of them.
"""

import io
import json
import tarfile
from functools import partial
from operator import itemgetter
from pathlib import Path

import numpy as np
import xarray

from fuel_stream import SourceSpec, datasets, grids, preprocess_dataset, samplers, schemes
from fuel_stream import transformers as t
from fuel_stream.datasets import IndexableDataset, toy
from fuel_stream.fingerprint import describe
from fuel_stream.streams import DataStream
from fuel_stream.transformers import defaults, image, sequences
from fuel_stream.utils import Subset

XY = np.arange(72, dtype="u1").reshape(6, 3, 2, 2)
GRID = np.arange(64).reshape(8, 8)
WORDS = {"<S>": 0, "</S>": 1, "<UNK>": 2, "a": 3}
NAMED = {"MNIST": "mnist", "BinarizedMNIST": "binarized_mnist", "Iris": "iris"}
NAMED |= {"CIFAR10": "cifar10", "CIFAR100": "cifar100"}


def write_inputs():
    import anndata
    import h5py
    import pandas as pd
    import tables
    from PIL import Image

    from fuel_stream.converters.base import fill_hdf5_file

    for stem in "a", "b", *NAMED.values(), "svhn_format_1", "svhn_format_2":
        with h5py.File(f"{stem}.hdf5", "w") as file:
            rows = [(s, n, XY + (stem == "b")) for s in ("train", "test") for n in "xy"]
            fill_hdf5_file(file, rows)
    for number, stem in enumerate("ab"):
        frame = pd.DataFrame({"x": [number, 2, 3], "y": [4, 5, 6]}, index=list("pqr"))
        frame.to_parquet(f"{stem}.parquet", index=False)
        frame.to_json(f"{stem}.jsonl", orient="records", lines=True)
        Path(f"{stem}.txt").write_text(f"a {stem}\n")
        Path(stem, "cat").mkdir(parents=True)
        for name in "123":
            Image.new("L", (2, 2), number).save(f"{stem}/cat/{name}.png")
        with tarfile.open(f"{stem}.tar", "w") as archive:
            for name in "0.x", "0.y":
                archive.addfile(tarfile.TarInfo(stem + name), io.BytesIO())
        with tables.open_file(f"{stem}.h5", "w") as file:
            for group in "Data", "More":
                for name in "xy":
                    file.create_array(f"/{group}", name, XY + number, createparents=True)
        values = frame.to_numpy("f4")
        parts = {"obs": frame, "layers": {"l": values * 2}, "obsm": {"m": values}}
        anndata.AnnData(values, **parts).write_h5ad(f"{stem}.h5ad")
        preprocess_dataset({"train": examples(), "test": batches()}, f"{stem}.records")


def arrays(offset=0, names="xy"):
    labels = dict.fromkeys(names, ("batch", "channel", "height", "width"))
    return IndexableDataset(dict.fromkeys(names, XY + offset), axis_labels=labels)


def examples(offset=0, names="xy"):
    return arrays(offset, names).stream()


def batches(offset=0):
    return arrays(offset).stream(2)


def ragged(last=3):
    return IndexableDataset({"x": [np.arange(2), np.arange(last)], "y": [[1, 2], [0] * last]})


def texts(text="a"):
    return IndexableDataset({"x": [text], "y": ["b"]}).stream()


def tokenizer(*words):
    from tokenizers import Tokenizer, models

    return Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, words[0]))


def field(offset=0):
    return xarray.DataArray(GRID + offset, dims=("y", "x"))


def same(item, rng=None):
    return item


def reverse(item, rng=None):
    return item[::-1]


def twice(item):
    return [item, item]


def rng():
    return np.random.RandomState(7)


class Pair(tuple):
    """The value that an argument has in all variants but one, and its value in that."""


def pair(first, second):
    return Pair((first, second))


def shared():
    """Second values for the arguments that many classes have."""
    return {
        "axis_labels": {"x": ("batch", "c", "height", "width")},
        "which_sources": "x",
        "sources": ("x",),
        "spec": {"x": SourceSpec("u1")},
        "start": 1,
        "stop": 2,
        "seed": 5,
        "rng": rng(),
        "drop_last": True,
        "stateful": True,
        "mapping_accepts": dict,
        "max_pixels": 99,
        "max_line_length": 99,
        "resample": "bicubic",
        "subset": slice(1, 3),
        "load_in_memory": True,
        "driver": "core",
        "sort_indices": False,
        "storage_options": {},
        "cache_bytes": 2**20,
    }


def arguments():
    """Give each class its arguments. A value that is not a `Pair` is the second, of an option."""
    sizes = pair(schemes.ConstantScheme(2), schemes.ConstantScheme(3))
    stream = {"data_stream": pair(examples(), examples(1))}
    batched = {"data_stream": pair(batches(), batches(1))}
    single = {"data_stream": pair(examples(0, "x"), examples(1, "x")), "target_source": "z"}
    streams = pair([examples(), examples(1)], [examples(1), examples()])
    mapping = {**stream, "mapping": pair(same, reverse)}
    two, count = pair(2, 3), {"examples": pair(6, 5)}
    splits = {"which_sets": pair(("train",), ("test",))}
    joined = pair([arrays(), arrays(1)], [arrays(), arrays(2)])
    order = partial(samplers.ChunkSampler, 6, 2, preload_nchunks=2)

    def files(suffix):
        return pair(f"a{suffix}", f"b{suffix}")

    def only(name):
        return {"sources": (name,), "spec": {name: SourceSpec("u1")}}

    return {
        IndexableDataset: {"indexables": pair({"x": XY, "y": XY}, {"x": XY, "y": XY + 1})},
        datasets.IterableDataset: {"iterables": pair({"x": [1], "y": [1]}, {"x": [1], "y": [2]})},
        datasets.AnnDataDataset: {
            "path": files(".h5ad"),
            "obs": pair(["x"], ["y"]),
            "layer": "l",
            "obsm": ["m"],
            "var": ["1"],
            "missing": "zeros",
        },
        datasets.ConcatenatedDataset: {"datasets": joined},
        datasets.MergedDataset: {
            "datasets": pair([arrays(0, "x"), arrays(0, "y")], [arrays(0, "x"), arrays(1, "y")]),
            "strict": False,
        },
        datasets.MixedDataset: {
            "datasets": joined,
            "weights": pair([1, 1], [1, 3]),
            "num_examples": pair(8, 9),
            "after": datasets.MixedDataset([arrays(), arrays(1)], [1, 1], 3),
        },
        datasets.FileDataset: {"files": files(""), **only("data")},
        datasets.ImageFolder: {"root": files(""), "classes": ["dog", "cat"], **only("features")},
        datasets.H5PYDataset: {"file_or_path": files(".hdf5"), **splits},
        **{getattr(datasets, name): {**splits, "load_in_memory": False} for name in NAMED},
        datasets.SVHN: {"which_format": pair(1, 2), **splits},
        datasets.JSONLinesDataset: {"files": files(".jsonl")},
        datasets.ParquetDataset: {"files": files(".parquet"), "fill": {"x": 0}},
        datasets.TarDataset: {"files": files(".tar"), "max_member_size": 99},
        datasets.TextFile: {
            "files": files(".txt"),
            "dictionary": pair(WORDS, WORDS | {"b": 4}),
            **dict.fromkeys(["bos_token", "eos_token", "unk_token"]),
            "level": "character",
            "preprocess": str.lower,
            "encoding": "latin-1",
            **only("features"),
        },
        datasets.PackedDataset: {
            "dataset": pair(ragged(), ragged(4)),
            "length": two,
            "method": "best_fit",
            "shuffle": pair(True, False),
            "pad_value": 1,
        },
        datasets.PreprocessedDataset: {
            "path": files(".records"),
            **splits,
            "allow_pickle": True,
            "verify": False,
            "cache_dir": None,
            "cache_bytes": None,
        },
        datasets.PytablesDataset: {
            "path": files(".h5"),
            "sources": pair(["x"], ["y"]),
            "data_node": "More",
            "sources_in_file": ["y"],
        },
        datasets.WrappedDataset: {"dataset": pair([{"x": 1, "y": 2}], [{"x": 1, "y": 3}])},
        toy.Spiral: {"num_examples": 9, "classes": 2, "cycles": 2, "noise": 1, **only("label")},
        toy.SwissRoll: {"num_examples": 9, "noise": 1, **only("position")},
        grids.PatchDataset: {
            "arrays": pair({"x": GRID, "y": GRID[:4, :4]}, {"x": GRID + 1, "y": GRID[:4, :4]}),
            "size": pair({"i": 4, "j": 4}, {"i": 4, "j": 2}),
            "axis_labels": pair(("i", "j"), ("j", "i")),
            "scale": pair({"y": 1 / 2}, {"x": 2}),
            "mask": pair(GRID[:4, :4] > 9, GRID[:4, :4] > 20),
            "overlap": {"i": 2},
            "halo": {"i": 2},
            "edge": "pad",
            "pad_mode": "constant",
            "min_coverage": 0.9,
        },
        grids.BatchGenerator: {
            "ds": pair(field(), field(1)),
            "input_dims": pair({"x": 4}, {"x": 2}),
            "input_overlap": {"x": 1},
            "batch_dims": {"y": 2},
            "concat_input_dims": True,
            "preload_batch": False,
            "edge": "pad",
        },
        schemes.ConstantScheme: {"batch_size": two, "num_examples": 4, "times": 2},
        schemes.SequentialScheme: {**count, "batch_size": two},
        schemes.ShuffledScheme: {**count, "batch_size": two, "sorted_indices": True},
        schemes.SequentialExampleScheme: count,
        schemes.ShuffledExampleScheme: count,
        schemes.ConcatenatedScheme: {"schemes": pair(sizes[:1], sizes[1:])},
        samplers.ChunkSampler: {
            **dict.fromkeys(["batch_size", "chunk_size", "preload_nchunks"], two),
            **count,
            "shuffle": False,
        },
        samplers.DistributedSampler: {
            "sampler": pair(order(chunk_size=1), order(chunk_size=2)),
            "rank": pair(0, 1),
            "world_size": two,
        },
        samplers.LengthSampler: {"lengths": pair([1, 2], [2, 1]), "max_tokens": two},
        samplers.WeightedSampler: {
            "weights": pair([1, 2], [2, 1]),
            "batch_size": two,
            "num_samples": 1,
            "replacement": False,
        },
        DataStream: {
            "dataset": pair(arrays(), arrays(1)),
            "iteration_scheme": pair(*map(schemes.SequentialExampleScheme, (6, 5))),
        },
        t.Batch: {**stream, "iteration_scheme": sizes, "strictness": 1},
        t.Bucket: {**stream, "batch_size": two, "key": len, "window": 6},
        t.Cache: {**batched, "iteration_scheme": sizes},
        t.Cast: {**stream, "dtype": pair("f4", "f8")},
        t.Concatenate: {"data_streams": streams},
        t.Filter: {**stream, "predicate": pair(same, reverse)},
        t.FilterSources: {**stream, "sources": pair("x", "y")},
        t.FlatMapping: {**stream, "mapping": pair(twice, reverse)},
        t.Flatten: stream,
        t.ForceFloatX: stream,
        t.Mapping: {**mapping, "add_sources": "z"},
        t.Merge: {"data_streams": streams, "sources": pair("abcd", "abdc"), "strict": False},
        t.Mix: {"data_streams": streams, "weights": [1, 2], "until": "all"},
        t.MultiProcessing: {**stream, "max_store": 3},
        t.Normalize: {**stream, "mean": two, "std": two, "axis": "height"},
        t.OneHot: {**stream, "num_classes": pair(80, 81), "dtype": bool},
        t.Padding: {
            **batched,
            "mask_sources": "x",
            "mask_dtype": bool,
            "value": 1,
            "side": "left",
            "multiple": 2,
        },
        t.Parallel: {**stream, "workers": 0, "backend": "thread", "executor": None},
        t.Prefetch: {**stream, "size": 2},
        t.RandomMapping: {**mapping, "add_sources": "z", "seed_globals": True},
        t.Rename: {**stream, "names": pair({"x": "a"}, {"y": "a"}), "on_non_existent": "warn"},
        t.Repeat: {**stream, "epochs": 2},
        t.ScaleAndShift: {**stream, "scale": two, "shift": two},
        t.Shuffle: {**stream, "buffer_size": two},
        t.SkipErrors: {**stream, "errors": KeyError, "limit": 3},
        t.SortMapping: {"key": pair(len, itemgetter(0)), "reverse": True},
        t.SourcewiseMapping: mapping,
        t.Take: {**stream, "count": two},
        t.Transpose: {**stream, "axes": pair((0, 2, 1), (2, 1, 0))},
        t.Unpack: batched,
        defaults.ToBytes: {"stream": stream["data_stream"]},
        sequences.NGrams: {**single, "ngram_order": pair(1, 2)},
        sequences.Window: {
            **dict.fromkeys(["offset", "source_window", "target_window"], pair(1, 2)),
            **single,
            "overlapping": pair(True, False),
        },
        sequences.Tokenize: {
            "data_stream": pair(texts(), texts("b")),
            "tokenizer": pair(tokenizer("a", "b"), tokenizer("b", "a")),
            "eos": 0,
            "dtype": "uint16",
            "add_special_tokens": False,
            "truncate": 8,
        },
        image.CenterCrop: {**stream, "window_shape": pair(1, 2)},
        image.ColorJitter: stream
        | dict.fromkeys(["brightness", "contrast", "saturation", "hue"], 0.1),
        image.ImagesFromBytes: {**stream, "color_mode": None, "min_size": 2, "masks": "x"},
        image.ImagesToBytes: {**stream, "format": "PNG", "quality": 50},
        image.MinimumImageDimensions: {**stream, "minimum_shape": two},
        image.Random2DRotation: {**stream, "maximum_rotation": 1},
        image.RandomFixedSizeCrop: {**stream, "window_shape": pair(1, 2)},
        image.RandomFlip: {**stream, "probability": 0.1, "axis": "height"},
        image.RandomResizedCrop: {**stream, "shape": two, "scale": (0.5, 1), "ratio": (1, 1)},
        image.Resize: {**stream, "shape": two},
        SourceSpec: {
            "dtype": pair("M8[s]", "f4"),
            "timezone": "UTC",
            "shape": (2,),
            "axis_labels": ("a",),
            "sparse": True,
            "categories": ["a"],
            "var_names": ["a"],
            "role": "mask",
        },
        Subset: {"list_or_slice": pair([0, 2], [0, 3]), "original_num_examples": pair(6, 7)},
    }


def build(cls, given, varied=None):
    """Make an object with the first values, or with the second for one argument."""
    values = {name: value[0] for name, value in given.items() if type(value) is Pair}
    if varied is not None:
        second = (shared() | given)[varied]
        values[varied] = second[1] if type(second) is Pair else second
    return cls(**values)


class Scaled(t.ScaleAndShift):
    def __init__(self, data_stream, note):
        super().__init__(data_stream, 2, 0)
        self.note, self._own = note, [note]


class Doubled(IndexableDataset):
    def get_data(self, state=None, request=None):
        return tuple(2 * values for values in super().get_data(state, request))


class Backwards(schemes.IndexScheme):
    def get_request_iterator(self):
        return reversed(self.indices)


def pipelines():
    """Streams that hold our private classes, and users' subclasses."""
    store = partial(datasets.PreprocessedDataset, "a.records")
    patches = partial(grids.PatchDataset.random, field(), {"x": 2, "y": 2}, 4, mask=GRID > 9)
    by_class = samplers.WeightedSampler.by_class([0, 1] * 3, 2, chunk_size=2)
    return {
        "shuffled": arrays().stream(2, shuffle=True),
        "selected": arrays().select([0, 2, 3]).stream(2),
        "split": arrays().split({"a": 0.5, "b": 0.5})["a"].stream(shuffle="chunks"),
        "mixed": datasets.MixedDataset([arrays(), store("train")], [1, 1], 4).stream(shuffle=True),
        "saved batches": store("test").stream(),
        "a stored source": IndexableDataset(store("test").indexables[0]).stream(),
        "by class": DataStream(arrays(), by_class),
        "random patches": patches().stream(),
        "resampled patches": patches(resample=True).stream(2),
        "xarray": grids.BatchGenerator(field(), {"x": 4}).as_dataset().stream(),
        "sorted": batches().pipe(t.Mapping, t.SortMapping(len)),
        "a user's stage": Scaled(batches(), "a").pipe(t.Padding).pipe(t.Unpack).pipe(t.Shuffle, 2),
        "a user's dataset and scheme": DataStream(Doubled(XY), Backwards(6)),
    }


def descriptions():
    objects = {cls.__name__: build(cls, given) for cls, given in arguments().items()} | pipelines()
    ways = {"store": describe, "checkpoint": partial(describe, deep=False)}
    # Inside a list, a stage is described with all that comes before it.
    return {
        f"{name} in a {place}": [way(value).facts, way([value]).facts, way([value]).unknown]
        for name, value in objects.items()
        for place, way in ways.items()
    }


if __name__ == "__main__":
    import fuel_stream

    print(json.dumps([fuel_stream.__file__, descriptions()]))
