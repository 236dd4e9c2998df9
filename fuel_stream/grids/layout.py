"""Opening the arrays of a `PatchDataset`, and lining them up by axis name and scale."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.core.values import Array, whole_number
from fuel_stream.exceptions import AxisLabelsMismatchError
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.grid import Axis, Edge, per_axis
from fuel_stream.grids.scales import Scale, ScaleArgument, Scales, checked_scales, scale_by_spacing
from fuel_stream.grids.selection import Mask
from fuel_stream.readers.pyramids import Level, open_level

POSITION = "position"
_MASK = "mask"


def open_images(
    arrays: Any,
    mask: Any,
    level: int | Mapping[str, int],
    storage_options: Mapping[str, Any] | None,
) -> tuple[dict[str, Level], Level | None]:
    """Open the sources and the mask, each at its level if it is a pyramid."""
    arrays = dict(arrays) if isinstance(arrays, Mapping) else {"data": arrays}
    if not arrays:
        raise ValueError("There are no arrays to cut. Give a dict from source name to array.")
    if POSITION in arrays:
        raise ValueError(f"The source name {POSITION!r} is taken. Call that array another.")
    named = [*arrays.items(), *([] if mask is None else [(_MASK, mask)])]
    levels = level if isinstance(level, Mapping) else {name: level for name, _ in named}
    if unknown := levels.keys() - {name for name, _ in named}:
        raise ValueError(f"level names {sorted(unknown)}, but the arrays are {tuple(arrays)}.")
    opened, plain = [], []
    for name, image in named:
        number = whole_number(levels.get(name, 0), "level", 0)
        opened.append(open_level(image, number, f"Source {name!r}", storage_options))
        if number and opened[-1].spacing is None:
            plain.append(name)
    if plain and (isinstance(level, Mapping) or len(plain) == len(named)):
        raise ValueError(f"level needs an OME-Zarr or TIFF pyramid, but {plain[0]!r} is an array.")
    return dict(zip(arrays, opened, strict=False)), None if mask is None else opened[-1]


class Layout:
    """Arrays that agree on the axes that patches are cut from.

    Attributes
    ----------
    labels
        For each source, the name of each of its axes.
    size, halo, lengths
        For each axis that is cut, in the order of the user's `size`.
    scales
        For each source whose resolution is not that of the grid.
    """

    def __init__(
        self,
        images: Mapping[str, Level],
        size: Mapping[str, int],
        halo: Mapping[str, int] | None,
        axis_labels: Mapping[str, Sequence[str]] | Sequence[str] | None,
        scale: Mapping[str, ScaleArgument] | None,
    ) -> None:
        # Keep only their metadata, since a layout is pickled.
        self._images = {name: image._replace(array=None) for name, image in images.items()}
        self.arrays = arrays = {n: GridArray(i.array, f"Source {n!r}") for n, i in images.items()}

        if axis_labels is not None and not isinstance(axis_labels, Mapping):
            axis_labels = dict.fromkeys(arrays, axis_labels)
        given = dict(axis_labels or {})
        self._mask_labels = None if _MASK in arrays else given.pop(_MASK, None)
        if unknown := [name for name in given if name not in arrays]:
            raise ValueError(f"axis_labels names {unknown}, but the arrays are {tuple(arrays)}.")
        self.labels = {
            n: checked_labels(given.get(n, images[n].labels), a, n) for n, a in arrays.items()
        }

        known = dict.fromkeys(label for labels in self.labels.values() for label in labels)
        self.size = per_axis(size, "size", known, 1)
        if not self.size:
            raise ValueError(f"size must name at least one of the axes {tuple(known)}.")
        self.halo = dict.fromkeys(self.size, 0) | per_axis(halo, "halo", self.size, 0)
        self._set_scales({} if scale is None else scale)
        self._check_aligned()

    def _check_aligned(self, mask: tuple[Level, GridArray, Sequence[str]] | None = None) -> None:
        """Refuse arrays whose coordinates or stated origins show that they lie apart."""
        named: dict[str, tuple[Level, GridArray, Sequence[str]]] = {
            name: (self._images[name], array, self.labels[name])
            for name, array in self.arrays.items()
        }
        if mask is not None:
            named["the mask"] = mask
        for label in self.size:
            found = [
                (n, i, a, own.index(label)) for n, (i, a, own) in named.items() if label in own
            ]
            coordinates = {n: a.coordinates[k] for n, _, a, k in found if k in a.coordinates}
            for (first, ours), (second, theirs) in itertools.combinations(coordinates.items(), 2):
                if len(ours) and len(theirs) and not _coincide(ours, theirs):
                    raise ValueError(
                        f"The coordinate {label!r} runs from {ours[0]} to {ours[-1]} in {first!r} "
                        f"and from {theirs[0]} to {theirs[-1]} in {second!r}, and they do not line "
                        f"up. Use sortby({label!r}), xarray.align or interp_like; or, to pair them "
                        f"by position, drop_vars({label!r})."
                    )
            stated = {
                n: (i.origin[k], i.spacing[k]) for n, i, _, k in found if i.origin and i.spacing
            }
            for (first, (a, pixel)), (second, (b, other)) in itertools.combinations(
                stated.items(), 2
            ):
                if abs(a - b) > 0.75 * max(pixel, other):
                    raise ValueError(
                        f"On axis {label!r}, {first!r} is translated to {a:g} but {second!r} to "
                        f"{b:g}, so they do not line up. Pass arrays that are cut to one region."
                    )

    def lengths_of(self, name: str) -> list[int]:
        """Give a source's own length on each axis that is cut."""
        labels = self.labels[name]
        if missing := [label for label in self.size if label not in labels]:
            raise AxisLabelsMismatchError(
                f"size names the axis {missing[0]!r}, but source {name!r} has only {labels}. "
                "Every array needs every axis that is cut."
            )
        return [self.arrays[name].shape[dim] for dim in self.cut_dims(labels)]

    def _set_scales(self, given: Mapping[str, ScaleArgument]) -> None:
        """Set `lengths` from the first array that has no scale, and `scales` for the others."""
        if not isinstance(given, Mapping) or given.keys() - self.arrays.keys():
            raise ValueError(
                f"scale must be a dict by source, such as {{'labels': 1 / 4}}, not {given!r}. "
                f"The sources are {tuple(self.arrays)}."
            )
        stated = {n: checked_scales(s, f"scale[{n!r}]", self.size) for n, s in given.items()}
        unscaled = (Scale(),) * len(self.size)
        first = next((name for name in self.arrays if stated.get(name, unscaled) == unscaled), None)
        if first is None:
            raise ValueError("Leave one array out of scale: size and positions count its pixels.")
        self.lengths = dict(zip(self.size, self.lengths_of(first), strict=True))
        scales = {name: self._find_scales(name, first, stated) for name in self.arrays}
        self.scales = {name: own for name, own in scales.items() if own != unscaled}

    def _find_scales(self, name: str, first: str, stated: Mapping[str, Scales]) -> Scales:
        def spacing(source: str, label: str) -> float:
            sizes = self._images[source].spacing
            return sizes[self.labels[source].index(label)] if sizes else math.nan

        scales = []
        for k, (label, length) in enumerate(zip(self.size, self.lengths_of(name), strict=True)):
            full = self.lengths[label]
            scale: Scale | None = stated[name][k] if name in stated else Scale()
            # Pixel sizes count only if the lengths differ, as label images often leave them at 1.
            if name not in stated and length != full:
                scale = scale_by_spacing(full, spacing(first, label), length, spacing(name, label))
            if scale is None or not scale.fits(full, length):
                remedy = (
                    f"That does not fit a scale of {float(scale):g} for {name!r}."
                    if scale
                    else "If they show one region at resolutions a whole factor apart, say so, "
                    f"as in scale={{{name!r}: {'2' if length > full else '1 / 2'}}}."
                )
                raise ValueError(
                    f"The arrays must agree on axis {label!r}, but it is "
                    f"{ {first: full, name: length} } long. {remedy}"
                )
            scales.append(scale)
        return tuple(scales)

    def scales_of(self, source: str) -> Scales:
        """Give a source's scale on each axis that is cut."""
        return self.scales.get(source) or (Scale(),) * len(self.size)

    def axes(self, overlap: Mapping[str, int] | None, edge: Edge) -> list[Axis]:
        """Lay the windows out so that they start and end on whole pixels of every array."""
        overlap, axes = per_axis(overlap, "overlap", self.size, 0), []
        for k, (label, size) in enumerate(self.size.items()):
            unit = math.lcm(*(scales[k].down for scales in self.scales.values()))
            numbers = {"size": size, "overlap": overlap.get(label, 0), "halo": self.halo[label]}
            for what, number in numbers.items():
                if number % unit:
                    raise ValueError(
                        f"The {what} on axis {label!r} is {number}, which would split the pixels "
                        f"of a coarser array. Make it a multiple of {unit}."
                    )
            length = self.lengths[label]
            axes.append(Axis.checked(label, length, size, numbers["overlap"], edge, unit))
        return axes

    def cut_dims(self, labels: Sequence[Any]) -> tuple[int, ...]:
        """Give the index among `labels` of each axis that is cut."""
        return tuple(labels.index(label) for label in self.size)

    def cut_labels(self, source: str | None = None) -> tuple[str, ...]:
        """List the axes that are cut in the order that `source` has, or else the first array."""
        labels = self.labels.get(source or "") or next(iter(self.labels.values()))
        return tuple(label for label in labels if label in self.size)

    def mask(self, mask: Level | None, min_coverage: float) -> Mask | None:
        """Check a mask, and line it up with the axes that are cut."""
        if not 0 <= min_coverage <= 1:
            raise ValueError(f"min_coverage is a share from 0 to 1, not {min_coverage!r}.")
        if mask is None:
            if min_coverage:
                raise ValueError("min_coverage is the share of a patch under a mask: give a mask.")
            return None
        array = GridArray(mask.array, "mask")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"mask must be boolean, True where to keep, not {array.dtype}.")
        labels = checked_labels(
            self._mask_labels or mask.labels or array.labels or self.cut_labels(), array, _MASK
        )
        # A label image has axes of length 1 for time, channel and depth.
        sizes = zip(labels, array.shape, strict=True)
        counts = {label: n for label, n in sizes if label in self.size or n != 1}
        if not counts:
            raise ValueError(f"The mask has the axes {labels}, but none of {tuple(self.size)}.")
        for label, count in per_axis(counts, "mask", self.size, 1).items():
            if count > self.lengths[label]:
                raise ValueError(
                    f"The mask has {count} pixels on axis {label!r}, where the arrays have only "
                    f"{self.lengths[label]}. It must be as fine as they are, or coarser."
                )
        self._check_aligned((mask, array, labels))
        axes = [list(self.size).index(label) if label in counts else None for label in labels]
        return Mask(array, axes, list(self.lengths.values()), min_coverage)


def _coincide(first: Array, second: Array) -> bool:
    """Tell whether two axes' coordinates mark the same places, perhaps at two resolutions."""
    coarse, fine = sorted((first, second), key=len)
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(coarse) < 2 or not (kinds <= set("iuf") or kinds in ({"M"}, {"m"})):
        if len(coarse) != len(fine):
            return True
        return bool(np.allclose(first, second) if kinds == {"f"} else np.array_equal(first, second))
    if kinds <= set("iuf"):
        coarse, fine = coarse.astype(float), fine.astype(float)
    steps = abs(np.diff(coarse))
    if len(coarse) == len(fine):
        # This allows for rounding, as to float32.
        return bool((abs(coarse - fine) <= steps.min() / 10).all())
    # A coarse pixel may be marked anywhere within it, and one at the end may have been trimmed.
    is_mirrored = (coarse[0] < coarse[-1]) != (fine[0] < fine[-1])
    is_near = abs(coarse[0] - fine[0]) < steps[0] and abs(coarse[-1] - fine[-1]) < 2 * steps[-1]
    return bool(is_near and not is_mirrored)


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
