"""`preprocess_dataset`: its arguments, checked and turned into a job."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args, overload

from fuel_stream.core.values import whole_number
from fuel_stream.datasets.base import Dataset
from fuel_stream.datasets.preprocessed import PreprocessedDataset
from fuel_stream.fingerprint.snapshot import taking_snapshot
from fuel_stream.preprocess.job import IfExists, Job
from fuel_stream.preprocess.save import save
from fuel_stream.preprocess.waiting import seconds_to_wait
from fuel_stream.storage.attrs import checked_attrs
from fuel_stream.storage.codecs import COMPRESSIONS
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX, FORMATS
from fuel_stream.storage.opening import absolute_location
from fuel_stream.streams import AbstractDataStream

_Data: TypeAlias = Dataset | AbstractDataStream
_Path: TypeAlias = str | os.PathLike[str]
_Stages: TypeAlias = Sequence[tuple[Any, Sequence[Any], Mapping[str, Any]]]

# Suffixes that promise a format which a store does not have.
_OTHER_FORMATS = re.compile(
    r"\.(arrow|avro|bz2|csv|db|duckdb|feather|gz|h5ad|hdf|json|jsonl|lance|lmdb|mat|nc|ndjson|npz"
    r"|orc|parquet|pq|pth?|safetensors|sqlite3?|tar|tfrecords?|tgz|tiff?|tsv|txt|xlsx|xz|zip|zst)"
)


@overload
def preprocess_dataset(
    dataset: _Data,
    transformers: _Stages | _Path = ...,
    save_path: _Path | None = ...,
    **options: Any,
) -> PreprocessedDataset: ...


@overload
def preprocess_dataset(
    dataset: Mapping[str, _Data],
    transformers: _Stages | _Path = ...,
    save_path: _Path | None = ...,
    **options: Any,
) -> dict[str, PreprocessedDataset]: ...


def preprocess_dataset(  # type: ignore[misc]
    dataset: _Data | Mapping[str, _Data],
    transformers: _Stages | _Path = (),
    save_path: _Path | None = None,
    *,
    format: Literal["hdf5", "zarr", "records"] | None = None,
    compression: Literal["lz4", "zstd", "gzip"] | None = None,
    block_bytes: int | None = None,
    partitioned: bool | None = None,
    partition_bytes: int | None = None,
    if_exists: IfExists = "reuse",
    fingerprint: str | None = None,
    wait: bool | float | None = None,
    commit_interval: float = 5.0,
    workers: int = 0,
    executor: Any = None,
    attrs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> PreprocessedDataset | dict[str, PreprocessedDataset]:
    """Save the first epoch of a stream, and return the saved dataset.

    The store appears at its path only when it is complete. After a failure or a kill, the same
    call resumes from the last commit. The stream is rewound before and after the save, so a
    generator that has already been read from is refused.

    Parameters
    ----------
    dataset
        A dataset or a stream, which becomes the split ``'train'``; or a dict of them by split
        name, for which a dict is returned.
    transformers
        ``(class, args, kwargs)`` for each transformer to apply first. A dataset's
        ``default_transformers`` apply only if they are passed here. The path may be given here
        instead, as in ``preprocess_dataset(stream, "out.zarr")``.
    save_path
        Where to save.
    format
        By default HDF5 for ``.h5`` and ``.hdf5``, zarr for ``.zarr``, and otherwise records.
        Another format's suffix, such as ``.parquet``, is refused unless this is given. Finishing
        an HDF5 store copies all but its largest uncompressed array, which needs that much disk.
    compression
        For HDF5 and zarr. Uncompressed stores replay fastest.
    block_bytes
        The most data that is compressed, checked and fetched as one, from 1 KiB to 1 GiB; a larger
        row is one block. The default is 128 KiB, or 4 KiB for zstd on a disk if rows have a fixed
        size of 1 KiB or more. It changes no value and no seeded order.
    partitioned
        Save a folder of ordinary stores with an index. Workers then write their partitions
        themselves, and an update or append writes only those that change. By default a store keeps
        the form that it has, and a new one is not partitioned. An update can change the form.
    partition_bytes
        The usual size of a partition's input, by default 256 MiB; it may be up to twice that. A
        larger file, a generator and a shuffled stream are cut by the size of their output. It
        implies `partitioned`.
    if_exists
        What to do if there is a store at the path:

        - ``"reuse"`` returns it if the same pipeline made it, and otherwise raises.
        - ``"refresh"`` rebuilds it if the pipeline or its input has changed.
        - ``"update"`` has the same result, but computes only new and changed files or rows. A
          change of `attrs` alone keeps the rows. A change to any split's code rebuilds all splits.
        - ``"overwrite"`` always rebuilds it. After a rebuild was refused for losing rows, this
          publishes that rebuild without computing it again.
        - ``"append"`` adds to its last split, or adds a split. The `attrs` are merged.
        - ``"adopt"`` keeps it after a harmless change. It compares the spec, the input files and
          the first 8 items, or all items if those read files that the store has no record of.
          It costs as much as an append, and stores made from this one stay current.
    fingerprint
        A string that replaces the comparison of code, arguments and arrays in memory. Change it
        when the output would change. Input files and stores are still compared, and under
        ``"update"`` so are arrays.
    wait
        If another writer is saving to the path, wait so many seconds, or with True for as long as
        it takes, and then reuse its store. By default True if ``WORLD_SIZE`` is above 1.
    commit_interval
        The seconds between commits, which is about how much work a kill can lose.
    workers, executor
        Run stateless stages on so many processes, or on a Dask client or any
        `concurrent.futures.Executor`. The result is the same. No workers are started for flat
        rows that are only copied, unless the store is partitioned.
    attrs
        JSON values to keep with the store.
    progress
        Show a bar. By default one shows on a terminal and in a notebook.
    storage_options
        Settings for object storage, when `save_path` is a URL.

    Raises
    ------
    SpecError
        If an item contradicts its spec, or the format cannot hold it.
    StaleStoreError
        If the store at the path was made by another pipeline, or cannot be adopted; if a rebuild
        that is no overwrite would lose a split, appended rows or nine tenths of a split's rows; or
        if the store has had the same append before.
    StoreBusyError
        If another writer is saving to the path, for longer than `wait`.
    """
    if isinstance(transformers, str | os.PathLike):
        if save_path is not None:
            raise TypeError(f"Two paths were given: {transformers} and {save_path}.")
        save_path = transformers
        transformers = ()
    if save_path is None:
        raise TypeError('Say where to save, as in preprocess_dataset(stream, "train.zarr").')
    location = absolute_location(save_path)
    if fingerprint is not None and not isinstance(fingerprint, str):
        raise TypeError(f"fingerprint must be a string, not {fingerprint!r:.80}.")
    if not isinstance(commit_interval, int | float) or not commit_interval >= 0:
        raise ValueError(f"commit_interval must be 0 or more seconds, not {commit_interval!r}.")
    if not isinstance(partitioned, bool | None):
        raise TypeError(f"partitioned must be True, False or None, not {partitioned!r:.80}.")
    if partition_bytes is not None:
        if partitioned is False:
            raise ValueError("partition_bytes needs partitioned=True. Leave one of them out.")
        partitioned, partition_bytes = True, whole_number(partition_bytes, "partition_bytes")
    suffix = Path(location).suffix.lower()
    if format is None and _OTHER_FORMATS.fullmatch(suffix):
        raise ValueError(
            f"{location} would not be a {suffix} file: a store is zarr, HDF5 or records. End the "
            "path in .zarr, .h5 or .records, or pass format= to keep this name."
        )
    stages = _checked_stages(transformers)
    splits = dataset if isinstance(dataset, Mapping) else {"train": dataset}
    if not splits:
        raise ValueError("There is nothing to save: the dict of splits is empty.")
    job = Job(
        streams={name: _stream_of(name, data, stages) for name, data in splits.items()},
        names_splits=isinstance(dataset, Mapping),
        location=location,
        format=_one_of("format", format, (None, *FORMATS)),
        default_format=FORMAT_OF_SUFFIX.get(suffix, "records"),
        compression=_one_of("compression", compression, (None, *COMPRESSIONS)),
        block_bytes=_checked_block_bytes(block_bytes),
        partitioned=partitioned,
        partition_bytes=partition_bytes,
        if_exists=_one_of("if_exists", if_exists, get_args(IfExists)),
        fingerprint=fingerprint,
        wait=seconds_to_wait(wait),
        commit_interval=commit_interval,
        workers=whole_number(workers, "workers", 0),
        executor=executor,
        attrs=checked_attrs({} if attrs is None else attrs),
        progress=progress,
        storage_options=storage_options,
    )
    with taking_snapshot():
        saved = save(job)
    return saved if job.names_splits else next(iter(saved.values()))


def _one_of(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    return value


def _checked_block_bytes(value: Any) -> int | None:
    if value is None:
        return None
    if not 2**10 <= (size := whole_number(value, "block_bytes")) <= 2**30:
        raise ValueError(
            f"block_bytes must be from 1024 to 2**30 (1 GiB), not {size}. "
            "It counts bytes before compression, not rows."
        )
    return size


def _checked_stages(transformers: Any) -> _Stages:
    stages = list(transformers or ())
    for stage in stages:
        if not (isinstance(stage, tuple | list) and len(stage) == 3 and callable(stage[0])):
            raise TypeError(
                f"Each transformer must be (class, args, kwargs), such as "
                f"(Cast, ['float32'], {{}}), not {stage!r:.80}."
            )
    return stages


def _stream_of(name: Any, data: Any, stages: _Stages) -> AbstractDataStream:
    if not isinstance(name, str):
        raise TypeError(f"A split's name must be a string, not {name!r}.")
    stream = data.stream() if isinstance(data, Dataset) else data
    if not isinstance(stream, AbstractDataStream):
        raise TypeError(
            f"Split {name!r} is a {type(data).__name__}, not a dataset or a stream. "
            "Wrap arrays in IndexableDataset, and iterables in IterableDataset."
        )
    for transformer, args, kwargs in stages:
        stream = transformer(stream, *args, **kwargs)
    return stream
