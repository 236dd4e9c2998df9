"""Putting patches back together."""

import itertools
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fuel_stream.datasets import PreprocessedDataset
from fuel_stream.exceptions import SpecError
from fuel_stream.grids.arrays import GridArray, refuse_masked
from fuel_stream.grids.blending import Blend, Blender
from fuel_stream.grids.grid import Axis, check_choice
from fuel_stream.grids.layout import POSITION, Layout
from fuel_stream.grids.scales import ScaleArgument, Scales, checked_scales
from fuel_stream.grids.trimming import Patch, PatchTrimmer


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
    # If a halo is not a whole number of output pixels, the model must have trimmed it.
    halos = zip(layout.halo.values(), scales, strict=True)
    trimmer = PatchTrimmer(
        layout, axes, [0 if n % s.down else s(n) for n, s in halos], source, target
    )
    seen = trimmer.find_axes(patches, labels or _declared_labels(layout, stream, source, target))

    sizes = {dim: axis.size for dim, axis in zip(trimmer.dims, axes, strict=True)}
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


def _patches(stream: Any, source: str, axes: Sequence[Axis], scales: Scales) -> Iterator[Patch]:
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
            yield Patch(name, np.asarray(patch), [[s(a), s(b)] for (a, b), s in pairs])
