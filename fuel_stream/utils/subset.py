"""Some of a dataset's examples."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from fuel_stream.core.values import Array


class OutOfRangeError(IndexError, ValueError):
    """Fuel raises ValueError for an index that is out of range."""


def checked_indices(indices: Any, length: int) -> Array:
    """Give a sequence of indices as int64, refusing any outside ``[0, length)``."""
    rows = np.asarray(indices)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"Expected a slice or a flat list of ints, not {indices!r:.80}.")
    for row in (rows.min(), rows.max()) if rows.size else ():
        if not 0 <= row < length:
            raise OutOfRangeError(f"Example {row} is out of range: there are {length}.")
    return rows.astype(np.int64, copy=False)


def checked_slice(part: slice, length: int) -> range:
    """Give a slice's rows, refusing one that Python would clip or count from the end."""
    start, stop, step = Subset.slice_to_numerical_args(part, length)
    if not 0 <= start <= stop <= length or step < 1 or part.start == length:
        raise OutOfRangeError(f"{part} does not run forward within the {length} examples.")
    return range(start, stop, step)


class Subset:
    """Distinct examples of a dataset, in the dataset's order.

    Parameters
    ----------
    list_or_slice
        Indices, which are sorted and made unique, or a slice with no step. Nothing in it may be
        negative or out of range.
    original_num_examples
        The number of examples in the dataset.

    Attributes
    ----------
    rows : range or array
        The examples' indices in the dataset.
    """

    def __init__(
        self, list_or_slice: Sequence[int] | Array | slice, original_num_examples: int
    ) -> None:
        self.original_num_examples = original_num_examples
        self._slice: slice | None = None
        self.rows: range | Array
        if not isinstance(list_or_slice, slice):
            self.rows = rows = np.unique(checked_indices(list_or_slice, original_num_examples))
            if not len(rows) or rows[-1] - rows[0] >= len(rows):
                return
            list_or_slice = slice(int(rows[0]), int(rows[-1]) + 1)
        if list_or_slice.step not in (None, 1):
            raise ValueError(f"A subset cannot have a step, as {list_or_slice} has. Use a list.")
        self._slice, self.rows = list_or_slice, checked_slice(list_or_slice, original_num_examples)

    def _fingerprint(self) -> dict[str, Any]:
        return {"rows": self.rows, "slice": self._slice, "of": self.original_num_examples}

    @classmethod
    def empty_subset(cls, original_num_examples: int) -> Self:
        """Make a subset with no examples."""
        return cls([], original_num_examples)

    @classmethod
    def subset_of(cls, subset: "Subset", list_or_slice: Sequence[int] | Array | slice) -> Self:
        """Make a subset from positions within another."""
        return cls(subset[list_or_slice], subset.original_num_examples)

    @property
    def list_or_slice(self) -> list[int] | slice:
        """A slice if the examples have no gaps between them, else a list."""
        return self._slice or self.get_list_representation()

    @property
    def is_list(self) -> bool:
        """Whether `list_or_slice` is a list."""
        return self._slice is None

    @property
    def num_examples(self) -> int:
        """The number of examples in the subset."""
        return len(self.rows)

    @property
    def is_empty(self) -> bool:
        """Whether it has no examples."""
        return not len(self.rows)

    def get_list_representation(self) -> list[int]:
        """Return the examples' indices in the dataset."""
        return list(self.rows) if isinstance(self.rows, range) else self.rows.tolist()

    def __add__(self, other: "Subset") -> "Subset":
        """Unite two subsets of one dataset."""
        total = self.original_num_examples
        if other.original_num_examples != total:
            raise ValueError(
                f"Subsets of different datasets cannot be added: one has {total} examples, the "
                f"other {other.original_num_examples}."
            )
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        ours, theirs = self.rows, other.rows
        if isinstance(ours, range) and isinstance(theirs, range):
            start, stop = min(ours.start, theirs.start), max(ours.stop, theirs.stop)
            if stop - start <= len(ours) + len(theirs):
                return type(self)(slice(start, stop, 1), total)
        return type(self)(np.concatenate([ours, theirs]), total)

    def __getitem__(self, request: Sequence[int] | Array | slice) -> list[int] | slice:
        """Turn positions within the subset into a request to the dataset."""
        if isinstance(request, slice) and request == slice(None):
            return self.list_or_slice
        rows = self.rows
        if isinstance(request, slice):
            checked_slice(request, len(rows))
            found = rows[request]
        else:
            positions = checked_indices(request, len(rows))
            found = positions + rows.start if isinstance(rows, range) else rows[positions]
        if not len(found):
            raise ValueError(f"The request {request!r} selects no examples.")
        return (
            slice(found.start, found.stop, found.step) if type(found) is range else found.tolist()
        )

    def __repr__(self) -> str:
        return f"Subset({self._slice or self.rows}, {self.original_num_examples})"

    def index_within_subset(
        self, indexable: Any, subset_request: Any, sort_indices: bool = False
    ) -> Any:
        """Read from the whole dataset's `indexable`, given positions within the subset.

        With `sort_indices`, a list is read through `sorted_fancy_indexing`.
        """
        if isinstance(subset_request, int | np.integer):
            (position,) = checked_indices([subset_request], self.num_examples)
            return indexable[int(self.rows[position])]
        request = self[subset_request]
        if isinstance(request, slice):
            return indexable[request]
        if not hasattr(indexable, "shape"):
            return [indexable[row] for row in request]
        return (
            self.sorted_fancy_indexing(indexable, request) if sort_indices else indexable[request]
        )

    @staticmethod
    def sorted_fancy_indexing(indexable: Any, request: Sequence[int]) -> Any:
        """Read rows in any order from an array that takes only increasing ones, as h5py's do."""
        distinct, positions = np.unique(np.asarray(request, np.int64), return_inverse=True)
        return indexable[distinct][positions]

    @staticmethod
    def slice_to_numerical_args(slice_: slice, num_examples: int) -> tuple[int, int, int]:
        """Return a slice's start, stop and step, with numbers in place of None."""
        stop = num_examples if slice_.stop is None else slice_.stop
        return slice_.start or 0, stop, 1 if slice_.step is None else slice_.step
