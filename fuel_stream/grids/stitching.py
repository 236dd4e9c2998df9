"""Putting patches back together."""

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuel_stream.core.values import Array
from fuel_stream.datasets import PreprocessedDataset
from fuel_stream.exceptions import AxisLabelsMismatchError, SpecError
from fuel_stream.grids.arrays import GridArray, refuse_masked
from fuel_stream.grids.blending import Blend, Blender
from fuel_stream.grids.grid import Axis, Region, check_choice
from fuel_stream.grids.layout import POSITION, Layout
from fuel_stream.grids.scales import ScaleArgument, Scales, checked_scales


class _Patch(NamedTuple):
    name: str
    values: Array
    box: list[list[int]]


def stitch(
    layout: Layout,
    axes: Sequence[Axis],
    stream: Any,
    source: str,
    out: Any,
    blend: Blend | None,
    labels: Sequence[str] | None,
    scale: ScaleArgument | None,
    num_patches: int,
) -> Any:
    """Do the work of `PatchDataset.stitch`."""
    if blend is not None:
        check_choice(blend, Blend, "blend")
    target = None if out is None else GridArray(out, "out")
    if target is not None:
        target.check_writable()
    if isinstance(stream, str | os.PathLike):
        stream = PreprocessedDataset(stream)
    scales = layout.scales_of(source)
    if scale is not None:
        scales = checked_scales(scale, "scale", layout.size)
    patches = _patches(stream, source, axes, scales)
    axes = _output_axes(layout, axes, scales, source, target)
    # A halo that is no whole number of output pixels can only have been trimmed already.
    halos = zip(layout.halo.values(), scales, strict=True)
    trimmer = _PatchTrimmer(
        layout, axes, [0 if n % s.down else s(n) for n, s in halos], source, target
    )
    seen = trimmer.find_axes(patches, labels or _declared_labels(layout, stream, source, target))

    sizes = {place: axis.size for place, axis in zip(trimmer.places, axes, strict=True)}
    spill = target is not None and type(target.data) is not np.ndarray
    blender = Blender(trimmer.shape, seen[0].values.dtype, sizes, blend, spill)
    count = 0
    for patch in itertools.chain(seen, patches):
        count += 1
        if patch.values.dtype != seen[0].values.dtype:
            raise SpecError(
                f"{patch.name} is {patch.values.dtype}, but the first was {seen[0].values.dtype}. "
                "Cast them to one dtype."
            )
        blender.add(*trimmer.trim(patch))
    if target is not None:
        blender.write(target)
    if uncovered := blender.uncovered():
        if target is None and count < num_patches:
            raise ValueError(
                f"The stream gave {count} of the {num_patches} patches, which leaves "
                f"{100 * uncovered:.3g}% of the array without values. Stitch all of them, or pass "
                "out=, an array that holds what those places should be."
            )
        left = "are zero" if target is None else "keep what out held"
        message = f"No patch covered {100 * uncovered:.3g}% of the array; those places {left}."
        warnings.warn(message, stacklevel=3)
    return blender.result() if target is None else out


def _output_axes(
    layout: Layout, axes: Sequence[Axis], scales: Scales, source: str, out: GridArray | None
) -> list[Axis]:
    """Scale the axes. Lengths round up, unless `out` or the source's array is rounded down."""
    pairs = list(zip(axes, scales, strict=True))
    lengths = [scale(axis.length) for axis, scale in pairs]
    if source in layout.scales and scales == layout.scales[source]:
        lengths = layout.lengths_of(source)
    if out is not None and not Counter(lengths) <= Counter(out.shape):
        lengths = [axis.length * scale.up // scale.down for axis, scale in pairs]
    return [
        Axis(length, scale(axis.size), scale(axis.step), axis.edge)
        for length, (axis, scale) in zip(lengths, pairs, strict=True)
    ]


def _declared_labels(layout: Layout, stream: Any, source: str, out: GridArray | None) -> Any:
    spec = getattr(stream, "spec", {}).get(source)
    for labels in (spec and spec.axis_labels, out and out.labels):
        if labels and set(labels) >= set(layout.size):
            return labels
    return None


def _patches(stream: Any, source: str, axes: Sequence[Axis], scales: Scales) -> Iterator[_Patch]:
    """Yield the patches of a stream one at a time, with their boxes in the output's pixels."""
    sources, count = getattr(stream, "sources", None), itertools.count()
    lengths = [axis.length for axis in axes]
    for item in stream:
        if not isinstance(item, Mapping):
            if sources is None:
                raise TypeError(
                    "stitch needs a stream, a dataset, a saved store's path or an iterable of "
                    f"dicts, but this {type(stream).__name__} gave a {type(item).__name__}."
                )
            item = dict(zip(sources, item, strict=True))
        if source not in item or POSITION not in item:
            raise ValueError(
                f"stitch needs the sources {source!r} and {POSITION!r}, but there are only "
                f"{tuple(item)}. Keep {POSITION!r} in the stream: it says where a patch belongs."
            )
        values, boxes = item[source], np.asarray(item[POSITION])
        if boxes.ndim == 2:
            values, boxes = [values], boxes[None]
        if boxes.dtype.kind not in "iu" or boxes.shape != (len(values), len(axes), 2):
            raise SpecError(
                f"{POSITION!r} must hold whole numbers of shape {(len(axes), 2)} for each patch, "
                f"but it is {boxes.dtype} of shape {boxes.shape} for {len(values)}."
            )
        for patch, box in zip(values, boxes.tolist(), strict=True):
            name = f"Patch {next(count)} of source {source!r}"
            if not all(0 <= a < b <= n for (a, b), n in zip(box, lengths, strict=True)):
                raise SpecError(
                    f"{name} lies at {box}, which is not inside an array of {lengths}. "
                    "Stitch with the dataset that the patches came from."
                )
            refuse_masked(patch, name)
            pairs = list(zip(box, scales, strict=True))
            if any(start % scale.down for (start, _), scale in pairs):
                raise SpecError(
                    f"{name} lies at {box}, which starts within a pixel of the smaller output. "
                    'Make size and overlap multiples of the factor, and use edge="pad".'
                )
            yield _Patch(name, np.asarray(patch), [[s(a), s(b)] for (a, b), s in pairs])


class _PatchTrimmer:
    """Works out which axes of the patches were cut, and trims each patch to its position."""

    places: tuple[int, ...]
    shape: tuple[int, ...]

    def __init__(
        self,
        layout: Layout,
        axes: Sequence[Axis],
        halo: Sequence[int],
        source: str,
        out: GridArray | None,
    ) -> None:
        self._halo = halo
        self._layout, self._axes, self._source, self._out = layout, axes, source, out

    def find_axes(self, patches: Iterator[_Patch], labels: Sequence[str] | None) -> list[_Patch]:
        """Set `places` and `shape`, and give back the patches that had to be read for that."""
        seen: list[_Patch] = []
        options = None
        for patch in patches:
            # The stream may refill its buffer before this patch is used.
            seen.append(patch._replace(values=patch.values.copy()))
            options = options or self._candidate_places(patch, labels)
            options = [places for places in options if self._margins(patch, places) is not None]
            if not options:
                raise self._shape_error(patch)
            # A patch that the edge cut short may fit in more ways than a full one.
            if len(options) == 1 or [b - a for a, b in patch.box] == [x.size for x in self._axes]:
                break
        if options is None:
            raise ValueError("There is nothing to stitch: the stream gave no patch.")
        self.places = self._choose(options, seen[-1])
        self.shape = self._stitched_shape(seen[-1].values.shape, self.places)
        return seen

    def trim(self, patch: _Patch) -> tuple[Region, Array]:
        """Give the region that a patch fills, and the patch without halo and padding."""
        if (
            patch.values.ndim != len(self.shape)
            or self._stitched_shape(patch.values.shape, self.places) != self.shape
        ):
            raise SpecError(
                f"{patch.name} has the shape {patch.values.shape}, but the earlier patches make "
                f"an array of {self.shape}. Only the axes that are cut may vary."
            )
        margins = self._margins(patch, self.places)
        if margins is None:
            raise self._shape_error(patch)
        region, core = [slice(None)] * len(self.shape), [slice(None)] * len(self.shape)
        for place, (start, stop), margin in zip(self.places, patch.box, margins, strict=True):
            stop = min(stop, self.shape[place])
            region[place], core[place] = slice(start, stop), slice(margin, margin + stop - start)
        return tuple(region), patch.values[tuple(core)]

    def _candidate_places(
        self, patch: _Patch, labels: Sequence[str] | None
    ) -> list[tuple[int, ...]]:
        """List the places that the cut axes might have, in the order of `size`."""
        layout, ndim = self._layout, patch.values.ndim
        if labels is not None:
            if len(labels) != ndim or not set(labels) >= set(layout.size):
                raise AxisLabelsMismatchError(
                    f"{patch.name} has the shape {patch.values.shape} and the labels {labels}. "
                    f"There must be one for each axis, and among them {tuple(layout.size)}."
                )
            return [layout.places(labels)]
        order = layout.places(layout.cut_labels(self._source))
        choices = itertools.combinations(range(ndim), len(order))
        return [tuple(choice[k] for k in order) for choice in choices]

    def _choose(self, options: list[tuple[int, ...]], patch: _Patch) -> tuple[int, ...]:
        layout = self._layout
        if self._out is not None:
            shapes = [self._stitched_shape(patch.values.shape, places) for places in options]
            options = [p for p, s in zip(options, shapes, strict=True) if s == self._out.shape]
            if not options:
                raise ValueError(
                    f"out has the shape {self._out.shape}, but the patches make {shapes[0]}."
                )
        if len(options) > 1:
            # Patches that are shaped just like those of an input are laid out like them.
            names = [self._source] if self._source in layout.arrays else list(layout.arrays)
            inputs = [(layout.places(layout.labels[n]), layout.arrays[n].shape) for n in names]
            inputs = [(places, self._stitched_shape(shape, places)) for places, shape in inputs]
            options = [
                p for p in options if (p, self._stitched_shape(patch.values.shape, p)) in inputs
            ]
        if len(options) != 1:
            raise AxisLabelsMismatchError(
                f"{patch.name} has the shape {patch.values.shape}, which does not tell which axes "
                f"are {tuple(layout.size)}. Name its axes with stitch(..., axis_labels=(...))."
            )
        return options[0]

    def _stitched_shape(self, shape: Sequence[int], places: Sequence[int]) -> tuple[int, ...]:
        lengths = {place: axis.length for place, axis in zip(places, self._axes, strict=True)}
        return tuple(lengths.get(place, n) for place, n in enumerate(shape))

    def _core_lengths(self, patch: _Patch) -> list[int]:
        """Give a patch's length on each cut axis, with its padding but without its halo."""
        pairs = zip(self._axes, patch.box, strict=True)
        return [axis.extent(start, stop) for axis, (start, stop) in pairs]

    def _margins(self, patch: _Patch, places: Sequence[int]) -> list[int] | None:
        """Give the halo that a patch still has on each cut axis; None if it does not fit."""
        margins, shape = [], patch.values.shape
        axes = zip(places, self._core_lengths(patch), self._halo, patch.box, strict=True)
        for place, core, halo, (start, stop) in axes:
            if (
                place >= len(shape)
                or stop - start > core
                or shape[place] - core not in (0, 2 * halo)
            ):
                return None
            margins.append((shape[place] - core) // 2)
        return margins

    def _shape_error(self, patch: _Patch) -> SpecError:
        cores = dict(zip(self._layout.size, self._core_lengths(patch), strict=True))
        halo = dict(zip(self._layout.size, self._halo, strict=True))
        around = f", with or without a halo of {halo} at both ends" if any(halo.values()) else ""
        return SpecError(
            f"{patch.name}, at {patch.box}, has the shape {patch.values.shape}, but needs axes of "
            f"{cores}{around}. Give scale if its resolution differs, or axis_labels if its axes "
            "were reordered."
        )
