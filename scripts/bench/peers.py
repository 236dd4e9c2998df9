"""How each peer writes and reads dense rows, in the layout that suits it best.

A writer takes batches of (features, labels). A reader gives a function from the order of an
epoch, None for the stored one, to its batches.
"""

import multiprocessing
import os
import warnings
from itertools import islice
from pathlib import Path

import numpy as np

from scripts.bench.harness import BATCH

# Neither has any business on the network here.
os.environ["HF_HUB_OFFLINE"] = os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"


def requests(order, count, size: int = BATCH):
    """Cut an epoch into slices, or into rows, sorted since every peer reads those faster."""
    for start in range(0, count, size):
        if order is None:
            yield slice(start, min(start + size, count))
        else:
            yield np.sort(order[start : start + size])


def write_raw(path: Path, batches) -> None:
    with open(path, "wb") as file:
        for features, labels in batches:
            file.write(features)
            file.write(labels)


def memory_map(path: Path, source):
    np.save(path, source)
    features, labels = np.asarray(np.load(path, mmap_mode="r")), np.arange(len(source))

    def epoch(order):
        for start in range(0, len(labels), BATCH):
            rows = slice(start, start + BATCH)
            if order is None:
                yield features[rows].copy(), labels[rows].copy()
            else:
                yield features.take(order[rows], axis=0), labels.take(order[rows])

    return epoch


def append_h5py(path: Path, batches, zstd: bool = False, chunk_rows: int = BATCH) -> None:
    import h5py

    options = {}
    if zstd:
        import hdf5plugin

        options = hdf5plugin.Zstd(3)
    with h5py.File(path, "w") as file:
        arrays = []
        for batch in batches:
            arrays = arrays or [
                file.create_dataset(
                    name,
                    (0, *v.shape[1:]),
                    v.dtype,
                    maxshape=(None, *v.shape[1:]),
                    chunks=(chunk_rows if v.ndim > 1 else BATCH, *v.shape[1:]),
                    **options,
                )
                for name, v in zip(("features", "labels"), batch, strict=True)
            ]
            for array, values in zip(arrays, batch, strict=True):
                start = len(array)
                array.resize(start + len(values), axis=0)
                array[start:] = values


def h5py_reader(path: Path, source):
    import h5py

    with h5py.File(path, "w") as file:
        file["features"], file["labels"] = source, np.arange(len(source))
    # The sieve buffer would read 64 kB around every row.
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_sieve_buf_size(0)
    file = h5py.File(h5py.h5f.open(bytes(path), h5py.h5f.ACC_RDONLY, access))
    features, labels = file["features"], file["labels"][:]
    return lambda order: ((features[rows], labels[rows]) for rows in requests(order, len(labels)))


def zarrs_pipeline():
    import zarr
    import zarrs  # noqa: F401

    return zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})


def append_zarr(path: Path, batches, zstd: bool = False) -> None:
    import zarr

    codec = zarr.codecs.ZstdCodec(level=3) if zstd else None
    with zarrs_pipeline():
        group, arrays = zarr.create_group(path), []
        for batch in batches:
            arrays = arrays or [
                group.create_array(
                    name, shape=(0, *v.shape[1:]), dtype=v.dtype, chunks=v.shape, compressors=codec
                )
                for name, v in zip(("features", "labels"), batch, strict=True)
            ]
            for array, values in zip(arrays, batch, strict=True):
                array.append(values)


def _zarr_layouts(path: Path, source) -> tuple[Path, Path]:
    """Write one row to a chunk, for shuffling, and one batch to a chunk, for reading in order."""
    import zarr

    paths = path / "rows", path / "batches"
    for place, rows in zip(paths, (1, BATCH), strict=True):
        if not place.exists():
            with zarrs_pipeline():
                shards = (16 * BATCH, *source.shape[1:]) if rows == 1 else None
                chunks = (rows, *source.shape[1:])
                zarr.create_array(
                    place, data=source, chunks=chunks, shards=shards, compressors=None
                )
    return paths


def zarr_reader(path: Path, source):
    import zarr

    with zarrs_pipeline():
        by_row, by_batch = (zarr.open_array(p, mode="r") for p in _zarr_layouts(path, source))
    labels = np.arange(len(source))

    def epoch(order):
        array = by_batch if order is None else by_row
        return ((array[rows], labels[rows]) for rows in requests(order, len(labels)))

    return epoch


def tensorstore_reader(path: Path, source):
    import tensorstore

    def opened(place):
        # The cache is for the shard indexes: it is far too small for the data.
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(place)}}
        context = tensorstore.Context({"cache_pool": {"total_bytes_limit": 16 << 20}})
        return tensorstore.open(spec, context=context, recheck_cached=False).result()

    by_row, by_batch = map(opened, _zarr_layouts(path, source))
    labels = np.arange(len(source))

    def epoch(order):
        array, waiting = by_batch if order is None else by_row, None
        for rows in requests(order, len(labels)):
            started = array[rows].read(), labels[rows]
            if waiting:
                yield waiting[0].result(), waiting[1]
            waiting = started
        yield waiting[0].result(), waiting[1]

    return epoch


def import_datasets(folder: Path):
    """Import Hugging Face datasets, offline and quiet, with its caches in `folder`."""
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=str(folder / "hf"))
    import datasets

    datasets.disable_progress_bars()
    # This process was spawned, so its workers would be too, which is slower than a user's are.
    multiprocessing.set_start_method(None, force=True)
    return datasets


def arrow_dataset(path: Path, features, count: int):
    """Save a column with Hugging Face datasets, and open it in its fastest format, Arrow."""
    import datasets
    import pyarrow

    datasets.disable_progress_bars()
    table = pyarrow.table({"features": features(pyarrow), "labels": np.arange(count)})
    datasets.Dataset(table, fingerprint="bench").save_to_disk(path, num_shards=1)
    return datasets.load_from_disk(path).with_format("arrow")


def datasets_reader(path: Path, source):
    def features(pyarrow):
        return pyarrow.FixedSizeListArray.from_arrays(source.reshape(-1), source[0].size)

    dataset = arrow_dataset(path, features, len(source))

    def epoch(order):
        for rows in requests(order, len(source)):
            table = dataset[rows]
            values = table["features"].combine_chunks().flatten().to_numpy()
            yield values.reshape(-1, *source.shape[1:]), table["labels"].to_numpy()

    return epoch


def write_array_record(path: Path, examples) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for features, label in examples:
        writer.write(np.int64(label).tobytes() + features.tobytes())
    writer.close()


def grain_batches(dataset, size: int = BATCH):
    import grain

    # Threads only contend for the interpreter when the data is local.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    return dataset.to_iter_dataset(options).batch(size)


def grain_reader(path: Path, source):
    import grain

    write_array_record(path, zip(source, range(len(source)), strict=True))

    def parse(record):
        features = np.frombuffer(record, source.dtype, offset=8).reshape(source.shape[1:])
        return features, int.from_bytes(record[:8], "little")

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource([str(path)]))
    return lambda order: grain_batches(
        (records if order is None else records.shuffle(0)).map(parse)
    )


def write_litdata(path: Path, examples) -> None:
    from litdata.streaming import Cache

    path.mkdir()
    cache = Cache(str(path), chunk_bytes="64MB")
    for row, (features, label) in enumerate(examples):
        cache[row] = (features.tobytes(), int(label))
    cache.done()
    cache.merge()


def litdata_reader(path: Path, source):
    """Its shuffle mixes rows only within each 64 MB chunk, which is less work than a true one."""
    from litdata import StreamingDataset

    write_litdata(path, zip(source, range(len(source)), strict=True))
    return lambda order: litdata_batches(
        StreamingDataset(str(path), shuffle=order is not None), source
    )


def litdata_batches(dataset, source):
    # It is its own iterator, and starts again whenever `iter` is called on it.
    examples = (example for example in dataset)
    while batch := list(islice(examples, BATCH)):
        data, labels = zip(*batch, strict=True)
        features = np.frombuffer(b"".join(data), source.dtype)
        yield features.reshape(-1, *source.shape[1:]), np.array(labels)


def write_lance(path: Path, source, copies: int = 1) -> None:
    import lance
    import pyarrow

    kind = pyarrow.binary(source[0].nbytes)
    options = {
        "lance-encoding:structural-encoding": "fullzip",
        "lance-encoding:compression": "none",
    }
    schema = pyarrow.schema([pyarrow.field("features", kind, False, options)])
    table = pyarrow.table([pyarrow.array(map(bytes, source), kind)], schema=schema)
    lance.write_dataset(pyarrow.concat_tables([table] * copies), path, max_rows_per_file=1 << 30)


def open_lance(path: Path, source):
    import lance

    dataset = lance.dataset(path)
    labels = np.arange(dataset.count_rows())

    def epoch(order):
        taken = (dataset.take(rows) for rows in requests(order, len(labels)))
        tables = dataset.to_batches(batch_size=BATCH) if order is None else taken
        for table, rows in zip(tables, requests(order, len(labels)), strict=True):
            column = table["features"]
            column = column if order is None else column.combine_chunks()
            start = column.offset * source[0].size
            values = np.frombuffer(column.buffers()[-1], source.dtype)[start:]
            yield values[: len(table) * source[0].size].reshape(-1, *source.shape[1:]), labels[rows]

    return epoch


def lance_reader(path: Path, source):
    write_lance(path, source)
    return open_lance(path, source)


def write_bagz(path: Path, source, copies: int = 1, zstd: bool = False) -> None:
    import bagz

    codec = bagz.CompressionZstd(3) if zstd else bagz.CompressionNone()
    with bagz.Writer(str(path), bagz.Writer.Options(compression=codec)) as writer:
        for _ in range(copies):
            for row in source:
                writer.write(row.tobytes())


def open_bagz(path: Path, source, threads: int = 1, zstd: bool = False):
    """One thread is its fastest for plain rows in memory, and many for a disk."""
    import bagz

    options = bagz.Reader.Options(
        compression=bagz.CompressionZstd() if zstd else bagz.CompressionNone(),
        limits_storage=bagz.LimitsStorage.IN_MEMORY,
        max_parallelism=threads,
    )
    reader = bagz.Reader(str(path), options)
    labels = np.arange(len(reader))

    def epoch(order, size=BATCH):
        for rows in requests(order, len(labels), size):
            values = np.frombuffer(b"".join(reader.read_indices(labels[rows])), source.dtype)
            yield values.reshape(-1, *source.shape[1:]), labels[rows]

    return epoch


def bagz_reader(path: Path, source):
    write_bagz(path, source)
    return open_bagz(path, source)


def annbatch_reader(path: Path, matrix, run_rows: int, runs: int):
    """Write a dense or CSR matrix as annbatch recommends, with lz4, and shuffle it by runs."""
    import annbatch
    import anndata
    import zarr

    # anndata consolidates its metadata, of which zarr warns.
    with zarrs_pipeline(), warnings.catch_warnings(action="ignore", category=UserWarning):
        group = zarr.create_group(path)
        annbatch.write_sharded(group, anndata.AnnData(matrix), n_obs_per_chunk=run_rows)
        stored = group["X"]
        loader = annbatch.Loader(
            batch_size=BATCH, chunk_size=run_rows, preload_nchunks=runs, shuffle=True,
            return_index=True, preload_to_gpu=False, to=None,
        )  # fmt: skip
        is_dense = isinstance(stored, zarr.Array)
        loader.add_dataset(stored if is_dense else anndata.io.sparse_dataset(stored))

    def epoch():
        with zarrs_pipeline():
            for batch in loader:
                yield batch["X"], batch["index"]

    return epoch


READERS = {
    "h5py": h5py_reader,
    "zarr with zarrs": zarr_reader,
    "TensorStore": tensorstore_reader,
    "datasets": datasets_reader,
    "Grain": grain_reader,
    "LitData": litdata_reader,
    "Lance": lance_reader,
    "Bagz": bagz_reader,
}
