"""Fuel's table of splits: the ``split`` attribute, with a row for each split and source."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fuel_stream.core.values import Array
from fuel_stream.fingerprint.arrays import content_digest
from fuel_stream.storage.containers.split_table import split_table
from fuel_stream.utils import Subset


class SplitEntry(NamedTuple):
    """Where one split lies in one source. `indices`, a reference, wins unless it is null."""

    split: str
    source: str
    start: int
    stop: int
    indices: Any
    available: bool

    def subset(self, file: Any, length: int) -> Subset:
        try:
            if self.indices:
                return Subset(file[self.indices][...], length)
            return Subset(slice(self.start, self.stop) if self.start != self.stop else [], length)
        except ValueError as error:
            raise ValueError(
                f"{file.filename}: the split {self.split!r} does not fit the source "
                f"{self.source!r}. {error}"
            ) from error


def read_splits(file: Any) -> list[SplitEntry]:
    """Read the table of an open `h5py.File`."""
    table = file.attrs.get("split")
    fields = getattr(getattr(table, "dtype", None), "names", None) or ()
    if not {"split", "source", "start", "stop", "available"}.issubset(fields):
        raise ValueError(_not_fuels(file))

    def column(field: str) -> list[Any]:
        # Under some versions of NumPy, Fuel wrote each number as an array of one.
        return list(table[field].reshape(-1).tolist()) if field in fields else [None] * table.size

    rows = zip(*map(column, SplitEntry._fields), strict=True)
    return [SplitEntry(as_text(split), as_text(source), *rest) for split, source, *rest in rows]


def splits_summary(file: Any) -> list[SplitEntry]:
    """Read the table with digests for its references, so that it can be compared and pickled."""

    def indices(reference: Any) -> str | None:
        # A broken reference matters only to a dataset of that split.
        with contextlib.suppress(KeyError, ValueError):
            return content_digest(file[reference]) if reference else None
        return None

    return [entry._replace(indices=indices(entry.indices)) for entry in read_splits(file)]


def as_text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="replace")


def _not_fuels(file: Any) -> str:
    names = [name for name, node in file.items() if getattr(node, "shape", None)][:4] or ["NAME"]
    sources = ", ".join(f"{name!r}: file[{name!r}]" for name in names)
    problem = (
        "a 'split' attribute that is not" if "split" in file.attrs else "no 'split' attribute,"
    )
    return (
        f"{file.filename} has {problem} the table of splits that H5PYDataset needs. "
        f"Read its arrays directly:\n\n    file = h5py.File({file.filename!r})\n"
        f"    dataset = IndexableDataset({{{sources}}})"
    )


def create_split_array(split_dict: Mapping[str, Mapping[str, Sequence[Any]]]) -> Array:
    """Make the value of a file's ``split`` attribute.

    Parameters
    ----------
    split_dict
        ``{split: {source: (start, stop[, indices[, comment]])}}``. `indices` is None, or the
        ``ref`` of an HDF5 dataset that lists the rows, in which case start and stop are ignored.
    """
    sources = sorted({source for entries in split_dict.values() for source in entries})
    if not sources:
        raise ValueError("A table of splits needs at least one split with one source.")
    rows = []
    for split, entries in split_dict.items():
        for source in sources:
            entry = entries.get(source, (0, 0))
            if not 2 <= len(entry) <= 4:
                raise ValueError(
                    f"Split {split!r}, source {source!r}: expected (start, stop[, indices"
                    f"[, comment]]), not {entry!r}."
                )
            start, stop, indices, comment = (*entry, None, None)[:4]
            rows.append(
                (split.encode(), source.encode(), start, stop, indices, source in entries, comment)
            )
    return split_table(rows)
