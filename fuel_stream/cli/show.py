"""``fuel-stream show``: the first examples, as text or as a contact sheet."""

import itertools
import reprlib
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np

from fuel_stream.cli.contents import open_contents
from fuel_stream.cli.sheet import draw_sheet
from fuel_stream.cli.terminal import say, say_table
from fuel_stream.core.spec import declared_spec
from fuel_stream.core.tables import counted
from fuel_stream.core.values import Item, is_sparse
from fuel_stream.datasets import Dataset

_AS_TEXT, _AS_PICTURES = 5, 32
_MOST_VALUES, _MOST_CHARACTERS, _MOST_BYTES = 10, 200, 24


def show(options: Namespace) -> int:
    contents = open_contents(options.path, options.allow_pickle, options.storage_options)
    split = next(iter(contents.splits)) if options.split is None else options.split
    dataset = contents.split(split)
    if options.source not in (None, *dataset.sources):
        raise ValueError(
            f"Split {split!r} has no source {options.source!r}, only {dataset.sources}."
        )
    count = options.count or (_AS_PICTURES if options.png else _AS_TEXT)
    rows = range(options.start, options.start + count)
    items: Iterable[Item]
    if dataset.length_if_known is None:
        # Its batches' sources differ in length, so there are no single examples.
        units, total = ("batch", "batches"), contents.batches_in(split) or 0
        items = itertools.islice(dataset.stream(), rows.start, rows.stop)
    else:
        units, total = ("example", "examples"), len(dataset)
        items = (dataset[row] for row in range(total)[rows.start : rows.stop])
    if rows.start and rows.start >= total:
        raise ValueError(f"--start is {rows.start}, but {split!r} has {counted(total, *units)}.")
    shown = dict(zip(rows, items, strict=False))
    if options.png:
        if dataset.length_if_known is None:
            raise ValueError(f"Split {split!r} has no single examples to draw, only batches.")
        say(draw_sheet(shown, declared_spec(dataset), options.source, options.axes, options.png))
        return 0
    say(f"{split}: {len(shown)} of {counted(total, *units)}")
    for row, item in shown.items():
        say()
        say(f"{units[0]} {row}")
        _print_item(dataset, item, options.source)
    return 0


def _print_item(dataset: Dataset, item: Item, source: str | None) -> None:
    values = zip(dataset.sources, item, strict=True)
    say_table([(name, _summary(value)) for name, value in values if source in (None, name)], "  ")


def _summary(value: Any) -> str:
    """Describe a value of any size in one line."""
    if isinstance(value, str | bytes):
        is_text = isinstance(value, str)
        most, unit = (_MOST_CHARACTERS, "characters") if is_text else (_MOST_BYTES, "bytes")
        return repr(value[:most]) + (f"... ({len(value):,} {unit})" if len(value) > most else "")
    if is_sparse(value):
        entries = value.tocoo()
        pairs = zip(entries.col[:_MOST_VALUES], entries.data, strict=False)
        listed = _listed([f"{column}: {number}" for column, number in pairs], entries.nnz, ", ")
        return f"{value.dtype} CSR {value.shape}  {{{listed}}}"
    if isinstance(value, np.ndarray) and value.ndim:
        listed = _listed(list(map(_summary, value.flat[:_MOST_VALUES])), value.size, " ")
        has_range = value.size > _MOST_VALUES and value.dtype.kind in "iuf"
        extent = f"  from {value.min()!s} to {value.max()!s}" if has_range else ""
        return f"{value.dtype} {value.shape}  [{listed}]{extent}"
    return str(value) if isinstance(value, np.ndarray | np.generic) else reprlib.repr(value)


def _listed(first: list[str], total: int, separator: str) -> str:
    return separator.join(first + ["..."] * (total > len(first)))
