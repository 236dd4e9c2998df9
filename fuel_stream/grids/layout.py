"""Lining arrays up by the names of their axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.grid import per_axis
from fuel_stream.grids.selection import Mask

POSITION = "position"
_MASK = "mask"


class Layout:
    """Arrays that agree on the axes that patches are cut from.

    Attributes
    ----------
    labels
        For each source, the name of each of its axes.
    size, halo, lengths
        For each axis that is cut, in the order of the user's `size`.
    """

    def __init__(
        self,
        arrays: Any,
        size: Mapping[str, int],
        halo: Mapping[str, int] | None,
        axis_labels: Mapping[str, Sequence[str]] | Sequence[str] | None,
    ) -> None:
        arrays = dict(arrays) if isinstance(arrays, Mapping) else {"data": arrays}
        if not arrays:
            raise ValueError("There are no arrays to cut. Give a dict from source name to array.")
        if POSITION in arrays:
            raise ValueError(f"The source name {POSITION!r} is taken. Call that array another.")
        self.arrays = {name: GridArray(array, f"Source {name!r}") for name, array in arrays.items()}

        if axis_labels is not None and not isinstance(axis_labels, Mapping):
            axis_labels = dict.fromkeys(arrays, axis_labels)
        given = dict(axis_labels or {})
        self._mask_labels = None if _MASK in arrays else given.pop(_MASK, None)
        if unknown := [name for name in given if name not in arrays]:
            raise ValueError(f"axis_labels names {unknown}, but the arrays are {tuple(arrays)}.")
        self.labels = {n: checked_labels(given.get(n), a, n) for n, a in self.arrays.items()}

        known = dict.fromkeys(label for labels in self.labels.values() for label in labels)
        self.size = per_axis(size, "size", known, 1)
        if not self.size:
            raise ValueError(f"size must name at least one of the axes {tuple(known)}.")
        self.halo = dict.fromkeys(self.size, 0) | per_axis(halo, "halo", self.size, 0)
        self.lengths = {label: self._length(label) for label in self.size}
        self._check_directions(self.arrays)

    def _check_directions(self, arrays: Mapping[str, GridArray]) -> None:
        """Refuse coordinates that show one array to be the mirror image of another."""
        for label in self.size:
            names = {array.rising.get(label): name for name, array in arrays.items()}
            if True in names and False in names:
                raise ValueError(
                    f"The coordinate {label!r} rises in {names[True]!r} but falls in "
                    f"{names[False]!r}, so they do not line up. Use sortby({label!r}) on both."
                )

    def _length(self, label: str) -> int:
        lengths = {}
        for name, labels in self.labels.items():
            if label not in labels:
                raise AxisLabelsMismatchError(
                    f"size names the axis {label!r}, but source {name!r} has only {labels}. "
                    "Every array needs every axis that is cut."
                )
            lengths[name] = self.arrays[name].shape[labels.index(label)]
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The arrays must agree on axis {label!r}, but it is {lengths} long.")
        return lengths[name]

    def places(self, labels: Sequence[Any]) -> tuple[int, ...]:
        """Find each axis that is cut among `labels`."""
        return tuple(labels.index(label) for label in self.size)

    def cut_labels(self, source: str | None = None) -> tuple[str, ...]:
        """List the axes that are cut in the order that `source` has, or else the first array."""
        labels = self.labels.get(source or "") or next(iter(self.labels.values()))
        return tuple(label for label in labels if label in self.size)

    def mask(self, mask: Any, min_coverage: float) -> Mask | None:
        """Check a mask, and line it up with the axes that are cut."""
        if not 0 <= min_coverage <= 1:
            raise ValueError(f"min_coverage is a share from 0 to 1, not {min_coverage!r}.")
        if mask is None:
            if min_coverage:
                raise ValueError("min_coverage is the share of a patch under a mask: give a mask.")
            return None
        cells = GridArray(mask, "mask")
        if cells.dtype.kind not in "biuf":
            raise TypeError(f"mask must be boolean, True where to keep, not {cells.dtype}.")
        labels = checked_labels(
            self._mask_labels or cells.labels or self.cut_labels(), cells, _MASK
        )
        counts = dict(zip(labels, cells.shape, strict=True))
        for label, count in per_axis(counts, "mask", self.size, 1).items():
            if count > self.lengths[label]:
                raise ValueError(
                    f"The mask has {count} cells on axis {label!r}, where the arrays have only "
                    f"{self.lengths[label]}. It must be as fine as they are, or coarser."
                )
        self._check_directions({**self.arrays, "the mask": cells})
        axes = [list(self.size).index(label) for label in labels]
        return Mask(cells, axes, list(self.lengths.values()), min_coverage)


def checked_labels(given: Sequence[str] | None, array: GridArray, name: str) -> tuple[str, ...]:
    """Give one distinct label for each axis: those given, or else the array's own."""
    labels = array.labels if given is None else tuple(given)
    if labels is None or not len(array.shape) == len(labels) == len(set(labels)):
        has = "no names for its axes" if labels is None else f"the labels {labels}"
        raise AxisLabelsMismatchError(
            f"{name!r} has the shape {array.shape} and {has}. Give each axis a name of its own, "
            f"as in axis_labels={{{name!r}: ('y', 'x')}}."
        )
    return labels
