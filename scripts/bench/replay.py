"""Reading saved data: shuffled, in order, by chunks, ragged and sparse."""

import gc
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from fuel_stream import PreprocessedDataset, config, preprocess_dataset
from fuel_stream.datasets import ConcatenatedDataset, IndexableDataset
from fuel_stream.samplers import ChunkSampler
from fuel_stream.streams import DataStream
from fuel_stream.transformers import Merge, Padding
from scripts.bench import data, peers
from scripts.bench.harness import (
    BATCH,
    FORMATS,
    LIMIT,
    OURS,
    Result,
    best_of,
    files_of,
    prepared,
    race,
    read_rate,
    sync,
)

RUN_ROWS, RUNS = 32, 256
rng = np.random.default_rng(0)


def save_each_format(dataset, stem: Path) -> dict[str, Path]:
    paths = {f"{OURS} {name}": stem.with_suffix(suffix) for name, suffix in FORMATS.items()}
    for path in paths.values():
        preprocess_dataset(dataset.stream(BATCH), path, progress=False)
    return paths


def fresh_epoch(path: Path, shuffle: bool = True):
    """Open the store anew, so that the epoch pays for the maps and the checksums."""
    return PreprocessedDataset(path).stream(BATCH, shuffle=shuffle)


def dense_readers(folder: Path, source, peer_names) -> tuple[dict, dict[str, Path]]:
    """Give each contender's function from an order to batches, and the paths of our stores."""
    makers = {f"{LIMIT}memory map": partial(peers.memory_map, folder / "limit.npy", source)}
    for name in peer_names:
        # TensorStore reads the arrays that zarr wrote.
        place = folder / ("zarr with zarrs" if name == "TensorStore" else name)
        makers[name] = partial(peers.READERS[name], place, source)
    readers = prepared(makers)
    paths = save_each_format(data.labelled(source), folder / "ours")
    sync(folder)
    return readers, paths


def race_dense(readers, paths, source, shuffle: bool):
    def order():
        return rng.permutation(len(source)) if shuffle else None

    epochs = {name: read and (lambda read=read: read(order())) for name, read in readers.items()}
    for name, path in paths.items():
        epochs[name] = PreprocessedDataset(path).stream(BATCH, shuffle=shuffle).__iter__
    return race(epochs, lambda batch, rows: np.array_equal(batch, source[rows]), len(source))


def dense(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(100_000 * scale))
    readers, paths = dense_readers(folder, source, peers.READERS)
    shuffled = Result("True shuffle", race_dense(readers, paths, source, True))
    yield shuffled.versus("limit").versus("best peer")

    best = shuffled.best_peer
    epochs = {name: partial(fresh_epoch, path) for name, path in paths.items()}
    epochs[best] = lambda: readers[best](rng.permutation(len(source)))
    rates = best_of({name: partial(read_rate, epoch) for name, epoch in epochs.items()})
    yield Result("True shuffle, first epoch with its checksums", rates).versus("best peer")

    ordered = Result("In order", race_dense(readers, paths, source, False))
    yield ordered.versus("limit").versus("best peer")


def other_sizes(folder: Path, scale: float) -> Iterator[Result]:
    small = rng.integers(0, 256, (int(2_000_000 * scale), 64), np.uint8)
    for title, source in (("150 kB", data.images(int(4000 * scale), 224)), ("64-byte", small)):
        (folder / title).mkdir()
        readers, paths = dense_readers(folder / title, source, ["h5py"])
        yield Result(f"True shuffle, {title} examples", race_dense(readers, paths, source, True))


def large_rows(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(4000 * scale), 256)
    readers, paths = dense_readers(folder, source, [])
    mapped, out = np.load(folder / "limit.npy", mmap_mode="r"), np.empty_like(source[:BATCH])

    def into_used_buffer(order):
        for start in range(0, len(order), BATCH):
            rows = order[start : start + BATCH]
            yield mapped.take(rows, 0, out[: len(rows)], "clip"), rows

    readers = {f"{LIMIT}take(out=)": into_used_buffer}
    rates = race_dense(readers, paths, source, True)
    yield Result("True shuffle, 196 kB examples", rates).versus("limit")

    def on_threads(dataset, count):
        order, start = rng.permutation(len(source)), time.perf_counter()
        requests = peers.requests(order, len(order))
        with ThreadPoolExecutor(count) as threads:
            total = sum(threads.map(lambda rows: len(dataset[rows][0]), requests))
        return total / (time.perf_counter() - start)

    datasets = {name: PreprocessedDataset(path) for name, path in paths.items()}
    one, two = (
        best_of({name: partial(on_threads, dataset, count) for name, dataset in datasets.items()})
        for count in (1, 2)
    )
    result = Result("True shuffle, 196 kB examples, on two threads", two)
    result.ratios["× one thread"] = min(two[name] / one[name] for name in two)
    yield result


def in_order(folder: Path, scale: float) -> Iterator[Result]:
    """Neither the batches nor the rows line up with blocks or pages."""
    source, size = data.images(int(100_000 * scale), 36)[:, :, :28].copy(), 192
    paths = save_each_format(data.labelled(source), folder / "ours")
    np.save(folder / "limit.npy", source)
    arrays = np.asarray(np.load(folder / "limit.npy", mmap_mode="r")), np.arange(len(source))
    epochs = {name: PreprocessedDataset(p).stream(size).__iter__ for name, p in paths.items()}
    epochs[f"{LIMIT}memory map"] = lambda: (
        (arrays[0][start : start + size].copy(), arrays[1][start : start + size].copy())
        for start in range(0, len(source), size)
    )
    sync(folder)
    rates = race(epochs, lambda batch, rows: np.array_equal(batch, source[rows]), len(source))
    yield Result("In order, batches of 192 of (3, 28, 36)", rates).versus("limit")


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def cold(folder: Path, scale: float) -> Iterator[Result]:
    """Read the first 5% of a shuffle from the disk, so that hardly a row is found in memory."""
    source, copies = data.images(int(25_000 * scale)), 16
    count, traffic = copies * len(source), {}
    repeated = IndexableDataset({"features": source})
    labels = IndexableDataset({"targets": np.arange(count)})
    stream = Merge(
        (ConcatenatedDataset([repeated] * copies).stream(BATCH), labels.stream(BATCH)),
        ("features", "targets"),
    )
    epochs = {}
    for name, suffix in FORMATS.items():
        preprocess_dataset(stream, path := folder / f"ours{suffix}", progress=False)
        epochs[f"{OURS} {name}"] = partial(fresh_epoch, path)

    def peer(write, reopen, path):
        write(path, source, copies)
        return lambda: reopen(path, source)(rng.permutation(count))

    bagz = partial(peers.open_bagz, threads=32)
    epochs |= prepared(
        {
            "Lance": partial(peer, peers.write_lance, peers.open_lance, folder / "lance"),
            "Bagz": partial(peer, peers.write_bagz, bagz, folder / "bagz"),
        }
    )

    def turn(name):
        # Pages that are still mapped cannot be evicted.
        gc.collect()
        sync(folder, evict=True)
        before, start = bytes_read(), time.perf_counter()
        batches = list(islice(epochs[name](), max(count // 20 // BATCH, 1)))
        seconds, rows = time.perf_counter() - start, sum(len(batch[-1]) for batch in batches)
        traffic[name] = (bytes_read() - before) / (rows * source[0].nbytes)
        if not all(np.array_equal(batch, source[own % len(source)]) for batch, own in batches):
            raise AssertionError(f"{name} gives wrong values.")
        return rows / seconds

    rates = best_of({name: e and partial(turn, name) for name, e in epochs.items()}, rounds=3)
    yield Result("True shuffle, from the disk", rates).versus("best peer")
    yield Result("True shuffle, from the disk: traffic", traffic, "bytes read per byte given")


def zstd(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(100_000 * scale))
    places = {"Lance": folder / "lance", "Bagz": folder / "bagz"}
    readers = prepared(
        {name: partial(peers.READERS[name], path, source, True) for name, path in places.items()}
    )
    paths = {f"{OURS} {name}": folder / f"ours{FORMATS[name]}" for name in ("HDF5", "zarr")}
    for path in paths.values():
        stream = data.labelled(source).stream(BATCH)
        preprocess_dataset(stream, path, compression="zstd", progress=False)
    sync(folder)
    # As for a store that is far larger than the cache of decoded blocks.
    config.cache_bytes = source.nbytes // 100
    rates = race_dense(readers, paths, source, True)
    yield Result("True shuffle, zstd", rates).versus("best peer")
    sizes = {
        name: sum(file.stat().st_size for file in files_of(path)) / 1e6 if path.exists() else None
        for name, path in (places | paths).items()
    }
    result = Result("True shuffle, zstd: size", sizes, "MB")
    if sizes["Bagz"]:
        result.ratios["× Bagz"] = max(result.ours.values()) / sizes["Bagz"]
    yield result


def race_chunks(folder: Path, matrix, check):
    count = matrix.shape[0]
    epochs = prepared(
        {"annbatch": partial(peers.annbatch_reader, folder / "annbatch", matrix, RUN_ROWS, RUNS)}
    )
    for name in ("HDF5", "zarr"):
        path = folder / f"ours{FORMATS[name]}"
        stream = data.labelled(matrix).stream(BATCH)
        preprocess_dataset(stream, path, compression="lz4", progress=False)
        sampler = ChunkSampler(count, BATCH, chunk_size=RUN_ROWS, preload_nchunks=RUNS)
        # Opened anew each time, or the epoch would find the last one's blocks in the cache.
        epochs[f"{OURS} {name}"] = lambda p=path, s=sampler: DataStream(PreprocessedDataset(p), s)
    sync(folder)
    return race(epochs, check, count)


def chunks(folder: Path, scale: float) -> Iterator[Result]:
    source = data.images(int(100_000 * scale)).reshape(-1, 3072)
    rates = race_chunks(folder, source, lambda batch, rows: np.array_equal(batch, source[rows]))
    yield Result("Chunk shuffle, lz4", rates).versus("annbatch")


def sparse(folder: Path, scale: float) -> Iterator[Result]:
    matrix = data.cells(int(100_000 * scale))
    rates = race_chunks(folder, matrix, lambda batch, rows: not (batch != matrix[rows]).nnz)
    yield Result("Sparse CSR rows, chunk shuffle, lz4", rates).versus("annbatch")


def tokens(folder: Path, scale: float) -> Iterator[Result]:
    count = int(200_000 * scale)
    values, offsets = data.tokens(count)
    np.save(folder / "values.npy", values)
    mapped = np.asarray(np.load(folder / "values.npy", mmap_mode="r"))

    def mask_for(lengths):
        return np.arange(lengths.max()) < lengths[:, None]

    def slice_and_pad(rows):
        starts, stops = offsets[rows], offsets[rows + 1]
        mask = mask_for(stops - starts)
        padded = np.zeros(mask.shape, np.int32)
        for row, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
            padded[row, : stop - start] = mapped[start:stop]
        return padded, mask.astype(np.float32), rows

    def datasets_reader():
        dataset = peers.arrow_dataset(
            folder / "datasets", lambda arrow: arrow.ListArray.from_arrays(offsets, values), count
        )

        def read(rows):
            table = dataset[rows]
            lists = table["features"].combine_chunks()
            mask = mask_for(lists.value_lengths().to_numpy())
            padded = np.zeros(mask.shape, np.int32)
            padded[mask] = lists.flatten().to_numpy()
            return padded, mask.astype(np.float32), table["labels"].to_numpy()

        return read

    readers = {f"{LIMIT}slicing loop": slice_and_pad, **prepared({"datasets": datasets_reader})}
    epochs = {
        name: read and (lambda read=read: map(read, peers.requests(rng.permutation(count), count)))
        for name, read in readers.items()
    }
    dataset = IndexableDataset(
        {"tokens": np.split(values, offsets[1:-1]), "rows": np.arange(count)}
    )
    for name, path in save_each_format(dataset, folder / "ours").items():
        epochs[name] = fresh_epoch(path).pipe(Padding, "tokens").__iter__
    sync(folder)
    rates = race(epochs, lambda batch, rows: np.array_equal(batch, slice_and_pad(rows)[0]), count)
    yield Result("Tokens, shuffled and padded", rates).versus("limit").versus("datasets")
