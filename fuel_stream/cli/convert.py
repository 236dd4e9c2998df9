"""``fuel-stream convert``: an ordinary save, whose streams replay what is at another path."""

import os
from argparse import Namespace
from pathlib import Path

from fuel_stream.cli.contents import Contents, open_contents, rows_at_once
from fuel_stream.cli.terminal import complain, say, size_in_words
from fuel_stream.core.failures import Skipped
from fuel_stream.core.tables import counted
from fuel_stream.core.values import Item
from fuel_stream.exceptions import StaleStoreError
from fuel_stream.preprocess import preprocess_dataset
from fuel_stream.storage.manifest import FORMAT_OF_SUFFIX
from fuel_stream.storage.opening import absolute_location
from fuel_stream.streams import AbstractDataStream
from fuel_stream.streams.stage import Kind
from fuel_stream.transformers import AgnosticTransformer, Unpack
from fuel_stream.transformers.buffering import KeepsExamples


def convert(options: Namespace) -> int:
    contents = open_contents(options.path, options.allow_pickle, options.storage_options)
    destination = absolute_location(options.destination)
    _check_apart(contents.location, destination)
    if options.format is None and not destination.lower().endswith(tuple(FORMAT_OF_SUFFIX)):
        # The library would write records, which is not what "out.zar" or "out.parquet" asks for.
        suffixes = ", ".join(FORMAT_OF_SUFFIX)
        raise ValueError(f"{destination} ends in none of {suffixes}. Use one, or pass --format.")
    if contents.extras:
        complain(f"A store has no place for {', '.join(contents.extras)}.", "warning")
    try:
        preprocess_dataset(
            {name: _replay(contents, name) for name in contents.splits},
            destination,
            format=options.format,
            compression=options.compression,
            block_bytes=options.block_bytes,
            partitioned=False,
            if_exists="overwrite" if options.overwrite else "reuse",
            attrs=contents.attrs,
            progress=options.progress,
            storage_options=options.destination_options,
        )
    except StaleStoreError as error:
        raise StaleStoreError(
            f"{destination} holds a store or an unfinished save that this conversion did not "
            "make. Pass --overwrite to replace it."
        ) from error
    saved = open_contents(destination, False, options.destination_options)
    splits = ", ".join(
        f"{name} ({counted(saved.batches_in(name) or 0, 'batch', 'batches')})"
        if dataset.length_if_known is None
        else f"{name} ({counted(len(dataset), 'example')})"
        for name, dataset in saved.splits.items()
    )
    say(f"{destination}: {saved.format}, {size_in_words(saved.size())}, with {splits}")
    return 0


def _check_apart(source: str, destination: str) -> None:
    # realpath mangles a URL, but consistently, so the comparison still works.
    first, second = (Path(os.path.realpath(path)) for path in (source, destination))
    if first.is_relative_to(second) or second.is_relative_to(first):
        raise ValueError(f"{destination} overlaps {source}, which is being read. Save elsewhere.")


def _replay(contents: Contents, split: str) -> AbstractDataStream:
    dataset = contents.splits[split]
    is_batched = contents.batches_in(split) is not None
    stream = dataset.stream() if is_batched else Unpack(dataset.stream(rows_at_once(dataset)))
    failures = contents.failures_in(split)
    return _WithFailures(stream, failures) if failures else stream


class _WithFailures(KeepsExamples, AgnosticTransformer):
    """Hands a store's list of skipped examples on to its copy."""

    stage_kind = Kind.PASS_THROUGH
    _keeps_examples = True

    def __init__(self, data_stream: AbstractDataStream, failures: list[Skipped]) -> None:
        super().__init__(data_stream, data_stream.produces_examples)
        self._failures = failures

    def transform_any(self, data: Item) -> Item:
        return data

    def stage_failures(self) -> list[Skipped]:
        return self._failures
