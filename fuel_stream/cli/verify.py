"""``fuel-stream verify``: checks every checksum, or where there are none, reads everything."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

from fuel_stream.cli.contents import Contents, open_contents, rows_at_once
from fuel_stream.cli.terminal import progress_bar, say
from fuel_stream.core.tables import counted
from fuel_stream.datasets import Dataset, ImageFolder
from fuel_stream.exceptions import CorruptStoreError
from fuel_stream.storage.partitioned.store import PartitionedStore
from fuel_stream.storage.reading.verification import verify_store
from fuel_stream.transformers.image.loading import load_picture


def verify(options: Namespace) -> int:
    try:
        contents = open_contents(options.path, options.allow_pickle, options.storage_options)
        verdict = (_check_store if contents.store else _read_all)(contents, options.progress)
    except CorruptStoreError as damage:
        for line in str(damage).split("\n"):
            say(line)
        return 1
    say(f"{contents.location}: {verdict}")
    return 0


def _check_store(contents: Contents, progress: bool | None) -> str:
    assert contents.store is not None
    if isinstance(contents.store, PartitionedStore):
        with progress_bar("partitions", progress) as move:
            contents.store.verify_all(move)
    else:
        with progress_bar("blocks", progress) as move:
            verify_store(contents.store, move)
    return "every checksum holds."


def _read_all(contents: Contents, progress: bool | None) -> str:
    total, done = sum(map(len, contents.splits.values())), 0
    problems = []
    with progress_bar("examples", progress) as move:
        for name, dataset in contents.splits.items():
            for count, what, read in _reads(name, dataset):
                try:
                    read()
                except (OSError, ValueError, RuntimeError) as error:
                    problems.append(f"- {what}: {error.__cause__ or error}")
                move(done := done + count, total)
    if problems:
        raise CorruptStoreError("\n".join([f"{contents.location} is damaged:", *problems]))
    return (
        f"{counted(total, 'example')} can be read. It is not a store, so it has none of our "
        "checksums, and a changed value may go unnoticed."
    )


def _reads(split: str, dataset: Dataset) -> Iterator[tuple[int, str, Callable[[], object]]]:
    """Cut a dataset into reads, each with its number of examples and a name for them."""
    if isinstance(dataset, ImageFolder):
        for row, path in enumerate(dataset.paths):
            yield 1, path, partial(_decode, dataset, row)
        return
    step = rows_at_once(dataset)
    for start in range(0, len(dataset), step):
        stop = min(start + step, len(dataset))
        what = f"split {split!r}, rows {start} to {stop - 1}"
        yield stop - start, what, partial(dataset.__getitem__, slice(start, stop))


def _decode(folder: ImageFolder, row: int) -> object:
    return load_picture(folder[row][0], "features")
