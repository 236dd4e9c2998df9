"""Finding the cut axes in a model's output, and trimming its halo and padding."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fuel_stream.core.values import Array
from fuel_stream.exceptions import AxisLabelsMismatchError, SpecError
from fuel_stream.grids.arrays import GridArray
from fuel_stream.grids.grid import Axis, Region
from fuel_stream.grids.layout import Layout


class Patch(NamedTuple):
    name: str
    values: Array
    box: list[list[int]]


class PatchTrimmer:
    """Works out which axes of the patches were cut, and trims each patch to its position."""

    # The index of each cut axis in a patch, and the shape of the stitched array.
    dims: tuple[int, ...]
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

    def find_axes(self, patches: Iterator[Patch], labels: Sequence[str] | None) -> list[Patch]:
        """Set `dims` and `shape`, and give back the patches that had to be read for that."""
        seen: list[Patch] = []
        options = None
        for patch in patches:
            # The stream may refill its buffer before this patch is used.
            seen.append(patch._replace(values=patch.values.copy()))
            options = options or self._candidate_dims(patch, labels)
            options = [dims for dims in options if self._margins(patch, dims) is not None]
            if not options:
                raise self._shape_error(patch)
            # A patch that the edge cut short may fit in more ways than a full one.
            if len(options) == 1 or [b - a for a, b in patch.box] == [x.size for x in self._axes]:
                break
        if options is None:
            raise ValueError("There is nothing to stitch: the stream gave no patch.")
        self.dims = self._choose(options, seen[-1])
        self.shape = self._stitched_shape(seen[-1].values.shape, self.dims)
        return seen

    def trim(self, patch: Patch) -> tuple[Region, Array]:
        """Give the region that a patch fills, and the patch without halo and padding."""
        if (
            patch.values.ndim != len(self.shape)
            or self._stitched_shape(patch.values.shape, self.dims) != self.shape
        ):
            raise SpecError(
                f"{patch.name} has the shape {patch.values.shape}, but the earlier patches make "
                f"an array of {self.shape}. Only the axes that are cut may vary."
            )
        margins = self._margins(patch, self.dims)
        if margins is None:
            raise self._shape_error(patch)
        region, core = [slice(None)] * len(self.shape), [slice(None)] * len(self.shape)
        for dim, (start, stop), margin in zip(self.dims, patch.box, margins, strict=True):
            stop = min(stop, self.shape[dim])
            region[dim], core[dim] = slice(start, stop), slice(margin, margin + stop - start)
        return tuple(region), patch.values[tuple(core)]

    def _candidate_dims(self, patch: Patch, labels: Sequence[str] | None) -> list[tuple[int, ...]]:
        """List the ways in which the cut axes might lie in a patch, each in the order of `size`."""
        layout, ndim = self._layout, patch.values.ndim
        if labels is not None:
            if len(labels) != ndim or not set(labels) >= set(layout.size):
                raise AxisLabelsMismatchError(
                    f"{patch.name} has the shape {patch.values.shape} and the labels {labels}. "
                    f"There must be one for each axis, and among them {tuple(layout.size)}."
                )
            return [layout.cut_dims(labels)]
        order = layout.cut_dims(layout.cut_labels(self._source))
        choices = itertools.combinations(range(ndim), len(order))
        return [tuple(choice[k] for k in order) for choice in choices]

    def _choose(self, options: list[tuple[int, ...]], patch: Patch) -> tuple[int, ...]:
        layout = self._layout
        if self._out is not None:
            shapes = [self._stitched_shape(patch.values.shape, dims) for dims in options]
            options = [p for p, s in zip(options, shapes, strict=True) if s == self._out.shape]
            if not options:
                raise ValueError(
                    f"out has the shape {self._out.shape}, but the patches make {shapes[0]}."
                )
        if len(options) > 1:
            # Patches that are shaped just like those of an input are laid out like them.
            names = [self._source] if self._source in layout.arrays else list(layout.arrays)
            inputs = [(layout.cut_dims(layout.labels[n]), layout.arrays[n].shape) for n in names]
            inputs = [(dims, self._stitched_shape(shape, dims)) for dims, shape in inputs]
            options = [
                p for p in options if (p, self._stitched_shape(patch.values.shape, p)) in inputs
            ]
        if len(options) != 1:
            raise AxisLabelsMismatchError(
                f"{patch.name} has the shape {patch.values.shape}, which does not tell which axes "
                f"are {tuple(layout.size)}. Name its axes with stitch(..., axis_labels=(...))."
            )
        return options[0]

    def _stitched_shape(self, shape: Sequence[int], dims: Sequence[int]) -> tuple[int, ...]:
        lengths = {dim: axis.length for dim, axis in zip(dims, self._axes, strict=True)}
        return tuple(lengths.get(dim, n) for dim, n in enumerate(shape))

    def _core_lengths(self, patch: Patch) -> list[int]:
        """Give a patch's length on each cut axis, with its padding but without its halo."""
        pairs = zip(self._axes, patch.box, strict=True)
        return [axis.extent(start, stop) for axis, (start, stop) in pairs]

    def _margins(self, patch: Patch, dims: Sequence[int]) -> list[int] | None:
        """Give the halo that a patch still has on each cut axis; None if it does not fit."""
        margins, shape = [], patch.values.shape
        axes = zip(dims, self._core_lengths(patch), self._halo, patch.box, strict=True)
        for dim, core, halo, (start, stop) in axes:
            if dim >= len(shape) or stop - start > core or shape[dim] - core not in (0, 2 * halo):
                return None
            margins.append((shape[dim] - core) // 2)
        return margins

    def _shape_error(self, patch: Patch) -> SpecError:
        cores = dict(zip(self._layout.size, self._core_lengths(patch), strict=True))
        halo = dict(zip(self._layout.size, self._halo, strict=True))
        around = f", with or without a halo of {halo} at both ends" if any(halo.values()) else ""
        return SpecError(
            f"{patch.name}, at {patch.box}, has the shape {patch.values.shape}, but needs axes of "
            f"{cores}{around}. Give scale if its resolution differs, or axis_labels if its axes "
            "were reordered."
        )
