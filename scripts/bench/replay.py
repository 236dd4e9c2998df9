"""Reading saved data: shuffled, in order, by chunks, ragged and sparse."""

import gc
import os
import time
from collections.abc import Iterator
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
    yield shuffled

    best, _ = shuffled.best_peer
    epochs = {name: partial(fresh_epoch, path) for name, path in paths.items()}
    epochs[best] = lambda: readers[best](rng.permutation(len(source)))
    rates = best_of({name: partial(read_rate, epoch) for name, epoch in epochs.items()})
    yield Result("True shuffle, first epoch with its checksums", rates)

    def with_logging(epoch):
        for step, batch in enumerate(epoch()):
            if step % 10 == 0:
                (folder / f"log {step}").write_bytes(bytes(4096))
            yield batch

    limit = f"{LIMIT}memory map"
    epochs = {name: fresh_epoch(path).__iter__ for name, path in paths.items()}
    epochs[limit] = lambda: readers[limit](rng.permutation(len(source)))
    turns = {name: partial(read_rate, partial(with_logging, own)) for name, own in epochs.items()}
    yield Result("True shuffle, while the loop writes files", best_of(turns))
    yield Result("In order", race_dense(readers, paths, source, False))


def other_sizes(folder: Path, scale: float) -> Iterator[Result]:
    small = rng.integers(0, 256, (int(2_000_000 * scale), 64), np.uint8)
    for title, source in (("150 kB", data.images(int(4000 * scale), 224)), ("64-byte", small)):
        (folder / title).mkdir()
        readers, paths = dense_readers(folder / title, source, ["h5py"])
        yield Result(f"True shuffle, {title} examples", race_dense(readers, paths, source, True))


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
    yield Result("True shuffle, from the disk", rates)
    yield Result("Read from the disk in that shuffle", traffic, "bytes for each byte given")


def zstd(folder: Path, scale: float) -> Iterator[Result]:
    """Every turn opens the data anew, so ours checks each block that it reads."""
    for side, count, batch_size in (32, 100_000, BATCH), (20, 100_000, 32), (96, 10_000, 64):
        source, place = data.images(int(count * scale), side), folder / str(side)
        place.mkdir()
        # As for a store that is far larger than the cache of decoded blocks.
        config.cache_bytes = source.nbytes // 100

        def bagz(source=source, path=place / "bagz", size=batch_size):
            peers.write_bagz(path, source, zstd=True)
            reopen = partial(peers.open_bagz, path, source, os.cpu_count(), zstd=True)
            return lambda: reopen()(rng.permutation(len(source)), size)

        def ours(path, size=batch_size):
            return PreprocessedDataset(path).stream(size, shuffle=True)

        epochs = prepared({"Bagz": bagz})
        for name in ("HDF5", "zarr"):
            path = place / f"ours{FORMATS[name]}"
            data.labelled(source).save(path, compression="zstd", progress=False)
            epochs[f"{OURS} {name}"] = partial(ours, path)
        sync(folder)
        rates = race(
            epochs, lambda batch, rows, x=source: np.array_equal(batch, x[rows]), len(source)
        )
        shape = f"{source[0].nbytes // 1000} kB rows in batches of {batch_size}"
        yield Result(f"True shuffle of zstd, first epoch, {shape}", rates)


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
    yield Result("Chunk shuffle, lz4", rates)


def sparse(folder: Path, scale: float) -> Iterator[Result]:
    matrix = data.cells(int(100_000 * scale))
    rates = race_chunks(folder, matrix, lambda batch, rows: not (batch != matrix[rows]).nnz)
    yield Result("Sparse CSR rows, chunk shuffle, lz4", rates)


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
    yield Result("Tokens, shuffled and padded", rates)
