"""Jobs with little work for each example, in which the library's own costs show."""

import io
import tarfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import fuel_stream as fs
from scripts.bench import data, peers
from scripts.bench.harness import (
    BATCH,
    LIMIT,
    OURS,
    Result,
    best_of,
    prepared,
    race,
    read_rate,
    remove,
    sync,
)

rng = np.random.default_rng(0)


def rates_of(epochs: dict, rounds: int = 5) -> dict[str, float | None]:
    return best_of({name: e and partial(read_rate, e) for name, e in epochs.items()}, rounds)


def examples(folder: Path, scale: float) -> Iterator[Result]:
    """Shuffle rows of 1 kB, apply a function and a filter to each, and batch them by 32."""
    source = rng.random((max(int(50_000 * scale), 64), 256), np.float32)
    dataset = data.labelled(source)

    def double(pair):
        return pair[0] * 2, pair[1]

    def jitter(pair, own_rng):
        return pair[0] * own_rng.random(), pair[1]

    def is_kept(pair):
        return pair[1] % 4

    def grain_epoch(is_random):
        import grain

        rows = grain.MapDataset.source(list(zip(source, range(len(source)), strict=True)))
        rows = rows.seed(0).shuffle()
        rows = (rows.random_map(jitter) if is_random else rows.map(double)).filter(is_kept)
        return lambda: peers.grain_batches(rows, 32)

    def ours(kind, function):
        stream = dataset.stream(shuffle=True).pipe(kind, function)
        return stream.pipe(fs.Filter, is_kept).batch(32).__iter__

    by_name = dataset.stream(shuffle=True).map(lambda row: {"features": row["features"] * 2})
    by_name = by_name.filter(lambda row: row["targets"] % 4).batch(32)
    epochs = prepared({"Grain": partial(grain_epoch, False)})
    epochs |= {f"{OURS}, classes": ours(fs.Mapping, double), f"{OURS}, methods": by_name.__iter__}
    for name, epoch in epochs.items():
        features, labels = next(iter(epoch())) if epoch else (source[:0], np.arange(0))
        if not (np.array_equal(features, source[labels] * 2) and (labels % 4).all()):
            raise AssertionError(f"{name} gives wrong values.")
    yield Result("Shuffle, map, filter and batch rows of 1 kB", rates_of(epochs))
    epochs = prepared({"Grain": partial(grain_epoch, True)})
    epochs[OURS] = ours(fs.RandomMapping, jitter)
    yield Result("The same, with a random function", rates_of(epochs))


def lists(folder: Path, scale: float) -> Iterator[Result]:
    datasets, count = peers.import_datasets(folder), max(int(100_000 * scale), 100)
    letters = "".join(rng.choice(list("etaoinshrdlu   "), 100_000))
    spans = rng.integers((0, 500), (98_000, 1500), (count, 2)).tolist()
    texts = [letters[start : start + size] for start, size in spans]
    roles = "user", "assistant", "user", "assistant"
    columns = {
        "1 kB texts": texts,
        "30 kB bytes": [rng.bytes(30_000) for _ in range(count // 20)],
        "chats": [
            [{"role": role, "content": text[n::4]} for n, role in enumerate(roles)]
            for text in texts[: count // 2]
        ],
    }

    def turn(save, values):
        remove(path := folder / "saved.zarr")
        start = time.perf_counter()
        save(values, path)
        sync(path)
        return len(values) / (time.perf_counter() - start)

    def theirs(values, path):
        datasets.Dataset.from_dict({"values": values}).save_to_disk(path)

    def ours(values, path):
        if fs.IndexableDataset({"values": values}).save(path, progress=False)[-1][0] != values[-1]:
            raise AssertionError("The store holds wrong values.")

    for kind, values in columns.items():
        turns = {"datasets": partial(turn, theirs, values), OURS: partial(turn, ours, values)}
        yield Result(f"Save a list of {kind}", best_of(turns, 3))


def many_stores(folder: Path, scale: float) -> Iterator[Result]:
    source = rng.integers(0, 256, (max(int(2000 * scale), 1) * 200, 256), np.uint8)
    labelled = data.labelled(source)

    def save(name, rows, **options):
        part = fs.IndexableDataset({"features": source[rows], "targets": rows})
        return part.save(folder / f"{name}.zarr", progress=False, **options)

    def stores(count):
        parts = np.split(np.arange(len(source)), count)
        return [save(f"{number} of {count}", rows) for number, rows in enumerate(parts)]

    options = {"partitioned": True, "partition_bytes": source.nbytes // 200, "progress": False}
    datasets = {
        "200 concatenated stores": fs.ConcatenatedDataset(stores(200)),
        "a store of 200 partitions": labelled.save(folder / "parts.zarr", **options),
        "a mix of 10 stores": fs.MixedDataset(stores(10), [1] * 10, len(source)),
    }
    (one,) = stores(1)
    for kind, dataset in datasets.items():
        both = {f"{LIMIT}one store": one, OURS: dataset}
        epochs = {name: each.stream(BATCH, shuffle=True).__iter__ for name, each in both.items()}
        rates = race(epochs, lambda batch, rows: np.array_equal(batch, source[rows]), len(source))
        yield Result(f"Shuffle {kind}", rates)


def files_in_stores(folder: Path, scale: float) -> Iterator[Result]:
    """Values the size of encoded pictures: shuffled in a store, and in order in tar shards."""
    count = max(int(10_000 * scale), 8)
    values = [rng.bytes(size) for size in rng.integers(20_000, 40_000, count)]
    rows = fs.IndexableDataset({"features": values, "targets": np.arange(count)})
    saved = rows.save(folder / "ours.zarr", progress=False)
    peers.import_datasets(folder)
    arrow = peers.arrow_dataset(folder / "arrow", lambda pa: pa.array(values), count)

    def theirs():
        for request in peers.requests(rng.permutation(count), count):
            table = arrow[request]
            yield table["features"].to_pylist(), table["labels"].to_numpy()

    epochs = {"datasets": theirs, OURS: saved.stream(BATCH, shuffle=True).__iter__}
    sync(folder)
    rates = race(epochs, lambda batch, own: list(batch) == [values[n] for n in own], count)
    yield Result("Shuffle values of 30 kB", rates)

    shards = [str(folder / f"{number}.tar") for number in range(4)]
    for path, numbers in zip(shards, np.array_split(np.arange(count), 4), strict=True):
        with tarfile.open(path, "w") as archive:
            for number in numbers.tolist():
                for suffix, content in ("cls", b"%d" % number), ("jpg", values[number]):
                    member = tarfile.TarInfo(f"{number:06}.{suffix}")
                    # As in WebDataset's own shards, a time with a fraction adds a header.
                    member.size, member.mtime = len(content), 1.5
                    archive.addfile(member, io.BytesIO(content))

    def webdataset_epoch():
        import webdataset

        samples = webdataset.WebDataset(shards, shardshuffle=False)
        return lambda: ([(sample["jpg"],)] for sample in samples)

    stream = fs.TarDataset(shards).stream()
    epochs = prepared({"WebDataset": webdataset_epoch})
    epochs[OURS] = lambda: ([sample[2:]] for sample in stream)
    for name, epoch in epochs.items():
        if epoch and [item[0][0] for item in epoch()] != values:
            raise AssertionError(f"{name} gives wrong values.")
    yield Result("Read tar shards of such values", rates_of(epochs, 3))
