"""Whether datasets that are put side by side have the same example in each row."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.keys import KEY, number_keys
from fuel_stream.core.tables import printable
from fuel_stream.core.values import Array
from fuel_stream.datasets.base import Dataset
from fuel_stream.storage.reading.provenance import differ_in_version

_ROWS_AT_ONCE = 1 << 16
_REMEDY = "If they are meant to be paired as they are, pass strict=False."


def keys_in_runs(dataset: Dataset) -> Iterator[tuple[range, Array]]:
    """Yield all of a dataset's keys, a few at a time."""
    for start in range(0, len(dataset), _ROWS_AT_ONCE):
        rows = range(start, min(start + _ROWS_AT_ONCE, len(dataset)))
        yield rows, dataset.row_keys(rows)


def has_own_keys(dataset: Dataset) -> bool:
    """Tell a dataset whose keys are not just its row numbers."""
    return any((keys != number_keys(rows)).any() for rows, keys in keys_in_runs(dataset))


def check_same_versions(stores: Sequence[Any]) -> None:
    """Raise if two stores were saved from different versions of the same files."""
    found = [(store.path, store._selection.parts()) for store in stores if len(stores) > 1]
    for (first, ours), (second, theirs) in itertools.combinations(found, 2):
        if ours and theirs and differ_in_version(ours, theirs):
            raise ValueError(
                f"{first} and {second} were saved from the same files, but in different versions "
                "or orders, or with different rows left out, so their rows do not belong together. "
                f"Save both again with if_exists='update', or line them up with select. {_REMEDY}"
            )


def check_in_line(datasets: Sequence[Dataset]) -> None:
    """Raise if two datasets of one length have an example in different rows."""
    for (first, ours), (second, theirs) in itertools.combinations(enumerate(datasets), 2):
        if (row := misplaced_row(ours, theirs)) is not None:
            left, right = (printable(each.describe_origin(row)) for each in (ours, theirs))
            raise ValueError(
                f"Datasets {first} and {second} have examples in common, but in different rows: "
                f"row {row} would pair {left} with {right}. Bring an older store up to date with "
                f"if_exists='update', or line the rows up with select. {_REMEDY}"
            )


def misplaced_row(first: Dataset, second: Dataset) -> int | None:
    """Find a row whose example in one dataset is in another row of the other, if there is one."""
    differing = [np.empty((3, 0), KEY)]
    for (run, ours), (_, theirs) in zip(keys_in_runs(first), keys_in_runs(second), strict=True):
        differing.append(np.stack([number_keys(run), ours, theirs])[:, ours != theirs])
    rows, ours, theirs = np.hstack(differing)
    if not len(rows):
        return None
    if not (has_own_keys(first) and has_own_keys(second)):
        # Plain row numbers may have been given after a filter, so only another order tells.
        return int(rows[0]) if np.array_equal(np.sort(ours), np.sort(theirs)) else None
    is_shared = np.isin(ours, theirs) | np.isin(theirs, ours)
    return int(rows[is_shared.argmax()]) if is_shared.any() else None
